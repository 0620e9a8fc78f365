//! Launches the MC2 server beside a compute kernel.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use aicpu_shared::launch::Args;
use aicpu_shared::mc2_server::area::MAX_GROUPS;
use aicpu_shared::mc2_server::context::{A5_OPERATIONS, Chip};
use aicpu_shared::operator;
use zerocopy::IntoBytes;

use super::context::Resources;
use super::tiling::Tiling;
use crate::comm::Operation;
use crate::control::Tables;
use crate::device::{HostTask, Region};
use crate::job::{Call, MatchScope};
use crate::{Buffer, Communicator, Element, Error, Result, Stream, require};

/// For each group, the user's stream gets two copies, a wait for the last kernel, a fork and a join.
const TASKS_PER_GROUP: u32 = 5;
/// What a diagnosis calls each server of a kernel that has several.
const GROUP_NAMES: [&str; MAX_GROUPS] =
    ["MC2 server of group 0", "MC2 server of group 1", "MC2 server of group 2"];

/// A builder for one launch of the AICPU server that an Ascend C kernel's `Hccl` client posts its
/// messages to. Each communicator needs its [context](Communicator::mc2_context) first.
///
#[doc = example!(2 ranks)]
/// let (context, data) = (comm.mc2_context(0)?, device.alloc::<i32>(1)?);
/// let own = data.clone();
/// let kernel = move |core: &Core| {
///     let mut client = Mc2Client::new(core, &context);
///     let sum = client.all_reduce(&own, &own, ReduceOp::Sum, 1)?;
///     core.write(&own, &[21])?;
///     client.commit(sum)?;
///     client.finalize()
/// };
/// comm.mc2_server().buffer(&data).beside(&stream, || stream.compute("sum", kernel))?;
/// stream.synchronize()?;
/// assert_eq!(data.to_vec()?, [42]);
#[doc = example!(end)]
#[must_use]
pub struct Mc2Server<'a> {
    groups: Vec<&'a Communicator>,
    tiling: &'a [u8],
    buffers: Vec<Region>,
}

impl Communicator {
    /// Starts to describe a launch of the MC2 server, with this communicator as group 0.
    pub fn mc2_server(&self) -> Mc2Server<'_> {
        Mc2Server { groups: vec![self], tiling: &[], buffers: Vec::new() }
    }
}

impl<'a> Mc2Server<'a> {
    /// Adds the kernel's next group. There are at most three, all on one device.
    pub fn group(mut self, comm: &'a Communicator) -> Self {
        self.groups.push(comm);
        self
    }

    /// Gives the kernel's tiling, from its init block on. A kernel that calls `Init` without a
    /// tiling needs none.
    pub fn tiling(self, tiling: &'a [u8]) -> Self {
        Self { tiling, ..self }
    }

    /// Lets messages name the memory of `buffer`. They may always name the groups' windows, and any
    /// other address fails the communicator.
    pub fn buffer<T: Element>(mut self, buffer: &Buffer<T>) -> Self {
        self.buffers.push(buffer.region.clone());
        self
    }

    /// Launches the server, and calls `queue_kernel`, which must queue the compute kernel on `stream`
    /// and call no operation of these communicators. Both start after the stream's earlier work, and
    /// its later work waits for both.
    ///
    /// Every rank calls this at the same place among each group's collectives. An error of
    /// `queue_kernel` fails the communicators, since their servers are already waiting.
    pub fn beside(self, stream: &Stream, queue_kernel: impl FnOnce() -> Result) -> Result {
        let tiling = Tiling::read(self.tiling, stream.device().soc())?;
        let groups = self.check(&tiling, stream)?;
        if tiling.is_debug {
            return queue_kernel();
        }
        let run = || {
            stream.inner.make_room(TASKS_PER_GROUP * groups.len() as u32)?;
            // A server reads the other groups' areas too, so all are cleared before any starts.
            groups.iter().try_for_each(|group| prepare(group, &tiling, stream))?;
            (0..groups.len())
                .try_for_each(|group| self.launch((&groups, group), &tiling, stream))?;
            queue_kernel()?;
            stream.inner.make_room(groups.len() as u32)?;
            for (comm, group) in self.groups.iter().zip(&groups) {
                stream.inner.add_helper(&group.stream);
                stream.inner.order_after(&group.stream.inner)?;
                // The watchdog has forgotten the stream if it found it idle before the kernel came.
                comm.rank.watch(stream);
            }
            Ok(())
        };
        run().map_err(|error| {
            self.groups[1..].iter().for_each(|comm| _ = comm.rank.fail_with(&error));
            self.groups[0].rank.fail_with(&error)
        })
    }

