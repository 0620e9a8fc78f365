//! One rank of a communicator: its resources, and how it fails and suspends.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};

use aicpu_shared::control::Abort;
use parking_lot::Mutex;

use super::graphs::Graphs;
use super::history::History;
use super::{World, diagnose};
use crate::control::{Context, ThreadTable, native_only};
use crate::device::{
    HostTask, Lock, Region, StreamInner, Watchdog, Watcher, note_replayed, poll_interval,
};
use crate::runtime::DeviceId;
use crate::runtime::{GraphHandle, code};
use crate::transport::{Channel, ChannelKey, Endpoint, HOST_LANE};
use crate::{CauseKind, Device, Diagnosis, Error, Kernel, Result, Stream, Wait, require};

type Channels = BTreeMap<ChannelKey, Arc<dyn Channel>>;

/// The runtime's identity, and a device.
type Location = (usize, DeviceId);

/// Every rank of this process, of any communicator.
static RANKS: Mutex<Vec<(Location, Weak<Rank>)>> = Mutex::new(Vec::new());

// Fields drop in order: queues before what they use, and imports before the world's exports.
pub struct Rank {
    pub threads: Arc<Lock<ThreadTable>>,
    /// How many helpers a collective may have. It falls once the device has run short.
    pub(super) most_helpers: AtomicUsize,
    /// The channels that this rank has connected.
    pub channels: Lock<Channels>,
    /// The scratch memory of each of the user's entry points.
    pub scratch: Mutex<HashMap<&'static str, Region>>,
    pub(super) graphs: Mutex<Graphs>,
    pub context: Arc<Context>,
    pub world: Arc<World>,
    /// The stream of the last operation that was not captured. The lock is held while any operation
    /// is being queued.
    pub(super) last_stream: Lock<Weak<StreamInner>>,
    pub(super) health: Mutex<Health>,
    pub history: Mutex<History>,
    /// Set while the calling OS thread waits for another rank's call.
    pub(super) host_wait: Mutex<Option<Wait>>,
    watchdog: Arc<Watchdog>,
}

#[derive(Default)]
pub struct Health {
    /// Counts suspensions. Work that was queued in an earlier epoch has been discarded.
    epoch: u64,
    /// The epoch in which the rank was last given work.
    pub(super) last_used_epoch: u64,
    /// The kernel has been stopped in every epoch before this one.
    first_live_epoch: u64,
    pub suspended: bool,
    /// Whether the kernel and the queues have been stopped.
    pub stopped: bool,
    /// Whether a call has returned the communicator's failure.
    reported: bool,
    /// The communicator's failure, if it has cost work and no call has returned it.
    deferred: Option<Error>,
    /// The streams that may have this rank's work.
    streams: Vec<Weak<StreamInner>>,
}

impl Drop for Health {
    fn drop(&mut self) {
        if let Some(error) = &self.deferred {
            tracing::warn!("work that nobody waited for has failed: {error}");
        }
    }
}

/// Resources and streams.
impl Rank {
    pub fn new(world: &Arc<World>, number: u32, kernel: &Kernel) -> Result<Arc<Self>> {
        let (Endpoint { device, options, .. }, runtime) =
            (world.endpoint(number), &world.job.runtime);
        let (init, hosting) = (world.kernel_init(number), world.hosting.clone());
        let context = Context::new(device, kernel, options, init, hosting)?;
        let rank = Arc::new(Self {
            threads: Arc::new(Lock::new(runtime, ThreadTable::new(&context)?)),
            most_helpers: usize::MAX.into(),
            channels: Lock::new(runtime, Channels::new()),
            scratch: Mutex::default(),
            graphs: Mutex::default(),
            context: Arc::new(context),
            world: world.clone(),
            last_stream: Lock::new(runtime, Weak::new()),
            health: Mutex::default(),
            history: Mutex::default(),
            host_wait: Mutex::default(),
            watchdog: Watchdog::shared(runtime)?,
        });
        let mut all = RANKS.lock();
        all.retain(|(_, known)| known.strong_count() > 0);
        all.push((rank.location(), Arc::downgrade(&rank)));
        Ok(rank)
    }

