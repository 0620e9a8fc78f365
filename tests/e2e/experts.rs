//! Dispatch and combine, against a plain computation.

use std::time::Duration;

use aicpu::{Buffer, CauseKind, Communicator, Error, LinkType, Moe, Options, Result, Soc, Stream};
use proptest::prelude::*;

use crate::rig::{Machine, SOCS, cluster, diagnosis, machine, pattern, seeded};

/// What the buffers hold where nothing may be written.
const UNTOUCHED: i32 = 0x5EED;

/// A layer, and every rank's routing.
#[derive(Clone, Debug)]
pub struct Case {
    experts: usize,
    top_k: usize,
    hidden: usize,
    routings: Vec<Vec<i32>>,
}

/// One rank's buffers.
pub struct Buffers {
    tokens: Buffer<i32>,
    routing: Buffer<i32>,
    rows: Buffer<i32>,
    counts: Buffer<i32>,
    output: Buffer<i32>,
}

impl Case {
    /// Three experts for each rank. A quarter of the ids are -1, and another quarter one hot expert.
    pub fn random(seed: u64, tokens: &[usize]) -> Self {
        let (mut random, experts) = (fastrand::Rng::with_seed(seed), 3 * tokens.len() as i32);
        let hot = random.i32(0..experts);
        let mut id =
            || [-1, hot, random.i32(0..experts), random.i32(0..experts)][random.usize(..4)];
        let routings =
            tokens.iter().map(|tokens| (0..2 * tokens).map(|_| id()).collect()).collect();
        Self { experts: experts as usize, top_k: 2, hidden: 5, routings }
    }

    fn moe(&self) -> Moe {
        Moe::new(self.experts as u32, self.top_k as u32, self.hidden)
    }

    fn tokens(&self, rank: usize) -> Vec<i32> {
        pattern(rank as u32, self.routings[rank].len() / self.top_k * self.hidden)
    }

    /// The rows of each expert of `rank`.
    fn experts_rows(&self, rank: usize) -> Vec<Vec<i32>> {
        let per_rank = self.experts / self.routings.len();
        let mut all = vec![Vec::new(); self.experts];
        for (source, routing) in self.routings.iter().enumerate() {
            for (row, ids) in
                self.tokens(source).chunks(self.hidden).zip(routing.chunks(self.top_k))
            {
                ids.iter()
                    .filter_map(|&id| usize::try_from(id).ok())
                    .for_each(|id| all[id].extend(row));
            }
        }
        all[rank * per_rank..][..per_rank].to_vec()
    }

    /// Allocates the buffers, with room for so many of the experts' `rows`.
    pub fn buffers(&self, comm: &Communicator, rows: usize) -> Result<Buffers> {
        let (device, rank) = (comm.device(), comm.rank() as usize);
        let untouched = |len| device.upload(&vec![UNTOUCHED; len]);
        Ok(Buffers {
            tokens: device.upload(&self.tokens(rank))?,
            routing: device.upload(&self.routings[rank])?,
            rows: untouched(rows * self.hidden)?,
            counts: untouched(self.experts / self.routings.len())?,
            output: untouched(self.routings[rank].len() * self.hidden)?,
        })
    }

    pub fn set_routing(&self, comm: &Communicator, own: &Buffers) -> Result {
        own.routing.write(&self.routings[comm.rank() as usize])?;
        own.rows.write(&vec![UNTOUCHED; own.rows.len()])
    }

    /// Queues a dispatch, and a combine of its rows.
    pub fn queue(&self, comm: &Communicator, own: &Buffers, stream: &Stream) -> Result {
        comm.dispatch(self.moe(), &own.tokens, &own.routing, &own.rows, &own.counts, stream)?;
        comm.combine(self.moe(), &own.rows, &own.routing, &own.output, stream)
    }

    pub fn verify(&self, comm: &Communicator, own: &Buffers) -> Result {
        let (rank, hidden) = (comm.rank() as usize, self.hidden);
        let (by_expert, tokens) = (self.experts_rows(rank), self.tokens(rank));
        let counts = Vec::from_iter(by_expert.iter().map(|rows| (rows.len() / hidden) as i32));
        let mut rows = by_expert.concat();
        rows.resize(own.rows.len(), UNTOUCHED);
        let returned = self.routings[rank].iter().enumerate().flat_map(|(route, &id)| {
            tokens[route / self.top_k * hidden..][..hidden]
                .iter()
                .map(move |&it| it * i32::from(id >= 0))
        });
        assert_eq!(own.counts.to_vec()?, counts, "rank {rank}");
        assert!(own.rows.to_vec()? == rows, "rank {rank}");
        assert!(own.output.to_vec()? == Vec::from_iter(returned), "rank {rank}");
        Ok(())
    }

    pub fn run(&self, comm: &Communicator) -> Result {
        let rows = self.experts_rows(comm.rank() as usize).concat().len() / self.hidden;
        let (own, stream) =
            (self.buffers(comm, rows + comm.rank() as usize)?, comm.device().stream()?);
        self.queue(comm, &own, &stream)?;
        stream.synchronize()?;
        self.verify(comm, &own)
    }
}

