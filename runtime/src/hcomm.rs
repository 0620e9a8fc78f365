//! The calls of HCCL's `libhcomm` through which the hosted transport gets its resources.

#![allow(missing_docs, reason = "fields are named for what they hold")]

use std::ffi::{CStr, CString};

use aicpu_shared::Timeout;
use aicpu_shared::launch::Range;

use crate::calls::{Result, RuntimeError, StreamHandle};
use crate::hcomm_abi::{ChannelDesc, CommLink, Endpoint, NAME_BYTES};
pub use crate::hcomm_abi::{Functions, engine, protocol};

/// Calls a function, and turns its `HcclResult` into an error.
macro_rules! call {
    ($comm:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: each pointer is to a live local of the declared type or length. The communicator
        // is alive, as the caller of `new` promised, and the other handles come from it.
        match unsafe { ($comm.functions.$name)($($argument),*) } {
            0 => Ok(()),
            code => Err(RuntimeError::new(stringify!($name), code, "HCCL's log has the reason")),
        }
    };
}

/// A communicator that HCCL has made. Its calls need its device to be the thread's current one,
/// and take the handles that earlier calls have returned on trust.
pub struct HcclComm {
    functions: Functions,
    handle: u64,
}

/// A link from this rank to a peer.
#[derive(Clone, Copy)]
pub struct Link {
    /// One of [`protocol`].
    pub protocol: i32,
    endpoints: Option<[Endpoint; 2]>,
}

impl Link {
    /// A link that is named by its protocol alone, as on A2 and A3.
    pub fn with_protocol(protocol: i32) -> Self {
        Self { protocol, endpoints: None }
    }
}

pub struct ChannelRequest {
    pub peer: u32,
    pub link: Link,
    pub notifies: u32,
}

fn output<T: Default>(call: impl FnOnce(&mut T) -> Result) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

fn range(call: impl FnOnce(&mut u64, &mut u64) -> Result) -> Result<Range> {
    output(|(address, len)| call(address, len)).map(|(address, len)| Range { address, len })
}

/// Copies a list that HCCL owns, which lasts only until its next such call.
fn list<T: Copy>(call: impl FnOnce(&mut *const T, &mut u32) -> Result) -> Result<Vec<T>> {
    let (mut first, mut count) = (std::ptr::null(), 0);
    call(&mut first, &mut count)?;
    // SAFETY: HCCL has given so many items there.
    Ok(Vec::from_iter((0..count as usize).map(|index| unsafe { first.add(index).read() })))
}

impl HcclComm {
    /// # Safety
    /// `handle` is a communicator of the library that has these `functions`, and outlives the
    /// result. The caller passes the result's calls only handles that they have returned.
    pub unsafe fn new(functions: Functions, handle: u64) -> Self {
        Self { functions, handle }
    }

    /// Creates the ranks of a communicator on these devices, for the caller to destroy.
    ///
    /// # Safety
    /// The caller passes the results' calls only handles that they have returned.
    pub unsafe fn create_all(functions: Functions, devices: &[u32]) -> Result<Vec<Self>> {
        let (library, mut handles) = (Self { functions, handle: 0 }, vec![0; devices.len()]);
        let (count, first) = (devices.len() as u32, devices.as_ptr());
        call!(library.HcclCommInitAll(count, first, handles.as_mut_ptr()))?;
        let rank = |handle| Self { functions: library.functions.clone(), handle };
        Ok(handles.into_iter().map(rank).collect())
    }

    /// # Safety
    /// The caller owns the communicator, and makes no further call on it.
    pub unsafe fn destroy(&self) -> Result {
        call!(self.HcclCommDestroy(self.handle))
    }

    pub fn rank(&self) -> Result<u32> {
        output(|rank| call!(self.HcclGetRankId(self.handle, rank)))
    }

    pub fn ranks(&self) -> Result<u32> {
        output(|ranks| call!(self.HcclGetRankSize(self.handle, ranks)))
    }

