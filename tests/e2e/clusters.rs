//! Ranks on several servers.

use std::collections::BTreeSet;

use aicpu::runtime::DeviceId;
use aicpu::sqe::Task;
use aicpu::{
    Algorithm, CauseKind, Communicator, Device, Element, LinkType, Options, ReduceOp, Result, Soc,
    Timeout, TransferOptions,
};
use proptest::prelude::*;
use script_kernel::typed::Survey;

use crate::messages::send_checked;
use crate::rig::{Machine, Rig, SOCS, calls, cluster, diagnosis, pattern, seeded};

/// Runs AllReduce, ReduceScatter and AllGather, and compares their results with plain loops.
fn three_collectives<T: Element + PartialEq + std::fmt::Debug + From<i32>>(
    comm: &Communicator,
    (block, extra, in_place): (usize, usize, bool),
    add: fn(T, T) -> T,
) -> Result {
    let (device, rank, ranks) = (comm.device(), comm.rank() as usize, comm.ranks() as usize);
    let input_of = |rank: usize| {
        Vec::from_iter(pattern(rank as u32, block * ranks + extra).into_iter().map(T::from))
    };
    let sum = (0..ranks)
        .map(input_of)
        .reduce(|sum, more| sum.into_iter().zip(more).map(|(a, b)| add(a, b)).collect())
        .unwrap();
    let (stream, own) = (device.stream()?, rank * block..(rank + 1) * block);
    let or_new = |buffer: aicpu::Buffer<T>| {
        if in_place { Ok(buffer) } else { device.upload(&buffer.to_vec()?) }
    };

    let input = device.upload(&input_of(rank))?;
    let all = or_new(input.clone())?;
    comm.all_reduce(&input, &all, ReduceOp::Sum, &stream)?;
    let input = device.upload(&input_of(rank)[..block * ranks])?;
    let scattered = or_new(input.slice(own.clone())?)?;
    comm.reduce_scatter(&input, &scattered, ReduceOp::Sum, &stream)?;
    let gathered = device.upload(&input_of(rank)[..block * ranks])?;
    comm.all_gather(&or_new(gathered.slice(own.clone())?)?, &gathered, &stream)?;
    stream.synchronize()?;

    assert_eq!((all.to_vec()?, scattered.to_vec()?), (sum.clone(), sum[own].to_vec()));
    let blocks = (0..ranks).flat_map(|rank| input_of(rank)[rank * block..][..block].to_vec());
    assert_eq!(gathered.to_vec()?, Vec::from_iter(blocks));
    Ok(())
}

proptest! {
    #![proptest_config(seeded(60))]
    #[test]
    fn collectives_on_any_shape_equal_plain_loops(
        (soc, servers) in (prop::sample::select(&SOCS[..]), prop::sample::select(&["2x2", "3x2", "4+2", "2x3", "3x1", "3+2", "4"][..])),
        algorithm in prop::sample::select(&[Some(Algorithm::TwoLevel), Some(Algorithm::TwoLevel), None, Some(Algorithm::Ring)][..]),
        sizes in (1_usize..150, 0_usize..7, any::<bool>()),
        (staging, wide, offload, seed) in (prop::sample::select(&[192_u64, 1000, 1 << 20][..]), any::<bool>(), any::<bool>(), any::<u64>()),
    ) {
        let options = algorithm.into_iter().fold(Options::default().staging_bytes(staging).offload(offload), Options::algorithm);
        let rig = Machine { seed: Some(seed), ..cluster(soc, servers) }.direct();
        rig.run(&options, |comm| match wide {
            true => three_collectives(comm, sizes, i64::wrapping_add),
            false => three_collectives(comm, sizes, i32::wrapping_add),
        }).unwrap();
    }
}

#[test]
fn two_level_algorithms_send_each_byte_between_servers_once() {
    let rig = cluster(Soc::A5, "2x3").direct();
    let (block, options) =
        (150_000, Options::default().algorithm(Algorithm::TwoLevel).staging_bytes(3 << 20));
    rig.run(&options, |comm| three_collectives(comm, (block, 0, false), i32::wrapping_add))
        .unwrap();
    // Each port carries two blocks for the AllReduce, and one for each of the other two.
    let ports = rig.npu().summary().links.into_iter().filter(|link| link.layer == 1);
    assert_eq!(Vec::from_iter(ports.map(|port| port.bytes)), [4 * 4 * block as u64; 12]);
}

