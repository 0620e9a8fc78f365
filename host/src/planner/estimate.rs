//! How long a collective takes in the model of time, apart from its launch.

use std::collections::BTreeSet;

use aicpu_shared::algorithms::{Cut, Helpers, Method, Route};

use super::load::{Load, stage_loads};
use super::problem::{Machine, Shape};
use crate::Figures;

/// Threads that take several peers in turn drift apart. Some ports then have more transfers than
/// others, and take this much longer.
const PORT_CONTENTION: f64 = 1.15;

/// Two routes hold each other up by this much more than their loads show. It is more if one is the
/// direct route, whose many short transfers share a port with the other's long one.
const TWO_ROUTES: [f64; 2] = [1.01, 1.08];

/// The loads of one method with one number of helpers, from which any [`Cut`] can be timed.
pub struct Estimator<'a> {
    figures: &'a Figures,
    helpers: Helpers,
    bytes: u64,
    /// One of [`TWO_ROUTES`].
    two_routes: f64,
    /// The length of the piece whose loads these are.
    len: u64,
    /// For each sampled rank and each route, the load of each stage.
    loads: Vec<Vec<Vec<Load>>>,
}

/// The ranks whose work differs most, of which the slowest sets the pace. They are in the smallest
/// and the largest server, and in the root's team and the next. In each of those teams they are
/// the rank in the root's position and one other.
pub fn sampled_ranks(machine: &Machine, shape: &Shape) -> BTreeSet<u32> {
    let (layout, root, size) = (machine.layout, shape.root, machine.layout.team);
    let mut servers = layout.groups(0);
    servers.sort_by_key(Vec::len);
    let (smallest, largest) = (&servers[0], &servers[servers.len() - 1]);
    let mut ranks = BTreeSet::from([smallest[0]]);
    ranks.extend((largest.len() > smallest.len()).then_some(largest[0]));
    if !shape.collective.has_root() {
        return ranks;
    }
    ranks.extend([root, (root + size) % layout.ranks()]);
    let in_team_of = |rank: u32| [root, root + 1].map(|place| rank - rank % size + place % size);
    ranks.into_iter().flat_map(in_team_of).collect()
}

