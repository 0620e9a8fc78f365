//! An MC2 client for compute tasks, which posts the messages that Ascend C's `Hccl` would.

use std::mem::offset_of;

use aicpu_shared::mc2_server::area::{self, SLOTS};
use aicpu_shared::mc2_server::message::{DONE, Kind, Message, VALID};
use aicpu_shared::sqe::Opcode;
use zerocopy::{FromZeros, IntoBytes};

use super::context::Mc2Context;
use crate::{Buffer, Core, Element, Error, ReduceOp, Result, require};

/// The `HcclReduceOp` of a collective that does not reduce.
const NO_OP: u32 = 4;

/// Lets a [compute task](crate::Stream::compute) use [the MC2 server](crate::Mc2Server).
///
/// Each collective is prepared with a number of `repeats`, and gives the same result as one call of
/// the communicator's method on the whole buffers. Repeat `i` moves the `i`th equal part of each
/// block. It starts once it has been [committed](Self::commit). A launch has at most 63 collectives.
///
/// Only the copy engine's reductions are served, and nothing checks that the ranks prepare the same.
pub struct Mc2Client<'a> {
    core: &'a Core,
    context: &'a Mc2Context,
    prepared: Vec<Turns>,
}

/// A collective that an [`Mc2Client`] has prepared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mc2Handle(u32);

#[derive(Default)]
struct Turns {
    repeats: u64,
    committed: u64,
    awaited: u64,
}

impl<'a> Mc2Client<'a> {
    /// Starts the one client that a launch of the server has for `context`.
    pub fn new(core: &'a Core, context: &'a Mc2Context) -> Self {
        Self { core, context, prepared: Vec::new() }
    }

    /// Prepares an all-reduce.
    pub fn all_reduce<T: Element>(
        &mut self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        op: ReduceOp,
        repeats: u8,
    ) -> Result<Mc2Handle> {
        self.prepare((Kind::AllReduce, Some(op)), [(input, 1), (output, 1)], repeats)
    }

    /// Prepares an all-gather.
    pub fn all_gather<T: Element>(
        &mut self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        repeats: u8,
    ) -> Result<Mc2Handle> {
        self.prepare((Kind::AllGather, None), [(input, 1), (output, self.context.ranks)], repeats)
    }

    /// Prepares a reduce-scatter.
    pub fn reduce_scatter<T: Element>(
        &mut self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        op: ReduceOp,
        repeats: u8,
    ) -> Result<Mc2Handle> {
        let buffers = [(input, self.context.ranks), (output, 1)];
        self.prepare((Kind::ReduceScatter, Some(op)), buffers, repeats)
    }

    /// Prepares an all-to-all.
    pub fn all_to_all<T: Element>(
        &mut self,
        input: &Buffer<T>,
        output: &Buffer<T>,
        repeats: u8,
    ) -> Result<Mc2Handle> {
        let ranks = self.context.ranks;
        self.prepare((Kind::AllToAll, None), [(input, ranks), (output, ranks)], repeats)
    }

    /// Lets the next repeat start. The task must have written its input.
    pub fn commit(&mut self, handle: Mc2Handle) -> Result {
        let Turns { repeats, committed, .. } = self.turns(handle)?;
        require!(committed < repeats, "all {repeats} repeats have been committed");
        *committed += 1;
        let total = *committed;
        self.core.store(&self.word(area::commit(handle.0)), 0, total)
    }

    /// Blocks until one more of the committed repeats has finished.
    pub fn wait(&mut self, handle: Mc2Handle) -> Result {
        let Turns { committed, awaited, .. } = self.turns(handle)?;
        require!(awaited < committed, "all {committed} committed repeats have been waited for");
        *awaited += 1;
        let turn = *awaited;
        self.core.wait(&self.word(area::finish(handle.0)), 0, |count: u64| count >= turn).map(drop)
    }

    /// Ends the server, and blocks until every repeat has finished. All must have been committed.
    pub fn finalize(self) -> Result {
        let slot = self.post(Message { kind: Kind::Finalize as u32, ..Message::new_zeroed() })?;
        self.core.wait(&self.word(area::finish(slot)), 0, |count: u64| count == DONE)?;
        (0..=slot).try_for_each(|used| self.core.store(&self.word(area::finish(used)), 0, 0_u64))
    }

    /// Posts a collective between two buffers, each given with its number of blocks.
    fn prepare<T: Element>(
        &mut self,
        (kind, op): (Kind, Option<ReduceOp>),
        [(input, input_blocks), (output, output_blocks)]: [(&Buffer<T>, u32); 2],
        repeats: u8,
    ) -> Result<Mc2Handle> {
        require!(self.prepared.len() + 1 < SLOTS as usize, "a launch has at most 63 collectives");
        if let Some(op) = op.filter(|&op| Opcode::for_reduce(T::DATA_TYPE, op).is_none()) {
            return Err(Error::Unsupported(format!("the server has no {op} of {}", T::DATA_TYPE)));
        }
        let [inputs, outputs] = [input, output].map(|buffer| buffer.len() as u64);
        let count = (inputs / u64::from(input_blocks)).checked_div(repeats.into()).unwrap_or(0);
        let block = count * u64::from(repeats);
        require!(
            repeats > 0
                && [inputs, outputs]
                    == [input_blocks, output_blocks].map(|it| block * u64::from(it)),
            "{kind} takes {input_blocks} and gives {output_blocks} equal blocks, each of {repeats} equal parts, but the input has {inputs} elements and the output {outputs}"
        );
        let slot = self.post(Message {
            kind: kind as u32,
            op: op.map_or(NO_OP, |op| op as u32),
            send: input.address(),
            receive: output.address(),
            count,
            stride: block,
            type_or_tiling: T::DATA_TYPE as u64,
            repeats_or_type: [repeats, 0, 0, 0],
            handle: self.prepared.len() as u8,
            sequence: self.prepared.len() as u8,
            ..Message::new_zeroed()
        })?;
        self.prepared.push(Turns { repeats: repeats.into(), ..Turns::default() });
        Ok(Mc2Handle(slot))
    }

    /// Posts a message in the next slot, and returns that slot.
    fn post(&self, message: Message) -> Result<u32> {
        let slot = self.prepared.len() as u32;
        let check = Message { state: VALID, ..message }.expected_check();
        let place = self.context.area.chunk(area::message(slot), size_of::<Message>() as u64);
        self.core.write(&Buffer::new(place), Message { check, ..message }.as_bytes())?;
        let state = area::message(slot) + offset_of!(Message, state) as u64;
        self.core.store(&self.word(state), 0, VALID).map(|()| slot)
    }

    fn turns(&mut self, handle: Mc2Handle) -> Result<&mut Turns> {
        let found = self.prepared.get_mut(handle.0 as usize);
        found.ok_or_else(|| Error::Invalid("the handle belongs to another client".into()))
    }

    fn word<T: Element>(&self, offset: u64) -> Buffer<T> {
        Buffer::new(self.context.area.chunk(offset, T::DATA_TYPE.size()))
    }
}
