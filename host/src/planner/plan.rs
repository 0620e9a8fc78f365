//! What one rank needs for a collective, derived by running the algorithm's schedule with steps
//! that only count.

use std::collections::BTreeSet;

use aicpu_shared::Fault;
use aicpu_shared::algorithms::{Blocks, Call, Exchange, Order, Schedule, Span, Split, Steps};
use aicpu_shared::control::OPERATOR_THREADS;
use aicpu_shared::operator::STAGING_PARTS;

/// A helper thread is worth its start and join if it reads this many bytes of each peer.
const BYTES_PER_THREAD: u64 = 256 << 10;

type Result<T = ()> = std::result::Result<T, Fault>;

/// The resources that a schedule uses.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The ranks that this one needs a channel to.
    pub peers: BTreeSet<u32>,
    /// The helper threads that share the reads with the main thread.
    pub helpers: usize,
    /// The least that every rank's staging buffer must hold.
    pub staging_bytes: u64,
}

/// One exchange of a schedule, as the cost model sees it.
pub struct Transfer<'a> {
    /// The peers that this rank reads from, or that read from it if it reads nothing.
    pub peers: &'a [u32],
    /// The most bytes between this rank and one of them.
    pub bytes: u64,
    /// How many different blocks this rank offers.
    pub offered_blocks: usize,
    pub reduces: bool,
    pub threads: usize,
    /// How many times the schedule makes this exchange.
    pub repeats: u64,
}

impl Plan {
    /// Follows `schedule` for `call`, and shows each of its exchanges to `observe`.
    pub fn derive(
        schedule: Schedule,
        call: &Call,
        words: &[u64],
        observe: &mut dyn FnMut(Transfer),
    ) -> Result<Self> {
        let mut counter = Counter { call, words, observe, repeats: 1, plan: Self::default() };
        schedule(call, &mut counter).map(|()| counter.plan)
    }
}

struct Counter<'a> {
    call: &'a Call,
    words: &'a [u64],
    observe: &'a mut dyn FnMut(Transfer),
    repeats: u64,
    plan: Plan,
}

impl Counter<'_> {
    /// The peers that have a block in `blocks`, and the size of the largest.
    fn peers_and_bytes(&self, blocks: &Blocks) -> Result<(Vec<u32>, u64)> {
        let peers = Vec::from_iter(blocks.ranks.others(self.call.rank));
        let mut largest = 0;
        for peer in &peers {
            let (offset, len) =
                blocks.split.bounds(peer - blocks.ranks.first, |at| self.word(at))?;
            largest = largest.max(blocks.buffer.chunk(offset, len).len);
        }
        Ok((peers, largest))
    }

    /// `order` is that of the reduction, if the exchange is one.
    fn count(&mut self, exchange: &Exchange, order: Option<Order>) -> Result {
        let (readers, offered_bytes) = self.peers_and_bytes(&exchange.offered)?;
        let (sources, wanted_bytes) = self.peers_and_bytes(&exchange.wanted)?;
        let most_threads =
            if order == Some(Order::Rank) { 1 } else { sources.len().min(OPERATOR_THREADS - 1) };
        // Both directions count, so that ranks with uneven blocks still open the same helpers.
        let bytes = offered_bytes.max(wanted_bytes);
        let threads = ((bytes / BYTES_PER_THREAD) as usize).min(most_threads).max(1);

        let (plan, slots) = (&mut self.plan, u64::from(exchange.width));
        let part_bytes = (slots * self.call.data_type.size()).next_multiple_of(8);
        plan.peers.extend(readers.iter().chain(&sources));
        plan.helpers = plan.helpers.max(threads - 1);
        plan.staging_bytes = plan.staging_bytes.max(STAGING_PARTS * part_bytes);

        let is_whole = matches!(exchange.offered.split, Split::Whole);
        (self.observe)(Transfer {
            peers: if sources.is_empty() { &readers } else { &sources },
            bytes,
            offered_blocks: if is_whole { 1 } else { readers.len() },
            reduces: order.is_some(),
            threads,
            repeats: self.repeats,
        });
        Ok(())
    }
}

impl Steps for Counter<'_> {
    fn copy(&mut self, _: Span, _: Span) -> Result {
        Ok(())
    }

    fn gather(&mut self, exchange: &Exchange) -> Result {
        self.count(exchange, None)
    }

    fn reduce(&mut self, exchange: &Exchange, _: Span, order: Order) -> Result {
        self.count(exchange, Some(order))
    }

    fn handshake(&mut self, to: u32, from: u32) -> Result {
        self.plan.peers.extend([to, from]);
        Ok(())
    }

    /// Follows the first whole piece and the short one at the end, however many there are.
    fn for_each_piece(
        &mut self,
        bytes: u64,
        piece: u64,
        body: &dyn Fn(&mut dyn Steps, u64) -> Result,
    ) -> Result {
        let Some(whole_pieces) = bytes.checked_div(piece) else { return Ok(()) };
        let outer = self.repeats;
        if whole_pieces > 0 {
            self.repeats *= whole_pieces;
            body(self, 0)?;
            self.repeats = outer;
        }
        if whole_pieces * piece < bytes { body(self, whole_pieces * piece) } else { Ok(()) }
    }

    fn word(&self, index: usize) -> Result<u64> {
        self.words.get(index).copied().ok_or(Fault::BadArgument { index: index as u64, value: 0 })
    }
}

