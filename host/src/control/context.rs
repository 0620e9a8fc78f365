//! The kernel's state for one rank, the launch blocks that refer to it, and control launches.

use std::sync::Arc;

use aicpu_shared::control::{ChannelDescriptor, Connect, Init, JettyDescriptor, layout};
use aicpu_shared::launch::{Args, Grant, Header, MAX_BLOCK_BYTES, Stamp};
use aicpu_shared::status::{PanicNote, Status};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::hosting::Hosting;
use super::log::LogReader;
use crate::device::{KeepAlive, LoadedKernel, Lock, Notify, RawStream, Region, StreamInner};
use crate::runtime::{FunctionHandle, RuntimeError, Side, StreamTask, code};
use crate::{Device, Error, Fault, Kernel, KernelLog, Options, Result, Soc, Timeout, require};

/// How long a control launch waits for a running operation to release the kernel's state.
const CONTROL_LOCK_LIMIT: Timeout = Timeout::from_wire(20);

/// An entry point, and the bytes of its arguments.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub symbol: &'static str,
    pub stamp: Stamp,
    pub args: &'a [u8],
}

impl<'a, A: Args> From<&'a A> for Entry<'a> {
    fn from(args: &'a A) -> Self {
        Self { symbol: A::ENTRY, stamp: A::STAMP, args: args.as_bytes() }
    }
}

/// The tables that follow the arguments in a launch block: local memory, peers' memory, and words.
#[derive(Clone, Copy, Default)]
pub struct Tables<'a> {
    pub locals: &'a [Region],
    pub remotes: &'a [Region],
    pub words: &'a [u64],
}

impl<'a> Tables<'a> {
    pub fn of_locals(locals: &'a [Region]) -> Self {
        Self { locals, ..Self::default() }
    }

    /// Refuses tables that do not fit in a launch block after arguments with this stamp.
    pub fn check_size(&self, args: Stamp) -> Result {
        let ranges = self.locals.len() + self.remotes.len();
        let tables =
            16 * ranges + size_of_val(self.words) + size_of::<Grant>() * self.remotes.len();
        let bytes = size_of::<Header>() + args.bytes() + tables;
        require!(
            bytes <= MAX_BLOCK_BYTES,
            "a launch with {bytes} bytes of arguments is over the limit of {MAX_BLOCK_BYTES}"
        );
        Ok(())
    }
}

/// The loaded kernel of one rank, and the device memory in which it keeps its state.
pub struct Context {
    pub device: Device,
    pub rank: u32,
    pub options: Options,
    /// Control launches have a stream of their own, so that polls run while the user's stream is
    /// stuck.
    control: Lock<RawStream>,
    pub kernel: LoadedKernel,
    memory: Region,
    task_cache: Region,
    places: Region,
    /// The part of [`Init`] that describes the communicator.
    init: Init,
    /// The user's stream records `go` to start an operation's queues, and then waits for `done`.
    pub go: Arc<Notify>,
    pub done: Arc<Notify>,
    log: Mutex<LogReader>,
    /// It is set on the hosted transport, which has HCCL's notifies for `go` and `done`.
    pub hosting: Option<Arc<Hosting>>,
}

impl Context {
    /// Loads the kernel and creates its state. `init` has the fields that describe the
    /// communicator, and `places` the bytes for [`Init::places`].
    pub fn new(
        device: &Device,
        kernel: &Kernel,
        options: &Options,
        (init, places): (Init, Vec<u8>),
        hosting: Option<Arc<Hosting>>,
    ) -> Result<Self> {
        lift_scheduler_watchdog(device);
        // On A5, the vendor's library sets a notify for host use aside for this purpose.
        let go_side = if device.soc() == Soc::A5 { Side::Host } else { Side::Device };
        let context = Self {
            device: device.clone(),
            rank: init.rank,
            options: options.clone(),
            control: Lock::new(device.runtime(), RawStream::new(device, Side::Host)?),
            kernel: LoadedKernel::load(kernel, device)?,
            memory: Region::allocate(device, layout::context_bytes(init.ranks))?,
            task_cache: Region::allocate(device, options.task_cache_bytes)?,
            places: Region::with_bytes(device, &places)?,
            init,
            go: Notify::new(device, go_side)?,
            done: Notify::new(device, Side::Host)?,
            log: Mutex::default(),
            hosting,
        };
        context.initialise().map(|()| context)
    }

    /// Resets the kernel's state to one with no threads and no channels.
    pub fn initialise(&self) -> Result {
        let init = Init {
            generation: self.device.soc().generation() as u32,
            physical_id: self.device.physical_id().0,
            places: self.places.range(),
            task_cache: self.task_cache.range(),
            go: self.go.descriptor(&self.device, self.rank)?,
            done: self.done.descriptor(&self.device, self.rank)?,
            hccl_name: self.hosting.as_ref().map_or(self.init.hccl_name, |own| own.name.range()),
            ..self.init
        };
        self.log.lock().rewind();
        self.control(&init).map(drop)
    }

