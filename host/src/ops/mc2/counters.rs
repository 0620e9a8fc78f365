//! Two counters that pace an operation of the host's choice, and the host's stand-in for the compute
//! side.

use std::sync::{Arc, Weak};
use std::time::Duration;

use aicpu_shared::arguments::Resource;
use aicpu_shared::launch::Args;
use aicpu_shared::mc2::{COMMIT, FINISH, Pacing, TURN_TABLE, turn_offset};
use aicpu_shared::operator::{COMMON_LANE, Mc2AllToAll, Mc2Turn};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::super::blocks::{Blocks, Data, exchange_blocks, exchange_words};
use crate::comm::{Operation, Rank};
use crate::control::Tables;
use crate::device::{HostTask, Region, StreamInner, Watcher, poll_interval};
use crate::job::{Call, MatchScope};
use crate::{Buffer, Communicator, Element, Error, Result, Stream, require};

/// Two counters in device memory, through which computation and communication overlap.
///
/// The compute side [`commit`](Self::commit)s a turn once its input is ready, and
/// [`wait`](Self::wait)s before it uses that turn's output. One operation uses the counters at a
/// time, and [`finish`](Self::finish) readies them for the next.
///
#[doc = example!(2 ranks)]
/// let (tile, compute, mc2) = (device.alloc(1)?, device.stream()?, Mc2::coarse(comm, 1)?);
/// mc2.around(&stream, |_| comm.all_reduce(&tile, &tile, ReduceOp::Sum, &stream))?;
/// // The all-reduce is queued, and waits for this input.
/// compute.copy(&tile, &device.upload(&[21])?)?;
/// mc2.commit(&compute)?;
/// mc2.wait()?;
/// assert_eq!(tile.to_vec()?, [42]);
/// mc2.finish()?;
#[doc = example!(end)]
pub struct Mc2<'a> {
    rank: &'a Arc<Rank>,
    counters: Arc<Counters>,
}

/// The commit and finish counters in device memory, followed by the table of turn numbers.
pub struct Counters {
    pub block: Region,
    pub pacing: Pacing,
    last_turn: u32,
    progress: Mutex<Progress>,
}

impl Counters {
    /// Notes that every part of the paced operation is now on its stream.
    pub fn all_queued(&self) {
        self.progress.lock().whole = true;
    }

    /// Reserves the counters for an operation of `rank` on `stream`.
    pub fn claim(&self, rank: &Rank, stream: &Stream) -> Result {
        // The host counts the turns, and would not see those of a replay.
        stream.inner.refuse_capture("an operation that MC2 counters pace")?;
        let queued_in = &mut self.progress.lock().queued_in;
        require!(queued_in.is_none(), "these counters still pace an operation: finish it first");
        *queued_in = Some((rank.epoch(), stream.downgrade()));
        Ok(())
    }
}

impl Resource<Pacing> for Mc2<'_> {
    fn handle(&self) -> &dyn std::any::Any {
        &self.counters
    }
}

#[derive(Default)]
struct Progress {
    /// The rank's epoch when the operation was queued, and its stream.
    queued_in: Option<(u64, Weak<StreamInner>)>,
    /// Whether every part of that operation has been queued.
    whole: bool,
    committed: u32,
    awaited: u32,
}

impl<'a> Mc2<'a> {
    /// Creates counters for an all-to-all that runs `repeats` times, with a turn for each rank in
    /// each repeat. One commit releases `step_size` turns, which must divide the rank count.
    pub fn fine(comm: &'a Communicator, repeats: u32, step_size: u32) -> Result<Self> {
        require!(step_size > 0, "the step size must be at least 1");
        Self::new(comm, Pacing { steps: comm.ranks(), step_size, repeats, reserved: 0 })
    }

    /// Creates counters for any operation that runs `repeats` times, with one turn for each repeat.
    pub fn coarse(comm: &'a Communicator, repeats: u32) -> Result<Self> {
        Self::new(comm, Pacing { steps: 1, step_size: 1, repeats, reserved: 0 })
    }

