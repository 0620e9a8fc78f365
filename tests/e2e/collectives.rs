//! The collectives, against a plain host computation.

use std::time::Duration;

use aicpu::{
    Algorithm, Blocks, Buffer, Communicator, DataType, LinkType, Options, ReduceOp, Result, Soc,
    Stream, bf16, f16,
};
use proptest::prelude::*;
use zerocopy::IntoBytes;

use crate::oracle::{self, Number};
use crate::rig::{Machine, Rig, SOCS, machine, scaled, seeded};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    AllReduce,
    Reduce,
    ReduceScatter,
    ReduceScatterV,
    AllGather,
    AllGatherV,
    Broadcast,
    Scatter,
    AllToAll,
    AllToAllV,
    AllToAllVc,
    Barrier,
}
use Kind::*;
pub const KINDS: [Kind; 12] = [
    AllReduce,
    Reduce,
    ReduceScatter,
    ReduceScatterV,
    AllGather,
    AllGatherV,
    Broadcast,
    Scatter,
    AllToAll,
    AllToAllV,
    AllToAllVc,
    Barrier,
];

#[derive(Clone, Copy, Debug)]
pub struct Case {
    kind: Kind,
    data_type: DataType,
    op: ReduceOp,
    count: usize,
    root: u32,
    in_place: bool,
    /// Varies the data of calls that are otherwise equal.
    repeat: u64,
}

type Check = Box<dyn FnOnce() -> Result>;

impl Case {
    pub fn new(kind: Kind, count: usize) -> Self {
        Self {
            kind,
            data_type: DataType::I32,
            op: ReduceOp::Sum,
            count,
            root: 1,
            in_place: false,
            repeat: 0,
        }
    }

    pub fn random(random: &mut fastrand::Rng, count: usize) -> Self {
        Self {
            kind: random.choice(KINDS).unwrap(),
            data_type: *random.choice(DataType::ALL).unwrap(),
            op: *random.choice(ReduceOp::ALL).unwrap(),
            count,
            root: random.u32(..),
            in_place: random.bool(),
            repeat: 0,
        }
    }

    /// Three rounds of `cases`, each with data of its own. The kernel records the second and replays
    /// the third.
    pub fn repeated(cases: &[Self]) -> Vec<Self> {
        (0..3).flat_map(|repeat| cases.iter().map(move |&case| Self { repeat, ..case })).collect()
    }

    /// The same with a reduction that the copy engine has, since only those are pipelined.
    pub fn on_the_copy_engine(self) -> Self {
        let data_type = if self.data_type.size() > 2 { DataType::I32 } else { DataType::I16 };
        Self {
            data_type,
            op: if self.op == ReduceOp::Prod { ReduceOp::Sum } else { self.op },
            ..self
        }
    }

    /// How many elements `from` sends to `to`. If `from` has only one block, it is that block's
    /// length.
    fn block(&self, from: usize, to: usize) -> usize {
        let varied = |salt: usize| self.count * (salt % 4) / 2;
        match self.kind {
            ReduceScatterV => varied(to),
            AllGatherV => varied(from + 1),
            AllToAllV | AllToAllVc => varied(from * 3 + to),
            _ => self.count,
        }
    }

    /// A rank's input, as its blocks.
    fn input<T: Number>(&self, rank: usize, ranks: usize) -> Vec<Vec<T>> {
        let blocks = if matches!(self.kind, AllReduce | Reduce | AllGather | AllGatherV | Broadcast)
        {
            1
        } else {
            ranks
        };
        // The seed includes the root, so that data left by an earlier case cannot pass for this
        // one's.
        let seed = (rank + 1000 * self.count) as u64 + (u64::from(self.root) << 32);
        let mut random = fastrand::Rng::with_seed(seed ^ self.repeat << 28);
        (0..blocks)
            .map(|to| (0..self.block(rank, to)).map(|_| T::random(&mut random, self.op)).collect())
            .collect()
    }

