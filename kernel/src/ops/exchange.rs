//! Carries out the steps of a collective's schedule by queueing tasks.
//!
//! An exchange goes through the offering rank's outbox in as many rounds as it takes, unless peers
//! read that rank's buffers directly. In each round the offering rank records ACK when a piece is
//! ready, and each reader records DATA when it has finished with it. Two ranks that have no bytes
//! for each other exchange no notifies. Where links can only write, `landing` replaces the reads.

use aicpu_shared::algorithms::{
    Blocks, Direct, Exchange, Memory, Order, Span, Split, Steps, piece_bytes,
};
use aicpu_shared::operator::{COMMON_LANE, MAX_RANKS};

use super::landing::{FREE, Landing};
use crate::{
    Channel, DataType, Fault, Launch, Local, NotifyIndex, ReduceOp, Reduction, Remote, Result,
    Slice, Thread, Timeout,
};

/// The steps of one collective on one launch.
pub struct QueueSteps<'l, 'a> {
    pub launch: &'l Launch<'a>,
    pub input: Local<'l>,
    pub output: Local<'l>,
    pub data_type: DataType,
    pub op: ReduceOp,
    /// The size of each [`Part`].
    pub part_bytes: u64,
    /// How many threads share the reads, the main one included.
    pub threads: usize,
    /// Whether the launch has the peers' buffers as its remote ranges.
    pub offload: bool,
    /// Whether only one thread at a time may use a channel.
    pub exclusive_channels: bool,
    /// Where the blocks of the current exchange are written to, if they cannot be read.
    pub landing: Option<Landing>,
}

/// The equal parts of the outbox.
#[derive(Clone, Copy)]
enum Part {
    /// The pieces that peers read.
    Offered,
    /// The schedule's [`Memory::Partial`].
    Partial,
    /// Copies of a reduction's operands.
    Operands,
}

/// The piece of every block that one round moves.
#[derive(Clone, Copy)]
struct Round {
    offset: u64,
    piece: u64,
}

#[derive(Clone, Copy)]
struct Read<'l> {
    channel: Channel<'l>,
    from: Remote<'l>,
    to: Local<'l>,
}

type PerPeer<T> = heapless::Vec<T, MAX_RANKS>;

impl Steps for QueueSteps<'_, '_> {
    fn copy(&mut self, to: Span, from: Span) -> Result {
        self.launch.main().copy(self.resolve(to)?, self.resolve(from)?)
    }

    fn gather(&mut self, exchange: &Exchange) -> Result {
        let piece = self.piece(exchange, DataType::U8, false)?;
        self.in_rounds(exchange, piece, &|_, reads| {
            self.stagger(reads);
            let threads = self.threads.min(reads.len());
            let reads_each = reads.len().div_ceil(threads.max(1));
            self.in_parallel(threads, false, &|thread, number| {
                for read in reads.iter().skip(number * reads_each).take(reads_each) {
                    self.fetch(thread, read, read.to)?;
                }
                Ok(())
            })
        })
    }

    fn reduce(&mut self, exchange: &Exchange, own: Span, order: Order) -> Result {
        let (own, result) = (self.resolve(own)?, self.resolve(exchange.wanted.buffer)?);
        let (rank, on_engine) = (self.launch.rank(), Reduction::new(self.data_type, self.op).ok());
        let piece = self.piece(exchange, self.data_type, on_engine.is_none())?;
        if exchange.wanted.ranks.others(rank).next().is_none() {
            self.launch.main().copy(result, own.slice(0, result.len())?)?;
        }
        self.in_rounds(exchange, piece, &|round, reads| {
            let operands = [own, result].map(|whole| whole.chunk(round.offset, round.piece));
            let own_place = match order {
                Order::Rank => reads.partition_point(|read| read.channel.peer() < rank),
                Order::Any => {
                    self.stagger(reads);
                    0
                }
            };
            match on_engine {
                Some(reduction) => {
                    self.reduce_on_engine(reads, own_place, operands, reduction, order)
                }
                None => self.reduce_on_aicpu(reads, own_place, operands),
            }
        })
    }

