//! Collectives that are cut into pipelined pieces, on several threads and routes.
//!
//! These machines have slow links, so that a call of a few kilobytes is planned as a large one is.

use aicpu::sim::Schedule;
use aicpu::{Algorithm, Collective, Communicator, Figures, LinkType, Options, ReduceOp, Soc};
use proptest::prelude::*;
use zerocopy::IntoBytes;

use crate::collectives::{Case, KINDS, Kind, rounding_input, run_cases};
use crate::oracle;
use crate::rig::{Machine, Rig, SOCS, cluster, scaled, seeded};

/// With `slow_memory`, reducing on the way beats reducing at the receiver.
fn slow_links(machine: Machine, slow_memory: bool) -> Rig {
    let mut figures = Figures::new(machine.soc, LinkType::Hccs);
    (figures.mesh_gbps, figures.network_gbps) = (0.005, 0.015);
    figures.reduce_gbps = if slow_memory { 0.015 } else { figures.reduce_gbps };
    Rig::new(machine.config().figures(figures))
}

fn create(rig: &Rig, options: &Options, hosted: bool) -> Vec<Communicator> {
    let ranks = rig.runtime.device_count().unwrap();
    let create = if hosted { aicpu::create_hosted } else { Communicator::create };
    create(&rig.runtime, ranks, &aicpu::standard_kernel(), options).unwrap()
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_algorithm_gives_what_a_host_computes_on_any_shape_link_and_transport(
        (soc, servers) in (prop::sample::select(&SOCS[..]), prop::sample::select(&["2", "5", "2x2", "2x3", "3x2", "4+2", "3+2", "3x1"][..])),
        (pcie, depth, seed) in (prop::bool::weighted(0.2), prop::option::of(8..64_u32), any::<u64>()),
        (algorithm, slow_memory) in (prop::option::of(prop::sample::select(Algorithm::ALL)), any::<bool>()),
        (hosted, offload, strict) in (any::<bool>(), prop::bool::weighted(0.2), prop::bool::weighted(0.1)),
        (staging, count) in (prop_oneof![2000..20_000_u64, Just(1 << 20)], 1100..5000_usize),
    ) {
        let options = Options::default().staging_bytes(staging).offload(offload && !hosted).strict_order(strict);
        let options = algorithm.into_iter().fold(options, Options::algorithm);
        let link = (pcie && soc != Soc::A2).then_some(LinkType::Pcie);
        let rig = slow_links(Machine { link, depth, seed: Some(seed), ..cluster(soc, servers) }, slow_memory);
        let mut random = fastrand::Rng::with_seed(seed);
        let cases = Case::repeated(&[(); 2].map(|()| Case::random(&mut random, count).on_the_copy_engine()));
        aicpu::run_ranks(create(&rig, &options, hosted), |comm| run_cases(comm, &cases)).unwrap();
    }
}

#[test]
fn every_collective_of_the_algorithms_with_two_routes_is_right_on_both_transports() {
    let machines = [(Soc::A3, "2x3", false), (Soc::A5, "3x3", true), (Soc::A2, "3x2", true)];
    for (soc, servers, hosted) in machines.into_iter().take(scaled(3) as usize) {
        for algorithm in [Algorithm::TwoAxis, Algorithm::Hybrid] {
            let rig = slow_links(Machine { seed: Some(1), ..cluster(soc, servers) }, true);
            let ranks = create(&rig, &Options::default().algorithm(algorithm), hosted);
            let cases = KINDS.map(|kind| Case::new(kind, 2003));
            aicpu::run_ranks(ranks, |comm| run_cases(comm, &cases)).unwrap();
        }
    }
}

/// Each rank's sum of inputs that round, on two servers of three.
fn float_sums(seed: u64, options: &Options) -> Vec<Vec<f32>> {
    let rig = slow_links(Machine { seed: Some(seed), ..cluster(Soc::A3, "2x3") }, true);
    let sums = rig.run(options, |comm| {
        let data = comm.device().upload(&rounding_input(comm.rank(), 10_007))?;
        let stream = comm.device().stream()?;
        comm.all_reduce(&data, &data, ReduceOp::Sum, &stream).and(stream.synchronize())?;
        data.to_vec()
    });
    sums.unwrap()
}

#[test]
fn floats_have_the_same_bits_on_every_rank_and_seed_and_strict_order_is_a_plain_loop() {
    let inputs = Vec::from_iter((0..6).map(|rank| rounding_input(rank, 10_007)));
    for &algorithm in Collective::AllReduce.algorithms() {
        let options = Options::default().algorithm(algorithm);
        let sums = [1, 2].map(|seed| float_sums(seed, &options)).concat();
        assert!(sums.iter().all(|sum| sum.as_bytes() == sums[0].as_bytes()), "{algorithm}");
    }
    let strict = float_sums(1, &Options::default().strict_order(true));
    assert!(strict.iter().all(|sum| *sum == oracle::reduce(&inputs, ReduceOp::Sum)));
}

#[test]
fn ranks_that_are_short_of_streams_use_fewer_threads_and_get_the_same_bits() {
    let taken = std::sync::Mutex::new(Vec::new());
    let leave_few_streams = |comm: &Communicator| {
        // Rank 0 is left none, and rank 1 two.
        if comm.rank() < 2 {
            let mut streams = Vec::from_iter(std::iter::from_fn(|| comm.device().stream().ok()));
            streams.truncate(streams.len() - 2 * comm.rank() as usize);
            taken.lock().unwrap().push(streams);
        }
    };
    let rig = slow_links(Machine { seed: Some(1), ..cluster(Soc::A3, "2x3") }, true);
    let sums = rig.run(&Options::default(), |comm| {
        let data = comm.device().upload(&rounding_input(comm.rank(), 10_007))?;
        let stream = comm.device().stream()?;
        leave_few_streams(comm);
        comm.all_reduce(&data, &data, ReduceOp::Sum, &stream).and(stream.synchronize())?;
        data.to_vec()
    });
    drop(taken);
    assert!(sums.unwrap() == float_sums(1, &Options::default()));
}

#[test]
fn a_large_call_keeps_the_mesh_and_the_network_busy_together() {
    let machine = cluster(Soc::A3, "2x4");
    let mut figures = Figures::new(machine.soc, LinkType::Hccs);
    (figures.mesh_gbps, figures.network_gbps) = (0.005, 0.015);
    let rig = Rig::new(machine.config().figures(figures).schedule(Schedule::Lockstep).trace(true));
    rig.run(&Options::default(), |comm| run_cases(comm, &[Case::new(Kind::AllReduce, 40_000)]))
        .unwrap();
    let summary = rig.npu().summary();
    let total: f64 = summary.critical_path.iter().map(|step| step.duration_us).sum();
    assert!(summary.links.iter().all(|link| link.busy_us > 0.8 * total), "{summary}");
}
