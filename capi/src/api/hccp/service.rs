//! Starts and stops HCCP, lists a device's ports, and opens a context on one.

use aicpu_host::runtime::{Calls, DeviceId, Result};

use super::arguments::required;
use crate::abi::hccp::{
    ALREADY_STARTED, CHANNEL_PER_PROCESS, CtxInitAttr, DevBaseAttr, DevEidInfo, Eid, RaInfo,
    RaInitConfig, ServiceArguments,
};
use crate::api::export::export;
use crate::ffi::{c_slice, ensure, failure, invalid, write_out};
use crate::state::hccp::{self, Context, Hccp, Part, Session, call};

/// The EID index of the first port. It is not 0, so that a caller fails if it takes a port's place
/// in the list for its index.
const FIRST_EID_INDEX: u32 = 16;

/// # Safety
/// The list and its strings have the lengths that they state.
unsafe fn open_service(
    runtime: &dyn Calls,
    device: DeviceId,
    arguments: &ServiceArguments,
) -> Result {
    let (wanted, mut is_given) = (format!("--hdcType={CHANNEL_PER_PROCESS}"), false);
    // SAFETY: the caller guarantees it.
    for argument in unsafe { c_slice(arguments.list, arguments.count as usize) }? {
        // SAFETY: the caller guarantees it.
        let text = unsafe { c_slice(argument.text.cast::<u8>(), argument.len as usize) }?;
        is_given |= text == wanted.as_bytes();
    }
    ensure!(is_given, "the service needs the argument {wanted}");
    let service = (device, runtime.physical_id(device)?.0);
    hccp::with(|hccp| {
        hccp.services.retain(|&(known, _)| known != device);
        hccp.services.push(service);
    });
    Ok(())
}

fn device_of(hccp: &Hccp, config: &RaInitConfig) -> Result<DeviceId> {
    hccp.device(RaInfo { mode: config.nic_position, phy_id: config.phy_id })
}

fn start(hccp: &mut Hccp, runtime: &dyn Calls, config: &RaInitConfig) -> Result {
    let (device, channel) = (device_of(hccp, config)?, config.hdc_type);
    ensure!(channel == CHANNEL_PER_PROCESS, "no service listens on a channel of type {channel}");
    if hccp.session(device).is_ok() {
        return Err(failure(ALREADY_STARTED, "RaInit has been called already for this device"));
    }
    let takes_requests = config.enable_hdc_async != 0;
    hccp.sessions.insert(device.0, Session { ub: runtime.open_ub(device)?, takes_requests });
    Ok(())
}

fn stop(hccp: &mut Hccp, config: &RaInitConfig) -> Result {
    let device = device_of(hccp, config)?;
    hccp.session(device)?;
    let is_in_use = hccp.contexts.values().any(|context| context.device == device);
    ensure!(!is_in_use, "a context of this device is still open");
    hccp.sessions.remove(&device.0);
    Ok(())
}

fn ports(hccp: &Hccp, info: RaInfo) -> Result<Vec<DevEidInfo>> {
    let describe = |(eid_index, &address)| DevEidInfo {
        name: [0; 64],
        kind: 0,
        eid_index,
        eid: Eid(address),
        die_chip_function_features: [0; 4],
    };
    let ports = &hccp.session(hccp.device(info)?)?.ub.ports;
    Ok((FIRST_EID_INDEX..).zip(ports).map(describe).collect())
}

/// The virtual NPU states a port's limits with each jetty, so this creates the largest for a moment.
fn limits(runtime: &dyn Calls, device: DeviceId, port: u32) -> Result<DevBaseAttr> {
    let jetty = runtime.create_jetty(device, port, u32::MAX, 0)?;
    runtime.release_ub(device, jetty.handle)?;
    Ok(DevBaseAttr {
        sq_max_depth: jetty.blocks / 4,
        rq_max_depth: 32768,
        die_id: jetty.die,
        func_id: jetty.function,
        max_read_size: jetty.max_len,
        max_write_size: jetty.max_len,
        ..DevBaseAttr::default()
    })
}

fn open_context(hccp: &mut Hccp, runtime: &dyn Calls, mode: u32, own: &CtxInitAttr) -> Result<u64> {
    let (info, eid) = (RaInfo { mode, phy_id: own.phy_id }, own.ub.eid);
    let is_named = |port: &DevEidInfo| (port.eid_index, port.eid) == (own.ub.eid_index, eid);
    let port = ports(hccp, info)?.iter().position(is_named);
    let port = port.ok_or_else(|| invalid("no port has that EID and that index"))? as u32;
    let device = hccp.device(info)?;
    let context = Context { device, port, eid, limits: limits(runtime, device, port)? };
    let handle = hccp.new_handle();
    hccp.contexts.insert(handle, context);
    Ok(handle)
}

fn close_context(hccp: &mut Hccp, context: u64) -> Result {
    hccp.context(context)?;
    if let Some(left) = hccp.objects.values().find(|object| object.context == context) {
        return Err(invalid(format!("the context still has a {:?}", left.kind)));
    }
    hccp.contexts.remove(&context);
    hccp.paths.retain(|&(owner, _)| owner != context);
    Ok(())
}

export! {
    fn rtOpenNetService(arguments: Option<&ServiceArguments>) with runtime, device => open_service(runtime, device, required(arguments)?);
    fn RaInit(config: Option<&RaInitConfig>) => call(Part::Start, |hccp, runtime| start(hccp, runtime, required(config)?));
    fn RaDeinit(config: Option<&RaInitConfig>) => call(Part::Start, |hccp, _| stop(hccp, required(config)?));
    fn RaGetSecRandom(info: Option<&RaInfo>, value: Option<&mut u32>) => call(Part::Other, |hccp, _| {
        write_out(value, || Ok(hccp.session(hccp.device(*required(info)?)?)?.ub.token_value))
    });

    fn RaGetDevEidInfoNum(info: RaInfo, count: Option<&mut u32>) => call(Part::Rdma, |hccp, _| write_out(count, || Ok(ports(hccp, info)?.len() as u32)));
    fn RaGetDevEidInfoList(info: RaInfo, list: *mut DevEidInfo, count: Option<&mut u32>) => call(Part::Rdma, |hccp, _| {
        let (ports, count) = (ports(hccp, info)?, required(count)?);
        ensure!(!list.is_null() && *count as usize >= ports.len(), "the list has no room for {} ports", ports.len());
        list.copy_from(ports.as_ptr(), ports.len());
        *count = ports.len() as u32;
        Ok(())
    });

    fn RaCtxInit(mode: Option<&u32>, own: Option<&CtxInitAttr>, context: Option<&mut u64>) => call(Part::Start, |hccp, runtime| {
        write_out(context, || open_context(hccp, runtime, *required(mode)?, required(own)?))
    });
    fn RaGetDevBaseAttr(context: u64, limits: Option<&mut DevBaseAttr>) => call(Part::Rdma, |hccp, _| write_out(limits, || Ok(hccp.context(context)?.limits)));
    fn RaCtxDeinit(context: u64) => call(Part::Start, |hccp, _| close_context(hccp, context));
}
