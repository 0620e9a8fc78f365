//! Finds the helpers and the cut with which one method takes the least modelled time.

use aicpu_shared::algorithms::{Cut, Helpers, Method};
use aicpu_shared::control::OPERATOR_THREADS;

use super::estimate::{Estimator, sampled_ranks};
use super::peers::peers;
use super::problem::{Machine, Shape};
use crate::DataType;

/// The second route's share of the bytes is a multiple of one over this.
const SHARE_UNITS: u64 = 64;
/// Two pipelines, each with a lead and this many helpers, have all of the operators' threads.
const MOST_HELPERS: u32 = OPERATOR_THREADS as u32 / 2 - 1;
/// The far peers share one port, so more threads for them gain little.
const MOST_FAR_HELPERS: u32 = 16;
/// A schedule is followed once for each stage of a round, so only short ones are pipelined.
const MOST_PIPELINED_STAGES: u32 = 12;
/// A call that takes less time than so many notifies gains nothing from a pipeline.
const SHORTEST_PIPELINE: f64 = 40.0;
/// More threads or more pieces must gain this much, since they cost streams and entries.
const WORTHWHILE: f64 = 0.99;

/// A way to run a method, for calls of up to the size that it was tuned for.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub helpers: Helpers,
    pub pipelines: u32,
    pub pieces: u64,
    /// See [`Shape::chain`].
    pub chain: u32,
    /// The second route's share of each piece, in [`SHARE_UNITS`].
    pub share: u64,
    pub micros: f64,
}

impl Tuning {
    /// The cut of a call of `bytes`.
    pub fn cut(&self, bytes: u64, data_type: DataType) -> Cut {
        let piece = bytes.div_ceil(self.pieces);
        let part =
            |share: u64| (piece * share).div_ceil(SHARE_UNITS).next_multiple_of(data_type.size());
        Cut {
            piece_bytes: [SHARE_UNITS - self.share, self.share].map(part),
            pipelines: self.pipelines,
        }
    }
}

/// The best tuning of `method`, or else the bytes of staging that it needs at least.
pub fn tune(problem @ (machine, shape, method): (&Machine, &Shape, Method)) -> Result<Tuning, u64> {
    let call = shape.call(machine.layout, 0);
    let plain = method.plain_cut(&call, machine.staging_bytes)?;
    let (len, choices) = (plain.piece_bytes[0], helper_choices(problem));
    let in_turn = choices.iter().map(|&helpers| {
        let one_route = Method { routes: &method.routes[..1], ..method };
        let micros = Estimator::new((machine, shape, one_route), helpers, len).micros(plain);
        Tuning {
            helpers,
            pipelines: 0,
            pieces: shape.bytes.div_ceil(len),
            chain: 1,
            share: 0,
            micros,
        }
    });
    let mut best = in_turn.reduce(better).expect("there is a choice without helpers");
    let stages = method.footprint(&call, method.routes[0], len).stages;
    let is_short = best.micros < SHORTEST_PIPELINE * machine.figures.task_us;
    // The AICPU reduces while the kernel waits, so nothing could overlap that.
    if shape.reduces_on_aicpu || is_short || stages > MOST_PIPELINED_STAGES {
        return Ok(best);
    }
    let helpers = choices[choices.len() - 1];
    let longest_chain = if shape.collective.reduces() && !shape.is_strict { 2 } else { 1 };
    let most_pipelines = if machine.has_nics || helpers.threads() == 1 { 1 } else { 2 };
    for chain in 1..=longest_chain {
        let problem = (machine, &Shape { chain, ..*shape }, method);
        let estimator = Estimator::new(problem, helpers, shape.bytes / 2);
        for pipelines in 1..=most_pipelines {
            let start = Tuning { helpers, pipelines, chain, ..best };
            best = tune_pipeline(problem, &estimator, start).into_iter().fold(best, better);
        }
    }
    Ok(best)
}

/// `costlier`, if it is faster by enough.
fn better(cheaper: Tuning, costlier: Tuning) -> Tuning {
    if costlier.micros < WORTHWHILE * cheaper.micros { costlier } else { cheaper }
}

/// The numbers of helpers that are worth trying, fewest first.
fn helper_choices((machine, shape, method): (&Machine, &Shape, Method)) -> Vec<Helpers> {
    let (mut near, mut far, team) = (0, 0, machine.layout.team);
    for rank in sampled_ranks(machine, shape) {
        let peers = peers(method, &shape.call(machine.layout, rank));
        let in_team = peers.iter().filter(|&peer| peer / team == rank / team).count();
        (near, far) = (near.max(in_team as u32), far.max((peers.len() - in_team) as u32));
    }
    let far = far.min(MOST_FAR_HELPERS);
    let near = near.min(MOST_HELPERS - far);
    let mut choices = vec![
        Helpers::default(),
        Helpers { near: near.div_ceil(2), far: far.div_ceil(2) },
        Helpers { near, far: far.div_ceil(2) },
        Helpers { near, far },
    ];
    choices.dedup();
    choices
}

/// Finds a good share, then the best number of pieces for it, and then the best share for those.
fn tune_pipeline(
    (machine, shape, method): (&Machine, &Shape, Method),
    estimator: &Estimator,
    start: Tuning,
) -> Option<Tuning> {
    let call = shape.call(machine.layout, 0);
    let cut = |tuning: Tuning| tuning.cut(shape.bytes, shape.data_type);
    let timed = |tuning: Tuning| Tuning { micros: estimator.micros(cut(tuning)), ..tuning };
    let fits = |tuning: &Tuning| {
        let footprints = method.pipelined_footprints(&call, cut(*tuning));
        footprints.iter().all(|footprint| footprint.staging_bytes <= machine.staging_bytes)
    };
    let with_best_share = |tuning: Tuning| {
        let shares = if method.routes.len() > 1 { (1, SHARE_UNITS - 1) } else { (0, 0) };
        let share = lowest_point(shares, |share| timed(Tuning { share, ..tuning }).micros);
        Tuning { share, ..tuning }
    };
    if shape.bytes < SHARE_UNITS.pow(2) {
        return None;
    }
    let share = with_best_share(Tuning { pieces: 16, ..start }).share;
    let more =
        |pieces: &u64| Some((pieces * 4).div_ceil(3).next_multiple_of(start.pipelines.into()));
    let counts = std::iter::successors(Some(start.pipelines.into()), more);
    let counts = counts.take_while(|pieces| shape.bytes / pieces >= SHARE_UNITS);
    let mut fitting =
        counts.map(|pieces| Tuning { pieces, share, ..start }).filter(fits).map(timed);
    let mut best = fitting.next()?;
    for tuning in fitting {
        if tuning.pieces > 3 * best.pieces {
            break;
        }
        best = better(best, tuning);
    }
    let rebalanced = with_best_share(best);
    Some(if fits(&rebalanced) { better(best, timed(rebalanced)) } else { best })
}

/// Where a convex function is lowest, from `low` to `high`.
fn lowest_point((mut low, mut high): (u64, u64), function: impl Fn(u64) -> f64) -> u64 {
    while low < high {
        let middle = low.midpoint(high);
        if function(middle) <= function(middle + 1) { high = middle } else { low = middle + 1 }
    }
    low
}
