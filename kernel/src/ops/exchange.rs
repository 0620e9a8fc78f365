//! The two steps that every collective is made of: some ranks offer data, and others copy it
//! ([`Collectives::gather`]) or reduce it ([`Collectives::combine`]).
//!
//! An offer goes through the offerer's outbox in as many rounds as it takes, unless peers read
//! its buffers directly. In each round it says that a piece is ready (ACK), and each reader says
//! when it has finished with it (DATA). A pair of ranks with no bytes between them exchanges nothing.

use aicpu_shared::operator::MAX_RANKS;

use super::Collectives;
use super::share::{Cut, Ranks, Round, Share};
use crate::{
    Channel, DataType, Local, NotifyIndex, ReduceOp, Reduction, Remote, Result, Thread, Timeout,
};

/// In offload mode, where a peer's offer to this rank is.
pub type Direct<'f, 'a> = Option<&'f dyn Fn(u32) -> Result<Remote<'a>>>;

#[derive(Clone, Copy)]
struct Read<'a> {
    channel: Channel<'a>,
    from: Remote<'a>,
    to: Local<'a>,
}

type Readers<'a> = heapless::Vec<Channel<'a>, MAX_RANKS>;
type Reads<'a> = heapless::Vec<Read<'a>, MAX_RANKS>;

