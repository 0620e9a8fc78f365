//! An all-to-all that the host issues itself, through the staging buffers.

use std::collections::VecDeque;

use super::blocks::{Data, exchange_blocks};
use crate::comm::{Communicator, Operation};
use crate::device::issue_interleaved;
use crate::job::{Call, MatchScope};
use crate::tasks::{LoaderTask, TaskLoader, host_channels, resolve};
use crate::{Buffer, Element, Engine, NotifyIndex, Result, Stream, ThreadId, Timeout, require};

const MAX_SUB_STREAMS: u32 = 7;

/// An all-to-all on one stream and a sub-stream for each peer (at most 7), with no kernel.
pub struct StagedAllToAll<'a> {
    comm: &'a Communicator,
    stream: Stream,
    /// The sub-streams' threads, then the main one.
    threads: Vec<ThreadId>,
    loader: TaskLoader<'a>,
}

impl<'a> StagedAllToAll<'a> {
    /// Creates the sub-streams. The operations will run on `stream`.
    pub fn new(comm: &'a Communicator, stream: &Stream) -> Result<Self> {
        comm.layout().require_all_pairs("a staged all-to-all")?;
        let subs = (comm.ranks() - 1).min(MAX_SUB_STREAMS);
        let main = comm.threads().wrap(Engine::Cpu, stream, subs)?;
        let mut threads = if subs == 0 {
            Vec::new()
        } else {
            comm.threads().alloc(Engine::Cpu, &vec![1; subs as usize])?
        };
        threads.push(main);
        Ok(Self { comm, stream: stream.clone(), threads, loader: TaskLoader::new(comm) })
    }

    /// The loader that [`run`](Self::run) uses, so that the caller can give it a profiler.
    pub fn loader(&mut self) -> &mut TaskLoader<'a> {
        &mut self.loader
    }

    /// Queues one all-to-all of equal blocks, with a worker issuing each stream's tasks.
    pub fn run<T: Element>(&mut self, input: &Buffer<T>, output: &Buffer<T>) -> Result {
        self.queue(input.into(), output.into(), Self::issue_in_parallel)
    }

    /// Queues the same tasks from this OS thread alone.
    pub fn run_serially<T: Element>(&mut self, input: &Buffer<T>, output: &Buffer<T>) -> Result {
        self.queue(input.into(), output.into(), Self::issue_serially)
    }

    fn queue(
        &mut self,
        input: Data,
        output: Data,
        issue: fn(&mut Self, Vec<Vec<LoaderTask>>) -> Result,
    ) -> Result {
        let (comm, stream) = (self.comm, self.stream.clone());
        let rank = &comm.rank;
        // Its other streams are ours, and would run at once.
        stream.inner.refuse_capture("the staged AlltoAll")?;
        let (count, room) = (input.count(), output.count());
        require!(count == room, "the input has {count} elements but the output has {room}");
        exchange_blocks(rank, [&input, &output], [count; 2], None)?;
        rank.require_staging(0..comm.ranks(), self.subs().len() as u64)?;
        host_channels(rank, &rank.peers())?;
        let call = Call::new("staged AlltoAll", input.data_type, Some(count));
        let tasks = self.plan(&Buffer::new(input.region), &Buffer::new(output.region))?;
        let mut operation = Operation::new(rank, &stream, call.operation, None)?;
        operation.post(MatchScope::Collective, call, &[])?;
        let issued = operation.begin().and_then(|()| issue(self, tasks));
        // Issuing may have drained the stream, which clears its helpers, so they are added last.
        for &sub in self.subs() {
            stream.inner.add_helper(&comm.threads().stream(sub)?);
        }
        issued.map_err(|error| rank.fail_with(&error))
    }

    fn subs(&self) -> &[ThreadId] {
        &self.threads[..self.threads.len() - 1]
    }

    /// Builds each thread's tasks. In step `s` a rank stages data for `me + s` and reads from `me -
    /// s`. The steps go round the sub-streams, each of which has its own part of the staging
    /// buffer.
    fn plan(&self, input: &Buffer<u8>, output: &Buffer<u8>) -> Result<Vec<Vec<LoaderTask>>> {
        use LoaderTask::{Copy, Record, RxAck, RxAsync, RxDataSignal, TxAck, TxDataSignal, Wait};
        let (own, ranks, subs) =
            (self.comm.rank() as usize, self.comm.ranks() as usize, self.subs());
        let part = self.comm.rank.world.smallest_staging as usize / subs.len().max(1);
        let block = input.len() / ranks;
        let link_to = |peer: usize| peer - usize::from(peer > own);
        let piece = |buffer: &Buffer<u8>, peer: usize, offset: usize, len: usize| {
            buffer.slice(peer * block + offset..peer * block + offset + len)
        };
        // Local waits need no timeout, because they depend only on waits for peers, which have one.
        let wait =
            |index: usize| Wait { index: NotifyIndex(index as u32), timeout: Timeout::Never };

        let mut main =
            Vec::from_iter(subs.iter().map(|&target| Record { target, index: NotifyIndex(0) }));
        main.push(Copy {
            destination: piece(output, own, 0, block)?,
            source: piece(input, own, 0, block)?,
        });
        main.extend((0..subs.len()).map(wait));
        let mut all = Vec::new();
        for sub in 0..subs.len() {
            let mut tasks = vec![wait(0)];
            for step in (sub + 1..ranks).step_by(subs.len()) {
                let (to, from) = ((own + step) % ranks, (own + ranks - step) % ranks);
                for (offset, len) in
                    (0..block).step_by(part).map(|offset| (offset, part.min(block - offset)))
                {
                    tasks.extend([
                        Copy {
                            destination: self.loader.staging().slice(sub * part..)?,
                            source: piece(input, to, offset, len)?,
                        },
                        TxAck { link: link_to(to) },
                        RxAck { link: link_to(from) },
                        RxAsync {
                            link: link_to(from),
                            ranges: vec![((sub * part) as u64, piece(output, from, offset, len)?)],
                        },
                        TxDataSignal { link: link_to(from) },
                        RxDataSignal { link: link_to(to) },
                    ]);
                }
            }
            tasks.push(Record { target: self.threads[subs.len()], index: NotifyIndex(sub as u32) });
            all.push(tasks);
        }
        all.push(main);
        Ok(all)
    }

    fn issue_in_parallel(&mut self, tasks: Vec<Vec<LoaderTask>>) -> Result {
        self.loader.prepare(&self.threads, &self.comm.rank.peers())?;
        for (&thread, tasks) in self.threads.iter().zip(tasks) {
            tasks.into_iter().try_for_each(|task| self.loader.push(thread, task))?;
        }
        self.loader.start()?;
        self.loader.wait().and(self.loader.clear())
    }

    fn issue_serially(&mut self, tasks: Vec<Vec<LoaderTask>>) -> Result {
        let rank = &self.comm.rank;
        let links = host_channels(rank, &rank.peers())?;
        let lists = self.threads.iter().zip(tasks).map(|(&thread, tasks)| {
            let resolved = tasks.into_iter().map(|task| resolve(rank, thread, &links, task));
            let resolved = resolved.collect::<Result<Vec<_>>>()?.concat();
            Ok((self.comm.threads().stream(thread)?, VecDeque::from(resolved)))
        });
        issue_interleaved(lists.collect::<Result<_>>()?, |stream, task| rank.issue(&task, stream))
    }
}

impl Drop for StagedAllToAll<'_> {
    fn drop(&mut self) {
        if !self.subs().is_empty() {
            self.comm.threads().free(self.subs()).unwrap_or_else(crate::Error::warn_if_lost);
        }
    }
}
