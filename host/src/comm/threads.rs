//! The public interface to threads: in-order device queues with notifies. They are not OS threads.

use std::collections::HashSet;
use std::sync::Arc;

use super::Rank;
use crate::control::Owner;
use crate::{Engine, Error, Result, Soc, Stream, ThreadId, require};

/// Creates, changes and frees the threads of one rank. Each call succeeds whole or changes nothing.
///
/// A [`ThreadId`] is never used again, and means nothing to another communicator.
///
#[doc = example!(1 ranks)]
/// let threads = comm.threads().alloc(Engine::Aicpu, &[2, 4])?;
/// comm.threads().free(&threads)?;
/// assert!(matches!(comm.threads().notifies(threads[0]), Err(Error::UnknownThread(_))));
#[doc = example!(end)]
#[derive(Clone, Copy)]
pub struct Threads<'a>(&'a Arc<Rank>);

impl<'a> Threads<'a> {
    /// The most notifies of a thread from [`alloc`](Self::alloc).
    pub const MAX_NOTIFIES: u32 = 64;
    /// The most threads in one call of [`alloc`](Self::alloc) or [`free`](Self::free).
    pub const MAX_PER_CALL: usize = 1000;
    /// The most threads that a communicator owns.
    pub const MAX_ACQUIRED: usize = 200;
    /// The most notifies of all the threads that a communicator owns.
    pub const MAX_ACQUIRED_NOTIFIES: u64 = 65536;
    /// The most threads in one call of [`export`](Self::export).
    pub const MAX_EXPORTS: usize = 40;

    pub(crate) fn new(rank: &'a Arc<Rank>) -> Self {
        Self(rank)
    }

    /// Creates one thread for each entry of `notifies`, with that many notifies. The caller frees
    /// them.
    pub fn alloc(self, engine: Engine, notifies: &[u32]) -> Result<Vec<ThreadId>> {
        require_per_call(notifies.len())?;
        notifies.iter().try_for_each(|&count| require_notifies(count))?;
        let stream_type = engine.stream_type()?;
        self.0.ensure_ready()?;
        self.0.threads.lock().create(&self.0.context, stream_type, Owner::Caller, notifies)
    }

    /// Frees threads from [`alloc`](Self::alloc), once this rank's queued work has run.
    pub fn free(self, threads: &[ThreadId]) -> Result {
        require_per_call(threads.len())?;
        let mut seen = HashSet::new();
        let table = self.0.threads.lock();
        for &id in threads {
            require!(
                table.get(id)?.owner == Owner::Caller,
                "thread {:#x} belongs to the communicator, which frees it",
                id.0
            );
            require!(seen.insert(id), "thread {:#x} is listed twice", id.0);
        }
        drop(table);
        self.0.synchronize()?;
        let freed = self.0.threads.lock().remove(&self.0.context, threads);
        freed.map(drop)
    }

    /// Returns `count` threads that the communicator owns, each with at least `notifies` notifies.
    /// On A5 they are the first of a pool for the engine, so two calls return the same ones.
    pub fn acquire(self, engine: Engine, count: usize, notifies: u32) -> Result<Vec<ThreadId>> {
        require!(count > 0, "at least one thread must be acquired");
        require!(notifies <= 65535, "a thread cannot have {notifies} notifies: the limit is 65535");
        let engine = engine.without_task_scheduler();
        let (stream_type, owner) = (engine.task_scheduler_stream_type()?, Owner::Pool(engine));
        self.0.ensure_ready()?;
        let pooled = if self.0.device().soc() == Soc::A5 { count } else { 0 };
        let reused = Vec::from_iter(self.0.threads.lock().owned_by(owner).take(pooled));
        self.grow_owned(&reused, count - reused.len(), notifies)?;
        let new = vec![notifies; count - reused.len()];
        let new = self.0.threads.lock().create(&self.0.context, stream_type, owner, &new)?;
        Ok([reused, new].concat())
    }

    /// Returns the master thread whose queue is `stream`, with at least `notifies` notifies.
    pub fn wrap(self, engine: Engine, stream: &Stream, notifies: u32) -> Result<ThreadId> {
        require!(engine.wraps_streams(), "a thread of engine {engine:?} cannot wrap a stream");
        self.0.device().require_own("stream", stream.device())?;
        self.0.ensure_ready()?;
        let known = self.0.threads.lock().wrapping(stream);
        self.grow_owned(known.as_slice(), usize::from(known.is_none()), notifies)?;
        known.map_or_else(|| self.0.threads.lock().wrap(&self.0.context, stream, notifies), Ok)
    }