    fn new(comm: &'a Communicator, pacing: Pacing) -> Result<Self> {
        let refusal = |fault| {
            Error::Invalid(format!(
                "{fault}: the groups must be whole, and there must be 1 to 65535 turns"
            ))
        };
        let last_turn = pacing.last_turn().map_err(refusal)?;
        let table = Vec::from_iter(0..=last_turn);
        let bytes = [&[0; TURN_TABLE as usize], table.as_bytes()].concat();
        let block = Region::with_bytes(comm.device(), &bytes)?;
        let counters = Counters { block, pacing, last_turn, progress: Mutex::default() };
        Ok(Self { rank: &comm.rank, counters: Arc::new(counters) })
    }

    /// Converts the counters into a field of a kernel's arguments. That kernel queues the waits for
    /// commits, and the writes of the finish count, itself.
    pub fn arg<'s, Field: From<&'s Self>>(&'s self) -> Field {
        self.into()
    }

    /// The counters, for a real compute kernel: the commit count is element 1 and the finish
    /// count element 9.
    pub fn counters(&self) -> Buffer<u64> {
        Buffer::new(self.counters.block.chunk(0, TURN_TABLE))
    }

    /// Queues the all-to-alls of a [`fine`](Self::fine) pacing. Each buffer holds one equal share
    /// per repeat, and each share one equal block per rank.
    ///
    /// Turn `s` of a repeat, counted from 0, sends the block for rank `me + s` and receives the
    /// block from rank `me - s`.
    pub fn all_to_all<T: Element>(
        &self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        stream: &Stream,
    ) -> Result {
        self.exchange(input.into(), output.into(), None, stream)
    }

    /// As [`all_to_all`](Self::all_to_all), with blocks of any size and place within each share.
    pub fn all_to_all_v<T: Element>(
        &self,
        input: &Buffer<T>,
        sent: &Blocks,
        output: &Buffer<T>,
        received: &Blocks,
        stream: &Stream,
    ) -> Result {
        self.exchange(input.into(), output.into(), Some([sent, received]), stream)
    }

    fn exchange(
        &self,
        input: Data,
        output: Data,
        blocks: Option<[&Blocks; 2]>,
        stream: &Stream,
    ) -> Result {
        let (rank, Pacing { steps, step_size, repeats, .. }) = (self.rank, self.counters.pacing);
        require!(steps == rank.world.size(), "an all-to-all needs a fine pacing");
        for count in [input.count(), output.count()] {
            require!(
                count.is_multiple_of(repeats.into()),
                "{count} elements do not make {repeats} equal repeats"
            );
        }
        let shares = [&input, &output].map(|data| data.count() / u64::from(repeats));
        let count = blocks.is_none().then_some(input.count());
        let blocks = exchange_blocks(rank, [&input, &output], shares, blocks)?;
        let words = exchange_words(&blocks, input.data_type);
        let locals = [input.region, output.region, self.counters.block.clone()];
        let tables = Tables { locals: &locals, remotes: &[], words: &words };
        tables.check_size(Mc2AllToAll::STAMP)?;
        rank.world.layout.require_all_pairs("an MC2 all-to-all")?;
        rank.ensure_resources(0, rank.peers().into_iter().map(|peer| (peer, COMMON_LANE)))?;
        let mut call = Call::new("MC2 AlltoAllV", input.data_type, count);
        call.pacing = Some((repeats, step_size));
        call.counts = Some(blocks.each_ref().map(Blocks::counts));
        let operation = Operation::new(rank, stream, call.operation, None)?;
        self.counters.claim(self.rank, stream)?;
        operation.post(MatchScope::Collective, call, &[])?;
        let args = Mc2AllToAll { pacing: self.counters.pacing };
        operation.launch(&args, tables).map(|()| self.counters.all_queued())
    }

