//! Living with a program that captures graphs.
//!
//! CANN's handle of a graph is a pointer, which the program may free at any time. So we give each
//! graph a number of our own, and have CANN tell us when it is destroyed.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::backend::Cann;
use super::invoke::call;
use crate::calls::{Capture, DeviceId, GraphHandle, Result, RuntimeError, StreamHandle, code};

/// `ACL_MODEL_RI_CAPTURE_MODE_RELAXED`
const RELAXED: u32 = 2;
/// `ACL_MODEL_RI_CAPTURE_STATUS_NONE` and `ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE`
const NOT_CAPTURING: u32 = 0;
const CAPTURING: u32 = 1;

/// CANN's handle of each graph that we have seen and that has not been destroyed.
static LIVE: Mutex<BTreeMap<GraphHandle, u64>> = Mutex::new(BTreeMap::new());

extern "C" fn on_destroyed(graph: *mut c_void) {
    LIVE.lock().remove(&GraphHandle(graph as u64));
}

pub fn exists(graph: GraphHandle) -> bool {
    LIVE.lock().contains_key(&graph)
}

/// Makes a call with CANN's handle of a graph. The graph's destruction cannot finish meanwhile.
pub fn with_model(graph: GraphHandle, call: impl FnOnce(*mut c_void) -> Result) -> Result {
    let live = LIVE.lock();
    let destroyed = || RuntimeError::new("", code::BAD_HANDLE, "the graph has been destroyed");
    call(*live.get(&graph).ok_or_else(destroyed)? as _)
}

impl Cann {
    /// Makes a blocking copy on `device`. While any thread captures, CANN may refuse one unless the
    /// calling thread is in relaxed mode. Ours touch nothing that a captured task has yet to write.
    pub(super) fn relaxed(&self, device: DeviceId, copy: impl FnOnce() -> Result) -> Result {
        self.bind(device)?;
        let mut mode = RELAXED;
        // A CANN or a chip that cannot capture has no modes either.
        if call!(self.acl.?aclmdlRICaptureThreadExchangeMode(&mut mode)).is_err() {
            return copy();
        }
        copy().and(call!(self.acl.?aclmdlRICaptureThreadExchangeMode(&mut mode)))
    }

    pub(super) fn find_capture(
        &self,
        device: DeviceId,
        stream: StreamHandle,
    ) -> Result<Option<Capture>> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (mut status, mut model) = (NOT_CAPTURING, null_mut());
        match call!(self.on(device).acl.?aclmdlRICaptureGetInfo(stream.0 as _, &mut status, &mut model))
        {
            Err(error) if error.code != code::UNSUPPORTED => return Err(error),
            _ if status == NOT_CAPTURING => return Ok(None),
            _ => {}
        }
        let (mut live, is_valid) = (LIVE.lock(), status == CAPTURING);
        if let Some((&graph, _)) = live.iter().find(|&(_, &known)| known == model as u64) {
            return Ok(Some(Capture { graph, is_valid }));
        }
        let graph = GraphHandle(NEXT.fetch_add(1, Ordering::Relaxed));
        call!(self.acl.?aclmdlRIDestroyRegisterCallback(model, on_destroyed, graph.0 as _))?;
        live.insert(graph, model as u64);
        Ok(Some(Capture { graph, is_valid }))
    }
}