    fn handshake(&mut self, to: u32, from: u32) -> Result {
        let (main, to, from) =
            (self.launch.main(), self.launch.channel(to)?, self.launch.channel(from)?);
        main.record_peer(to, NotifyIndex::ACK)?;
        main.wait_peer(from, NotifyIndex::ACK)?;
        // Without an answer, the next handshake's record could merge with this one's.
        main.record_peer(from, NotifyIndex::DATA)?;
        main.wait_peer(to, NotifyIndex::DATA)
    }

    fn for_each_piece(
        &mut self,
        bytes: u64,
        piece: u64,
        body: &dyn Fn(&mut dyn Steps, u64) -> Result,
    ) -> Result {
        let pieces = if piece == 0 { 0 } else { bytes.div_ceil(piece) };
        (0..pieces).try_for_each(|number| body(self, number * piece))
    }

    fn word(&self, index: usize) -> Result<u64> {
        self.launch.word(index)
    }
}

/// The reductions of one round. `own` is operand number `own_place`, and the reads are the others.
impl<'l> QueueSteps<'l, '_> {
    #[inline(always)]
    fn reduce_on_engine(
        &self,
        reads: &[Read],
        own_place: usize,
        [mut own, result]: [Local<'l>; 2],
        reduction: Reduction,
        order: Order,
    ) -> Result {
        if own_place > 0 && own == result {
            let saved = self.part(Part::Operands)?.slice(0, own.len())?;
            self.launch.main().copy(saved, own)?;
            own = saved;
        }
        // Each thread takes a stripe and starts at another peer, so that all links work at once.
        let threads = if order == Order::Rank { 1 } else { self.threads.min(reads.len()) };
        let stripe = match threads {
            ..=1 => result.len(),
            _ => result.len().div_ceil(threads as u64).next_multiple_of(64),
        };
        let reduce_stripe = |thread: Thread, number: usize| {
            let offset = number as u64 * stripe;
            let (own, result) = (own.chunk(offset, stripe), result.chunk(offset, stripe));
            let (before, after) =
                reads.split_at_checked(own_place + number).unwrap_or((reads, &[]));
            let reduce_all = |reads: &[Read]| match reads {
                [] => Ok(()),
                _ => self.reduce_stripes(thread, reads, result, offset, reduction),
            };
            if let ([first, rest @ ..], Order::Rank) = (before, order) {
                self.fetch(thread, first, result)?;
                reduce_all(rest)?;
                thread.reduce(result, own, reduction)?;
                return reduce_all(after);
            }
            thread.copy(result, own)?;
            reduce_all(after)?;
            reduce_all(before)
        };
        self.in_parallel(threads, self.exclusive_channels, &reduce_stripe)
    }

    /// Reduces the stripe of each read that starts at `offset` into `result`.
    #[inline(never)]
    fn reduce_stripes(
        &self,
        thread: Thread,
        reads: &[Read],
        result: Local,
        offset: u64,
        reduction: Reduction,
    ) -> Result {
        if let Some(landing) = self.landing {
            return reads.iter().try_for_each(|read| {
                let from = (read.channel.peer(), offset);
                landing.take((self.launch, thread), from, result, Some(reduction))
            });
        }
        for read in reads {
            let from = read.from.chunk(offset, result.len());
            thread.read_reduce(read.channel, result, from, reduction)?;
        }
        Ok(())
    }

    /// Copies the piece of `read` into `to`.
    #[inline(always)]
    fn fetch(&self, thread: Thread, read: &Read, to: Local) -> Result {
        match self.landing {
            Some(landing) => {
                landing.take((self.launch, thread), (read.channel.peer(), 0), to, None)
            }
            None => thread.read(read.channel, to, read.from),
        }
    }

    /// Fetches the operands side by side, waits for them, and reduces them with the AICPU. The
    /// AICPU writes only staging memory, whose cache lines nobody else shares.
    #[inline(never)]
    fn reduce_on_aicpu(
        &self,
        reads: &[Read],
        own_place: usize,
        [own, result]: [Local; 2],
    ) -> Result {
        let (main, operands) = (self.launch.main(), self.part(Part::Operands)?);
        let operand = |place: usize| operands.slice(place as u64 * own.len(), own.len());
        main.copy(operand(own_place)?, own)?;
        for (index, read) in reads.iter().enumerate() {
            self.fetch(main, read, operand(index + usize::from(index >= own_place))?)?;
        }
        // Each wait in the queue has a timeout of its own, which ends this wait too.
        main.join(Timeout::Never)?;
        for index in 0..reads.len() {
            operand(0)?.compute(operand(index + 1)?, self.data_type, self.op)?;
        }
        main.copy(result, operand(0)?)
    }
}