    pub fn name(&self) -> Result<CString> {
        let mut name = [0_u8; NAME_BYTES + 1];
        call!(self.HcclGetCommName(self.handle, name.as_mut_ptr().cast()))?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().into())
    }

    /// The `HcclResult` of a failure that HCCL has noticed, or 0. An A5 writes nothing, and an A3
    /// may return the failure instead.
    pub fn async_error(&self) -> i32 {
        let error = output(|error| call!(self.HcclGetCommAsyncError(self.handle, error)));
        error.unwrap_or_else(|error| error.code)
    }

    /// This rank's HCCL buffer. On A5 it is empty if there is only one rank.
    pub fn buffer(&self) -> Result<Range> {
        range(|address, len| call!(self.HcclGetHcclBuffer(self.handle, address, len)))
    }

    /// The network layers, from the innermost.
    pub fn layers(&self) -> Result<Vec<u32>> {
        list(|first, count| call!(self.HcclRankGraphGetLayers(self.handle, first, count)))
    }

    /// The number of ranks in each of the groups that `layer` joins.
    pub fn group_sizes(&self, layer: u32) -> Result<Vec<u32>> {
        list(|first, count| {
            call!(self.HcclRankGraphGetInstSizeListByLayer(self.handle, layer, first, count))
        })
    }

    pub fn links(&self, layer: u32, from: u32, to: u32) -> Result<Vec<Link>> {
        let links: Vec<CommLink> = list(|first, count| {
            call!(self.HcclRankGraphGetLinks(self.handle, layer, from, to, first, count))
        })?;
        let link = |own: CommLink| Link { protocol: own.protocol, endpoints: Some(own.endpoints) };
        Ok(links.into_iter().map(link).collect())
    }

    pub fn acquire_threads(&self, engine: i32, count: usize, notifies: u32) -> Result<Vec<u64>> {
        let mut threads = vec![0; count];
        let (count, first) = (count as u32, threads.as_mut_ptr());
        call!(self.HcclThreadAcquire(self.handle, engine, count, notifies, first)).map(|()| threads)
    }

    /// The host thread whose queue is `stream`.
    pub fn stream_thread(&self, engine: i32, stream: StreamHandle, notifies: u32) -> Result<u64> {
        output(|thread| {
            call!(self.HcclThreadAcquireWithStream(self.handle, engine, stream.0, notifies, thread))
        })
    }

    /// The stream of a host thread.
    pub fn stream_of(&self, thread: u64) -> Result<StreamHandle> {
        output(|stream| call!(self.HcclThreadResGetInfo(self.handle, thread, 0, 8, stream)))
            .map(StreamHandle)
    }

    /// The handle by which threads of `engine` record the notifies of `thread`.
    pub fn export(&self, thread: u64, engine: i32) -> Result<u64> {
        output(|exported| {
            call!(self.HcclThreadExportToCommEngine(self.handle, 1, &thread, engine, exported))
        })
    }

    /// Connects channels, or finds those that exist. It blocks until the peers have asked too.
    pub fn acquire_channels(&self, engine: i32, requests: &[ChannelRequest]) -> Result<Vec<u64>> {
        let describe = |&ChannelRequest { peer, link, notifies }: &ChannelRequest| {
            ChannelDesc::new(peer, link.protocol, link.endpoints, notifies)
        };
        let descriptions = Vec::from_iter(requests.iter().map(describe));
        let mut channels = vec![0; requests.len()];
        let (first, count) = (descriptions.as_ptr(), requests.len() as u32);
        if count > 0 {
            call!(self.HcclChannelAcquire(
                self.handle,
                engine,
                first,
                count,
                channels.as_mut_ptr()
            ))?;
        }
        Ok(channels)
    }

    /// The HCCL buffer of a channel's peer.
    pub fn peer_buffer(&self, channel: u64) -> Result<Range> {
        range(|address, len| {
            call!(self.HcclChannelGetHcclBuffer(self.handle, channel, address, len))
        })
    }

    /// Makes a host thread record a notify of `target`.
    pub fn record(&self, thread: u64, target: u64, index: u32) -> Result {
        call!(self.HcommThreadNotifyRecordOnThread(thread, target, index))
    }

    /// Makes a host thread wait for its own notify. On A2 and A3, 0 would mean HCCL's default.
    pub fn wait(&self, thread: u64, index: u32, timeout: Timeout) -> Result {
        let seconds = timeout.duration().map_or(Timeout::MAX_SECONDS, |_| timeout.to_wire());
        call!(self.HcommThreadNotifyWaitOnThread(thread, index, seconds))
    }
}