    fn expected<T: Number>(&self, rank: usize, ranks: usize, root: usize) -> Vec<T> {
        let from_all = |block: usize| {
            Vec::from_iter((0..ranks).map(|from| self.input::<T>(from, ranks).swap_remove(block)))
        };
        match self.kind {
            AllReduce | Reduce => oracle::reduce(&from_all(0), self.op),
            ReduceScatter | ReduceScatterV => oracle::reduce(&from_all(rank), self.op),
            AllGather | AllGatherV => from_all(0).concat(),
            Broadcast => self.input(root, ranks).swap_remove(0),
            Scatter => self.input(root, ranks).swap_remove(rank),
            AllToAll | AllToAllV | AllToAllVc => from_all(rank).concat(),
            Barrier => Vec::new(),
        }
    }

    /// Queues the call. Returns a function that checks its result once the stream has finished.
    pub fn queue(&self, comm: &Communicator, stream: &Stream) -> Result<Check> {
        macro_rules! by_type {
            ($($name:ident $type:ty),*) => {
                match self.data_type { $(DataType::$name => self.queue_as::<$type>(comm, stream),)* _ => unreachable!() }
            };
        }
        by_type!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, F16 f16, Bf16 bf16, F32 f32, F64 f64)
    }

    fn queue_as<T: Number>(&self, comm: &Communicator, stream: &Stream) -> Result<Check> {
        let (device, rank, ranks, root) =
            (comm.device(), comm.rank() as usize, comm.ranks() as usize, self.root % comm.ranks());
        let (given, expected) =
            (self.input::<T>(rank, ranks).concat(), self.expected::<T>(rank, ranks, root as usize));
        let (mut input, mut output) = (device.upload(&given)?, device.alloc::<T>(expected.len())?);
        let own_block = |whole: &Buffer<T>| whole.slice(rank * self.count..(rank + 1) * self.count);
        match self.kind {
            Broadcast => output = input.clone(),
            AllReduce | Reduce if self.in_place => output = input.clone(),
            ReduceScatter | Scatter if self.in_place => output = own_block(&input)?,
            AllGather if self.in_place => {
                input = own_block(&output)?;
                input.write(&given)?;
            }
            _ => {}
        }
        let sent = Blocks::packed((0..ranks).map(|to| self.block(rank, to)));
        let received = Blocks::packed((0..ranks).map(|from| self.block(from, rank)));
        let is_root = rank == root as usize;
        match self.kind {
            AllReduce => comm.all_reduce(&input, &output, self.op, stream),
            Reduce => comm.reduce(&input, is_root.then_some(&output), self.op, root, stream),
            ReduceScatter => comm.reduce_scatter(&input, &output, self.op, stream),
            ReduceScatterV => comm.reduce_scatter_v(&input, &sent, &output, self.op, stream),
            AllGather => comm.all_gather(&input, &output, stream),
            AllGatherV => comm.all_gather_v(&input, &output, &received, stream),
            Broadcast => comm.broadcast(&output, root, stream),
            Scatter => comm.scatter(is_root.then_some(&input), &output, root, stream),
            AllToAll => comm.all_to_all(&input, &output, stream),
            AllToAllV => comm.all_to_all_v(&input, &sent, &output, &received, stream),
            AllToAllVc => comm.all_to_all_vc(
                &input,
                &Vec::from_iter(
                    (0..ranks * ranks).map(|cell| self.block(cell / ranks, cell % ranks)),
                ),
                &output,
                stream,
            ),
            Barrier => comm.barrier(stream),
        }?;
        let case = *self;
        Ok(Box::new(move || {
            assert!(
                case.kind == Reduce && !is_root || output.to_vec()? == expected,
                "rank {rank} of {ranks}: {case:?}"
            );
            assert!(
                case.in_place || case.kind == Broadcast || input.to_vec()? == given,
                "rank {rank}'s input changed: {case:?}"
            );
            Ok(())
        }))
    }
}

