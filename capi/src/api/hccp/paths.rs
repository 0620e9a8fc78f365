//! The asynchronous calls that find the transport paths between two ports, and describe one.
//!
//! As on a device, a call's outputs are written only when its request finishes.

use std::sync::atomic::AtomicPtr;

use aicpu_host::runtime::{Calls, Result};

use super::arguments::required;
use crate::abi::hccp::{GetTpCfg, RELIABLE_MESSAGE, TpAttr, TpInfo};
use crate::api::export::export;
use crate::ffi::{ensure, write_out};
use crate::state::hccp::{Hccp, Part, call};

/// The service levels that every path allows, as a mask. The usual defaults, 0 and 2, are left out
/// so that a caller has to ask.
pub const SERVICE_LEVELS: u16 = 1 << 3 | 1 << 4;

/// Checks an output pointer, and wraps it so that another thread can finish the request.
fn for_later<T>(pointer: *mut T) -> Result<AtomicPtr<T>> {
    ensure!(!pointer.is_null(), "an output pointer is null");
    Ok(AtomicPtr::new(pointer))
}

/// # Safety
/// `list` and `count` are null, or stay valid until the request has finished.
unsafe fn ask_for_paths(
    (hccp, runtime): (&mut Hccp, &dyn Calls),
    context: u64,
    query: &GetTpCfg,
    (list, count): (*mut TpInfo, *mut u32),
) -> Result<u64> {
    const COMPACT_TRANSPORT: u32 = 1;
    let (own, outputs) = (hccp.context(context)?, (for_later(list)?, for_later(count)?));
    // SAFETY: the caller guarantees it, and it is not null.
    ensure!((1..=128).contains(unsafe { &*count }), "the list must have room for 1 to 128 paths");
    ensure!(query.flags == COMPACT_TRANSPORT, "the virtual NPU has only the compact transport");
    ensure!(query.transport_mode == RELIABLE_MESSAGE, "the mode is not reliable messages");
    ensure!(query.local_eid == own.eid, "the local EID is not the context's");
    let paths = runtime.ub_paths(own.device, &[query.peer_eid.0])?;
    let (path, number) = match paths.iter().find(|path| path.port == own.port) {
        Some(path) => (Some(TpInfo { tp_handle: path.handle, reserved: 0 }), 1),
        None => (None, 0),
    };
    hccp.paths.extend(path.iter().map(|path| (context, path.tp_handle)));
    // SAFETY: the caller guarantees it.
    hccp.request(own.device, move || unsafe {
        if let Some(path) = path {
            outputs.0.into_inner().write(path);
        }
        outputs.1.into_inner().write(number);
    })
}

/// # Safety
/// `attributes` is null, or stays valid until the request has finished.
unsafe fn ask_for_attributes(
    hccp: &mut Hccp,
    (context, path): (u64, u64),
    wanted: u32,
    attributes: *mut TpAttr,
) -> Result<u64> {
    const WANTS_SERVICE_LEVELS: u32 = 1 << 17;
    let (device, attributes) = (hccp.context(context)?.device, for_later(attributes)?);
    ensure!(hccp.paths.contains(&(context, path)), "the handle is no path of this context");
    let levels = if wanted & WANTS_SERVICE_LEVELS != 0 { SERVICE_LEVELS } else { 0 };
    // SAFETY: the caller guarantees it.
    hccp.request(device, move || unsafe { (*attributes.into_inner()).sl_bitmap = levels })
}

export! {
    fn RaGetTpInfoListAsync(context: u64, query: Option<&GetTpCfg>, list: *mut TpInfo, count: *mut u32, request: Option<&mut u64>) => call(Part::Rdma, |hccp, runtime| {
        write_out(request, || ask_for_paths((hccp, runtime), context, required(query)?, (list, count)))
    });
    fn RaGetTpAttrAsync(context: u64, path: u64, wanted: Option<&u32>, attributes: *mut TpAttr, request: Option<&mut u64>) => call(Part::Rdma, |hccp, _| {
        write_out(request, || ask_for_attributes(hccp, (context, path), *required(wanted)?, attributes))
    });
    fn RaGetAsyncReqResult(request: u64, status: Option<&mut i32>) => call(Part::Other, |hccp, _| write_out(status, || hccp.poll(request).map(|()| 0)));
}
