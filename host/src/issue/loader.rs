//! Issues several streams' tasks from several OS threads.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread::JoinHandle;

use super::HostTask;
use crate::buffer::Region;
use crate::link::{Channel, HOST_LANE};
use crate::rank::Rank;
use crate::sync::{Monitor, Participant};
use crate::{
    Buffer, Communicator, Device, Error, NotifyIndex, Result, Stream, ThreadId, Threads, Timeout,
};
use aicpu_runtime::require;

const ACK: usize = 0;
const DATA: usize = 1;

/// A task that waits in a [`TaskLoader`]. A `link` is an index into the peers that it was
/// prepared with.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum LoaderTask {
    /// Sets notify `index` of `target`.
    Record { target: ThreadId, index: NotifyIndex },
    /// Stalls on the stream's own notify `index`, for at most `timeout`.
    Wait { index: NotifyIndex, timeout: Timeout },
    /// Copies `source` to the start of `destination`.
    Copy { destination: Buffer<u8>, source: Buffer<u8> },
    /// Tells the peer that this rank's buffer is ready for it.
    TxAck { link: usize },
    /// Stalls until the peer has said so.
    RxAck { link: usize },
    /// Tells the peer that this rank has finished with its buffer.
    TxDataSignal { link: usize },
    /// Stalls until the peer has said so.
    RxDataSignal { link: usize },
    /// Writes each buffer of `ranges` to its offset in the peer's staging buffer.
    TxAsync { link: usize, ranges: Vec<(u64, Buffer<u8>)> },
    /// Reads each buffer of `ranges` from its offset in the peer's staging buffer.
    RxAsync { link: usize, ranges: Vec<(u64, Buffer<u8>)> },
}

/// The stream tasks that `task` on `thread` stands for.
pub(crate) fn resolve(
    rank: &Rank,
    thread: ThreadId,
    links: &[Arc<Channel>],
    task: LoaderTask,
) -> Result<Vec<HostTask>> {
    let channel = |link: usize| {
        links.get(link).ok_or_else(|| {
            Error::Invalid(format!("there is no link {link}: the loader has {}", links.len()))
        })
    };
    let (device, timeout) = (rank.device(), rank.context.options.timeout);
    let remote = |staging: &Region, offset: u64, local: &Region| {
        device.require_own("buffer", local.device())?;
        let remote = staging.chunk(offset, local.len);
        require!(
            remote.len == local.len,
            "{} bytes at offset {offset} leave the peer's staging buffer of {}",
            local.len,
            staging.len
        );
        Ok(remote)
    };
    Ok(vec![match task {
        LoaderTask::Record { target, index } => {
            HostTask::Record(rank.threads.lock().get(target)?.notify(index)?)
        }
        LoaderTask::Wait { index, timeout } => {
            HostTask::Wait(rank.threads.lock().get(thread)?.notify(index)?, timeout)
        }
        LoaderTask::Copy { destination, source } => HostTask::copy(
            device,
            &destination.region.chunk(0, source.region.len),
            &source.region,
            None,
        )?,
        LoaderTask::TxAck { link } => HostTask::Record(channel(link)?.remote[ACK].clone()),
        LoaderTask::RxAck { link } => HostTask::Wait(channel(link)?.local[ACK].clone(), timeout),
        LoaderTask::TxDataSignal { link } => HostTask::Record(channel(link)?.remote[DATA].clone()),
        LoaderTask::RxDataSignal { link } => {
            HostTask::Wait(channel(link)?.local[DATA].clone(), timeout)
        }
        LoaderTask::TxAsync { link, ranges } => {
            let staging = &channel(link)?.peer_outbox;
            let write = |(offset, local): (u64, Buffer<u8>)| {
                HostTask::transfer(remote(staging, offset, &local.region)?, local.region, None)
            };
            return ranges.into_iter().map(write).collect();
        }
        LoaderTask::RxAsync { link, ranges } => {
            let staging = &channel(link)?.peer_outbox;
            let read = |(offset, local): (u64, Buffer<u8>)| {
                HostTask::transfer(
                    local.region.clone(),
                    remote(staging, offset, &local.region)?,
                    None,
                )
            };
            return ranges.into_iter().map(read).collect();
        }
    }])
}

/// One stream's share of a round.
struct Job {
    rank: Arc<Rank>,
    thread: ThreadId,
    stream: Stream,
    links: Vec<Arc<Channel>>,
    tasks: Vec<LoaderTask>,
}

impl Job {
    /// After an error the remaining tasks are dropped with the job.
    fn run(self) -> Result {
        self.tasks.into_iter().try_for_each(|task| {
            resolve(&self.rank, self.thread, &self.links, task)?.iter().try_for_each(|task| {
                task.issue(&self.stream)?;
                self.rank.watch_from(&self.stream);
                Ok(())
            })
        })
    }
}