/// Queues the cases back to back, with rank 1 late for each, and then checks them all.
pub fn run_cases(comm: &Communicator, cases: &[Case]) -> Result {
    let stream = comm.device().stream()?;
    let queue = |case: &Case| {
        comm.device().sleep(Duration::from_micros(if comm.rank() == 1 { 300 } else { 0 }));
        case.queue(comm, &stream)
    };
    let checks = cases.iter().map(queue).collect::<Result<Vec<_>>>()?;
    stream.synchronize()?;
    checks.into_iter().try_for_each(|check| check())
}

fn cases() -> impl Strategy<Value = Case> {
    let kind = prop_oneof![Just(AllReduce), prop::sample::select(&KINDS[..])];
    let count = prop_oneof![0..4_usize, 0..40_usize, 0..500_usize];
    (
        kind,
        prop::sample::select(DataType::ALL),
        prop::sample::select(ReduceOp::ALL),
        count,
        0..12_u32,
        any::<bool>(),
    )
        .prop_map(|(kind, data_type, op, count, root, in_place)| Case {
            kind,
            data_type,
            op,
            count,
            root,
            in_place,
            repeat: 0,
        })
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn any_series_of_collectives_gives_what_a_host_computes(
        (soc, ranks, depth, seed) in (0..3_usize, 1..10_u32, prop::option::of(8..64_u32), prop::option::of(any::<u64>())),
        (algorithm, offload, strict) in (prop::option::of(prop::sample::select(Algorithm::ALL)), any::<bool>(), prop::bool::weighted(0.2)),
        staging in prop_oneof![216..1000_u64, 1000..100_000_u64],
        cases in prop::collection::vec(cases(), 1..6),
    ) {
        let options = Options::default().staging_bytes(staging).offload(offload).strict_order(strict);
        let rig = Machine { depth, seed, ..machine(SOCS[soc], ranks) }.direct();
        rig.run(&algorithm.into_iter().fold(options, Options::algorithm), |comm| run_cases(comm, &cases)).unwrap();
    }
}

on_both_backends! {
    fn every_collective_runs_on_every_chip(backend) {
        for (soc, offload) in SOCS.into_iter().flat_map(|soc| [(soc, false), (soc, true)]) {
            let cases = KINDS.map(|kind| Case::new(kind, 1001));
            machine(soc, 3).on(backend).run(&Options::default().offload(offload), |comm| run_cases(comm, &cases)).unwrap();
        }
    }

    fn repeated_calls_are_right_on_new_buffers_in_place_or_not(backend) {
        let both_ways = |kind| [false, true].map(|in_place| Case { in_place, ..Case::new(kind, 1001) });
        let on_the_aicpu = Case { op: ReduceOp::Prod, ..Case::new(AllReduce, 1001) };
        let cases = Case::repeated(&[KINDS.map(both_ways).as_flattened(), &[on_the_aicpu]].concat());
        for (soc, offload) in [(Soc::A3, false), (Soc::A5, true)] {
            machine(soc, 3).on(backend).run(&Options::default().offload(offload), |comm| run_cases(comm, &cases)).unwrap();
        }
    }

    fn every_type_reduces_with_every_operator(backend) {
        let each_op = |&data_type| ReduceOp::ALL.iter().map(move |&op| Case { data_type, op, ..Case::new(AllReduce, 777) });
        let cases = Vec::from_iter(DataType::ALL.iter().flat_map(each_op));
        machine(Soc::A3, 3).on(backend).each_rank(|comm| run_cases(comm, &cases));
    }

    fn sub_communicators_run_beside_their_parent(backend) {
        machine(Soc::A5, 5).on(backend).each_rank(|comm| {
            let members: &[u32] = if comm.rank() % 2 == 0 { &[4, 0, 2] } else { &[1, 3] };
            let (first, second) = (comm.split(members)?, comm.split(members)?);
            assert_eq!((members[first.rank() as usize], first.ranks() as usize), (comm.rank(), members.len()));
            assert_error!(comm.split(&[(comm.rank() + 1) % 5]), "not one of the members");
            assert_error!(comm.split(&[comm.rank(); 2]), "both on device");
            [&first, comm, &second].into_iter().try_for_each(|comm| run_cases(comm, &[Case::new(AllReduce, 50), Case::new(AllToAll, 5)]))
        });
    }
}