#[cfg(test)]
mod tests {
    use aicpu_shared::algorithms::Memory;
    use aicpu_shared::{Algorithm, Collective, DataType};

    use super::*;

    fn call(rank: u32, [ranks, team_size]: [u32; 2], input: Span, output: Span) -> Call {
        let (root, data_type, order) = (ranks - 1, DataType::F32, Order::Any);
        Call { rank, ranks, team_size, root, input, output, data_type, order, partial_bytes: 1000 }
    }

    /// Every rank's plan, and the bytes that it reads, for blocks of `block` bytes of `f32`.
    fn plans(
        collective: Collective,
        algorithm: Algorithm,
        [ranks, team_size]: [u32; 2],
        block: u64,
    ) -> Vec<(Plan, u64)> {
        use Collective::*;
        let all = block * u64::from(ranks);
        let (input, output) = match collective {
            AllGather | AllGatherV => (block, all),
            ReduceScatter | ReduceScatterV | Scatter => (all, block),
            _ => (all, all),
        };
        let words =
            Vec::from_iter((0..u64::from(ranks)).flat_map(|r| [r * block, block].repeat(2)));
        let plan = |rank| {
            let (input, output) =
                (Span::new(Memory::Input, input), Span::new(Memory::Output, output));
            let call = call(rank, [ranks, team_size], input, output);
            let (schedule, mut read) = (algorithm.schedule(collective).unwrap(), 0);
            let plan = Plan::derive(schedule, &call, &words, &mut |transfer| {
                read += transfer.repeats * transfer.bytes * transfer.peers.len() as u64;
            });
            (plan.unwrap(), read)
        };
        (0..ranks).map(plan).collect()
    }

    #[test]
    fn the_ranks_of_every_algorithm_agree_on_channels_and_staging() {
        for &collective in Collective::ALL {
            assert!(!collective.algorithms().is_empty(), "{collective} has no algorithm");
            for &algorithm in collective.algorithms() {
                for shape in [[2, 2], [3, 1], [6, 3], [12, 4], [16, 8], [23, 23]] {
                    let plans = plans(collective, algorithm, shape, 4096);
                    for (rank, (plan, _)) in (0..).zip(&plans) {
                        let case = format!("{algorithm} {collective} on {shape:?}, rank {rank}");
                        let answers = |&peer: &u32| plans[peer as usize].0.peers.contains(&rank);
                        assert!(!plan.peers.is_empty() && plan.peers.iter().all(answers), "{case}");
                        assert_eq!(plan.staging_bytes, plans[0].0.staging_bytes, "{case}");
                    }
                }
            }
        }
    }

    #[test]
    fn ranks_with_uneven_blocks_open_as_many_helpers_as_the_largest_block_needs() {
        let (lens, total) = ([4, 0, 1 << 20, 8], (1 << 20) + 12);
        for (rank, own) in (0..).zip(lens) {
            let words = lens.map(|len| [0, len, 0, own]).concat();
            let (input, output) = (Span::new(Memory::Input, total), Span::new(Memory::Output, own));
            let call = call(rank, [4, 4], input, output);
            let schedule = Algorithm::OneShot.schedule(Collective::ReduceScatterV).unwrap();
            assert_eq!(Plan::derive(schedule, &call, &words, &mut |_| ()).unwrap().helpers, 2);
        }
    }

    #[test]
    fn an_all_reduce_has_the_peers_and_the_traffic_of_its_textbook_form() {
        let block = 1 << 20;
        for (algorithm, peers, blocks_read, helpers) in [
            (Algorithm::OneShot, &[0, 1, 2, 3, 4, 6, 7][..], 7 * 8, 0),
            (Algorithm::TwoShot, &[0, 1, 2, 3, 4, 6, 7], 2 * 7, 3),
            (Algorithm::Ring, &[4, 6], 2 * 7, 0),
            (Algorithm::Doubling, &[1, 4, 7], 3 * 8, 0),
            (Algorithm::TwoLevel, &[1, 4, 6, 7], 2 * (3 * 2 + 1), 2),
        ] {
            let (plan, read) = plans(Collective::AllReduce, algorithm, [8, 4], block).remove(5);
            assert_eq!(Vec::from_iter(plan.peers), peers, "{algorithm}");
            assert_eq!((read, plan.helpers), (blocks_read * block, helpers), "{algorithm}");
        }
    }
}