impl<'a> Estimator<'a> {
    /// Follows a piece of `len` bytes on each route.
    pub fn new(
        problem @ (machine, shape, method): (&'a Machine, &Shape, Method),
        helpers: Helpers,
        len: u64,
    ) -> Self {
        let of_rank = |rank| {
            let of_route = |&route| stage_loads(problem, rank, helpers, (route, len));
            method.routes.iter().map(of_route).collect()
        };
        let loads = sampled_ranks(machine, shape).into_iter().map(of_rank).collect();
        let two_routes = TWO_ROUTES[usize::from(method.routes.contains(&Route::Direct))];
        Self { figures: machine.figures, helpers, bytes: shape.bytes, two_routes, len, loads }
    }

    /// The microseconds that the collective takes with `cut`.
    pub fn micros(&self, cut: Cut) -> f64 {
        let stages = self.loads[0].iter().map(Vec::len).max().unwrap_or(0);
        let pieces = cut.pieces(self.bytes);
        let round = |first: usize, last: usize| self.round(cut, first..=last);
        let single = Vec::from_iter((0..stages).map(|stage| round(stage, stage)));
        if cut.pipelines == 0 {
            let in_turn =
                |time: fn(&Round) -> f64| pieces as f64 * single.iter().map(time).sum::<f64>();
            // Without helpers, no entry is launched until the last has been written.
            let launch = match self.helpers.threads() {
                1 => in_turn(|round| round.issue),
                _ => single.iter().map(|round| round.issue).fold(0.0, f64::max),
            };
            return launch + in_turn(|round| round.alone);
        }
        let each = pieces.div_ceil(cut.pipelines.into()) as usize;
        let time = |round: Round| round.with_pipelines(cut.pipelines);
        let filling = (0..stages - 1).map(|last| (last.saturating_sub(each - 1), last));
        let draining =
            (stages.saturating_sub(each).max(1)..stages).map(|first| (first, stages - 1));
        let partial = filling.chain(draining).map(|(first, last)| time(round(first, last)));
        let full = (each + 1).saturating_sub(stages) as f64 * time(round(0, stages - 1));
        let launch = single.iter().map(|round| round.issue).fold(0.0, f64::max);
        let late =
            f64::from(Cut::STAGGER_ROUNDS) * self.fork_and_join() + 3.0 * self.figures.task_us;
        let stagger = if cut.pipelines > 1 { late } else { 0.0 };
        let mixing = if cut.piece_bytes[1] > 0 { self.two_routes } else { 1.0 };
        (launch + stagger + full + partial.sum::<f64>()) * mixing
    }

    /// The threads start along a tree, and are joined along it.
    fn fork_and_join(&self) -> f64 {
        1.7 * f64::from(self.helpers.threads()).log2() * self.figures.task_us
    }

    /// A round in which these stages are at work.
    fn round(&self, cut: Cut, stages: std::ops::RangeInclusive<usize>) -> Round {
        let mut slowest = Round::default();
        for routes in &self.loads {
            let mut load = Load::new(self.helpers);
            for (loads, len) in routes.iter().zip(cut.piece_bytes).filter(|(_, len)| *len > 0) {
                let at_work = stages.clone().filter_map(|stage| loads.get(stage));
                at_work.for_each(|stage| load.add(stage, len as f64 / self.len as f64));
            }
            let port_time = |port: usize| load.ports[port][0].max(load.ports[port][1]);
            let (fork_and_join, mut entries) = match load.has_exchange {
                true => (self.fork_and_join(), 4 * (self.helpers.threads() - 1)),
                false => (0.0, 0),
            };
            let on_network = load.threads.iter().filter(|work| work.uses_port[1]);
            let flows = on_network.map(|work| work.queued[0].moving.max(work.queued[1].moving));
            let (count, longest) =
                flows.fold((0.0, 0.0), |(count, longest), flow| (count + 1.0, flow.max(longest)));
            slowest.is_uneven |= count * longest > 1.5 * port_time(1);
            for work in &load.threads {
                let ports = (0..2).filter(|&port| work.uses_port[port]).map(port_time);
                let drift =
                    if work.peers[0].max(work.peers[1]) > 1 { PORT_CONTENTION } else { 1.0 };
                let moving = ports.map(|time| time * drift).chain(work.link).fold(0.0, f64::max);
                let notifies = 2 * (work.peers[0] + work.peers[1]);
                let transfers = work.queued.map(|time| time.latency + time.moving.max(moving));
                let tasks = fork_and_join + f64::from(notifies) * self.figures.task_us;
                slowest.alone = slowest.alone.max(tasks + transfers[0].max(transfers[1]));
                slowest.moving = slowest.moving.max(moving);
                entries += notifies;
            }
            slowest.issue =
                slowest.issue.max(f64::from(entries + load.transfers) * self.figures.issue_us);
        }
        slowest
    }
}

/// The microseconds of one round.
#[derive(Clone, Copy, Default)]
struct Round {
    /// If it has the links to itself.
    alone: f64,
    /// For which it occupies its busiest link.
    moving: f64,
    /// That the kernel takes to write its entries.
    issue: f64,
    /// Whether one transfer on a port is much longer than the others. It then gets little bandwidth
    /// while the other pipeline is at work, which pulls the two into step.
    is_uneven: bool,
}

impl Round {
    /// The time of one such round in each pipeline.
    fn with_pipelines(self, pipelines: u32) -> f64 {
        if pipelines == 1 {
            return self.alone.max(self.issue);
        }
        // Two pipelines take turns imperfectly, most of all where both limits are about equal.
        let links = 2.0 * self.moving + if self.is_uneven { self.alone - self.moving } else { 0.0 };
        (links.powi(4) + self.alone.powi(4)).sqrt().sqrt().max(2.0 * self.issue)
    }
}