/// What a worker and its loader pass each other.
#[derive(Default)]
struct Mailbox {
    os_id: u32,
    job: Option<Job>,
    result: Option<Result>,
    exit: bool,
}

struct Worker {
    mailbox: Arc<Monitor<Mailbox>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Returns once the worker has bound the device, or has failed to.
    fn start(device: &Device) -> Result<Self> {
        let (runtime, ordinal) = (device.runtime().clone(), device.ordinal());
        let mailbox = Arc::new(Monitor::new(&runtime, Mailbox::default()));
        let (participant, own) = (Participant::enrol(&runtime), mailbox.clone());
        let serve = move || {
            let bound = Device::open(&runtime, ordinal);
            own.update(|mailbox| {
                mailbox.os_id = rustix::thread::gettid().as_raw_pid() as u32;
                mailbox.result = Some(bound.clone().map(drop));
            });
            while let Some(job) =
                own.wait(
                    |mailbox| if mailbox.exit { Some(None) } else { mailbox.job.take().map(Some) },
                )
            {
                let rank = job.rank.clone();
                // Other workers may be blocked behind a record that will now never be issued.
                let result = job.run().map_err(|error| {
                    if matches!(error, Error::Runtime { .. }) {
                        rank.fail_with(&error)
                    } else {
                        error
                    }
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
        // The clock can see this wait, which a bare join would hide from it.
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
    links: Vec<Arc<Channel>>,
    running: bool,
    profiler: Option<Profiler<'a>>,
}

impl<'a> TaskLoader<'a> {
    /// A loader with no workers yet.
    pub fn new(comm: &'a Communicator) -> Self {
        Self {
            rank: &comm.rank,
            workers: Vec::new(),
            queues: Vec::new(),
            links: Vec::new(),
            running: false,
            profiler: None,
        }
    }

    /// At each start, gives `profiler` the OS thread ids of that round's workers. Its error is
    /// only logged.
    pub fn set_profiler(&mut self, profiler: impl FnMut(&[u32]) -> Result + Send + 'a) {
        self.profiler = Some(Box::new(profiler));
    }

    /// The size of the pool, which never shrinks.
    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    /// The staging buffer that peers reach with `TxAsync` and `RxAsync`. Operators use it too.
    pub fn staging(&self) -> Buffer<u8> {
        Buffer::new(self.rank.world.endpoint(self.rank.number()).outbox.clone())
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
        let links = self.rank.host_links(peers)?;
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
            require!(
                source.len() <= destination.len(),
                "{} bytes cannot be copied into {}",
                source.len(),
                destination.len()
            );
        }
        let queue = self.queues.iter_mut().find(|(prepared, _)| *prepared == thread);
        queue
            .ok_or_else(|| Error::Invalid(format!("thread {:#x} was not prepared", thread.0)))?
            .1
            .push(task);
        Ok(())
    }

    /// Wakes a worker for each thread, and returns at once.
    pub fn start(&mut self) -> Result {
        self.require_idle()?;
        self.rank.ensure_ready()?;
        let streams = self
            .queues
            .iter()
            .map(|&(thread, _)| Threads::new(self.rank).stream(thread))
            .collect::<Result<Vec<_>>>()?;
        let round = &self.workers[..streams.len()];
        let ids =
            Vec::from_iter(round.iter().map(|worker| worker.mailbox.with(|mailbox| mailbox.os_id)));
        if let Some(Err(error)) = self.profiler.as_mut().map(|profiler| profiler(&ids)) {
            tracing::warn!("the task loader's profiler failed: {error}");
        }
        for ((worker, stream), (thread, tasks)) in round.iter().zip(streams).zip(&mut self.queues) {
            let job = Job {
                rank: self.rank.clone(),
                thread: *thread,
                stream,
                links: self.links.clone(),
                tasks: std::mem::take(tasks),
            };
            worker.mailbox.update(|mailbox| mailbox.job = Some(job));
        }
        self.running = !round.is_empty();
        Ok(())
    }

    /// Waits until every worker has issued its tasks, which may not have run yet, and gives the
    /// error of the first thread that had one.
    pub fn wait(&mut self) -> Result {
        require!(self.running || self.queues.is_empty(), "the task loader has not been started");
        self.running = false;
        let results =
            Vec::from_iter(self.workers.iter().take(self.queues.len()).map(Worker::result));
        results.into_iter().collect()
    }

    /// Lets go of the threads, the links and any tasks that were not started.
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

impl Rank {
    /// The channels through which host streams reach `peers`.
    pub(crate) fn host_links(&self, peers: &[u32]) -> Result<Vec<Arc<Channel>>> {
        peers.iter().try_for_each(|&peer| self.require_other(peer))?;
        self.provide(0, peers.iter().map(|&peer| (peer, HOST_LANE)))?;
        let channels = self.channels.lock();
        Ok(peers.iter().map(|&peer| channels.get((peer, HOST_LANE))).collect())
    }
}
