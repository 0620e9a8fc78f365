//! What `libhcomm` needs for operators whose kernels are written in C. It is not a stable
//! interface.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use aicpu_shared::hcomm::{
    Attach, Detach, HandOver, LIBRARY, MAX_COMMUNICATORS, NOT_OVER_UB, OpenWindows, Window,
};
use aicpu_shared::launch::{Args, Range, hash};
use aicpu_shared::operator::{COMMON_LANE, NETWORK_LANE};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::registered;
pub use super::registered::Registered;
use crate::comm::{Communicator, Operation, Rank};
use crate::control::Tables;
use crate::device::{HostTask, RawStream, Region};
use crate::runtime::{BinaryHandle, KernelImage, Side, StreamTask};
pub use crate::tasks::{profiler_time, report_since};
use crate::transport::{Channel, ChannelKey, HOST_LANE};
use crate::{
    DataType, Device, Error, NotifyIndex, Options, ReduceOp, Result, Stream, ThreadId, Timeout,
    require,
};

/// Added to the host's wait at the end of an operation, so that an equal wait on the device runs
/// out first. Only a wait on the device leaves a trace of who waited for whom.
const FINAL_WAIT_MARGIN_SECONDS: u32 = 2;

/// Registers a communicator with the device's `libccl_kernel`, until this is dropped.
pub struct Attachment {
    library: DeviceLibrary,
    /// The communicator's index in that library's table.
    pub comm_index: u8,
    /// See [`Attach::serial`].
    pub serial: u64,
    /// Whether the host has started a kernel's threads, and has not yet queued its wait for them.
    in_operation: AtomicBool,
    /// What diagnoses will call the next operation.
    pub next_name: Mutex<Option<&'static str>>,
    /// Each [`Window`] that kernels have been given, oldest first, with the peer's memory that it
    /// describes.
    windows: Mutex<Vec<(Region, Registered)>>,
}

/// `libccl_kernel`, loaded on a rank's device.
struct DeviceLibrary {
    rank: Arc<Rank>,
    binary: BinaryHandle,
}

impl DeviceLibrary {
    fn run<A: Args>(&self, args: &A, locals: &[Region]) -> Result {
        let (device, context) = (self.rank.device(), &self.rank.context);
        let function = device.call(|runtime, id| runtime.function(id, self.binary, A::ENTRY))?;
        let tables = Tables::of_locals(locals);
        let block = context.block(args.into(), tables, 0, context.options.queue_limit());
        let stream = RawStream::new(device, Side::Host)?;
        let limit = context.options.host_limit();
        stream.enqueue(StreamTask::Launch { function, block: &block, limit })?;
        stream.synchronize(None).map(drop)
    }
}

impl Drop for DeviceLibrary {
    fn drop(&mut self) {
        self.rank.device().release(|runtime, id| runtime.unload_binary(id, self.binary));
    }
}

impl Attachment {
    /// Loads `library`, and registers the communicator with it under `name`.
    ///
    /// # Safety
    /// `library` must be our build of `libccl_kernel`. The C kernels that use it pass addresses,
    /// for which the caller answers.
    pub unsafe fn new(comm: &Communicator, name: &[u8], library: &[u8]) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let entry_points =
            &[Attach::ENTRY, Detach::ENTRY, OpenWindows::ENTRY, HandOver::ENTRY].map(String::from);
        let image = KernelImage { file_name: LIBRARY, bytes: library, entry_points };
        let binary = comm.device().call(|runtime, id| runtime.load_binary(id, image))?;
        let library = DeviceLibrary { rank: comm.rank.clone(), binary };