    /// Paces any operation with [`coarse`](Self::coarse) counters. For each repeat, counted from 0,
    /// this queues a wait for its commit, whatever `operation` queues on `stream`, and a write of
    /// the finish count.
    ///
    /// A stream holds about 300 repeats of one operation. With more, this returns only once
    /// another OS thread has committed the first ones.
    pub fn around(&self, stream: &Stream, mut operation: impl FnMut(u32) -> Result) -> Result {
        require!(self.counters.pacing.steps == 1, "wrapping an operation needs a coarse pacing");
        self.rank.device().require_own("stream", stream.device())?;
        self.counters.claim(self.rank, stream)?;
        let locals = [self.counters.block.clone()];
        let queue_turn = |done| {
            let operation = Operation::new(self.rank, stream, "MC2 turn", None)?;
            let args = Mc2Turn { pacing: self.counters.pacing, done };
            operation.launch(&args, Tables::of_locals(&locals))
        };
        queue_turn(0)?;
        (0..self.counters.pacing.repeats).try_for_each(|repeat| {
            // The wait for the commit is already queued, and would block the stream until its
            // timeout.
            operation(repeat).map_err(|error| self.rank.fail_with(&error))?;
            queue_turn(repeat + 1)
        })?;
        self.counters.all_queued();
        Ok(())
    }

    /// Queues the commit of the next turns on `compute`, after the work there that produces their
    /// input. `compute` must not be the stream of the paced operation, which is waiting for this
    /// commit.
    pub fn commit(&self, compute: &Stream) -> Result {
        compute.inner.refuse_capture("an MC2 commit")?;
        let Counters { block, pacing, last_turn, .. } = &*self.counters;
        let total = self.counters.progress.lock().committed + pacing.step_size;
        require!(total <= *last_turn, "all {last_turn} turns have been committed");
        let (counter, value) = (block.chunk(COMMIT, 2), block.chunk(turn_offset(total), 2));
        HostTask::copy(compute.device(), &counter, &value, None)?.issue(compute)?;
        self.counters.progress.lock().committed = total;
        Ok(())
    }

    /// How many turns have finished.
    pub fn query(&self) -> Result<u32> {
        Ok(self.counters.block.load::<u16>(FINISH)?.into())
    }

    /// Blocks until the turns of one more commit have finished.
    pub fn wait(&self) -> Result {
        let Progress { committed, awaited, .. } = *self.counters.progress.lock();
        require!(
            awaited < committed,
            "only {committed} turns have been committed, and all have been waited for"
        );
        self.wait_for(awaited + self.counters.pacing.step_size)?;
        self.counters.progress.lock().awaited = awaited + self.counters.pacing.step_size;
        Ok(())
    }

    /// Blocks until the last turn has finished, and zeroes the counters for another operation.
    pub fn finish(&self) -> Result {
        self.wait_for(self.counters.last_turn)?;
        self.counters.block.chunk(FINISH, 2).write(&[0; 2])?;
        *self.counters.progress.lock() = Progress::default();
        Ok(())
    }

    /// Reads the finish counter until it reaches `turn`, and polls for failures meanwhile.
    fn wait_for(&self, turn: u32) -> Result {
        let queued_in = self.counters.progress.lock().queued_in.clone();
        let (epoch, stream) = queued_in.ok_or_else(|| {
            Error::Invalid("no operation has been queued on these counters".into())
        })?;
        let device = self.rank.device();
        let (start, mut next_poll) = (device.now(), poll_interval(Duration::ZERO));
        while self.query()? < turn {
            let waited = device.now() - start;
            if waited >= next_poll {
                let whole = self.counters.progress.lock().whole;
                // Earlier work on the stream may be what has failed.
                let drained =
                    stream.upgrade().map(|stream| stream.try_synchronize(Duration::ZERO, waited));
                let drained = drained.transpose()?.unwrap_or(true);
                let polled = self.rank.poll(epoch, waited);
                polled.map_err(|error| self.rank.on_aborted(epoch, &error))?;
                require!(
                    !(whole && drained) || self.query()? >= turn,
                    "the operation has ended without finishing turn {turn}"
                );
                next_poll = waited + poll_interval(waited);
            }
            device.sleep((waited / 8).clamp(Duration::from_micros(5), poll_interval(waited)));
        }
        Ok(())
    }
}
