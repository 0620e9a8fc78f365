//! Chooses a collective's algorithm, and remembers the choice with its plan.

use std::collections::HashMap;
use std::sync::Arc;

use aicpu_shared::Fault;
use aicpu_shared::algorithms::{Call, Order, Schedule};
use parking_lot::Mutex;

use super::estimate;
use super::plan::Plan;
use crate::transport::unmappable;
use crate::{Algorithm, Collective, Error, Figures, Layout, Result};

/// With more ranks, a channel to each costs more than the extra steps of other algorithms.
const MESH_RANKS: u32 = 16;
/// Up to this size, handshakes take longer than the bytes.
const SMALL_BYTES: u64 = 64 << 10;
/// A job repeats few shapes of call, so a cache that grows past this is simply emptied.
const CACHED_CHOICES: usize = 64;

/// What a choice depends on besides the call. All ranks of a communicator have the same.
pub struct Conditions<'a> {
    pub layout: &'a Layout,
    pub figures: &'a Figures,
    pub smallest_staging: u64,
    /// The algorithm that the user asked for.
    pub requested: Option<Algorithm>,
}

/// An algorithm, and what this rank needs to run it.
pub struct Choice {
    pub algorithm: Algorithm,
    pub plan: Plan,
}

/// The choices that one rank has made.
#[derive(Default)]
pub struct Choices(Mutex<HashMap<(Collective, Call), Arc<Choice>>>);

impl Choices {
    /// `words` list the blocks of a `_v` collective. Those differ from call to call, so such a
    /// choice is not kept.
    pub fn get(
        &self,
        collective: Collective,
        call: &Call,
        words: &[u64],
        conditions: &Conditions,
    ) -> Result<Arc<Choice>> {
        let mut known = self.0.lock();
        if let Some(choice) = known.get(&(collective, *call)) {
            return Ok(choice.clone());
        }
        let choice = Arc::new(choose(collective, call, words, conditions)?);
        if known.len() == CACHED_CHOICES {
            known.clear();
        }
        if words.is_empty() {
            known.insert((collective, *call), choice.clone());
        }
        Ok(choice)
    }
}

fn choose(
    collective: Collective,
    call: &Call,
    words: &[u64],
    conditions: &Conditions,
) -> Result<Choice> {
    let Conditions { layout, figures, smallest_staging, requested } = *conditions;
    let invalid = |fault: Fault| Error::Invalid(format!("{collective}: {fault}"));
    let allowed = |algorithm: Algorithm| {
        let allowed = call.order == Order::Any || algorithm.definition().keeps_rank_order;
        Some((algorithm, algorithm.schedule(collective).filter(|_| allowed)?))
    };
    let blocked = |(_, schedule)| unmappable_pair(schedule, call, words, layout);
    let usable = |algorithm| allowed(algorithm).filter(|&candidate| blocked(candidate).is_none());
    let planned = |(algorithm, schedule): (Algorithm, Schedule)| {
        let plan_of = |rank| plan_of(rank, schedule, call, words).map_err(invalid);
        let mut plan = plan_of(call.rank)?;
        // The root and the other ranks have different work. All open the same number of helpers,
        // so that they start together, and a shortage of streams fails the call on all of them.
        for rank in [call.root, (call.root + 1) % call.ranks] {
            plan.helpers = plan.helpers.max(plan_of(rank)?.helpers);
        }
        Ok(Choice { algorithm, plan })
    };
    if let Some(requested) = requested.and_then(usable) {
        return planned(requested);
    }
    let all = || collective.algorithms().iter().copied();
    // The estimate gives every rank the same buffers, which a collective with a root does not.
    let is_symmetric = matches!(
        collective,
        Collective::AllReduce | Collective::AllGather | Collective::ReduceScatter
    );
    let is_one_mesh = layout.layers() == 1 && layout.unmappable().len() == 0;
    let mut timed = Vec::new();
    for candidate in all().filter(|_| is_symmetric && !is_one_mesh).filter_map(usable) {
        let choice = planned(candidate)?;
        if choice.plan.staging_bytes <= smallest_staging {
            timed.push((
                estimate::micros(candidate.1, call, layout, figures).map_err(invalid)?,
                choice,
            ));
        }
    }
    if let Some((_, fastest)) = timed.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
        return Ok(fastest);
    }
    if let Some(first) = by_size(call).iter().copied().chain(all()).find_map(usable) {
        return planned(first);
    }
    Err(match all().filter_map(allowed).find_map(blocked) {
        Some(pair) => unmappable(collective.name(), pair),
        None => invalid(Fault::BadArgument { index: 0, value: collective as u64 }),
    })
}

fn plan_of(
    rank: u32,
    schedule: Schedule,
    call: &Call,
    words: &[u64],
) -> std::result::Result<Plan, Fault> {
    Plan::derive(schedule, &Call { rank, ..*call }, words, &mut |_| ())
}

/// Finds two ranks that `schedule` connects, but that cannot have a channel. It follows the other
/// ranks' schedules too, so that all ranks come to the same choice.
fn unmappable_pair(
    schedule: Schedule,
    call: &Call,
    words: &[u64],
    layout: &Layout,
) -> Option<(u32, u32)> {
    let mut plans = HashMap::new();
    layout.unmappable().find(|&(rank, peer)| {
        let plan = plans.entry(rank).or_insert_with(|| plan_of(rank, schedule, call, words));
        plan.as_ref().is_ok_and(|plan| plan.peers.contains(&peer))
    })
}

/// The algorithms that suit the call's size on one server, best first.
fn by_size(call: &Call) -> &'static [Algorithm] {
    use Algorithm::{Doubling, OneShot, Ring, TwoShot};
    let block_bytes = call.input.len.min(call.output.len);
    match (call.ranks > MESH_RANKS, block_bytes <= SMALL_BYTES) {
        (false, true) => &[OneShot],
        (false, false) => &[TwoShot],
        (true, true) => &[Doubling, Ring],
        (true, false) => &[Ring, TwoShot],
    }
}