impl<'a> Collectives<'_, 'a> {
    /// Copies what `wanted.ranks` offer into their blocks of `wanted.buffer`.
    pub(super) fn gather(
        &self,
        offer: Share<'a>,
        wanted: Share<'a>,
        direct: Direct<'_, 'a>,
    ) -> Result {
        let piece =
            if direct.is_some() { u64::MAX } else { self.slot_bytes(offer.cut, 1, DataType::U8)? };
        self.rounds(offer, wanted, direct, piece, &|_, reads| {
            self.stagger(reads);
            let threads = self.threads.min(reads.len());
            let share = reads.len().div_ceil(threads.max(1));
            self.in_parallel(threads, &|thread, number| {
                for read in reads.iter().skip(number * share).take(share) {
                    thread.read(read.channel, read.to, read.from)?;
                }
                Ok(())
            })
        })
    }

    /// Reduces `own` and what `sources` offer into `result`.
    ///
    /// With `in_rank_order`, ranks that do so with the same data get the same bits. `own` and
    /// `result` may be the same, unless both that and `direct` are asked for.
    pub(super) fn combine(
        &self,
        offer: Share<'a>,
        sources: Ranks,
        [own, result]: [Local<'a>; 2],
        (data_type, op): (DataType, ReduceOp),
        in_rank_order: bool,
        direct: Direct<'_, 'a>,
    ) -> Result {
        let (launch, rank) = (self.launch, self.launch.rank());
        let on_engine = Reduction::new(data_type, op).ok();
        let piece = match (on_engine.is_some(), direct) {
            (true, Some(_)) => u64::MAX,
            (true, None) => self.slot_bytes(offer.cut, 1, data_type)?,
            (false, _) => self.slot_bytes(offer.cut, self.most_operands, data_type)?,
        };
        if !sources.has_other_than(rank) {
            launch.main().copy(result, own.slice(0, result.len())?)?;
        }
        let wanted = Share { ranks: sources, buffer: result, cut: Cut::Whole };
        self.rounds(offer, wanted, direct, piece, &|round, reads| {
            let (mut own, result) =
                (own.chunk(round.offset, round.piece), result.chunk(round.offset, round.piece));
            let own_place = if in_rank_order {
                reads.partition_point(|read| read.channel.peer() < rank)
            } else {
                self.stagger(reads);
                0
            };
            let reads = &*reads;
            let Some(reduction) = on_engine else {
                return self.compute(reads, own_place, [own, result], (data_type, op));
            };
            if own_place > 0 && own == result {
                let saved = self.part(2)?.slice(0, own.len())?;
                launch.main().copy(saved, own)?;
                own = saved;
            }
            // Each thread takes a stripe and starts at another peer, so that all links work at once.
            let threads = if in_rank_order { 1 } else { self.threads.clamp(1, reads.len().max(1)) };
            let stripe = if threads == 1 {
                result.len()
            } else {
                result.len().div_ceil(threads as u64).next_multiple_of(64)
            };
            self.in_parallel(threads, &|thread, number| {
                let at = number as u64 * stripe;
                let (own, result) = (own.chunk(at, stripe), result.chunk(at, stripe));
                let (before, after) =
                    reads.split_at_checked(own_place + number).unwrap_or((reads, &[]));
                let reduce_all = |reads| reduce_stripes(thread, reads, result, at, reduction);
                if let ([first, rest @ ..], true) = (before, in_rank_order) {
                    thread.read(first.channel, result, first.from)?;
                    reduce_all(rest)?;
                    thread.reduce(result, own, reduction)?;
                    return reduce_all(after);
                }
                thread.copy(result, own)?;
                reduce_all(after)?;
                reduce_all(before)
            })
        })
    }

    /// Fetches the operands side by side, waits for them, and reduces them with the AICPU. That
    /// writes only staging memory, whose cache lines nobody else shares.
    #[inline(never)]
    fn compute(
        &self,
        reads: &[Read<'a>],
        own_place: usize,
        [own, result]: [Local<'a>; 2],
        (data_type, op): (DataType, ReduceOp),
    ) -> Result {
        let (main, scratch) = (self.launch.main(), self.part(2)?);
        let operand = |place: usize| scratch.slice(place as u64 * own.len(), own.len());
        main.copy(operand(own_place)?, own)?;
        for (index, read) in reads.iter().enumerate() {
            main.read(read.channel, operand(index + usize::from(index >= own_place))?, read.from)?;
        }
        // Each wait in the queue has a timeout of its own, which ends this too.
        main.join(Timeout::Never)?;
        (0..reads.len())
            .try_for_each(|index| operand(0)?.compute(operand(index + 1)?, data_type, op))?;
        main.copy(result, operand(0)?)
    }

    /// Across servers each rank starts with the one after it, or all would queue at one rank's port.
    #[inline(always)]
    fn stagger(&self, reads: &mut [Read<'a>]) {
        if self.launch.layers() > 1 {
            start_after(self.launch.rank(), reads);
        }
    }

    /// The bytes that one reader's slot holds, if `operands` of them must also fit in one part.
    fn slot_bytes(&self, cut: Cut, operands: u32, data_type: DataType) -> Result<u64> {
        let slots = if let Cut::Whole = cut { operands } else { self.team.count };
        let room = super::slice_bytes(self.part_bytes / u64::from(slots.max(1)), data_type)?;
        // Slots of exactly one block lie as the blocks do, so that one copy fills many.
        Ok(if let Cut::Even(block @ 1..) = cut { room.min(block) } else { room })
    }

    /// Each round is planned first, so that the loops which write entries are short and tight.
    #[inline(never)]
    fn rounds(
        &self,
        offer: Share<'a>,
        wanted: Share<'a>,
        direct: Direct<'_, 'a>,
        piece: u64,
        work: &dyn Fn(Round, &mut [Read<'a>]) -> Result,
    ) -> Result {
        let (main, mut round) = (self.launch.main(), Round { offset: 0, piece });
        let (mut readers, mut reads) = (Readers::new(), Reads::new());
        loop {
            let most_left = self
                .plan_readers(offer, round, &mut readers)?
                .max(self.plan_reads(wanted, offer.cut, round, direct, &mut reads)?);
            if direct.is_none() && !readers.is_empty() {
                self.stage(offer, round, &readers)?;
            }
            readers.iter().try_for_each(|&reader| main.record_peer(reader, NotifyIndex::ACK))?;
            reads.iter().try_for_each(|read| main.wait_peer(read.channel, NotifyIndex::ACK))?;
            if !reads.is_empty() {
                work(round, &mut reads)?;
            }
            reads.iter().try_for_each(|read| main.record_peer(read.channel, NotifyIndex::DATA))?;
            readers.iter().try_for_each(|&reader| main.wait_peer(reader, NotifyIndex::DATA))?;
            if most_left <= piece {
                return Ok(());
            }
            round.offset += piece;
        }
    }

    /// Lists who reads from this rank in this round, and gives the most that one has left to read.
    #[inline(never)]
    fn plan_readers(
        &self,
        offer: Share<'a>,
        round: Round,
        readers: &mut Readers<'a>,
    ) -> Result<u64> {
        readers.clear();
        offer.each_rest(self.launch, round, |channel, _| readers.push(channel).is_ok())
    }

    /// Lists what this rank reads in this round from ranks that `cut` their offers so, and gives
    /// the most that it has left to read from one.
    #[inline(never)]
    fn plan_reads(
        &self,
        wanted: Share<'a>,
        cut: Cut,
        round: Round,
        direct: Direct<'_, 'a>,
        reads: &mut Reads<'a>,
    ) -> Result<u64> {
        reads.clear();
        let most_left = wanted.each_rest(self.launch, round, |channel, to| {
            reads.push(Read { channel, from: channel.outbox(), to }).is_ok()
        })?;
        // In loops of their own, because one that did everything would run out of registers.
        if let Some(offer_of) = direct {
            for read in reads {
                read.to = read.to.chunk(0, round.piece);
                read.from = offer_of(read.channel.peer())?.slice(round.offset, read.to.len())?;
            }
        } else {
            let own_slot = slot(cut, self.place(), round);
            for read in reads {
                read.to = read.to.chunk(0, round.piece);
                read.from = read.from.chunk(own_slot, read.to.len());
            }
        }
        Ok(most_left)
    }

    /// Copies this round's pieces into the outbox.
    #[inline(never)]
    fn stage(&self, offer: Share<'a>, round: Round, readers: &[Channel<'a>]) -> Result {
        let window = self.part(0)?;
        let copy = |slot: u64, piece: Local| {
            self.launch.main().copy(window.slice(slot, piece.len())?, piece)
        };
        match offer.cut {
            Cut::Whole => copy(0, offer.buffer.chunk(round.offset, round.piece)),
            Cut::Even(block) if block == round.piece => {
                let own = u64::from(self.place()) * block;
                let mut around_own = [(0, own), (own + block, u64::MAX)]
                    .into_iter()
                    .map(|(start, len)| (start, offer.buffer.chunk(start, len)));
                around_own.try_for_each(|(start, blocks)| {
                    if blocks.is_empty() { Ok(()) } else { copy(start, blocks) }
                })
            }
            cut => readers.iter().map(|reader| reader.peer() - offer.ranks.first).try_for_each(
                |reader| {
                    copy(
                        slot(cut, reader, round),
                        cut.block(self.launch, offer.buffer, reader)?
                            .chunk(round.offset, round.piece),
                    )
                },
            ),
        }
    }

    /// Runs `work` on the main thread and on helpers, each with its number, and joins them.
    #[inline(never)]
    fn in_parallel(
        &self,
        threads: usize,
        work: &dyn Fn(Thread<'_, 'a>, usize) -> Result,
    ) -> Result {
        let main = self.launch.main();
        for number in 1..threads {
            let helper = self.launch.helper(number)?;
            super::message::start(main, helper)?;
            work(helper, number)?;
            helper.record(main, NotifyIndex(number as u32))?;
        }
        work(main, 0)?;
        // The helpers only copy, which the hardware's own watchdog limits.
        (1..threads as u32)
            .try_for_each(|number| main.wait_id(main.notify(NotifyIndex(number))?, Timeout::Never))
    }
}

#[inline(never)]
fn start_after(rank: u32, reads: &mut [Read]) {
    let earlier = reads.partition_point(|read| read.channel.peer() < rank);
    if let Some((before, after)) = reads.split_at_mut_checked(earlier) {
        before.reverse();
        after.reverse();
    }
    reads.reverse();
}

/// Reduces into `result` as many bytes of each read, from `offset` on.
#[inline(never)]
fn reduce_stripes(
    thread: Thread,
    reads: &[Read],
    result: Local,
    offset: u64,
    reduction: Reduction,
) -> Result {
    for read in reads {
        thread.read_reduce(
            read.channel,
            result,
            read.from.chunk(offset, result.len()),
            reduction,
        )?;
    }
    Ok(())
}

#[inline(always)]
fn slot(cut: Cut, reader: u32, round: Round) -> u64 {
    if let Cut::Whole = cut { 0 } else { u64::from(reader) * round.piece }
}
