//! One rank: queueing its operations, in one order whichever streams they are on.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::buffer::Region;
use crate::context::{Context, Entry, Tables};
use crate::ledger::{Call, Post};
use crate::link::{ChannelKey, Channels};
use crate::notify::Event;
use crate::recovery::Health;
use crate::runtime::{StreamHandle, StreamTask};
use crate::stream::{self, Held};
use crate::sync::{Guard, Lock};
use crate::thread::Registry;
use crate::world::World;
use crate::{Device, Kernel, Options, Result, Stream, Timeout, Wait};
use aicpu_runtime::require;

/// More operations than a stream holds at once.
const HISTORY: usize = 1024;
/// Two for a change of stream, then record, launch and wait.
const TASKS_PER_OPERATION: u32 = 5;

// Fields drop in order: queues before what they use, and imports before the world's exports.
pub struct Rank {
    pub threads: Lock<Registry>,
    pub channels: Lock<Channels>,
    /// By entry point.
    pub scratch: Mutex<HashMap<&'static str, Region>>,
    pub context: Context,
    pub world: Arc<World>,
    /// The stream of the last operation. Held while one is being queued.
    last_stream: Lock<Weak<stream::Shared>>,
    pub health: Mutex<Health>,
    pub history: Mutex<History>,
    /// While its host thread waits for another rank's call.
    pub host_wait: Mutex<Option<Wait>>,
}

/// The latest operations, for a diagnosis to name.
#[derive(Default)]
pub struct History {
    /// The sequence number of the last one.
    pub issued: u64,
    /// That of the last one that goes through the kernel.
    pub launched: u64,
    recent: VecDeque<Issued>,
}

#[derive(Clone, Copy)]
pub struct Issued {
    /// Ends in "to" or "from" if there is a `peer`.
    name: &'static str,
    peer: Option<u32>,
    pub at: Duration,
    pub stream: StreamHandle,
}

impl History {
    pub fn get(&self, sequence: u64) -> Option<Issued> {
        self.recent.iter().rev().nth(self.issued.checked_sub(sequence)? as usize).copied()
    }
}

impl fmt::Display for Issued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        self.peer.map_or(Ok(()), |peer| write!(f, " rank {peer}"))
    }
}

/// The right to queue a rank's next operation on a stream.
pub struct Turn<'a> {
    rank: &'a Arc<Rank>,
    stream: &'a Stream,
    last_stream: Guard<'a, Weak<stream::Shared>>,
    sequence: u64,
}

impl Rank {
    pub fn new(
        world: &Arc<World>,
        number: u32,
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let context = Context::new(world, number, kernel, options)?;
        let runtime = context.device.runtime().clone();
        Ok(Arc::new(Self {
            threads: Lock::new(&runtime, Registry::new(&context)?),
            channels: Lock::new(&runtime, Channels::default()),
            context,
            world: world.clone(),
            last_stream: Lock::new(&runtime, Weak::new()),
            scratch: Mutex::default(),
            health: Mutex::default(),
            history: Mutex::default(),
            host_wait: Mutex::default(),
        }))
    }

    pub fn number(&self) -> u32 {
        self.context.rank
    }

    pub fn device(&self) -> &Device {
        &self.context.device
    }

    pub fn require_peer(&self, what: &str, peer: u32) -> Result {
        require!(
            peer < self.world.size(),
            "rank {}: the {what} is rank {peer}, but there are {} ranks",
            self.number(),
            self.world.size()
        );
        Ok(())
    }

    /// Makes sure of so many helper threads, and of these channels.
    pub fn provide(
        &self,
        helpers: usize,
        channels: impl IntoIterator<Item = ChannelKey>,
    ) -> Result {
        self.ensure_ready()?;
        if helpers > 0 {
            self.threads.lock().ensure_helpers(&self.context, helpers)?;
        }
        self.channels.lock().connect(&self.world, &self.context, channels)
    }

    /// Starts an operation. Nothing is queued or counted until the turn is used.
    pub fn turn<'a>(self: &'a Arc<Self>, stream: &'a Stream) -> Result<Turn<'a>> {
        self.device().require_own("stream", stream.device())?;
        let last_stream = self.last_stream.lock();
        stream.make_room(TASKS_PER_OPERATION)?;
        self.ensure_ready()?;
        Ok(Turn { rank: self, stream, last_stream, sequence: self.history.lock().issued + 1 })
    }

    /// Waits for every operation queued so far.
    pub fn synchronize(&self) -> Result {
        let stream = self.last_stream.lock().upgrade();
        stream.filter(|stream| stream.serves(self)).map_or(Ok(()), |stream| stream.synchronize())
    }
}

impl Turn<'_> {
    /// This rank's side of the operation, for the ledger.
    pub fn post(&self, call: Call) -> Post {
        Post { call: call.into(), sequence: self.sequence, buffers: Vec::new(), counts: None }
    }

    /// Counts the operation, and orders the stream after the rank's last one.
    pub fn begin(&mut self, name: &'static str, peer: Option<u32>) -> Result {
        let Self { rank, stream, .. } = *self;
        let mut history = rank.history.lock();
        history.issued = self.sequence;
        if history.recent.len() == HISTORY {
            history.recent.pop_front();
        }
        history.recent.push_back(Issued {
            name,
            peer,
            at: rank.device().now(),
            stream: stream.raw().handle,
        });
        drop(history);

        rank.watch_from(stream);
        if stream.is(&self.last_stream) {
            return Ok(());
        }
        // Two operations at once would share the staging buffer and the channels.
        if let Some(last) = self.last_stream.upgrade().filter(|last| last.serves(rank)) {
            let event = Event::new(rank.device())?;
            last.enqueue(StreamTask::RecordEvent(event.handle), [event.clone() as Held])?;
            stream.enqueue(StreamTask::WaitEvent(event.handle), [event as Held])?;
        }
        *self.last_stream = stream.downgrade();
        Ok(())
    }

    /// Queues the operation as a launch between the two hand-overs.
    pub fn launch<'e>(
        mut self,
        (name, peer): (&'static str, Option<u32>),
        entry: impl Into<Entry<'e>>,
        tables: Tables,
        also_held: &[Held],
    ) -> Result {
        let Self { rank, stream, sequence, .. } = self;
        let (context, options) = (&rank.context, &rank.context.options);
        let entry = entry.into();
        let function = context.kernel.function(entry.symbol)?;
        let block = context.block(entry, tables, sequence, options.queue_limit());
        let regions = tables.locals.iter().chain(tables.remotes);
        let held = regions
            .map(|region| region.allocation.clone() as Held)
            .chain(also_held.iter().cloned());
        let queued = self.begin(name, peer).and_then(|()| {
            rank.history.lock().launched = sequence;
            stream.enqueue(StreamTask::Record(context.go.handle), [])?;
            // Neither has a limit, which would cap the whole of an operation that is making
            // progress. Each wait inside has its own, and the polls see it run out.
            stream.enqueue(
                StreamTask::Launch { function, block: &block, limit: Timeout::Never },
                [],
            )?;
            stream.enqueue(StreamTask::Wait(context.done.handle, Timeout::Never), held)
        });
        queued.map_err(|error| rank.fail_with(&error))
    }
}