        let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
        let answer = [Region::allocate(comm.device(), 8)?];
        library.run(&Attach { name: hash(name), serial }, &answer)?;
        let comm_index = u8::try_from(answer[0].load::<u64>(0)?).map_err(|_| {
            Error::exhausted(
                format!("device {}", comm.device().ordinal()),
                "communicators with custom operators",
                MAX_COMMUNICATORS as u64,
            )
        })?;
        let (in_operation, next_name, windows) = Default::default();
        Ok(Self { library, comm_index, serial, in_operation, next_name, windows })
    }

    /// Waits until the peer has acquired `channel` as often as this rank, and lets tasks reach the
    /// memory that it has offered there. It returns all but the first `known` regions.
    pub fn take_registered(
        &self,
        comm: &Communicator,
        channel: &ChannelEnd,
        known: usize,
    ) -> Result<Vec<Registered>> {
        let ((peer, _), taken) = (channel.key, registered::take(comm, channel.key, known)?);
        let mut windows = self.windows.lock();
        let newest = |windows: &[(Region, _)]| windows.last().map_or(0, |(entry, _)| entry.address);
        for memory in &taken {
            let (ub, range) = (channel.channel.descriptor()?.ub, memory.range());
            let port = if ub.max_len == 0 { NOT_OVER_UB } else { ub.port };
            let token_id = memory.region.grant().token_id().into();
            let window = Window { earlier: newest(&windows), peer, port, token_id, range };
            windows.push((Region::with_bytes(comm.device(), window.as_bytes())?, memory.clone()));
        }
        if !taken.is_empty() {
            self.library.run(
                &OpenWindows { comm_index: self.comm_index.into(), newest: newest(&windows) },
                &[],
            )?;
        }
        Ok(taken)
    }

    /// Launches the kernel that does one side of a hand-over between a stream and an AICPU thread.
    pub fn launch_hand_over(&self, stream: &Stream, args: HandOver) -> Result {
        let DeviceLibrary { rank, binary } = &self.library;
        let function =
            rank.device().call(|runtime, id| runtime.function(id, *binary, HandOver::ENTRY))?;
        let (block, limit) = (args.as_bytes(), rank.context.options.host_limit());
        stream.inner.enqueue(StreamTask::Launch { function, block, limit }, [])
    }

    /// Makes a host thread record a notify of `target`. A record for an AICPU thread begins an
    /// operation, which runs in order with the communicator's others and has a number in diagnoses.
    pub fn record(
        &self,
        comm: &Communicator,
        thread: ThreadId,
        target: ThreadId,
        index: u32,
    ) -> Result {
        let (rank, stream) = (&comm.rank, comm.threads().stream(thread)?);
        let starts_kernel = rank.threads.lock().get(target)?.side() == Side::Device;
        if starts_kernel && !self.in_operation.swap(true, Ordering::Relaxed) {
            let mut operation = Operation::new(rank, &stream, "custom operator", None)?;
            operation.name = self.next_name.lock().take().unwrap_or(operation.name);
            operation.is_user_kernel = true;
            operation.begin()?;
            let mut history = rank.history.lock();
            if !history.is_captured(history.issued) {
                history.launched = history.issued;
            }
        }
        comm.launch_context().record(thread, target, NotifyIndex(index))
    }

    /// Makes a host thread wait for its own notify, which ends the current operation if there is
    /// one.
    pub fn wait(
        &self,
        comm: &Communicator,
        thread: ThreadId,
        index: u32,
        timeout: Timeout,
    ) -> Result {
        let ends_operation = self.in_operation.swap(false, Ordering::Relaxed);
        let margin = if ends_operation { FINAL_WAIT_MARGIN_SECONDS } else { 0 };
        comm.launch_context().wait_for(thread, NotifyIndex(index), timeout.extended(margin))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // A kernel that is still queued needs its handles.
        self.library.rank.drain_host_threads();
        self.library
            .run(&Detach { comm_index: self.comm_index.into() }, &[])
            .unwrap_or_else(Error::warn_if_lost);
    }
}

/// Loads `libccl_kernel` on `device` before any kernel that calls it. A device keeps a library once
/// it is loaded.
///
/// # Safety
/// As for [`Attachment::new`].
pub unsafe fn preload(device: &Device, library: &[u8]) -> Result {
    let image = KernelImage { file_name: LIBRARY, bytes: library, entry_points: &[] };
    device.call(|runtime, id| runtime.unload_binary(id, runtime.load_binary(id, image)?))
}

/// The options of a communicator that is to host one with these `options`. Its buffer holds both of
/// that one's staging buffers.
pub fn options_of_host(options: &Options) -> Options {
    let bytes = options.staging_bytes.div_ceil(64).saturating_mul(128);
    options.clone().staging_bytes(bytes).task_cache_bytes(0)
}

/// The runtime's handle of a host thread's stream.
pub fn stream_handle(comm: &Communicator, thread: ThreadId) -> Result<u64> {
    let stream = comm.threads().stream(thread)?;
    stream.inner.expose();
    Ok(stream.inner.raw.handle.0)
}

