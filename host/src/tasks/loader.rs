//! Issues several streams' tasks from several OS threads.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::loader_task::{LoaderTask, host_channels, resolve};
use super::profile::{os_thread_id, report_workers};
use crate::comm::Rank;
use crate::device::{Monitor, Participant};
use crate::transport::Channel;
use crate::{Buffer, Communicator, Device, Error, Result, Stream, ThreadId, Threads, require};

/// The tasks that one worker issues to one stream in one round.
struct Assignment {
    rank: Arc<Rank>,
    thread: ThreadId,
    stream: Stream,
    links: Vec<Arc<dyn Channel>>,
    tasks: Vec<LoaderTask>,
}

impl Assignment {
    /// Issues the tasks in order. After an error the rest are dropped.
    fn run(self) -> Result {
        self.tasks.into_iter().try_for_each(|task| {
            let tasks = resolve(&self.rank, self.thread, &self.links, task)?;
            tasks.iter().try_for_each(|task| self.rank.issue(task, &self.stream))
        })
    }
}

/// What a worker and its loader pass each other.
#[derive(Default)]
struct Mailbox {
    os_id: u32,
    assignment: Option<Assignment>,
    result: Option<Result>,
    exit: bool,
}

struct Worker {
    mailbox: Arc<Monitor<Mailbox>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Starts the OS thread, and returns once it has opened the device or failed to.
    fn start(device: &Device) -> Result<Self> {
        let (runtime, ordinal) = (device.runtime().clone(), device.ordinal());
        let mailbox = Arc::new(Monitor::new(&runtime, Mailbox::default()));
        let (participant, own) = (Participant::enrol(&runtime), mailbox.clone());
        let serve = move || {
            let bound = Device::open(&runtime, ordinal);
            own.update(|mailbox| {
                mailbox.os_id = os_thread_id();
                mailbox.result = Some(bound.clone().map(drop));
            });
            let next = |mailbox: &mut Mailbox| match mailbox.exit {
                true => Some(None),
                false => mailbox.assignment.take().map(Some),
            };
            while let Some(assignment) = own.wait(next) {
                let rank = assignment.rank.clone();
                // Other workers may be blocked behind a record that will now never be issued.
                let result = assignment.run().map_err(|error| match error {
                    Error::Runtime { .. } => rank.fail_with(&error),
                    other => other,
                });
                drop(rank);
                own.update(|mailbox| mailbox.result = Some(result));
            }
            drop(bound);
            own.update(|mailbox| mailbox.result = Some(Ok(())));
        };
        let thread = std::thread::Builder::new()
            .name("aicpu-loader".into())
            .spawn(move || participant.run(serve));
        let thread = thread.map_err(|error| {
            Error::Invalid(format!("a task loader's worker cannot start: {error}"))
        })?;
        let worker = Self { mailbox, thread: Some(thread) };
        worker.result().map(|()| worker)
    }

    fn result(&self) -> Result {
        self.mailbox.wait(|mailbox| mailbox.result.take())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.mailbox.update(|mailbox| mailbox.exit = true);
        // A virtual clock can see this wait, but would not see a bare `join`.
        if self.result().is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

type Profiler<'a> = Box<dyn FnMut(&[u32]) -> Result + Send + 'a>;

/// A pool of OS threads, one for each stream, that issue prepared tasks side by side.
///
/// A round is [`prepare`](Self::prepare), [`push`](Self::push), [`start`](Self::start),
/// [`wait`](Self::wait) and [`clear`](Self::clear). Order holds within a stream; between streams
/// only notifies order anything.
pub struct TaskLoader<'a> {
    rank: &'a Arc<Rank>,
    workers: Vec<Worker>,
    queues: Vec<(ThreadId, Vec<LoaderTask>)>,
    links: Vec<Arc<dyn Channel>>,
    running: bool,
    profiler: Option<Profiler<'a>>,
}

impl<'a> TaskLoader<'a> {
    /// Creates a loader with no workers yet.
    pub fn new(comm: &'a Communicator) -> Self {
        let (workers, queues, links) = Default::default();
        Self { rank: &comm.rank, workers, queues, links, running: false, profiler: None }
    }