#[test]
fn large_blocks_are_shared_among_helper_threads() {
    for offload in [false, true] {
        let rig = Machine { seed: Some(3), depth: Some(16), ..machine(Soc::A3, 4) }.direct();
        let cases = [
            Case::new(AllReduce, 600_001),
            Case::new(ReduceScatterV, 130_001),
            Case::new(AllToAll, 200_000),
            Case::new(Reduce, 200_003),
        ];
        let streams = rig
            .run(&Options::default().offload(offload).staging_bytes(4 << 20), |comm| {
                run_cases(comm, &cases).map(|()| rig.npu().usage().streams)
            });
        assert!(
            streams.unwrap().into_iter().max() >= Some(4 * 4),
            "each rank has a control stream, a main thread and two helpers"
        );
    }
}

#[test]
fn the_aicpu_reduces_registered_buffers_in_chunks() {
    let case = |kind| Case { op: ReduceOp::Prod, ..Case::new(kind, 500) };
    let options = Options::default().offload(true).staging_bytes(1000);
    let cases = [AllReduce, Reduce, ReduceScatter, ReduceScatterV].map(case);
    machine(Soc::A3, 3).direct().run(&options, |comm| run_cases(comm, &cases)).unwrap();
}

#[test]
fn many_ranks_stay_within_the_documented_notifies() {
    for ranks in [17, 50, 300].map(|ranks| scaled(ranks).max(17)) {
        let rig = Rig::new(machine(Soc::A3, ranks).config().check(ranks <= 50));
        let cases = [
            Case::new(AllReduce, 3),
            Case::new(Barrier, 0),
            Case::new(AllGather, 1),
            Case::new(Broadcast, 9),
        ];
        let notifies = rig
            .run(&Options::default(), |comm| {
                run_cases(comm, &cases).map(|()| rig.npu().usage().notifies)
            })
            .unwrap();
        // A rank has up to 64 threads, and up to 160 peers if an algorithm needs no more.
        let each = 7 * 64 + 4 * (ranks as usize - 1).min(160);
        assert!(notifies.into_iter().max() < Some(each * ranks as usize));
    }
}

/// Numbers whose sum depends on the order.
pub fn rounding_input(rank: u32, len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(rank.into());
    (0..len).map(|_| (random.f32() - 0.5) * 10_f32.powi(random.i32(-3..4))).collect()
}

fn float_sums(seed: u64, options: &Options, len: usize) -> Vec<Vec<f32>> {
    let sums = Machine { seed: Some(seed), link: Some(LinkType::Pcie), ..machine(Soc::A3, 5) }
        .direct()
        .run(options, |comm| {
            let (data, stream) =
                (comm.device().upload(&rounding_input(comm.rank(), len))?, comm.device().stream()?);
            comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)
                .and(stream.synchronize())
                .and_then(|()| data.to_vec())
        });
    sums.unwrap()
}

#[test]
fn floats_have_the_same_bits_on_every_rank_and_under_every_schedule() {
    let sizes = Algorithm::ALL
        .iter()
        .map(|&algorithm| (algorithm, 3000))
        .chain([(Algorithm::TwoShot, 700_000)]);
    for (algorithm, len) in sizes {
        let runs = Vec::from_iter(
            (0..3).flat_map(|seed| float_sums(seed, &Options::default().algorithm(algorithm), len)),
        );
        assert!(runs.iter().all(|sum| sum.as_bytes() == runs[0].as_bytes()), "{algorithm}");
    }
}

#[test]
fn strict_order_gives_the_bits_of_a_plain_loop() {
    let plain = oracle::reduce(
        &Vec::from_iter((0..5).map(|rank| rounding_input(rank, 30_000))),
        ReduceOp::Sum,
    );
    for &algorithm in Algorithm::ALL {
        assert!(
            float_sums(1, &Options::default().algorithm(algorithm).strict_order(true), 30_000)[3]
                == plain,
            "{algorithm}"
        );
    }
    assert!(float_sums(1, &Options::default(), 30_000)[3] != plain, "without it the order differs");
}

