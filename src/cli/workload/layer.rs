//! The mixture-of-experts layer of `dispatch` and `combine`: its routing, and where each row must go.
//!
//! The command reads the routing to size the buffers and to verify the results. The operator gets it
//! only in device memory, so an id that is out of range is left for the device to report.

use aicpu::{Buffer, Communicator, Element, Moe, Stream};
use anyhow::ensure;

/// The most expert ids of all ranks together.
pub const MAX_IDS: u64 = 1 << 24;

/// The flags' description of a layer.
#[derive(Clone, Copy)]
pub struct Shape {
    pub hidden: u32,
    pub experts: u32,
    pub top_k: u32,
}

/// One id of one rank's routing.
#[derive(Clone, Copy)]
struct Route {
    rank: u32,
    index: usize,
}

pub struct Layer {
    pub shape: Shape,
    combines: bool,
    /// By rank.
    routings: Vec<Vec<i32>>,
    /// By rank, the route of each row of its experts.
    expert_rows: Vec<Vec<Route>>,
    /// By rank, for each route that has an expert: that one's rank, and the row there.
    places: Vec<Vec<Option<(u32, usize)>>>,
}

impl Shape {
    pub fn check(self, ranks: u32) -> anyhow::Result<()> {
        let experts = self.experts;
        ensure!(
            experts.is_multiple_of(ranks),
            "--experts {experts} is not a multiple of the {ranks} ranks"
        );
        Ok(())
    }

    /// A routing in which every expert is equally likely. A token has no expert twice, unless there
    /// are too few.
    pub fn uniform_routing(self, rank: u32, tokens: u32) -> Vec<i32> {
        let mut random = fastrand::Rng::with_seed(!u64::from(rank));
        let (mut all, count) = (Vec::from_iter(0..self.experts as i32), self.experts as usize);
        let mut draw = |place: u32| {
            let first = place as usize % count;
            all.swap(first, random.usize(first..count));
            all[first]
        };
        (0..tokens).flat_map(|_| 0..self.top_k).map(&mut draw).collect()
    }
}

impl Layer {
    pub fn new(shape: Shape, combines: bool, routings: Vec<Vec<i32>>) -> Self {
        let mut by_expert = vec![Vec::new(); shape.experts as usize];
        for (rank, routing) in (0..).zip(&routings) {
            for (index, &id) in routing.iter().enumerate() {
                by_expert
                    .get_mut(id as usize)
                    .into_iter()
                    .for_each(|it| it.push(Route { rank, index }));
            }
        }
        let expert_rows =
            Vec::from_iter(by_expert.chunks(by_expert.len() / routings.len()).map(<[_]>::concat));
        let mut places = Vec::from_iter(routings.iter().map(|routing| vec![None; routing.len()]));
        for (owner, rows) in (0..).zip(&expert_rows) {
            for (row, route) in rows.iter().enumerate() {
                places[route.rank as usize][route.index] = Some((owner, row));
            }
        }
        Self { shape, combines, routings, expert_rows, places }
    }

    pub fn input_rows(&self, rank: u32) -> u64 {
        let (routes, rows) = self.routes_and_rows(rank);
        if self.combines { rows } else { routes / u64::from(self.shape.top_k) }
    }

    pub fn result_rows(&self, rank: u32) -> u64 {
        let (routes, rows) = self.routes_and_rows(rank);
        if self.combines { routes } else { rows }
    }

    fn routes_and_rows(&self, rank: u32) -> (u64, u64) {
        (self.routings[rank as usize].len() as u64, self.expert_rows[rank as usize].len() as u64)
    }

    /// For each row of the result of `rank`: the rank and the row of its input, or `None` for zeros.
    pub fn sources(&self, rank: u32) -> Vec<Option<(u32, usize)>> {
        let token = |route: &Route| Some((route.rank, route.index / self.shape.top_k as usize));
        match self.combines {
            true => self.places[rank as usize].clone(),
            false => self.expert_rows[rank as usize].iter().map(token).collect(),
        }
    }

    pub fn queue<T: Element>(
        &self,
        comm: &Communicator,
        [input, result]: [&Buffer<T>; 2],
        stream: &Stream,
    ) -> aicpu::Result {
        let Shape { hidden, experts, top_k } = self.shape;
        let (moe, device) = (Moe::new(experts, top_k, hidden as usize), comm.device());
        let routing = device.upload(&self.routings[comm.rank() as usize])?;
        if self.combines {
            return comm.combine(moe, input, &routing, result, stream);
        }
        let counts = device.alloc((experts / comm.ranks()) as usize)?;
        comm.dispatch(moe, input, &routing, result, &counts, stream)
    }
}