    /// Sets a callback that gets the OS thread ids of a round's workers when the round starts. Its
    /// error is only logged. The vendor's profiler gets the same ids while it is on.
    pub fn set_profiler(&mut self, profiler: impl FnMut(&[u32]) -> Result + Send + 'a) {
        self.profiler = Some(Box::new(profiler));
    }

    /// The size of the pool, which never shrinks.
    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    /// The staging buffer that peers reach with `TxAsync` and `RxAsync`. Operators use it too.
    pub fn staging(&self) -> Buffer<u8> {
        Buffer::new(self.rank.endpoint().staging.outbox.clone())
    }

    /// Chooses the host threads to issue to and the peers to link to, and grows the pool. If it
    /// fails, nothing has changed.
    pub fn prepare(&mut self, threads: &[ThreadId], peers: &[u32]) -> Result {
        self.require_idle()?;
        let mut seen = HashSet::new();
        for &thread in threads {
            Threads::new(self.rank).stream(thread)?;
            require!(seen.insert(thread), "thread {:#x} is listed twice", thread.0);
        }
        let links = host_channels(self.rank, peers)?;
        let more = (self.workers.len()..threads.len()).map(|_| Worker::start(self.rank.device()));
        self.workers.extend(more.collect::<Result<Vec<_>>>()?);
        (self.queues, self.links) =
            (threads.iter().map(|&thread| (thread, Vec::new())).collect(), links);
        Ok(())
    }

    /// Adds a task for one of the prepared threads.
    pub fn push(&mut self, thread: ThreadId, task: LoaderTask) -> Result {
        self.require_idle()?;
        if let LoaderTask::Copy { destination, source } = &task {
            let (bytes, room) = (source.len(), destination.len());
            require!(bytes <= room, "{bytes} bytes cannot be copied into {room}");
        }
        let unprepared = || Error::Invalid(format!("thread {:#x} was not prepared", thread.0));
        let queue = self.queues.iter_mut().find(|(prepared, _)| *prepared == thread);
        queue.ok_or_else(unprepared)?.1.push(task);
        Ok(())
    }

    /// Wakes a worker for each thread, and returns at once.
    pub fn start(&mut self) -> Result {
        self.require_idle()?;
        self.rank.ensure_ready()?;
        let streams = self.queues.iter().map(|&(thread, _)| Threads::new(self.rank).stream(thread));
        let streams = streams.collect::<Result<Vec<_>>>()?;
        let round = &self.workers[..streams.len()];
        let ids =
            Vec::from_iter(round.iter().map(|worker| worker.mailbox.with(|mailbox| mailbox.os_id)));
        report_workers(self.rank, &ids);
        if let Some(Err(error)) = self.profiler.as_mut().map(|profiler| profiler(&ids)) {
            tracing::warn!("the task loader's profiler failed: {error}");
        }
        for ((worker, stream), (thread, tasks)) in round.iter().zip(streams).zip(&mut self.queues) {
            let (rank, links) = (self.rank.clone(), self.links.clone());
            let assignment =
                Assignment { rank, thread: *thread, stream, links, tasks: std::mem::take(tasks) };
            worker.mailbox.update(|mailbox| mailbox.assignment = Some(assignment));
        }
        self.running = !round.is_empty();
        Ok(())
    }

    /// Waits until every worker has issued its tasks, which may not have run yet. It returns the
    /// error of the first thread that had one.
    pub fn wait(&mut self) -> Result {
        require!(self.running || self.queues.is_empty(), "the task loader has not been started");
        self.running = false;
        let results =
            Vec::from_iter(self.workers.iter().take(self.queues.len()).map(Worker::result));
        results.into_iter().collect()
    }

    /// Releases the threads, the links and any tasks that were not started.
    pub fn clear(&mut self) -> Result {
        self.require_idle()?;
        (self.queues, self.links) = Default::default();
        Ok(())
    }

    fn require_idle(&self) -> Result {
        require!(!self.running, "the task loader is in the middle of a round");
        Ok(())
    }
}

impl Drop for TaskLoader<'_> {
    fn drop(&mut self) {
        if self.running {
            self.wait().unwrap_or_else(Error::warn_if_lost);
        }
    }
}