    /// Tops `existing` threads up to `notifies`, if the quota also has room for `new` such threads.
    fn grow_owned(self, existing: &[ThreadId], new: usize, notifies: u32) -> Result {
        let short = existing.iter().map(|&id| {
            Ok((id, notifies.saturating_sub(self.0.threads.lock().get(id)?.ordinary_notifies())))
        });
        let short = short.collect::<Result<Vec<_>>>()?;
        let topped_up: u64 = short.iter().map(|&(_, more)| u64::from(more)).sum();
        let created = (new as u64).saturating_mul(notifies.into());
        self.require_quota(new, topped_up.saturating_add(created))?;
        short.into_iter().try_for_each(|(id, more)| self.add_notifies(id, more))
    }

    fn require_quota(self, threads: usize, notifies: u64) -> Result {
        let (have_threads, have_notifies) = self.0.threads.lock().acquired();
        let exhausted = |resource, limit| {
            Err(Error::exhausted(format!("rank {}", self.0.number()), resource, limit))
        };
        if threads > Self::MAX_ACQUIRED - have_threads {
            return exhausted("acquired threads", Self::MAX_ACQUIRED as u64);
        }
        if notifies > Self::MAX_ACQUIRED_NOTIFIES - have_notifies {
            return exhausted("notifies for acquired threads", Self::MAX_ACQUIRED_NOTIFIES);
        }
        Ok(())
    }

    /// Gives a thread `more` notifies. Its existing notifies keep their indices, except that the
    /// host's notify of an A5's AICPU thread stays the last.
    pub fn supplement(self, thread: ThreadId, more: u32) -> Result {
        let table = self.0.threads.lock();
        let (owner, have) = table.get(thread).map(|own| (own.owner, own.ordinary_notifies()))?;
        drop(table);
        match owner {
            Owner::Caller => require_notifies(have.saturating_add(more))?,
            _ => self.require_quota(0, more.into())?,
        }
        self.add_notifies(thread, more)
    }

    /// Gives the main thread and the first `helpers` helpers at least `notifies` notifies each.
    pub(crate) fn top_up_operators(self, helpers: usize, notifies: u32) -> Result {
        require_notifies(notifies)?;
        let mut threads = Vec::from_iter(self.0.threads.lock().owned_by(Owner::Operators));
        threads.retain(|thread| thread.slot() <= helpers);
        threads.into_iter().try_for_each(|thread| {
            self.add_notifies(thread, notifies.saturating_sub(self.notifies(thread)?))
        })
    }

    fn add_notifies(self, thread: ThreadId, more: u32) -> Result {
        if more == 0 {
            return Ok(());
        }
        // The kernel's state for the thread moves, and a queued kernel may rely on the present last
        // index.
        if self.0.threads.lock().get(thread)?.is_open() {
            self.0.synchronize()?;
        }
        self.0.threads.lock().get_mut(thread)?.supplement(&self.0.context, more)
    }

    /// Lets threads of `engine` record these threads' notifies, and returns the handles to use
    /// there. A handle is the same on every engine.
    pub fn export(self, threads: &[ThreadId], engine: Engine) -> Result<Vec<ThreadId>> {
        let (count, limit) = (threads.len(), Self::MAX_EXPORTS);
        let in_range = (1..=limit).contains(&count);
        require!(in_range, "{count} threads cannot be exported at once: the limit is {limit}");
        require!(engine != Engine::Aiv, "threads cannot be exported to the AIV engine");
        let mut table = self.0.threads.lock();
        threads.iter().try_for_each(|&id| table.get(id).map(drop))?;
        if engine.without_task_scheduler() == Engine::Aicpu {
            table.open(&self.0.context, threads)?;
        }
        Ok(threads.to_vec())
    }

    /// How many notifies a thread has. On the native transport an A5's AICPU thread has one more
    /// than was asked for, at the last index, for signalling with the host.
    pub fn notifies(self, thread: ThreadId) -> Result<u32> {
        Ok(self.0.threads.lock().get(thread)?.notify_count())
    }

    /// Whether a thread wraps a user's stream. Its task reports carry this.
    pub fn is_master(self, thread: ThreadId) -> Result<bool> {
        Ok(self.0.threads.lock().get(thread)?.owner == Owner::Master)
    }

    /// The bytes that describe a thread's stream and notifies to the kernel.
    pub fn unique_id(self, thread: ThreadId) -> Result<Vec<u8>> {
        self.0.threads.lock().get(thread)?.unique_id(&self.0.context)
    }

    /// The stream of a host thread, so that the caller can wait for it.
    pub fn stream(self, thread: ThreadId) -> Result<Stream> {
        self.0.threads.lock().get(thread)?.host_stream()
    }
}

fn require_per_call(threads: usize) -> Result {
    let limit = Threads::MAX_PER_CALL;
    require!((1..=limit).contains(&threads), "one call takes 1 to {limit} threads, not {threads}");
    Ok(())
}

fn require_notifies(count: u32) -> Result {
    let limit = Threads::MAX_NOTIFIES;
    require!(count <= limit, "a thread cannot have {count} notifies: the limit is {limit}");
    Ok(())
}