/// The rounds of an exchange.
impl<'l> QueueSteps<'l, '_> {
    /// Starts an exchange, and returns the most bytes that pass between two ranks in one round.
    #[inline(always)]
    fn piece(&mut self, exchange: &Exchange, data_type: DataType, on_aicpu: bool) -> Result<u64> {
        if self.direct(exchange) != Direct::Never && !on_aicpu {
            return Ok(u64::MAX);
        }
        let split = exchange.offered.split;
        let slots = if on_aicpu || !matches!(split, Split::Whole) { exchange.width } else { 1 };
        let mut room = piece_bytes(self.part_bytes / u64::from(slots.max(1)), data_type)?;
        if self.launch.has_write_only_links() {
            let landing = Landing::new(self.launch, exchange.width, data_type)?;
            (room, self.landing) = (room.min(landing.slot_bytes), Some(landing));
        }
        // Slots of exactly one block lie as the blocks do, so that one copy fills many.
        Ok(if let Split::Even(block @ 1..) = split { room.min(block) } else { room })
    }

    /// Runs `transfer` between the notifies of each round. A round lists its peers first, so that
    /// the loops which write entries are short and keep their values in registers.
    #[inline(never)]
    fn in_rounds(
        &self,
        exchange: &Exchange,
        piece: u64,
        transfer: &dyn Fn(Round, &mut [Read<'l>]) -> Result,
    ) -> Result {
        let (main, mut round) = (self.launch.main(), Round { offset: 0, piece });
        let (mut readers, mut reads) = (PerPeer::new(), PerPeer::new());
        loop {
            let offered_left = self.list_readers(&exchange.offered, round, &mut readers)?;
            let wanted_left = self.list_reads(exchange, round, &mut reads)?;
            if self.direct(exchange) == Direct::Never && !readers.is_empty() {
                self.stage(&exchange.offered, round, &readers)?;
            }
            if let Some(landing) = self.landing {
                self.write_offered(landing, (&exchange.offered, round), &readers, &reads)?;
            }
            readers.iter().try_for_each(|&reader| main.record_peer(reader, NotifyIndex::ACK))?;
            reads.iter().try_for_each(|read| main.wait_peer(read.channel, NotifyIndex::ACK))?;
            if !reads.is_empty() {
                transfer(round, &mut reads)?;
            }
            reads.iter().try_for_each(|read| main.record_peer(read.channel, NotifyIndex::DATA))?;
            readers.iter().try_for_each(|&reader| main.wait_peer(reader, NotifyIndex::DATA))?;
            if offered_left.max(wanted_left) <= piece {
                return Ok(());
            }
            round.offset += piece;
        }
    }

    /// Lists who reads from this rank in this round. Returns the most that one has left to read.
    #[inline(never)]
    fn list_readers(
        &self,
        offered: &Blocks,
        round: Round,
        readers: &mut PerPeer<Channel<'l>>,
    ) -> Result<u64> {
        readers.clear();
        self.each_remainder(offered, round, |channel, _| readers.push(channel).is_ok())
    }

    /// Lists what this rank reads in this round. Returns the most that is left to read from a peer.
    #[inline(never)]
    fn list_reads(
        &self,
        exchange: &Exchange,
        round: Round,
        reads: &mut PerPeer<Read<'l>>,
    ) -> Result<u64> {
        reads.clear();
        let Blocks { ranks, split, .. } = exchange.offered;
        let own_index = self.launch.rank().wrapping_sub(ranks.first);
        let is_staged = self.direct(exchange) == Direct::Never;
        let own_slot = if is_staged { slot(split, own_index, round) } else { 0 };
        let most_left = self.each_remainder(&exchange.wanted, round, |channel, remainder| {
            let to = remainder.chunk(0, round.piece);
            reads
                .push(Read { channel, from: channel.outbox().chunk(own_slot, to.len()), to })
                .is_ok()
        })?;
        if is_staged {
            return Ok(most_left);
        }
        for read in reads {
            let (peer, to) = (read.channel.peer(), read.to);
            // The launch has every rank's input, and then every rank's output.
            let remote = |first: u32| self.launch.remote((first + peer) as usize, peer);
            let (buffer, offset) = match (exchange.direct, split) {
                (Direct::Output, _) => {
                    let output = remote(self.launch.ranks())?;
                    (output, to.address() - self.output.address())
                }
                // The host has picked this rank's block out of a list already.
                (_, Split::Listed(_)) => (remote(0)?, round.offset),
                _ => (self.block(remote(0)?, split, own_index)?, round.offset),
            };
            read.from = buffer.slice(offset, to.len())?;
        }
        Ok(most_left)
    }

    /// Gives `push` each peer's channel and what is left of its block, if anything is. Returns the
    /// length of the longest remainder.
    #[inline(always)]
    fn each_remainder(
        &self,
        blocks: &Blocks,
        round: Round,
        mut push: impl FnMut(Channel<'l>, Local<'l>) -> bool,
    ) -> Result<u64> {
        // Each common split gets a loop of its own, in which it is a constant.
        match blocks.split {
            Split::Whole => self.visit_blocks(blocks, Split::Whole, round, &mut push),
            Split::Even(bytes) => self.visit_blocks(blocks, Split::Even(bytes), round, &mut push),
            split => self.visit_blocks(blocks, split, round, &mut push),
        }
    }

    #[inline(always)]
    fn visit_blocks(
        &self,
        blocks: &Blocks,
        split: Split,
        round: Round,
        push: &mut impl FnMut(Channel<'l>, Local<'l>) -> bool,
    ) -> Result<u64> {
        let (launch, ranks, buffer) = (self.launch, blocks.ranks, self.resolve(blocks.buffer)?);
        let mut longest = 0;
        for rank in ranks.others(launch.rank()) {
            let block = self.block(buffer, split, rank - ranks.first)?;
            if block.len() > round.offset {
                let remainder = block.chunk(round.offset, u64::MAX);
                longest = longest.max(remainder.len());
                if !launch.channel(rank).is_ok_and(|channel| push(channel, remainder)) {
                    return Err(Fault::NoSuchChannel {
                        peer: rank.into(),
                        lane: COMMON_LANE.into(),
                    });
                }
            }
        }
        Ok(longest)
    }

    /// Copies this round's pieces into the outbox.
    #[inline(never)]
    fn stage(&self, offered: &Blocks, round: Round, readers: &[Channel]) -> Result {
        let (slots, buffer) = (self.part(Part::Offered)?, self.resolve(offered.buffer)?);
        let copy = |slot: u64, piece: Local| {
            self.launch.main().copy(slots.slice(slot, piece.len())?, piece)
        };
        match offered.split {
            Split::Whole => copy(0, buffer.chunk(round.offset, round.piece)),
            Split::Even(block) if block == round.piece => {
                let own = u64::from(self.launch.rank() - offered.ranks.first) * block;
                [(0, own), (own + block, u64::MAX)].into_iter().try_for_each(|(start, len)| {
                    let blocks = buffer.chunk(start, len);
                    if blocks.is_empty() { Ok(()) } else { copy(start, blocks) }
                })
            }
            split => readers.iter().try_for_each(|reader| {
                let index = reader.peer() - offered.ranks.first;
                let block = self.block(buffer, split, index)?;
                copy(slot(split, index, round), block.chunk(round.offset, round.piece))
            }),
        }
    }

    /// Lets this rank's sources write their pieces to it, and writes the staged ones to its readers.
    #[cold]
    #[inline(never)]
    fn write_offered(
        &self,
        landing: Landing,
        (offered, round): (&Blocks, Round),
        readers: &[Channel],
        reads: &[Read],
    ) -> Result {
        let (slots, buffer) = (self.part(Part::Offered)?, self.resolve(offered.buffer)?);
        reads.iter().try_for_each(|read| self.launch.main().record_peer(read.channel, FREE))?;
        readers.iter().try_for_each(|&reader| {
            let index = reader.peer() - offered.ranks.first;
            let piece = self.block(buffer, offered.split, index)?.chunk(round.offset, round.piece);
            let staged = slots.slice(slot(offered.split, index, round), piece.len())?;
            landing.write(self.launch, reader, staged)
        })
    }

    /// Across servers each rank starts with the one after it, or all would queue at one rank's port.
    #[inline(always)]
    fn stagger(&self, reads: &mut [Read]) {
        if self.launch.layers() > 1 {
            start_after(self.launch.rank(), reads);
        }
    }

    /// Runs `work` on the main thread and on helpers, each with its number, and joins them. With
    /// `on_main`, the main thread does it for every number.
    #[inline(never)]
    fn in_parallel(
        &self,
        threads: usize,
        on_main: bool,
        work: &dyn Fn(Thread, usize) -> Result,
    ) -> Result {
        let main = self.launch.main();
        if on_main {
            return (0..threads.max(1)).try_for_each(|number| work(main, number));
        }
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

    fn direct(&self, exchange: &Exchange) -> Direct {
        if self.offload { exchange.direct } else { Direct::Never }
    }
}

/// From a schedule's offsets to memory.
impl<'l> QueueSteps<'l, '_> {
    #[inline(always)]
    fn resolve(&self, span: Span) -> Result<Local<'l>> {
        let buffer = match span.memory {
            Memory::Input => self.input,
            Memory::Output => self.output,
            Memory::Partial => self.part(Part::Partial)?,
        };
        buffer.slice(span.offset, span.len)
    }

    #[inline(always)]
    fn part(&self, part: Part) -> Result<Local<'l>> {
        self.launch.outbox().slice(part as u64 * self.part_bytes, self.part_bytes)
    }

    #[inline(always)]
    fn block<const REMOTE: bool>(
        &self,
        buffer: Slice<'l, REMOTE>,
        split: Split,
        index: u32,
    ) -> Result<Slice<'l, REMOTE>> {
        let (offset, len) = split.bounds(index, |word| self.launch.word(word))?;
        match split {
            Split::Listed(_) => buffer.slice(offset, len),
            _ => Ok(buffer.chunk(offset, len)),
        }
    }
}

/// Rotates `reads`, which are in rank order, so that they start after `rank`.
#[inline(never)]
fn start_after(rank: u32, reads: &mut [Read]) {
    // Three reversals, because `rotate_left` has a panic that the optimiser cannot remove.
    let earlier = reads.partition_point(|read| read.channel.peer() < rank);
    if let Some((before, after)) = reads.split_at_mut_checked(earlier) {
        before.reverse();
        after.reverse();
    }
    reads.reverse();
}

/// Where the piece of reader number `index` lies in [`Part::Offered`].
#[inline(always)]
fn slot(split: Split, index: u32, round: Round) -> u64 {
    if let Split::Whole = split { 0 } else { u64::from(index) * round.piece }
}
