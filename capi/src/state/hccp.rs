//! What HCCP keeps for the process: its service on each device, and what its handles name.

use std::collections::{BTreeMap, BTreeSet};

use aicpu_host::runtime::{Calls, DeviceId, Result};
use aicpu_runtime::ub::{UbDevice, UbHandle};
use parking_lot::Mutex;

use super::machine::{self, CURRENT_DEVICE};
use crate::abi::hccp::{ALREADY_STARTED, DevBaseAttr, Eid, MODE_ON_DEVICE, PENDING, RaInfo};
use crate::ffi::{ensure, failure, invalid};

static HCCP: Mutex<Option<Hccp>> = Mutex::new(None);

#[derive(Default)]
pub struct Hccp {
    /// The devices on which `rtOpenNetService` has been called, each with its physical id.
    pub services: Vec<(DeviceId, u32)>,
    /// The devices on which `RaInit` has been called, by their numbers.
    pub sessions: BTreeMap<u32, Session>,
    pub contexts: BTreeMap<u64, Context>,
    /// The transport paths that have been found, each after its context.
    pub paths: BTreeSet<(u64, u64)>,
    pub objects: BTreeMap<u64, Object>,
    pub requests: BTreeMap<u64, Request>,
    /// The device's number and the id of each notify whose register is mapped into HCCP.
    pub mapped_notifies: BTreeSet<(u32, u32)>,
    handles_given: u64,
}

pub struct Session {
    pub ub: UbDevice,
    pub takes_requests: bool,
}

/// One port, opened for use.
#[derive(Clone, Copy)]
pub struct Context {
    pub device: DeviceId,
    pub port: u32,
    pub eid: Eid,
    pub limits: DevBaseAttr,
}

#[derive(Clone, Copy)]
pub struct Object {
    pub context: u64,
    pub kind: Kind,
    /// What the virtual NPU knows it by. It has no completion queues.
    pub inner: Option<UbHandle>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    CompletionQueue,
    Jetty,
    ImportedJetty,
    Token,
    Segment,
    ImportedSegment,
}

/// A call that finishes later.
pub struct Request {
    was_polled: bool,
    /// Writes the caller's outputs.
    finish: Box<dyn FnOnce() + Send>,
}

/// The part of HCCP that a function belongs to, which is a digit of its error codes.
#[derive(Clone, Copy)]
pub enum Part {
    Start = 0,
    Rdma = 1,
    Other = 3,
}

/// Runs `body` on the process's HCCP.
pub fn with<T>(body: impl FnOnce(&mut Hccp) -> T) -> T {
    body(HCCP.lock().get_or_insert_default())
}

/// Runs the body of an `Ra*` function, and gives its failure one of HCCP's codes.
pub fn call(part: Part, body: impl FnOnce(&mut Hccp, &dyn Calls) -> Result) -> Result {
    const INVALID_ARGUMENT: i32 = 128_003;
    const DRIVER_FAILED: i32 = 528_001;
    let result = machine::runtime().and_then(|runtime| with(|hccp| body(hccp, &*runtime)));
    result.map_err(|mut error| {
        error.code = match error.code {
            ALREADY_STARTED | PENDING => error.code,
            // Only the virtual NPU's own errors name a call.
            _ if error.call.is_empty() => INVALID_ARGUMENT + 100 * part as i32,
            _ => DRIVER_FAILED + 100 * part as i32,
        };
        error
    })
}

/// Forgets everything. It returns how many things that the virtual NPU does not count were left.
pub fn clear() -> usize {
    let Hccp { sessions, contexts, requests, mapped_notifies, .. } =
        HCCP.lock().take().unwrap_or_default();
    sessions.len() + contexts.len() + requests.len() + mapped_notifies.len()
}

impl Hccp {
    /// Finds a device whose service is open. One process may use several virtual servers, which
    /// have the same physical ids, so the thread's current device is preferred.
    pub fn device(&self, RaInfo { mode, phy_id }: RaInfo) -> Result<DeviceId> {
        ensure!(
            mode == MODE_ON_DEVICE,
            "the mode is {mode}, but an AICPU needs HCCP on its device"
        );
        let matching = self.services.iter().filter(|&&(_, physical)| physical == phy_id);
        let best = matching.max_by_key(|&&(device, _)| CURRENT_DEVICE.get() == Some(device));
        best.map(|&(device, _)| device).ok_or_else(|| {
            invalid(format!("rtOpenNetService has not been called on physical device {phy_id}"))
        })
    }

    pub fn session(&self, device: DeviceId) -> Result<&Session> {
        let session = self.sessions.get(&device.0);
        session.ok_or_else(|| invalid("RaInit has not been called for this device"))
    }

    pub fn context(&self, handle: u64) -> Result<Context> {
        self.contexts.get(&handle).copied().ok_or_else(|| invalid("the handle is not a context"))
    }

    pub fn new_handle(&mut self) -> u64 {
        const FIRST: u64 = 0x4A00_0000;
        self.handles_given += 1;
        FIRST + self.handles_given
    }

    pub fn add(&mut self, context: u64, kind: Kind, inner: Option<UbHandle>) -> u64 {
        let handle = self.new_handle();
        self.objects.insert(handle, Object { context, kind, inner });
        handle
    }

    pub fn object(&self, context: u64, kind: Kind, handle: u64) -> Result<Object> {
        let object = self.objects.get(&handle).copied();
        let object = object.filter(|object| (object.context, object.kind) == (context, kind));
        object.ok_or_else(|| invalid(format!("the handle is no {kind:?} of this context")))
    }

    pub fn remove(&mut self, runtime: &dyn Calls, context: u64, kind: Kind, handle: u64) -> Result {
        if let Some(inner) = self.object(context, kind, handle)?.inner {
            runtime.release_ub(self.context(context)?.device, inner)?;
        }
        self.objects.remove(&handle);
        Ok(())
    }

    /// Starts a request on `device`, whose outputs `finish` will write.
    pub fn request(
        &mut self,
        device: DeviceId,
        finish: impl FnOnce() + Send + 'static,
    ) -> Result<u64> {
        ensure!(self.session(device)?.takes_requests, "RaInit has not enabled asynchronous calls");
        let handle = self.new_handle();
        self.requests.insert(handle, Request { was_polled: false, finish: Box::new(finish) });
        Ok(handle)
    }

    /// Finishes a request, but never at the first poll. A caller that does not wait then fails here
    /// as it would on a device.
    pub fn poll(&mut self, handle: u64) -> Result {
        let request = self.requests.remove(&handle);
        let request = request.ok_or_else(|| invalid("the handle is not an unfinished request"))?;
        if !request.was_polled {
            self.requests.insert(handle, Request { was_polled: true, ..request });
            return Err(failure(PENDING, "the request has not finished"));
        }
        (request.finish)();
        Ok(())
    }
}
