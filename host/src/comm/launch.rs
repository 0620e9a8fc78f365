//! Queueing one operation. Every operation takes these steps, which this file has in order:
//!
//! 1. [`Rank::ensure_resources`] creates the helper threads and connects the channels that it
//!    lacks.
//! 2. [`Operation::new`] locks the rank, so that its operations have one order on all streams.
//! 3. [`Operation::post`] announces the call, to be compared with the other ranks' calls.
//! 4. In offload mode, [`Operation::wait_for_buffers`] and [`Rank::import`] fetch peers'
//!    buffers.
//! 5. [`Operation::launch`] queues the kernel on the user's stream.
//!
//! On a stream that is being captured the steps are the same, and only the last is replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Rank;
use super::history::Issued;
use crate::control::{Entry, Tables};
use crate::device::{Guard, KeepAlive, Region, StreamInner, Watcher, poll_interval};
use crate::job::{Call, Event, MatchHandle, MatchScope, PostedCall, Receipt};
use crate::transport::{Bootstrap, ChannelKey, ExportedMemory};
use crate::{CauseKind, Diagnosis, Error, Result, Stream, require};

/// Two tasks for a change of stream, and then a record, a launch, at most one event and a wait.
const TASKS_PER_OPERATION: u32 = 6;
/// How long a rank that has found a mismatch waits for the remaining calls, which show the
/// majority.
const MISMATCH_WAIT: Duration = Duration::from_secs(120);

impl Rank {
    /// Makes sure that this rank has `helpers` helper threads, the `wanted` channels, and the
    /// jetties that those need.
    pub fn ensure_resources(
        &self,
        helpers: usize,
        wanted: impl IntoIterator<Item = ChannelKey>,
    ) -> Result {
        self.ensure_ready()?;
        if helpers > 0 {
            self.threads.lock().ensure_helpers(&self.context, helpers)?;
        }
        let (mut channels, mut seen) = (self.channels.lock(), BTreeSet::new());
        let is_new = |key: &ChannelKey| !channels.contains_key(key) && seen.insert(*key);
        let missing = Vec::from_iter(wanted.into_iter().filter(is_new));
        if !missing.is_empty() {
            let new = self.endpoint().connect(&missing, &*self.world)?;
            // A peer that has failed meanwhile may have taken its notifies with it.
            self.install(&new).map_err(|error| self.world.root_cause(missing[0].0, error))?;
            channels.extend(new);
        }
        drop(channels);
        match self.endpoint().ports() {
            ports if ports.is_empty() => Ok(()),
            ports => self.threads.lock().use_ports(&self.context, ports),
        }
    }

    /// Creates up to `wanted` helper threads, and returns how many of them there are. If the device
    /// or HCCL refuses, it asks for half as many, which also leaves some for the program.
    pub fn helpers_up_to(&self, wanted: usize) -> usize {
        let mut helpers = wanted.min(self.most_helpers.load(Relaxed));
        while helpers > 0
            && let Err(error) = self.threads.lock().ensure_helpers(&self.context, helpers)
        {
            tracing::info!("collectives cannot have {helpers} helper threads: {error}");
            helpers /= 2;
            self.most_helpers.store(helpers, Relaxed);
        }
        helpers
    }

    /// Makes a buffer that `owner` has posted usable by this rank's tasks. Peers already count on
    /// the operation, so an error fails the communicator.
    pub fn import(&self, owner: u32, buffer: &ExportedMemory) -> Result<Region> {
        let imported = self.endpoint().import(owner, buffer);
        imported.map_err(|error| self.fail_with(&self.world.root_cause(owner, error)))
    }

    /// Gives a connected channel at least `count` notifies at each end.
    pub fn ensure_channel_notifies(&self, key: ChannelKey, count: u32) -> Result {
        let (channels, transport) = (self.channels.lock(), self.endpoint().transport(key));
        if transport.add_notifies(key, count as usize, &*self.world)? {
            self.install(&[(key, channels[&key].clone())].into())?;
        }
        Ok(())
    }
}

/// A rank's next operation, while it is being queued. No other can start on that rank meanwhile.
pub struct Operation<'a> {
    rank: &'a Arc<Rank>,
    stream: &'a Stream,
    last_stream: Guard<'a, Weak<StreamInner>>,
    sequence: u64,
    epoch: u64,
    /// What a diagnosis calls the operation; see [`Issued`].
    pub name: &'static str,
    peer: Option<u32>,
    /// Whether the kernel is the user's, so that a diagnosis must not trust its signals.
    pub is_user_kernel: bool,
    /// Resources outside the launch's tables that must stay alive until it has run.
    pub held: Vec<KeepAlive>,
}

impl<'a> Operation<'a> {
    /// Waits for the rank to be free and for room on `stream`. Nothing is queued or counted yet.
    pub fn new(
        rank: &'a Arc<Rank>,
        stream: &'a Stream,
        name: &'static str,
        peer: Option<u32>,
    ) -> Result<Self> {
        rank.device().require_own("stream", stream.device())?;
        let last_stream = rank.last_stream.lock();
        stream.inner.make_room(TASKS_PER_OPERATION)?;
        // Nothing could order this operation after the work that such a stream had before.
        let is_elsewhere = stream.inner.graph().is_none() && !stream.is(&last_stream);
        require!(
            !(is_elsewhere && last_stream.upgrade().is_some_and(|last| last.is_being_captured())),
            "rank {}: the stream of its last operation is being captured, so until that ends its operations must be captured too",
            rank.number()
        );
        let epoch = rank.epoch();
        rank.ensure_ready()?;
        rank.accept_work(epoch, stream)?;
        let sequence = rank.history.lock().issued + 1;
        let (is_user_kernel, held) = (false, Vec::new());
        Ok(Self { rank, stream, last_stream, sequence, epoch, name, peer, is_user_kernel, held })
    }