/// This rank's staging buffer.
pub fn staging(comm: &Communicator) -> Range {
    comm.rank.endpoint().staging.inbox.range()
}

/// What a C operator asks of one channel.
pub struct ChannelRequest {
    /// The rank at the other end.
    pub peer: u32,
    /// Whether this is the second channel to a peer on the same server, which is in layer 1.
    pub is_second: bool,
    /// The number of notifies at each end.
    pub notifies: u32,
    /// The memory that the peer may access.
    pub memories: Vec<Registered>,
}

/// Connects channels, for host threads or for kernels. It offers each peer its memory, and `note`.
pub fn connect(
    comm: &Communicator,
    requests: &[ChannelRequest],
    note: &[u8],
    on_host: bool,
) -> Result<Vec<ChannelEnd>> {
    for &ChannelRequest { peer, .. } in requests {
        comm.rank.require_peer("peer", peer)?;
        require!(peer != comm.rank(), "rank {peer} cannot have a channel to itself");
    }
    let keys = requests.iter().map(|request| match request.is_second {
        _ if on_host => (request.peer, HOST_LANE),
        true => (request.peer, NETWORK_LANE),
        false => (request.peer, COMMON_LANE),
    });
    comm.rank.ensure_resources(0, keys.clone())?;
    for (key, request) in keys.clone().zip(requests) {
        comm.rank.ensure_channel_notifies(key, request.notifies)?;
    }
    let offers = keys.clone().zip(requests).map(|(key, request)| (key, &request.memories[..]));
    registered::offer(comm, offers, note)?;
    let channels = comm.rank.channels.lock();
    Ok(keys.map(|key| ChannelEnd { key, channel: channels[&key].clone() }).collect())
}

/// This rank's end of a connected channel.
#[derive(Clone)]
pub struct ChannelEnd {
    /// The peer and the lane.
    pub key: ChannelKey,
    channel: Arc<dyn Channel>,
}

impl ChannelEnd {
    /// The peer's staging buffer, at the address that this rank can use.
    pub fn peer_staging(&self) -> Range {
        self.channel.peer_staging().inbox.range()
    }

    /// The number of notifies at each end.
    pub fn notifies(&self) -> usize {
        self.channel.notifies()
    }

    /// Waits until the peer has acquired this channel as often as this rank, and returns the note
    /// that it offered that time.
    pub fn peer_note(&self, comm: &Communicator) -> Result<Vec<u8>> {
        registered::take_note(comm, self.key)
    }

    /// Makes a host thread record the peer's notify. The caller has checked `index`.
    pub fn record(&self, comm: &Communicator, thread: ThreadId, index: usize) -> Result {
        issue(comm, thread, &self.channel.record(index))
    }

    /// Makes a host thread wait for this end's notify. The caller has checked `index`.
    pub fn wait(
        &self,
        comm: &Communicator,
        thread: ThreadId,
        index: usize,
        timeout: Timeout,
    ) -> Result {
        issue(comm, thread, &self.channel.wait(index, timeout))
    }
}

/// Makes a host thread copy or reduce between two addresses. `is_local` says that neither is a
/// peer's, and only then is the task reported to the profiler.
///
/// # Safety
/// The caller must be entitled to both ranges until the task has run.
pub unsafe fn transfer(
    comm: &Communicator,
    thread: ThreadId,
    [destination, source]: [u64; 2],
    bytes: u64,
    reduce: Option<(DataType, ReduceOp)>,
    is_local: bool,
) -> Result {
    require!(
        destination.max(source).checked_add(bytes).is_some(),
        "{bytes} bytes do not fit in memory"
    );
    let [destination, source] =
        [destination, source].map(|at| Region::borrowed(comm.device(), at, bytes));
    let task = HostTask::copy(comm.device(), &destination, &source, reduce)?;
    if !is_local {
        return issue(comm, thread, &task);
    }
    comm.status()?;
    crate::tasks::issue_local(&comm.rank, thread, &task, &comm.threads().stream(thread)?)
}

fn issue(comm: &Communicator, thread: ThreadId, task: &HostTask) -> Result {
    comm.status()?;
    comm.rank.issue(task, &comm.threads().stream(thread)?)
}
