//! Queues every repeat of a message's collective, each between a wait for its commit and a write
//! of its finish count.

use aicpu_shared::Collective;
use aicpu_shared::algorithms::Memory;
use aicpu_shared::mc2_server::context::Chip;
use aicpu_shared::mc2_server::message::{Kind, MAX_RANKS, Message};
use aicpu_shared::mc2_server::problem::Problem;
use aicpu_shared::mc2_server::tiling;
use aicpu_shared::operator::CollectiveArgs;

use super::super::collective::{Blocks, run_planned};
use super::super::paced::all_to_all_in_steps;
use super::session::Session;
use crate::{DataType, Local, Pacing, ReduceOp, Reduction, Result};

/// A message for a collective.
pub struct Request<'s, 'l, 'a> {
    session: &'s Session<'l, 'a>,
    slot: u32,
    kind: Kind,
    message: &'s Message,
    operation: tiling::Operation,
    data_type: DataType,
    pacing: Pacing,
}

/// How a message is divided into turns among so many `ranks`.
pub fn pacing(message: &Message, operation: tiling::Operation, ranks: u32) -> Pacing {
    let (steps, step_size) = match operation.step_size {
        0 => (1, 1),
        size => (ranks, size.into()),
    };
    Pacing { steps, step_size, repeats: message.repeats().into(), reserved: 0 }
}

/// The type of a message's elements.
pub fn data_type(number: u32, code: u32) -> Result<DataType> {
    let known = u8::try_from(code).ok().and_then(DataType::of_copied_code);
    known.ok_or(Problem::DataType.of(number, code))
}

