//! Dispatch and combine, the two exchanges of a mixture-of-experts layer.

use std::sync::Arc;

use aicpu_shared::algorithms::Helpers;
use aicpu_shared::control::OPERATOR_THREADS;
use aicpu_shared::experts::{ExpertArgs, MAX_EXPERTS, Staging};
use aicpu_shared::operator::COMMON_LANE;

use super::blocks::Data;
use super::plan::open_crews;
use crate::comm::{Operation, Rank};
use crate::control::Tables;
use crate::job::{Call, MatchScope};
use crate::{Buffer, Communicator, Element, Result, Stream, require};

/// The most helpers for the peers in this rank's team, and for all others.
const MOST_PEER_HELPERS: u32 = 16;
/// A copy takes far longer to start than to move a row, so rows are spread over many threads. Each
/// thread must have this many to be worth starting.
const ROWS_PER_THREAD: u64 = 8;

/// The shape of a mixture-of-experts layer. Rank `r` holds the experts from `r * experts / ranks` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moe {
    experts: u32,
    top_k: u32,
    hidden: u64,
}

impl Moe {
    /// A layer with so many `experts` on all ranks together. Each token is a row of `hidden`
    /// elements, and goes to `top_k` of them.
    pub fn new(experts: u32, top_k: u32, hidden: usize) -> Self {
        Self { experts, top_k, hidden: hidden as u64 }
    }

    /// Refuses a shape that cannot run on `ranks`, and returns the number of tokens in `routing`.
    fn tokens(self, routing: &Data, ranks: u32) -> Result<u64> {
        let (Self { experts, top_k, hidden }, ids) = (self, routing.count());
        require!(
            (1..=MAX_EXPERTS as u32).contains(&experts) && experts.is_multiple_of(ranks),
            "there are {experts} experts, and there must be a multiple of the {ranks} ranks, from 1 to {MAX_EXPERTS}"
        );
        require!(
            top_k > 0 && hidden > 0,
            "top_k is {top_k} and hidden {hidden}, but neither may be 0"
        );
        require!(
            ids.is_multiple_of(top_k.into()) && ids <= i32::MAX as u64,
            "the routing has {ids} ids, and must have {top_k} for each token, and fewer than 2^31"
        );
        Ok(ids / u64::from(top_k))
    }
}

impl Communicator {
    /// Sends each token's row to the ranks of its experts.
    ///
    /// `routing` has `top_k` expert ids for each row of `tokens`, and -1 sends nothing. Only the
    /// device reads it. `rows` gets the rows for this rank's experts, packed, in the order of
    /// expert, source rank, token and place in the routing. `counts` gets the number of rows of each
    /// of those experts. Ranks may have different numbers of tokens, or none.
    ///
    /// An id that is out of range, or more rows than `rows` holds, fails the communicator before
    /// anything is written to this rank's outputs.
    ///
    #[doc = example!(2 ranks)]
    /// let moe = Moe::new(2, 1, 1);
    /// // The first token goes to the other rank's expert, and the second nowhere.
    /// let routing = device.upload(&[1 - comm.rank() as i32, -1])?;
    /// let tokens = device.upload(&[10 + comm.rank(), 99])?;
    /// let (rows, counts, back) = (device.alloc(4)?, device.alloc(1)?, device.alloc(2)?);
    /// comm.dispatch(moe, &tokens, &routing, &rows, &counts, &stream)?;
    /// comm.combine(moe, &rows, &routing, &back, &stream)?;
    /// stream.synchronize()?;
    /// assert_eq!((counts.to_vec()?, rows.slice(..1)?.to_vec()?), (vec![1], vec![11 - comm.rank()]));
    /// assert_eq!(back.to_vec()?, [10 + comm.rank(), 0]);
    #[doc = example!(end)]
    pub fn dispatch<T: Element>(
        &self,
        moe: Moe,
        tokens: &Buffer<T>,
        routing: &Buffer<i32>,
        rows: &Buffer<T>,
        counts: &Buffer<i32>,
        stream: &Stream,
    ) -> Result {
        let buffers = [tokens.into(), routing.into(), rows.into()];
        exchange(&self.rank, moe, buffers, Some(counts.into()), stream)
    }

