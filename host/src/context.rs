//! A rank's state on its device, and the launches that use it.

use aicpu_shared::control::{Init, Place, layout};
use aicpu_shared::launch::{Args, Header, MAX_BLOCK_BYTES, Stamp};
use aicpu_shared::status::{PanicNote, Status};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use crate::buffer::Region;
use crate::kernel::LoadedKernel;
use crate::log::LogReader;
use crate::notify::Notify;
use crate::runtime::{RuntimeError, Side, StreamTask, code};
use crate::stream::RawStream;
use crate::sync::Lock;
use crate::world::World;
use crate::{Device, Error, Fault, Kernel, KernelLog, Options, Result, Timeout};
use aicpu_runtime::require;

/// How long a control launch waits for an operation to leave.
const CONTROL_LOCK_LIMIT: Timeout = Timeout::from_wire(20);

/// An entry point, and the bytes of its arguments.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub symbol: &'static str,
    pub stamp: Stamp,
    pub args: &'a [u8],
}

impl<'a, A: Args> From<&'a A> for Entry<'a> {
    fn from(args: &'a A) -> Self {
        Self { symbol: A::ENTRY, stamp: A::STAMP, args: args.as_bytes() }
    }
}

/// What follows the arguments in a launch block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tables<'a> {
    pub locals: &'a [Region],
    pub remotes: &'a [Region],
    pub words: &'a [u64],
}

impl Tables<'_> {
    pub fn check_size(&self, args: Stamp) -> Result {
        let ranges = self.locals.len() + self.remotes.len();
        let bytes = size_of::<Header>() + args.bytes() + 16 * ranges + size_of_val(self.words);
        require!(
            bytes <= MAX_BLOCK_BYTES,
            "a launch with {bytes} bytes of arguments is over the limit of {MAX_BLOCK_BYTES}"
        );
        Ok(())
    }
}

pub(crate) struct Context {
    pub device: Device,
    pub rank: u32,
    pub options: Options,
    /// Private, so that polls run while the user's stream is stuck.
    control: Lock<RawStream>,
    pub kernel: LoadedKernel,
    memory: Region,
    task_cache: Region,
    places: Region,
    pub go: std::sync::Arc<Notify>,
    pub done: std::sync::Arc<Notify>,
    log: Mutex<LogReader>,
}

/// See [`Init::places`].
fn places(world: &World, own: u32) -> Vec<u8> {
    let place = |(rank, &link): (u32, &crate::LinkType)| Place {
        server: world.layout.server(rank).unwrap_or(0) as u16,
        link: link as u16,
    };
    let places = Vec::from_iter((0..).zip(&world.endpoint(own).links).map(place));
    [1_u32.as_bytes(), places.as_bytes()].concat()
}

impl Context {
    pub fn new(world: &World, rank: u32, kernel: &Kernel, options: &Options) -> Result<Self> {
        let device = &world.endpoint(rank).device;
        let context = Self {
            device: device.clone(),
            rank,
            options: options.clone(),
            control: Lock::new(device.runtime(), RawStream::new(device, Side::Host)?),
            kernel: LoadedKernel::load(kernel, device)?,
            memory: Region::allocate(device, layout::context_bytes(world.size()))?,
            task_cache: Region::allocate(device, options.task_cache_bytes)?,
            places: Region::with_bytes(device, &places(world, rank))?,
            go: Notify::new(device, Side::Device)?,
            done: Notify::new(device, Side::Host)?,
            log: Mutex::default(),
        };
        context.initialise(world)?;
        Ok(context)
    }

    /// Gives the kernel a state with no threads and no channels.
    pub fn initialise(&self, world: &World) -> Result {
        let endpoint = world.endpoint(self.rank);
        let init = Init {
            generation: self.device.soc().generation() as u32,
            physical_id: self.device.physical_id().0,
            rank: self.rank,
            ranks: world.size(),
            inbox: endpoint.inbox.range(),
            outbox: endpoint.outbox.range(),
            smallest_staging: world.smallest_staging,
            places: self.places.range(),
            team: world.layout.team,
            layers: world.layout.layers(),
            task_cache: self.task_cache.range(),
            go: self.go.descriptor(&self.device, self.rank)?,
            done: self.done.descriptor(&self.device, self.rank)?,
        };
        self.log.lock().rewind();
        self.control(&init, Tables::default()).map(drop)
    }

    /// `tables` has passed [`Tables::check_size`].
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
        block
    }

    /// Runs a control entry point and gives its answer.
    pub fn control<A: Args>(&self, args: &A, tables: Tables) -> Result<Status> {
        self.run_control(A::ENTRY, &self.block(args.into(), tables, 0, CONTROL_LOCK_LIMIT))
    }

    fn run_control(&self, entry: &'static str, block: &[u8]) -> Result<Status> {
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
        let foreign = (status.stamp != Status::STAMP)
            .then_some(Fault::BadBlock { found: Status::STAMP.0, expected: status.stamp.0 });
        match foreign.or(status.refusal.fault()) {
            Some(fault) => Err(Error::setup(self.rank, entry, fault)),
            None => self.collect_logs().map(|()| status),
        }
    }

    /// What the kernel said, once its fault is a panic.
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