impl<'s, 'l, 'a> Request<'s, 'l, 'a> {
    pub fn new(
        session: &'s Session<'l, 'a>,
        slot: u32,
        (kind, message): (Kind, &'s Message),
    ) -> Result<Self> {
        let operation = session.operation(slot, message)?;
        let pacing = pacing(message, operation, session.launch.ranks());
        if pacing.repeats == 0 {
            return Err(Problem::Repeats.of(slot, 0_u8));
        }
        // The client counts steps only in an AlltoAllV.
        if operation.step_size != 0 && kind != Kind::AllToAllV || pacing.last_turn().is_err() {
            return Err(Problem::StepSize.of(slot, operation.step_size));
        }
        let data_type = data_type(slot, message.data_type())?;
        Ok(Self { session, slot, kind, message, operation, data_type, pacing })
    }

    pub fn queue(&self) -> Result {
        match self.kind {
            Kind::AllReduce => self.queue_even(Collective::AllReduce),
            Kind::AllGather => self.queue_even(Collective::AllGather),
            Kind::ReduceScatter => self.queue_even(Collective::ReduceScatter),
            Kind::AllToAll => self.queue_even(Collective::AllToAll),
            _ => self.queue_uneven(),
        }
    }

    fn bytes(&self, elements: u64) -> u64 {
        elements.saturating_mul(self.data_type.size())
    }

    /// Queues a collective with equal blocks.
    #[inline(never)]
    fn queue_even(&self, collective: Collective) -> Result {
        let Self { session, message, .. } = *self;
        let (rank, ranks) = (session.launch.rank(), session.launch.ranks());
        let (bytes, stride) = (self.bytes(message.count), self.bytes(self.stride(collective)?));
        // A buffer with a single block counts as having every rank's in the same place.
        let stride_in = |memory| match (collective, memory) {
            (Collective::AllToAll, _)
            | (Collective::AllGather, Memory::Output)
            | (Collective::ReduceScatter, Memory::Input) => stride,
            _ => 0,
        };
        let all_but_own = |memory, peer: u32| {
            (u64::from(peer) * stride_in(memory), if peer == rank { 0 } else { bytes })
        };
        let skips_own_block = self.operation.skips_own_block == 1
            && session.chip == Chip::A2
            && !collective.reduces();
        let (plan, blocks) = match skips_own_block {
            true => (Collective::AllToAllV, Blocks::Listed(&all_but_own, bytes)),
            false => (collective, Blocks::Strided { bytes, stride }),
        };
        let plan = self.plan(plan, bytes)?;
        self.each_repeat(&|repeat| {
            let buffer = |start: u64, memory| {
                let len =
                    stride_in(memory).saturating_mul((ranks - 1).into()).saturating_add(bytes);
                let address = start.saturating_add(bytes.saturating_mul(repeat.into()));
                session.buffer((self.slot, repeat + 1), address, len)
            };
            if bytes == 0 {
                return Ok(());
            }
            let buffers =
                [buffer(message.send, Memory::Input)?, buffer(message.receive, Memory::Output)?];
            run_planned(session.launch, &plan, buffers, blocks)
        })
    }

    /// The elements from one rank's block to the next.
    fn stride(&self, collective: Collective) -> Result<u64> {
        let Message { count, stride, .. } = *self.message;
        match stride {
            _ if collective == Collective::AllReduce => Ok(count),
            0 if self.session.chip == Chip::A5 && collective != Collective::AllToAll => {
                Ok(count.saturating_mul(self.pacing.repeats.into()))
            }
            0 => Ok(count),
            _ if stride < count => Err(Problem::Stride.of(self.slot, stride)),
            _ => Ok(stride),
        }
    }

    fn plan(&self, collective: Collective, bytes: u64) -> Result<CollectiveArgs> {
        let plan = self.session.plan(collective, bytes)?;
        if !collective.reduces() {
            return Ok(CollectiveArgs { data_type: DataType::U8 as u8, ..plan });
        }
        let (code, op) = (self.message.data_type(), self.message.op);
        let known = u8::try_from(op).ok().and_then(ReduceOp::from_code);
        let op = known.filter(|&op| op != ReduceOp::Prod).ok_or(Problem::Op.of(self.slot, op))?;
        // For any other type the AICPU would have to wait for the data, and could serve no message.
        Reduction::new(self.data_type, op).map_err(|_| Problem::DataType.of(self.slot, code))?;
        Ok(CollectiveArgs { data_type: self.data_type as u8, op: op as u8, ..plan })
    }

    /// Queues an AlltoAllV. After each repeat, every block moves on by its own length.
    #[inline(never)]
    fn queue_uneven(&self) -> Result {
        let Self { session, message, slot, .. } = *self;
        let (launch, lists) = (session.launch, &mut [[0; MAX_RANKS]; 4]);
        // Some clients pack their lists in another way, and say so here.
        if message.stride != 0 {
            return Err(Problem::Stride.of(slot, message.stride));
        }
        session.take_extension(slot, lists)?;
        let block = |repeat: u32, memory: Memory, rank: u32| {
            let [send_counts, send_offsets, receive_counts, receive_offsets] = &*lists;
            let lists = match memory {
                Memory::Input => [send_counts, send_offsets],
                _ => [receive_counts, receive_offsets],
            };
            let [count, offset] = lists.map(|list| list.get(rank as usize).copied().unwrap_or(0));
            let offset = offset.saturating_add(count.saturating_mul(repeat.into()));
            if count == 0 { (0, 0) } else { (self.bytes(offset), self.bytes(count)) }
        };
        let [sent, received] =
            [Memory::Input, Memory::Output].map(|it| block(0, it, launch.rank()).1);
        if sent != received {
            return Err(Problem::OwnBlock.of(slot, sent / self.data_type.size()));
        }
        let start = |memory| if memory == Memory::Input { message.send } else { message.receive };
        if self.operation.step_size != 0 {
            let mut handler = session.handler(slot, self.pacing)?;
            return all_to_all_in_steps(launch, &mut handler, self.pacing, &|at, memory, rank| {
                let (repeat, step) = at;
                let (offset, len) = block(repeat, memory, rank);
                let turn = repeat * self.pacing.steps + step + 1;
                session.buffer((slot, turn), start(memory).saturating_add(offset), len)
            });
        }
        let plan = self.plan(Collective::AllToAllV, 0)?;
        self.each_repeat(&|repeat| {
            let mut longest = 0;
            let mut buffer = |memory| -> Result<Local> {
                let blocks = (0..launch.ranks()).map(|rank| block(repeat, memory, rank));
                let end = blocks.fold(0, |end: u64, (offset, len)| {
                    longest = len.max(longest);
                    end.max(offset.saturating_add(len))
                });
                session.buffer((slot, repeat + 1), start(memory), end)
            };
            let buffers = [buffer(Memory::Input)?, buffer(Memory::Output)?];
            let listed = &|memory, rank| block(repeat, memory, rank);
            run_planned(launch, &plan, buffers, Blocks::Listed(listed, longest))
        })
    }

    #[inline(never)]
    fn each_repeat(&self, operation: &dyn Fn(u32) -> Result) -> Result {
        let mut handler = self.session.handler(self.slot, self.pacing)?;
        for repeat in 0..self.pacing.repeats {
            handler.start_repeat(repeat + 1)?;
            handler.wait(0)?;
            operation(repeat)?;
            handler.write()?;
            // The first repeat may be committed already, and need not wait for the others' entries.
            self.session.launch.dispatch_all()?;
        }
        Ok(())
    }
}