    fn location(&self) -> Location {
        (self.world.job.runtime.identity(), self.device().id())
    }

    /// This process's ranks of all communicators.
    pub fn all() -> Vec<Arc<Self>> {
        RANKS.lock().iter().filter_map(|(_, rank)| rank.upgrade()).collect()
    }

    /// This process's ranks of other communicators on the same device.
    pub fn others_on_device(&self) -> Vec<Arc<Self>> {
        let is_other = |(location, rank): &&(Location, Weak<Self>)| {
            *location == self.location() && !std::ptr::eq(rank.as_ptr(), self)
        };
        RANKS.lock().iter().filter(is_other).filter_map(|(_, rank)| rank.upgrade()).collect()
    }

    pub fn number(&self) -> u32 {
        self.context.rank
    }

    pub fn device(&self) -> &Device {
        &self.context.device
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.world.endpoint(self.number())
    }

    /// Every rank but this one.
    pub fn peers(&self) -> Vec<u32> {
        (0..self.world.size()).filter(|&peer| peer != self.number()).collect()
    }

    /// Refuses `what` on the hosted transport.
    pub fn require_native(&self, what: &str) -> Result {
        self.world.hosting.as_ref().map_or(Ok(()), |_| Err(native_only(what)))
    }

    /// Refuses a rank that does not exist. `what` is its role in the call.
    pub fn require_peer(&self, what: &str, peer: u32) -> Result {
        let (own, ranks) = (self.number(), self.world.size());
        require!(
            peer < ranks,
            "rank {own}: the {what} is rank {peer}, but there {}",
            if ranks == 1 { "is 1 rank".into() } else { format!("are {ranks} ranks") }
        );
        Ok(())
    }

    /// Refuses a peer that is this rank, or that does not exist.
    pub fn require_other(&self, peer: u32) -> Result {
        if peer == self.number() {
            let why =
                format!("rank {peer} cannot be its own peer; only a batch may send to itself");
            return Err(Error::Unsupported(why));
        }
        self.require_peer("peer", peer)
    }

    /// Refuses if one of `ranks` has a staging buffer of fewer than `needed` bytes.
    pub fn require_staging(&self, ranks: impl IntoIterator<Item = u32>, needed: u64) -> Result {
        for rank in ranks {
            let bytes = self.world.job.members[rank as usize].staging_bytes;
            require!(
                bytes >= needed,
                "the staging buffer of rank {rank} has {bytes} bytes, and this operation needs at least {needed}"
            );
        }
        Ok(())
    }

    /// Tells the kernel about those of `channels` that are for it.
    pub(super) fn install(&self, channels: &Channels) -> Result {
        let for_kernel = channels.iter().filter(|((_, lane), _)| *lane != HOST_LANE);
        let descriptors = for_kernel.map(|(_, channel)| channel.descriptor());
        self.context.connect(&[], &descriptors.collect::<Result<Vec<_>>>()?)
    }

    /// Notes that the program is giving this rank work in `epoch`, and refuses a `stream` whose
    /// loss of earlier work it has not seen.
    pub(super) fn accept_work(&self, epoch: u64, stream: &Stream) -> Result {
        self.health.lock().last_used_epoch = epoch;
        stream.inner.ensure_intact()
    }

    /// Makes waits for `stream`, and the watchdog, poll this rank.
    pub fn watch(self: &Arc<Self>, stream: &Stream) {
        self.watch_in(self.epoch(), stream);
    }

    pub(super) fn watch_in(self: &Arc<Self>, epoch: u64, stream: &Stream) {
        if let Some(graph) = stream.inner.graph() {
            return self.watch_graph(graph, &stream.inner);
        }
        let mut health = self.health.lock();
        if !health.streams.iter().any(|known| stream.is(known)) {
            health.streams.retain(|known| known.strong_count() > 0);
            health.streams.push(stream.downgrade());
        }
        drop(health);
        stream.inner.add_watcher(self.clone(), epoch, &self.watchdog);
    }