    /// Tells the kernel about these jetties and channels, in one launch.
    pub fn connect(&self, jetties: &[JettyDescriptor], channels: &[ChannelDescriptor]) -> Result {
        if jetties.is_empty() && channels.is_empty() {
            return Ok(());
        }
        let both =
            Region::with_bytes(&self.device, &[channels.as_bytes(), jetties.as_bytes()].concat())?;
        let jetties = both.chunk(size_of_val(channels) as u64, u64::MAX).range();
        let count = channels.len() as u64;
        self.control(&Connect { descriptors: both.address, count, jetties }).map(drop)
    }

    /// Builds a launch block. `tables` has passed [`Tables::check_size`].
    pub fn block(
        &self,
        entry: Entry,
        tables: Tables,
        sequence: u64,
        queue_timeout: Timeout,
    ) -> Vec<u8> {
        let header = Header {
            stamp: Header::STAMP,
            args_stamp: entry.stamp,
            context: self.memory.address,
            sequence,
            notify_timeout: self.options.timeout.to_wire(),
            queue_timeout: queue_timeout.to_wire(),
            locals: tables.locals.len() as u16,
            remotes: tables.remotes.len() as u16,
            words: tables.words.len() as u32,
        };
        let mut block = [header.as_bytes(), entry.args].concat();
        for region in tables.locals.iter().chain(tables.remotes) {
            block.extend_from_slice(region.range().as_bytes());
        }
        block.extend_from_slice(tables.words.as_bytes());
        tables.remotes.iter().for_each(|region| block.extend_from_slice(region.grant().as_bytes()));
        block
    }

    /// Queues the launch of an operation: a record of `go`, the kernel, and a wait for `done`.
    /// `held` stays alive until the operation has run.
    pub fn enqueue_operation(
        &self,
        stream: &StreamInner,
        (function, block): (FunctionHandle, Vec<u8>),
        mut held: Vec<KeepAlive>,
    ) -> Result {
        if let Some(hosting) = &self.hosting {
            held.extend([&self.memory, &self.places, &hosting.name].map(Region::keep_alive));
            // No poll sees HCCL's queues, so only this limit ends an operation that is stuck.
            let limit = self.options.host_limit();
            return hosting.enqueue_operation(stream, (function, block), limit, held);
        }
        stream.enqueue(StreamTask::Record(self.go.handle), [])?;
        // A limit on either task would cap an operation that is still making progress. Each
        // wait inside the operation has its own limit, and the polls see it run out.
        stream
            .enqueue(StreamTask::Launch { function, block: &block, limit: Timeout::Never }, [])?;
        stream.enqueue(StreamTask::Wait(self.done.handle, Timeout::Never), held)
    }

    /// Runs a control entry point to its end, and returns the kernel's status.
    pub fn control<A: Args>(&self, args: &A) -> Result<Status> {
        self.control_with(args.into(), Tables::default())
    }

    /// As [`control`](Self::control), for an entry point that takes tables.
    pub fn control_with(&self, entry: Entry, tables: Tables) -> Result<Status> {
        let (block, entry) = (&self.block(entry, tables, 0, CONTROL_LOCK_LIMIT), entry.symbol);
        let stream = self.control.lock();
        let (function, limit) = (self.kernel.function(entry)?, self.options.host_limit());
        stream.enqueue(StreamTask::Launch { function, block, limit })?;
        if !stream.synchronize(limit.duration())? {
            stream.abort();
            let detail =
                format!("{entry} did not run within {limit}; every AICPU core may be busy");
            let call = "aclrtSynchronizeStreamWithTimeout";
            let error = RuntimeError::new(call, code::SYNCHRONIZE_TIMED_OUT, detail);
            return Err(Error::runtime(self.device.ordinal(), error));
        }
        let status: Status = self.memory.load(layout::STATUS)?;
        let wrong_version = (status.stamp != Status::STAMP)
            .then_some(Fault::BadBlock { found: Status::STAMP.0, expected: status.stamp.0 });
        match wrong_version.or(status.refusal.fault()) {
            Some(fault) => Err(Error::setup(self.rank, entry, fault)),
            None => self.collect_logs().map(|()| status),
        }
    }

    /// Reads the kernel's panic message and location. They are valid once its fault is a panic.
    pub fn panic_note(&self) -> Result<PanicNote> {
        self.memory.load(layout::PANIC)
    }

    pub fn collect_logs(&self) -> Result {
        self.log.lock().collect(&self.memory)
    }

    pub fn take_logs(&self) -> Vec<KernelLog> {
        self.log.lock().take(&self.kernel.kernel)
    }
}

/// An older AICPU scheduler is killed when a kernel runs for 28 s, or 60 s on A3. Ours may wait for
/// much longer, in `join` or on a full queue, and each of those waits has its own deadline.
///
/// The limit is the whole process's. It is set to the highest value, so that it never falls below
/// one that the program has chosen. A newer scheduler does not need this, so a refusal is no error.
fn lift_scheduler_watchdog(device: &Device) {
    if let Err(error) =
        device.call(|runtime, id| runtime.set_kernel_watchdog(id, Timeout::MAX_SECONDS))
    {
        tracing::warn!(
            "an older AICPU scheduler will not survive a kernel that waits for long: {error}"
        );
    }
}