    /// Returns the experts' rows to their tokens: the reverse of [`dispatch`](Self::dispatch) with
    /// the same `routing`.
    ///
    /// `rows` has the order that a dispatch gives, and may be longer than it needs to be. `output`
    /// gets a row for each id of the routing, which is zeros for a -1.
    pub fn combine<T: Element>(
        &self,
        moe: Moe,
        rows: &Buffer<T>,
        routing: &Buffer<i32>,
        output: &Buffer<T>,
        stream: &Stream,
    ) -> Result {
        exchange(&self.rank, moe, [output.into(), routing.into(), rows.into()], None, stream)
    }
}

/// Queues a dispatch, or without `counts` a combine.
fn exchange(
    rank: &Arc<Rank>,
    moe: Moe,
    [token_rows, routing, expert_rows]: [Data; 3],
    counts: Option<Data>,
    stream: &Stream,
) -> Result {
    let name = if counts.is_some() { "Dispatch" } else { "Combine" };
    check_buffers(rank, moe, [&token_rows, &routing, &expert_rows], counts.as_ref())?;
    let (world, data_type) = (&rank.world, token_rows.data_type);
    world.layout.require_all_pairs(name)?;
    let mut args = ExpertArgs {
        row_bytes: moe.hidden.saturating_mul(data_type.size()),
        experts: moe.experts,
        top_k: moe.top_k,
        combines: counts.is_none().into(),
        copiers: 0,
        near_helpers: 0,
        far_helpers: 0,
        reserved: 0,
    };
    if let Err(needed) = Staging::new(&args, world.size(), world.smallest_staging) {
        rank.require_staging(0..world.size(), needed)?;
    }
    rank.ensure_resources(0, rank.peers().into_iter().map(|peer| (peer, COMMON_LANE)))?;
    let [near, far] = [world.layout.team - 1, world.size() - world.layout.team];
    let wanted = Helpers { near: near.min(MOST_PEER_HELPERS), far: far.min(MOST_PEER_HELPERS) };
    let (Helpers { near, far }, _) = open_crews(rank, wanted, 1);
    let copiers = routing.count().div_ceil(ROWS_PER_THREAD).clamp(1, OPERATOR_THREADS as u64 - 1);
    (args.near_helpers, args.far_helpers) = (near as u8, far as u8);
    args.copiers = rank.helpers_up_to(copiers as usize) as u8;

    let operation = Operation::new(rank, stream, name, None)?;
    let call = Call { experts: Some(moe.experts), ..Call::new(name, data_type, Some(moe.hidden)) };
    operation.post(MatchScope::Collective, call, &[])?;
    let buffers = [token_rows, routing, expert_rows].into_iter().chain(counts);
    operation.launch(&args, Tables::of_locals(&Vec::from_iter(buffers.map(|data| data.region))))
}

fn check_buffers(
    rank: &Rank,
    moe: Moe,
    [token_rows, routing, expert_rows]: [&Data; 3],
    counts: Option<&Data>,
) -> Result {
    let (own, ranks, hidden) = (rank.number(), rank.world.size(), moe.hidden);
    let tokens = moe.tokens(routing, ranks)?;
    let (role, rows) = match counts {
        Some(_) => ("buffer of tokens", tokens),
        None => ("output", routing.count()),
    };
    token_rows.check(rank, role)?;
    routing.check(rank, "routing")?;
    expert_rows.check(rank, "buffer of the experts' rows")?;
    require!(
        rows.checked_mul(hidden) == Some(token_rows.count()),
        "rank {own}: the {role} has {} elements, and the routing needs {rows} rows of {hidden}",
        token_rows.count()
    );
    require!(
        expert_rows.count().is_multiple_of(hidden),
        "rank {own}: the buffer of the experts' rows has {} elements, which are not whole rows of {hidden}",
        expert_rows.count()
    );
    if let Some(counts) = counts {
        counts.check(rank, "buffer of counts")?;
        require!(
            counts.count() == u64::from(moe.experts / ranks),
            "rank {own}: there are {} counts for its {} experts",
            counts.count(),
            moe.experts / ranks
        );
    }
    let all = Vec::from_iter([token_rows, routing, expert_rows].into_iter().chain(counts));
    let overlaps_later = |(index, data): (usize, &&Data)| {
        all[index + 1..].iter().any(|it| it.region.overlaps(&data.region))
    };
    require!(!all.iter().enumerate().any(overlaps_later), "rank {own}: two of the buffers overlap");
    Ok(())
}