    /// Announces `call` as this rank's next in `scope`, and lets the other ranks of that scope
    /// access `buffers`. If it differs from another rank's call, the communicator fails.
    ///
    /// A hosted rank hears from no other, so there this does nothing and returns `None`.
    pub fn post(
        &self,
        scope: MatchScope,
        call: Call,
        buffers: &[Region],
    ) -> Result<Option<MatchHandle>> {
        if self.rank.world.hosting.is_some() {
            return Ok(None);
        }
        let (rank, job, own) = (self.rank, &self.rank.world.job, self.rank.number());
        let export = |region| rank.endpoint().export(region, &scope.members(job.size()));
        let buffers = buffers.iter().map(export).collect::<Result<_>>()?;
        let event = Event::Post(scope, PostedCall::new(call, self.sequence, buffers).into());
        let receipt = job.announce(own, event).map_err(|error| rank.fail_with(&error))?;
        let Receipt::Posted(matched, mismatched) = receipt else {
            return Err(self.garbled(own, "call"));
        };
        if !mismatched {
            return Ok(Some(matched));
        }
        let _ = job.announce(own, Event::Flush);
        job.state.wait_for(Some(MISMATCH_WAIT), |state| {
            let all_in = matched.lock().missing().iter().all(|&rank| state.left[rank as usize]);
            (all_in || state.failure.is_some()).then_some(())
        });
        let diagnosis = matched.lock().mismatch();
        Err(rank.fail(diagnosis))
    }

    /// Waits until every rank of the operation has called it, and returns their buffers by rank.
    /// Each must have posted `count` of them.
    pub fn wait_for_buffers(
        &self,
        matched: &MatchHandle,
        count: usize,
    ) -> Result<BTreeMap<u32, Vec<ExportedMemory>>> {
        let (rank, state) = (self.rank, &self.rank.world.job.state);
        let (timeout, epoch, start) =
            (rank.context.options.timeout, rank.epoch(), rank.device().now());
        let outcome = loop {
            let waited = rank.device().now() - start;
            let buffers = state.wait_for(Some(poll_interval(waited)), |_| matched.lock().buffers());
            if let Some(buffers) = buffers {
                break rank.ensure_ready().map(|()| buffers);
            }
            let expired = timeout.duration().is_some_and(|limit| waited >= limit);
            let absence = matched.lock().absence(rank.number(), expired.then_some(timeout));
            match absence {
                Some(absence) if expired => break Err(rank.fail(absence)),
                Some(absence) => *rank.host_wait.lock() = absence.waits.into_iter().next(),
                None => {}
            }
            if let Err(error) = rank.poll(epoch, waited) {
                break Err(rank.on_aborted(epoch, &error));
            }
        };
        *rank.host_wait.lock() = None;
        let (all, members) = (outcome?, matched.lock().members.clone());
        match members.into_iter().find(|member| all.get(member).map(Vec::len) != Some(count)) {
            Some(member) => Err(self.garbled(member, "list of buffers")),
            None => Ok(all),
        }
    }

    /// Queues the launch of `entry`: a record of `go`, the kernel, and a wait for `done`.
    pub fn launch<'e>(mut self, entry: impl Into<Entry<'e>>, tables: Tables) -> Result {
        let (context, stream, entry) = (&self.rank.context, &self.stream.inner, entry.into());
        let function = context.kernel.function(entry.symbol)?;
        let block = context.block(entry, tables, self.sequence, context.options.queue_limit());
        let mut held = std::mem::take(&mut self.held);
        held.extend(tables.locals.iter().chain(tables.remotes).map(Region::keep_alive));
        let queued = self.begin().and_then(|()| {
            context.enqueue_operation(stream, (function, block), held)?;
            self.rank.history.lock().mark_launched(self.epoch);
            // Another thread may have found the stream drained, or discarded its work, meanwhile.
            self.rank.watch_in(self.epoch, self.stream);
            Ok(())
        });
        queued.map_err(|error| self.rank.fail_with(&error))
    }

    /// Counts the operation, and orders its stream after the rank's previous operation. An
    /// operation that launches no kernel of ours calls this instead of [`launch`](Self::launch).
    pub fn begin(&mut self) -> Result {
        let Self { rank, stream, name, peer, epoch, is_user_kernel, .. } = *self;
        let at = rank.device().now();
        let (handle, graph) = (stream.inner.raw.handle, stream.inner.graph());
        rank.history.lock().push(Issued {
            name,
            peer,
            at,
            stream: handle,
            is_user_kernel,
            is_captured: graph.is_some(),
            launched_in: None,
        });
        rank.watch_in(epoch, stream);
        // Two operations at once would share the staging buffer and the channels.
        if let Some(graph) = graph {
            let last = rank.graphs.lock().replace_last_stream(graph, stream.downgrade());
            let other = last.upgrade().filter(|_| !stream.is(&last));
            return other.map_or(Ok(()), |other| stream.inner.order_after(&other));
        }
        if stream.is(&self.last_stream) {
            return Ok(());
        }
        let is_busy =
            |last: &Arc<StreamInner>| last.has_work_of(&**rank) && !last.release_if_finished();
        if let Some(last) = self.last_stream.upgrade().filter(is_busy) {
            stream.inner.order_after(&last)?;
        }
        *self.last_stream = stream.downgrade();
        Ok(())
    }

    /// Fails the communicator because a message from another process is well formed but impossible.
    fn garbled(&self, rank: u32, what: &str) -> Error {
        let message = format!("the {what} of rank {rank} arrived garbled");
        self.rank.fail(Diagnosis::plain(CauseKind::Crash, [rank], message))
    }
}
