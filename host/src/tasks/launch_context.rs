//! Controls when the tasks of host threads are launched: at once, in batches, or replayed by tag.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::profile::issue_local;
use crate::comm::{Communicator, Rank, Threads};
use crate::device::{Buffer, HostTask, Stream, TaskInfo, issue_interleaved};
use crate::{Element, LaunchMode, NotifyIndex, ReduceOp, Result, ThreadId, Timeout, require};

#[derive(Clone)]
struct Step {
    thread: ThreadId,
    /// For a record, the thread whose notify it sets.
    target: Option<ThreadId>,
    task: HostTask,
}

type Callback<'a> = Box<dyn FnMut(&TaskInfo) -> Result + Send + 'a>;

/// Queues tasks on host threads. It starts in eager mode; dropping it discards an open batch.
///
#[doc = example!(1 ranks)]
/// let thread = comm.threads().wrap(Engine::Cpu, &stream, 0)?;
/// let (sum, one) = (device.upload(&[0])?, device.upload(&[1])?);
/// let mut context = comm.launch_context();
/// context.set_mode(LaunchMode::Batch, "add")?;
/// context.reduce(thread, &sum, &one, ReduceOp::Sum)?;
/// for _ in 0..3 {
///     context.set_mode(LaunchMode::Eager, "add")?;
/// }
/// stream.synchronize()?;
/// assert_eq!(sum.to_vec()?, [3]);
#[doc = example!(end)]
pub struct LaunchContext<'a> {
    rank: &'a Arc<Rank>,
    open: Option<OpenBatch>,
    /// The named batches, which can be launched again.
    kept: HashMap<String, Vec<Step>>,
    notify_timeout: Option<Timeout>,
    on_task: Option<Callback<'a>>,
}

struct OpenBatch {
    tag: String,
    steps: Vec<Step>,
    /// How many of the steps `dispatch_all` has already launched.
    dispatched: usize,
}

impl Communicator {
    /// Creates a launch context for this rank's host threads. One OS thread uses it at a time.
    pub fn launch_context(&self) -> LaunchContext<'_> {
        let (open, kept, notify_timeout, on_task) = Default::default();
        LaunchContext { rank: &self.rank, open, kept, notify_timeout, on_task }
    }
}

impl<'a> LaunchContext<'a> {
    /// Starts, ends, replays or forgets a batch. Batches do not nest, and end under their own tag.
    ///
    /// A named batch is kept after its launch, in place of an earlier one. With no batch open,
    /// `Eager` launches the one kept under `tag` again, and `Reserved` forgets it. The empty tag is
    /// the default one.
    pub fn set_mode(&mut self, mode: LaunchMode, tag: &str) -> Result {
        if let Some(open) = &self.open {
            require!(
                mode != LaunchMode::Batch,
                "batch {tag:?} cannot start inside batch {:?}",
                open.tag
            );
            require!(open.tag == tag, "batch {:?} cannot end under the tag {tag:?}", open.tag);
        }
        match (mode, self.open.take()) {
            (LaunchMode::Batch, _) => {
                self.open = Some(OpenBatch { tag: tag.into(), steps: Vec::new(), dispatched: 0 })
            }
            (LaunchMode::Reserved, _) => drop(self.kept.remove(tag)),
            (LaunchMode::Eager, Some(OpenBatch { tag, steps, dispatched })) => {
                self.kept.remove(&tag);
                launch(self.rank, &steps[dispatched..], &mut self.on_task)?;
                self.kept.extend((!tag.is_empty()).then_some((tag, steps)));
            }
            (LaunchMode::Eager, None) => {
                launch(self.rank, self.kept.get(tag).map_or(&[], Vec::as_slice), &mut self.on_task)?
            }
        }
        Ok(())
    }

    /// Launches what the open batch has gathered so far, and keeps it open.
    pub fn dispatch_all(&mut self) -> Result {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        launch(self.rank, &open.steps[open.dispatched..], &mut self.on_task)?;
        open.dispatched = open.steps.len();
        self.open = Some(open);
        Ok(())
    }