/// HCCS, PCIe, UB, switched HCCS, RoCE, uneven servers, and a single rank.
fn machines() -> Vec<Machine> {
    let by_chip = SOCS.into_iter().flat_map(|soc| [machine(soc, 4), cluster(soc, "2x2")]);
    let pcie = Machine { link: Some(LinkType::Pcie), ..cluster(Soc::A3, "2x2") };
    by_chip.chain([pcie, cluster(Soc::A3, "3+2"), machine(Soc::A5, 1)]).collect()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_routing_is_right_on_any_link_and_with_any_staging(
        machine in prop::sample::select(machines()),
        tokens in prop::collection::vec(prop_oneof![Just(0), 1..40_usize], 5),
        staging in prop::sample::select(vec![512, 1500, 1 << 20]),
        depth in prop::sample::select(vec![None, Some(32)]),
        seed: u64,
    ) {
        let rig = Machine { seed: Some(seed), depth, ..machine }.direct();
        let case = Case::random(seed, &tokens[..machine.ranks as usize]);
        rig.run(&Options::default().staging_bytes(staging), |comm| case.run(comm)).unwrap();
    }
}

#[test]
fn the_hosted_transport_gives_the_same_rows_even_if_a_rank_is_late() {
    for machine in machines().into_iter().take(6) {
        let (rig, case) = (machine.direct(), Case::random(1, &[30, 0, 7, 12]));
        let (kernel, options) = (aicpu::standard_kernel(), Options::default().staging_bytes(1024));
        let ranks = aicpu::create_hosted(&rig.runtime, 4, &kernel, &options).unwrap();
        let ran = aicpu::run_ranks(ranks, |comm| {
            case.run(comm)?;
            // The other ranks' kernels now wait for this one's counts.
            comm.device().sleep(Duration::from_secs(if comm.rank() == 1 { 20 } else { 0 }));
            case.run(comm)
        });
        ran.unwrap();
    }
}

#[test]
fn one_expert_can_get_every_row_of_a_long_routing() {
    let case = Case { experts: 1024, top_k: 8, hidden: 3, routings: vec![vec![700; 1600]; 2] };
    let options = Options::default().staging_bytes(24 << 10);
    machine(Soc::A5, 2).direct().run(&options, |comm| case.run(comm)).unwrap();
}

/// Runs a dispatch with room for `rows`, which must fail because of rank 1 and write nothing there.
fn failure_of_rank_1(routings: [[i32; 4]; 2], rows: usize) -> String {
    let case = Case { experts: 4, top_k: 2, hidden: 3, routings: routings.map(Vec::from).into() };
    let ran = machine(Soc::A3, 2).direct().run(&Options::default(), |comm| {
        let (own, stream) = (case.buffers(comm, rows)?, comm.device().stream()?);
        let cause = diagnosis(case.queue(comm, &own, &stream).and(stream.synchronize())).cause;
        assert_eq!((cause.kind, &cause.ranks[..]), (CauseKind::Kernel, &[1][..]));
        for buffer in [&own.rows, &own.counts, &own.output].into_iter().filter(|_| comm.rank() == 1)
        {
            assert!(buffer.to_vec()?.iter().all(|&value| value == UNTOUCHED));
        }
        Ok(cause.message)
    });
    ran.unwrap().remove(0)
}

#[test]
fn a_bad_id_or_too_little_room_is_an_error_with_the_sizes() {
    for id in [4, -2] {
        let message = failure_of_rank_1([[0, 1, 2, 3], [0, 1, 2, id]], 8);
        assert!(
            message.contains(&format!("token 1 is routed to expert {id}, but the 4 experts have"))
        );
    }
    let message = failure_of_rank_1([[2, 3, 2, 3], [0, 1, 2, -1]], 4);
    assert!(message.contains("5 rows are routed to") && message.contains("holds 4"), "{message}");
}

#[test]
fn bad_shapes_are_refused_and_the_communicator_goes_on() {
    let (case, options) = (Case::random(2, &[3, 3]), Options::default().staging_bytes(4096));
    let ran = machine(Soc::A3, 2).direct().run(&options, |comm| {
        let (own, stream) = (case.buffers(comm, 12)?, comm.device().stream()?);
        let dispatch = |moe, tokens, rows| {
            comm.dispatch(moe, tokens, &own.routing, rows, &own.counts, &stream)
        };
        assert_error!(dispatch(Moe::new(7, 2, 5), &own.tokens, &own.rows), "7 experts", "2 ranks");
        assert_error!(dispatch(Moe::new(2048, 2, 5), &own.tokens, &own.rows), "to 1024");
        assert_error!(dispatch(Moe::new(8, 2, 5), &own.tokens, &own.rows), "3 counts for its 4");
        assert_error!(dispatch(Moe::new(6, 4, 5), &own.tokens, &own.rows), "6 ids");
        assert_error!(dispatch(Moe::new(6, 0, 5), &own.tokens, &own.rows), "top_k is 0");
        assert_error!(dispatch(Moe::new(6, 2, 4), &own.tokens, &own.rows), "3 rows of 4");
        assert_error!(dispatch(case.moe(), &own.tokens, &own.tokens), "overlap");
        let [wide, rows] = [(); 2].map(|()| comm.device().alloc(3 * 400).unwrap());
        assert_error!(dispatch(Moe::new(6, 2, 400), &wide, &rows), "has 4096 bytes", "at least");
        case.run(comm)
    });
    ran.unwrap();
}

#[test]
fn ranks_that_disagree_on_the_experts_are_a_mismatch() {
    let ran = machine(Soc::A3, 2).direct().run(&Options::default(), |comm| {
        let experts = 2 + 2 * comm.rank() as usize;
        Case { experts, top_k: 1, hidden: 1, routings: vec![vec![0]; 2] }.run(comm)
    });
    assert!(matches!(&ran, Err(Error::Failed(found)) if found.cause.kind == CauseKind::Mismatch));
    assert_error!(ran, "experts");
}