    /// Keeps what `stream` has put into `graph`, and has the watchdog poll this rank from now on.
    fn watch_graph(self: &Arc<Self>, graph: GraphHandle, stream: &StreamInner) {
        let mut graphs = self.graphs.lock();
        graphs.live.entry(graph).or_default();
        graphs.held.extend(stream.take_captured(graph));
        if graphs.watchlist.is_none() {
            let list = graphs.watchlist.insert(self.watchdog.list_for_this_thread()).clone();
            (graphs.owner, graphs.was_used) = (Some(stream.owner()), true);
            drop(graphs);
            list.add(Arc::downgrade(self) as _);
            note_replayed(self.device(), Arc::downgrade(self) as _);
        }
    }

    /// Queues a host task as work of this rank.
    pub fn issue(self: &Arc<Self>, task: &HostTask, stream: &Stream) -> Result {
        let epoch = self.epoch();
        self.accept_work(epoch, stream)?;
        task.issue(stream).map(|()| self.watch_in(epoch, stream))
    }

    /// The streams that have unfinished work of this rank.
    pub fn busy_streams(&self) -> Vec<Arc<StreamInner>> {
        let streams = self.health.lock().streams.clone();
        streams.iter().filter_map(Weak::upgrade).filter(|stream| stream.has_work_of(self)).collect()
    }

    /// Forgets the finished work on the program's own streams, whose waits we do not see.
    pub fn release_finished_work(&self) {
        self.busy_streams().iter().for_each(|stream| _ = stream.release_if_finished());
    }

    /// Waits for every operation queued so far.
    pub fn synchronize(&self) -> Result {
        self.release_finished_work();
        let stream = self.last_stream.lock().upgrade();
        let Some(last) = stream.filter(|last| last.has_work_of(self)) else { return Ok(()) };
        if self.world.hosting.is_some() || !last.is_being_captured() {
            return last.synchronize();
        }
        // The runtime says nothing about a stream that is being captured, but the kernel can.
        let (epoch, start) = (self.epoch(), self.device().now());
        while self.is_unfinished(epoch, last.raw.handle) {
            let waited = self.device().now() - start;
            self.poll(epoch, waited)?;
            self.device().sleep(poll_interval(waited));
        }
        Ok(())
    }

    /// Waits for the streams of this rank's host threads. While such a stream has work, it and the
    /// rank keep each other alive, and the program may have no other handle to wait on.
    pub fn drain_host_threads(&self) {
        let owned = self.threads.lock().host_streams();
        self.release_finished_work();
        let mut busy = self.busy_streams();
        busy.retain(|busy| owned.iter().any(|stream| Arc::ptr_eq(&stream.inner, busy)));
        busy.iter().for_each(|stream| stream.synchronize_deferring_errors());
    }
}

/// Failure and suspension.
impl Rank {
    /// Says which operation of this rank is waiting, and for whom.
    pub fn explain_delay(&self) -> Option<String> {
        diagnose::explain_delay(&self.world, self.number())
    }

    /// Refuses if the communicator has failed or this rank is suspended.
    pub fn ensure_ready(&self) -> Result {
        self.world.job.ensure_peers_alive().map_err(|failure| self.mark_reported(failure))?;
        if self.health.lock().suspended { Err(Error::suspended(self.number())) } else { Ok(()) }
    }

    /// Refuses if the communicator has failed, or if the work of `epoch` has been discarded.
    pub(super) fn ensure_epoch(&self, epoch: u64) -> Result {
        self.world.job.ensure_healthy()?;
        if self.epoch() == epoch { Ok(()) } else { Err(Error::suspended(self.number())) }
    }

    pub fn epoch(&self) -> u64 {
        self.health.lock().epoch
    }

    /// Takes the failure that has cost work and that no call has returned, if there is one.
    pub fn take_deferred_failure(&self) -> Option<Error> {
        self.health.lock().deferred.take()
    }

    pub(super) fn defer_failure(&self, failure: &Error) {
        let mut health = self.health.lock();
        health.deferred = (!health.reported).then(|| failure.clone());
    }

    pub(super) fn mark_reported(&self, failure: Error) -> Error {
        let mut health = self.health.lock();
        (health.reported, health.deferred) = (true, None);
        failure
    }