on_both_backends! {
    fn a_super_pod_carries_every_kind_of_traffic(backend) {
        let rig = cluster(Soc::A3, "2x2").on(backend);
        for offload in [false, true] {
            rig.run(&Options::default().offload(offload), |comm| {
                assert_eq!((comm.layout().layers(), comm.link(comm.rank() ^ 2)?), (2, LinkType::SwitchedHccs));
                three_collectives(comm, (100, 1, false), i32::wrapping_add)?;
                send_checked(comm, (1, 3), 1000, TransferOptions::default())?;
                let (data, stream) = (comm.device().upload(&[comm.rank(); 4])?, comm.device().stream()?);
                let output = comm.device().alloc(4)?;
                aicpu::StagedAllToAll::new(comm, &stream)?.run(&data, &output)?;
                stream.synchronize()?;
                assert_eq!(output.to_vec()?, [0, 1, 2, 3]);
                Ok(())
            }).unwrap();
        }
    }
}

#[test]
fn the_cann_back_end_refuses_servers_that_only_roce_joins() {
    let rig = cluster(Soc::A2, "2x1").on(crate::rig::Backend::CLibraries);
    assert_error!(
        Communicator::create(&rig.runtime, 2, &aicpu::standard_kernel(), &Options::default()),
        "only RoCE joins, which needs the hosted transport"
    );
}

#[test]
fn across_a_super_pod_a_record_is_a_copy_so_that_a_broken_link_fails_it() {
    let rig = Rig::new(cluster(Soc::A3, "2x1").config().trace(true));
    let ids =
        [0, 1].map(|device| calls(&rig.runtime).open_device(DeviceId(device)).unwrap().physical_id);
    (0..2).for_each(|device| calls(&rig.runtime).close_device(DeviceId(device)).unwrap());
    assert_eq!(ids[0], ids[1]);
    let barrier = |comm: &Communicator| {
        comm.device().stream().and_then(|stream| comm.barrier(&stream).and(stream.synchronize()))
    };
    rig.run(&Options::default(), barrier).unwrap();
    let tasks = rig
        .npu()
        .executed()
        .into_iter()
        .map(|entry| entry.sqe.decode(Soc::A3.generation()).unwrap().task);
    let remote = tasks.filter_map(|task| match task {
        Task::Sdma { len, link_type, .. } => Some(Some((len, link_type))),
        Task::NotifyRecordRemote { .. } => Some(None),
        _ => None,
    });
    assert_eq!(Vec::from_iter(remote), [Some((4, LinkType::SwitchedHccs as u8)); 4]);

    rig.npu().break_link(0, 1);
    let cause = diagnosis(rig.run(&Options::default().timeout(Timeout::Never), barrier)).cause;
    assert!(
        cause.kind == CauseKind::Link && cause.message.contains("a task of rank"),
        "{}",
        cause.message
    );
}

#[test]
fn hosts_and_kernels_see_layers_groups_and_links() {
    let rig = cluster(Soc::A5, "3+2").direct();
    // Ranks 0 and 2 are on the second server.
    let members = [4, 0, 3, 1]
        .map(|device| (Device::open(&rig.runtime, device).unwrap(), Options::default()));
    let ranks = Communicator::create_on(&members, &fixtures::script_kernel()).unwrap();
    let seen = aicpu::run_ranks(ranks, |comm| {
        let layout = comm.layout();
        assert_eq!(
            (layout.groups(0), layout.groups(1)),
            (vec![vec![0, 2], vec![1, 3]], vec![vec![0, 1, 2, 3]])
        );
        let half = comm.split(&[comm.rank() % 2, comm.rank() % 2 + 2])?;
        assert_eq!((layout.layers(), half.layout().layers(), layout.server(3)), (2, 1, Some(1)));
        three_collectives(comm, (10, 0, false), i32::wrapping_add)?;
        let (output, stream) = (comm.device().alloc(7)?, comm.device().stream()?);
        comm.call(Survey { output: output.arg() }).launch(&stream).and(stream.synchronize())?;
        output.to_vec()
    });
    assert_eq!(seen.unwrap()[1], [2, 0b1010, 0b1111, 7, 100, 7, 107]);
    let names = BTreeSet::from_iter(rig.npu().summary().links.iter().map(|link| link.link));
    assert_eq!(names, BTreeSet::from(["ub"]));
}
