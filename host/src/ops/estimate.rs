//! How long each algorithm of a collective takes in the model, in closed form. It counts the same
//! steps as the kernel's `exchange` module makes.

use aicpu_shared::control::OPERATOR_THREADS;
use aicpu_shared::operator::STAGING_PARTS;

use crate::Algorithm::{self, Doubling, OneShot, Ring, TwoLevel, TwoShot};
use crate::Collective::{self, AllGather, AllReduce, ReduceScatter};
use crate::comm::World;

/// A helper thread is worth its start and join for this many bytes of each peer.
const BYTES_PER_THREAD: u64 = 256 << 10;

pub struct Shape<'a> {
    pub world: &'a World,
    pub collective: Collective,
    /// Of the whole buffer for AllReduce and Broadcast, and else of one block.
    pub bytes: u64,
}

/// One exchange, in which a rank reads the same number of bytes from some peers.
#[derive(Clone, Copy)]
struct Step {
    near: f64,
    far: f64,
    bytes: f64,
    /// How many different blocks of that size it stages.
    staged: f64,
    reduces: bool,
    threads: f64,
}

impl Shape<'_> {
    /// How many threads share the reads.
    pub fn threads(&self, algorithm: Algorithm) -> usize {
        let ranks = if algorithm == TwoLevel { self.world.layout.team } else { self.world.size() };
        let from_each_peer = match (algorithm, self.collective) {
            (TwoShot, _) | (TwoLevel, AllReduce) => self.bytes / u64::from(ranks),
            (Ring | Doubling, _) | (_, Collective::Broadcast | Collective::Scatter) => 0,
            _ => self.bytes,
        };
        let threads = (from_each_peer / BYTES_PER_THREAD).min(u64::from(ranks) - 1);
        threads.clamp(1, OPERATOR_THREADS as u64 - 1) as usize
    }

    /// Only for ranks on several servers, and the collectives that have two levels.
    pub fn fastest(&self, candidates: impl Iterator<Item = Algorithm>) -> Option<Algorithm> {
        let modelled =
            self.world.layout.layers() > 1 && self.collective.algorithms().contains(&TwoLevel);
        let times =
            candidates.filter(|_| modelled).map(|algorithm| (self.micros(algorithm), algorithm));
        times.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, algorithm)| algorithm)
    }

    fn micros(&self, algorithm: Algorithm) -> f64 {
        let (layout, bytes) = (&self.world.layout, self.bytes as f64);
        let [ranks, server, team] =
            [self.world.size(), layout.smallest_server, layout.team].map(f64::from);
        let threads = self.threads(algorithm) as f64;
        let pair = Step { near: 0.0, far: 1.0, bytes, staged: 1.0, reduces: false, threads: 1.0 };
        let all = Step { near: server - 1.0, far: ranks - server, threads, ..pair };
        let in_team = Step { near: team - 1.0, far: 0.0, threads, ..pair };
        let neighbour = Step { near: 1.0, far: 0.0, ..pair };

        let gather = |step: Step, bytes| self.time(Step { bytes, ..step });
        let reduce = |step: Step, bytes| {
            self.time(Step { bytes, staged: step.near + step.far, reduces: true, ..step })
        };
        let round_the_ring = |time: &dyn Fn(Step, f64) -> f64, bytes| {
            (ranks - 1.0)
                * time(pair, bytes).max(if server > 1.0 { time(neighbour, bytes) } else { 0.0 })
        };
        let (teams, block, share) = (ranks / team, bytes / ranks, bytes / team);
        match (self.collective, algorithm) {
            (AllReduce, OneShot) => self.time(Step { reduces: true, threads: 1.0, ..all }),
            (AllReduce, TwoShot) => reduce(all, block) + gather(all, block),
            (AllReduce, Ring) => round_the_ring(&reduce, block) + round_the_ring(&gather, block),
            (AllReduce, Doubling) => {
                let inside = f64::from(layout.team.trailing_zeros()).min(ranks.log2().floor());
                let extra = if self.world.size().is_power_of_two() { 0.0 } else { 2.0 };
                inside * reduce(neighbour, bytes)
                    + (ranks.log2().floor() - inside + extra) * reduce(pair, bytes)
            }
            (AllReduce, _) => {
                let across = reduce(pair, block) + gather(pair, block);
                reduce(in_team, share) + (teams - 1.0) * across + gather(in_team, share)
            }
            (ReduceScatter, OneShot) => reduce(all, bytes),
            (ReduceScatter, Ring) => round_the_ring(&reduce, bytes),
            (ReduceScatter, _) => {
                teams * reduce(in_team, bytes) + (teams - 1.0) * reduce(pair, bytes)
            }
            (AllGather, Ring) => round_the_ring(&gather, bytes),
            (AllGather, TwoLevel) => {
                teams * gather(in_team, bytes) + (teams - 1.0) * gather(pair, bytes)
            }
            _ => gather(all, bytes),
        }
    }

    fn time(&self, Step { near, far, bytes, staged, reduces, threads }: Step) -> f64 {
        let (figures, peers) = (&self.world.figures, near + far);
        if peers == 0.0 {
            return 0.0;
        }
        let over = |gbps: f64| bytes / gbps / 1e3;
        let part = (self.world.smallest_staging / STAGING_PARTS).max(1) as f64;
        let slots = if staged > 1.0 { staged + 1.0 } else { 1.0 };
        let rounds = (bytes * slots / part).ceil().max(1.0);

        // Each thread of a reduction reads its stripe of every peer; those of a copy share the peers.
        let threads = threads.min(peers);
        let each = if reduces { 1.0 } else { (peers / threads).ceil() / peers };
        let notifies = 4.0 * peers + 2.0 * (threads - 1.0);
        let stagings = if staged <= 1.0 {
            1.0
        } else if rounds > 1.0 {
            staged
        } else {
            2.0
        };
        let latency = notifies * figures.task_us
            + (stagings + f64::from(reduces)) * figures.copy_us
            + each * (near * figures.mesh_us + far * figures.network_us);

        let in_turn = if reduces { near / threads } else { (each * peers).min(near) };
        let (mesh, network) = (in_turn * over(figures.mesh_gbps), far * over(figures.network_gbps));
        // With one thread the two layers take turns. With many, most of their work overlaps.
        let overlap = (1.0 - 1.0 / threads) * if reduces { 0.6 } else { 1.0 };
        let links = mesh + network - overlap * mesh.min(network);
        rounds * latency + links + (staged + f64::from(reduces)) * over(figures.copy_gbps)
    }
}