    /// Refuses a launch that could not be queued whole, and returns each group's resources.
    fn check(&self, tiling: &Tiling, stream: &Stream) -> Result<Vec<Arc<Resources>>> {
        let (device, count) = (stream.device(), self.groups.len());
        require!(count <= MAX_GROUPS, "a kernel has at most {MAX_GROUPS} groups, not {count}");
        stream.inner.refuse_capture("the MC2 server")?;
        stream.inner.ensure_intact()?;
        self.buffers.iter().try_for_each(|buffer| device.require_own("buffer", buffer.device()))?;
        let check = |(number, &comm): (usize, &&Communicator)| {
            comm.device().require_own("stream", device)?;
            let is_repeated = self.groups[..number].iter().any(|&it| std::ptr::eq(it, comm));
            require!(!is_repeated, "group {number} is the same communicator as an earlier one");
            comm.rank.ensure_resources(tiling.queues.saturating_sub(1) as usize, [])?;
            Resources::of(comm, || {
                Err(Error::Invalid("the communicator has no MC2 context".into()))
            })
        };
        let groups = self.groups.iter().enumerate().map(check).collect::<Result<Vec<_>>>()?;
        let locals = self.locals(&groups);
        for group in &groups {
            let words = words(group, tiling);
            let tables = Tables { locals: &locals, remotes: &group.windows, words: &words };
            tables.check_size(operator::Mc2Server::STAMP)?;
        }
        Ok(groups)
    }

    fn locals(&self, groups: &[Arc<Resources>]) -> Vec<Region> {
        let areas = groups.iter().map(|group| &group.context.area);
        let windows = groups.iter().map(|group| &group.context.windows);
        areas.chain(&self.buffers).chain(windows).cloned().collect()
    }

    /// Launches the server of one group on its own stream, after the work on `stream`.
    fn launch(
        &self,
        (groups, number): (&[Arc<Resources>], usize),
        tiling: &Tiling,
        stream: &Stream,
    ) -> Result {
        let (rank, group) = (&self.groups[number].rank, &groups[number]);
        // Waits for the user's stream now notice the server's failure, and the other way round.
        rank.watch(stream);
        group.stream.inner.make_room(2)?;
        group.stream.inner.order_after(&stream.inner)?;
        let call = Call { operation: "MC2 server", ..Call::default() };
        let name = if groups.len() == 1 { call.operation } else { GROUP_NAMES[number] };
        let operation = Operation::new(rank, &group.stream, name, None)?;
        operation.post(MatchScope::Collective, call, &[])?;
        let args = operator::Mc2Server {
            timeout: rank.context.options.timeout.to_wire(),
            ranks: std::array::from_fn(|at| groups.get(at).map_or(0, |it| it.context.ranks as u16)),
            chip: group.chip as u8,
            group: number as u8,
            groups: groups.len() as u8,
            queues: tiling.queues as u8,
            helpers: group.helpers,
            reserved: 0,
        };
        let (locals, words) = (self.locals(groups), words(group, tiling));
        operation.launch(&args, Tables { locals: &locals, remotes: &group.windows, words: &words })
    }
}

fn words(group: &Resources, tiling: &Tiling) -> Vec<u64> {
    let word = |&(offset, block): &(u32, _)| {
        let first_bytes: u32 = zerocopy::transmute!(block);
        u64::from(offset) << 32 | u64::from(first_bytes)
    };
    group.plans.iter().copied().chain(tiling.operations.iter().map(word)).collect()
}

/// Queues the tasks that ready a group's memory for the kernel.
///
/// The message area is cleared for every launch. A Finalize that does not block leaves counts behind,
/// and so does a launch whose work was discarded.
fn prepare(group: &Resources, tiling: &Tiling, stream: &Stream) -> Result {
    let copy = |to: &Region, from: &Region| {
        HostTask::copy(stream.device(), &to.chunk(0, from.len), from, None)?.issue(stream)
    };
    // The last kernel and its server may still be using the area, and its stream waits for both.
    let last = std::mem::replace(&mut *group.last_user.lock(), stream.downgrade());
    let other = last.upgrade().filter(|other| !stream.is(&last) && !other.release_if_finished());
    other.map_or(Ok(()), |other| stream.inner.order_after(&other))?;
    copy(&group.context.area, &group.zeros)?;
    if group.chip != Chip::A5 {
        return Ok(());
    }
    let offsets = Vec::from_iter(tiling.operations.iter().map(|&(offset, _)| offset));
    let table = match group.operation_tables.lock().entry(offsets) {
        Entry::Occupied(known) => known.get().clone(),
        Entry::Vacant(new) => {
            // A block's key is its offset.
            let entries = Vec::from_iter(new.key().iter().map(|&offset| [u64::from(offset); 2]));
            new.insert(Region::with_bytes(stream.device(), entries.as_bytes())?).clone()
        }
    };
    copy(&group.context.memory.chunk(A5_OPERATIONS, u64::MAX), &table)
}