    /// The limit on [`wait`](Self::wait). The default is 50 s more than the communicator's timeout,
    /// so that a wait on the device runs out first.
    pub fn notify_timeout(&self) -> Timeout {
        self.notify_timeout.unwrap_or(self.rank.context.options.host_limit())
    }

    /// Sets the limit on [`wait`](Self::wait). No margin is added to it.
    pub fn set_notify_timeout(&mut self, timeout: Timeout) {
        self.notify_timeout = Some(timeout);
    }

    /// Calls `callback` after each task is handed to the runtime. Its error becomes that call's.
    pub fn set_task_callback(&mut self, callback: impl FnMut(&TaskInfo) -> Result + Send + 'a) {
        self.on_task = Some(Box::new(callback));
    }

    /// Makes `thread` record a notify of `target`, which may be an AICPU thread.
    pub fn record(&mut self, thread: ThreadId, target: ThreadId, index: NotifyIndex) -> Result {
        let notify = self.rank.threads.lock().get(target)?.notify(index)?;
        self.push(Step { thread, target: Some(target), task: HostTask::Record(notify) })
    }

    /// Makes `thread` wait until its own notify is recorded, and then clear it.
    pub fn wait(&mut self, thread: ThreadId, index: NotifyIndex) -> Result {
        self.wait_for(thread, index, self.notify_timeout())
    }

    /// As [`wait`](Self::wait), with a timeout of its own.
    pub fn wait_for(&mut self, thread: ThreadId, index: NotifyIndex, timeout: Timeout) -> Result {
        let notify = self.rank.threads.lock().get(thread)?.notify(index)?;
        self.push(Step { thread, target: None, task: HostTask::Wait(notify, timeout) })
    }

    /// Makes `thread` copy within the device. Nothing is queued for an empty buffer, or for a copy
    /// of a buffer onto itself.
    pub fn copy<T: Element>(
        &mut self,
        thread: ThreadId,
        destination: &Buffer<T>,
        source: &Buffer<T>,
    ) -> Result {
        let task = HostTask::copy(self.rank.device(), &destination.region, &source.region, None)?;
        self.push(Step { thread, target: None, task })
    }

    /// Makes `thread` compute `destination[i] = op(destination[i], source[i])` with the copy
    /// engine.
    pub fn reduce<T: Element>(
        &mut self,
        thread: ThreadId,
        destination: &Buffer<T>,
        source: &Buffer<T>,
        op: ReduceOp,
    ) -> Result {
        let reduce = Some((T::DATA_TYPE, op));
        let task = HostTask::copy(self.rank.device(), &destination.region, &source.region, reduce)?;
        self.push(Step { thread, target: None, task })
    }

    fn push(&mut self, step: Step) -> Result {
        let Some(open) = &mut self.open else {
            return launch(self.rank, &[step], &mut self.on_task);
        };
        Threads::new(self.rank).stream(step.thread)?;
        open.steps.push(step);
        Ok(())
    }
}

/// Launches `steps`, taking the threads in order of first use. Nothing is launched if one of the
/// threads has been freed.
fn launch(rank: &Arc<Rank>, steps: &[Step], on_task: &mut Option<Callback>) -> Result {
    rank.ensure_ready()?;
    let threads = Threads::new(rank);
    let mut places: HashMap<ThreadId, (usize, bool)> = HashMap::new();
    let mut lists: Vec<(Stream, VecDeque<(&Step, bool)>)> = Vec::new();
    for step in steps {
        step.target.map(|target| threads.notifies(target)).transpose()?;
        if let Entry::Vacant(new) = places.entry(step.thread) {
            new.insert((lists.len(), threads.is_master(step.thread)?));
            lists.push((threads.stream(step.thread)?, VecDeque::new()));
        }
        let (place, master) = places[&step.thread];
        lists[place].1.push_back((step, master));
    }
    issue_interleaved(lists, |stream, (step, master)| {
        let Some(kind) = step.task.kind() else { return Ok(()) };
        let begin = stream.device().now();
        issue_local(rank, step.thread, &step.task, stream)?;
        let Some(callback) = on_task else { return Ok(()) };
        callback(&TaskInfo { thread: step.thread, master, kind, begin, end: stream.device().now() })
    })
}