#[test]
fn max_and_min_propagate_nan_and_order_signed_zeros() {
    fn check<T: Number + Into<f64>>(comm: &Communicator, from: impl Fn(f32) -> T) -> Result {
        let values = [[f32::NAN, 1.0, 0.0, -0.0], [1.0, f32::NAN, -0.0, 0.0]][comm.rank() as usize]
            .map(from);
        let (input, output, stream) =
            (comm.device().upload(&values)?, comm.device().alloc(4)?, comm.device().stream()?);
        for (op, zero) in [(ReduceOp::Max, "0.0"), (ReduceOp::Min, "-0.0")] {
            comm.all_reduce(&input, &output, op, &stream).and(stream.synchronize())?;
            assert_eq!(
                format!("{:?}", Vec::from_iter(output.to_vec()?.into_iter().map(T::into))),
                format!("[NaN, NaN, {zero}, {zero}]")
            );
        }
        Ok(())
    }
    machine(Soc::A3, 2).direct().each_rank(|comm| {
        check(comm, f16::from_f32)
            .and(check(comm, bf16::from_f32))
            .and(check(comm, |v| v))
            .and(check(comm, f64::from))
    });
}

#[test]
fn a_barrier_holds_every_rank_until_the_last_has_come() {
    for late in 0..6 {
        machine(Soc::A3, 6).direct().each_rank(|comm| {
            let (device, stream, start) =
                (comm.device(), comm.device().stream()?, comm.device().now());
            device.sleep(Duration::from_secs(if comm.rank() == late { 100 } else { 0 }));
            comm.barrier(&stream).and(stream.synchronize())?;
            assert!(device.now() - start >= Duration::from_secs(100));
            Ok(())
        });
    }
}

#[test]
fn bad_arguments_are_refused_before_any_entry() {
    let rig = machine(Soc::A3, 3).direct();
    let ranks = rig.create(&Options::default().staging_bytes(16));
    let (comm, stream) = (&ranks[1], ranks[1].device().stream().unwrap());
    let memory = comm.device().alloc::<i32>(100).unwrap();
    let part = |start: usize, len: usize| memory.slice(start..start + len).unwrap();
    let blocks = |counts: &[usize], offsets: &[usize]| Blocks::new(counts, offsets).unwrap();

    assert_error!(
        comm.all_reduce(&part(0, 6), &part(10, 5), ReduceOp::Sum, &stream),
        "rank 1",
        "6 elements",
        "output 5"
    );
    assert_error!(comm.all_reduce(&part(0, 6), &part(1, 6), ReduceOp::Sum, &stream), "overlap");
    assert_error!(comm.all_gather(&part(0, 2), &part(0, 6), &stream), "exactly block 1");
    assert_error!(
        comm.reduce_scatter(&part(0, 7), &part(10, 2), ReduceOp::Sum, &stream),
        "3 and gives 1 equal blocks"
    );
    assert_error!(comm.all_to_all(&part(0, 6), &part(0, 6), &stream), "in place");
    assert_error!(comm.broadcast(&part(0, 6), 3, &stream), "root is rank 3");
    assert_error!(comm.reduce(&part(0, 6), None, ReduceOp::Sum, 1, &stream), "needs an output");
    assert_error!(
        comm.all_gather_v(&part(0, 2), &part(10, 6), &blocks(&[2; 3], &[0, 1, 4]), &stream),
        "overlaps another"
    );
    assert_error!(
        comm.all_gather_v(
            &part(0, 2),
            &part(10, 6),
            &blocks(&[2; 3], &[0, 2, usize::MAX]),
            &stream
        ),
        "leaves its 6 elements"
    );
    assert_error!(
        comm.all_to_all_vc(&part(0, 3), &[1; 8], &part(10, 3), &stream),
        "9 counts, not 8"
    );
    assert_error!(
        comm.all_to_all(&part(0, 3), &part(10, 3), &stream),
        "has 16 bytes",
        "at least 20"
    );
    assert_eq!(rig.npu().statistics().sqes, 0);
}