    /// Says that `error` has cost this rank its queued work, or finds the cause behind it.
    pub(super) fn explain_loss(&self, error: &Error) -> Diagnosis {
        if self.world.hosting.is_some() {
            return self.explain_hosted_loss(error);
        }
        let own = self.number();
        let (kind, explained) = match error {
            Error::Runtime { error, .. } => {
                (CauseKind::Runtime, diagnose::explain_host_task(&self.world, own, error))
            }
            _ => (CauseKind::Crash, None),
        };
        explained.unwrap_or_else(|| {
            let mut message = format!("rank {own} lost its queued work: {error}");
            // A C kernel usually fails by passing on the code of a primitive, which has no details.
            if matches!(error, Error::Runtime { error, .. } if error.code == code::KERNEL_FAILED)
                && self.world.job.ensure_healthy().is_ok()
                && let Some(refusal) = self.world.snapshot(own).ok().and_then(|own| own.refusal)
            {
                message += &format!("; a primitive had refused a call: {refusal}");
            }
            Diagnosis::plain(kind, [own], message)
        })
    }

    /// Fails the communicator because `error` has cost this rank its queued work.
    pub fn fail_with(&self, error: &Error) -> Error {
        self.fail(self.explain_loss(error))
    }

    /// As [`fail_with`](Self::fail_with), unless a suspension has already ended the work of `epoch`.
    pub fn on_aborted(&self, epoch: u64, error: &Error) -> Error {
        if self.epoch() == epoch { self.fail_with(error) } else { error.clone() }
    }

    /// Fails the communicator and stops this rank. It returns the communicator's first failure.
    pub fn fail(&self, diagnosis: Diagnosis) -> Error {
        let error = self.mark_reported(self.world.job.fail(diagnosis));
        self.halt(self.epoch(), &error);
        error
    }

    pub fn suspend(&self) {
        let mut health = self.health.lock();
        health.epoch += u64::from(!health.suspended);
        health.suspended = true;
        let ended = health.epoch - 1;
        drop(health);
        self.halt(ended, &Error::suspended(self.number()));
    }

    /// Discards the work on this rank's streams because of `error`, and stops the kernel.
    pub(super) fn halt(&self, epoch: u64, error: &Error) {
        self.release_finished_work();
        let streams = self.busy_streams();
        let discarded = Vec::from_iter(streams.iter().map(|stream| stream.discard(error)));
        self.stop_kernel(epoch, error);
        self.abort_replays();
        drop(discarded);
    }

    /// Fails the replays that are running of graphs with this rank's operations.
    pub(super) fn abort_replays(&self) {
        let is_suspended = self.health.lock().suspended;
        let mut graphs = self.graphs.lock();
        graphs.live.values_mut().for_each(|graph| graph.was_suspended |= is_suspended);
        let all = Vec::from_iter(graphs.live.keys().copied());
        drop(graphs);
        for graph in all {
            match self.device().call(|runtime, id| runtime.abort_graph(id, graph)) {
                Err(Error::Runtime { error, .. }) if error.code != code::BAD_HANDLE => {
                    tracing::warn!("a replay may never end: {error}");
                }
                _ => {}
            }
        }
    }

    /// Stops the kernel of `epoch` and its queues, after which this rank's memory can be freed.
    pub(super) fn stop_kernel(&self, epoch: u64, error: &Error) {
        self.world.hosting.iter().for_each(|hosting| hosting.mark_failed());
        // The lock makes a second caller wait until the first has finished.
        let threads = self.threads.lock();
        let mut health = self.health.lock();
        if health.first_live_epoch > epoch || std::mem::replace(&mut health.stopped, true) {
            return;
        }
        health.first_live_epoch = epoch + 1;
        drop(health);
        let suspend = matches!(error, Error::Suspended { .. }).into();
        if let Err(error) = self.context.control(&Abort { suspend }) {
            tracing::warn!("a kernel may still be running, so its memory is never freed: {error}");
            std::mem::forget(self.world.rank(self.number()));
        }
        threads.stop_queues();
    }
}
