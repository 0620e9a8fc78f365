//! Registers memory and the registers of notifies as segments, and imports a peer's.

use aicpu_host::runtime::{Calls, DeviceId, Result};

use super::arguments::required;
use crate::abi::hccp::{
    DevResAddrInfo, DevResInfo, FULL_ACCESS, MrImportInfo, MrRegInfo, PLAIN_TOKEN,
};
use crate::api::export::export;
use crate::ffi::{ensure, write_out};
use crate::state::hccp::{self, Hccp, Kind, Part, call};

const REGISTER_BYTES: u32 = 8;

/// Returns the id of the notify that `resource` names.
fn notify_id(resource: &DevResInfo) -> Result<u32> {
    const HCCP_PROCESS: u32 = 4;
    const NOTIFY_RECORD: u32 = 0;
    let DevResInfo { die_id, process_type, resource_type, resource_id, flags } = *resource;
    ensure!(
        (die_id, process_type, resource_type, flags) == (0, HCCP_PROCESS, NOTIFY_RECORD, 0),
        "the virtual NPU maps only a notify's register, and only into HCCP's process"
    );
    Ok(resource_id)
}

fn map_notify(runtime: &dyn Calls, device: DeviceId, id: u32) -> Result<u64> {
    hccp::with(|hccp| {
        let is_open = hccp.services.iter().any(|&(open, _)| open == device);
        ensure!(is_open, "rtOpenNetService has not started HCCP's process on this device");
        let address = runtime.notify_register(device, id)?;
        hccp.mapped_notifies.insert((device.0, id));
        Ok(address)
    })
}

fn register(
    (hccp, runtime): (&mut Hccp, &dyn Calls),
    context: u64,
    segment: &mut MrRegInfo,
) -> Result<u64> {
    const NOT_PINNED: u32 = 1 << 11;
    const HAS_TOKEN_ID: u32 = 1 << 13;
    const FLAGS: u32 = PLAIN_TOKEN | FULL_ACCESS << 5 | NOT_PINNED | HAS_TOKEN_ID;
    let device = hccp.context(context)?.device;
    ensure!(segment.flags == FLAGS, "the virtual NPU's segments all have the flags {FLAGS:#x}");
    let token = hccp.object(context, Kind::Token, segment.token_id_handle)?.inner;
    let (token, range) =
        (token.expect("the virtual NPU has tokens"), (segment.address, segment.size));
    let (inner, key) = runtime.register_segment(device, token, range, segment.token_value)?;
    segment.key.set(&key);
    Ok(hccp.add(context, Kind::Segment, Some(inner)))
}

fn import(
    (hccp, runtime): (&mut Hccp, &dyn Calls),
    context: u64,
    MrImportInfo { key, ub, .. }: &MrImportInfo,
) -> Result<u64> {
    let own = hccp.context(context)?;
    let is_plain = (ub.flags, ub.mapping_address) == (FULL_ACCESS << 1, 0);
    ensure!(is_plain, "the virtual NPU's imports all have full access, and are not mapped");
    let inner = runtime.import_segment(own.device, own.port, key.get()?, ub.token_value)?;
    Ok(hccp.add(context, Kind::ImportedSegment, Some(inner)))
}

export! {
    fn rtGetDevResAddress(resource: Option<&DevResInfo>, outputs: Option<&mut DevResAddrInfo>) with runtime, device => {
        let DevResAddrInfo { address, len } = required(outputs)?;
        write_out(len.as_deref_mut(), || {
            write_out(address.as_deref_mut(), || map_notify(runtime, device, notify_id(required(resource)?)?)).map(|()| REGISTER_BYTES)
        })
    };
    fn rtReleaseDevResAddress(resource: Option<&DevResInfo>) with _, device => {
        let id = notify_id(required(resource)?)?;
        ensure!(hccp::with(|hccp| hccp.mapped_notifies.remove(&(device.0, id))), "notify {id} is not mapped");
        Ok(())
    };

    fn RaCtxTokenIdAlloc(context: u64, id: Option<&mut u32>, token: Option<&mut u64>) => call(Part::Rdma, |hccp, runtime| write_out(token, || {
        let (own, id) = (hccp.context(context)?, required(id)?);
        let inner;
        (inner, *id) = runtime.allocate_token(own.device, own.port)?;
        Ok(hccp.add(context, Kind::Token, Some(inner)))
    }));
    fn RaCtxTokenIdFree(context: u64, token: u64) => call(Part::Rdma, |hccp, runtime| hccp.remove(runtime, context, Kind::Token, token));

    fn RaCtxLmemRegister(context: u64, wanted: Option<&mut MrRegInfo>, segment: Option<&mut u64>) => call(Part::Rdma, |hccp, runtime| {
        write_out(segment, || register((hccp, runtime), context, required(wanted)?))
    });
    fn RaCtxLmemUnregister(context: u64, segment: u64) => call(Part::Rdma, |hccp, runtime| hccp.remove(runtime, context, Kind::Segment, segment));

    fn RaCtxRmemImport(context: u64, peer: Option<&MrImportInfo>, imported: Option<&mut u64>) => call(Part::Rdma, |hccp, runtime| {
        write_out(imported, || import((hccp, runtime), context, required(peer)?))
    });
    fn RaCtxRmemUnimport(context: u64, imported: u64) => call(Part::Rdma, |hccp, runtime| hccp.remove(runtime, context, Kind::ImportedSegment, imported));
}
