//! The native transport over UB: results, order, and the use of a jetty's ring. Every test that has
//! several A5 servers runs over UB too.

use aicpu::sim::{FindingKind, Formula, VirtualNpu};
use aicpu::sqe::kind;
use aicpu::{
    Algorithm, Communicator, Engine, LinkType, Options, Protocol, Result, Soc, TransferOptions,
};
use proptest::prelude::*;
use script_kernel::ub::{Relay, WriteAndReadBack};
use script_kernel::{Do, Script};

use crate::collectives::{Case, Kind, run_cases};
use crate::messages::{PROTOCOLS, send_checked};
use crate::rig::{Machine, Rig, Step, cluster, machine, pattern, script, seeded, words};

pub fn over_ub(ranks: u32) -> Machine {
    Machine { link: Some(LinkType::Ub), ..machine(Soc::A5, ranks) }
}

/// A machine on which the main thread's jetty has 64 blocks.
pub fn with_short_rings() -> Machine {
    Machine { depth: Some(8), ..over_ub(2) }
}

fn recording(machine: Machine) -> Rig {
    Rig::new(machine.config().trace(true))
}

fn entries_of_kind(npu: &VirtualNpu, device: u32, kind: u8) -> usize {
    npu.executed().iter().filter(|it| it.device == device && it.sqe.kind() == kind).count()
}

/// Runs one script on each rank with `buffers`, and returns what those then hold.
pub fn run_scripts(
    comm: &Communicator,
    buffers: &[Vec<i32>],
    steps: [&[Step]; 2],
) -> Result<Vec<Vec<i32>>> {
    let (device, stream) = (comm.device(), comm.device().stream()?);
    let buffers = buffers.iter().map(|values| device.upload(values)).collect::<Result<Vec<_>>>()?;
    script(comm, &Vec::from_iter(&buffers), steps[comm.rank() as usize]).launch(&stream)?;
    stream.synchronize()?;
    buffers.iter().map(|buffer| buffer.to_vec()).collect()
}

/// Waits for rank 0's `DATA`, and copies the inbox to buffer 0.
const RECEIVE: [Step; 2] = [(Do::WaitPeer, 0, 0, 1), (Do::Unstage, 0, 0, 0)];

/// Rank 0 writes `count` elements to rank 1, each as an item of a list, and returns what it reads back.
pub fn write_and_read_back(comm: &Communicator, count: usize, has_fence: bool) -> Result<Vec<i32>> {
    let (device, stream) = (comm.device(), comm.device().stream()?);
    let (data, copy) = (device.upload(&pattern(1, count))?, device.upload(&vec![0; count])?);
    let items = (0..count as u64).filter(|_| comm.rank() == 0).flat_map(|at| [4 * at, 4 * at, 4]);
    let list = device.upload(&Vec::from_iter(items))?;
    match comm.rank() {
        0 => {
            let (data, copy, has_fence) = (data.arg(), copy.arg(), has_fence.into());
            let args = WriteAndReadBack { data, copy, list: list.arg(), has_fence, waits_first: 0 };
            comm.call(args).peers([1]).launch(&stream)?;
        }
        _ => script(comm, &[], &[]).launch(&stream)?,
    }
    stream.synchronize()?;
    copy.to_vec()
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn any_series_of_collectives_is_right_over_ub_and_over_a_mix_of_links(
        (ranks, depth, seed) in (2..10_u32, prop::option::of(8..64_u32), any::<u64>()),
        (algorithm, offload) in (prop::option::of(prop::sample::select(Algorithm::ALL)), any::<bool>()),
        (is_mixed, staging, count) in (any::<bool>(), 216..20_000_u64, 0..500_usize),
    ) {
        let config = Machine { depth, seed: Some(seed), ..over_ub(ranks) }.config();
        let rig = Rig::new(if is_mixed && ranks > 2 { config.link_between(0, 2, LinkType::Pcie) } else { config });
        let random = &mut fastrand::Rng::with_seed(seed);
        let cases = [Case::random(random, count), Case::random(random, count), Case::new(Kind::AllToAll, 3)];
        let options = Options::default().staging_bytes(staging).offload(offload);
        let options = algorithm.into_iter().fold(options, Options::algorithm);
        rig.run(&options, |comm| run_cases(comm, &Case::repeated(&cases))).unwrap();
        prop_assert!(rig.npu().statistics().wqes > 0);
    }
}

#[test]
fn one_communicator_has_ub_and_mapped_channels() {
    let rig = Rig::new(over_ub(3).config().link_between(0, 2, LinkType::Pcie));
    let wqes_for = |pair, protocol| {
        let (before, options) = (rig.npu().statistics().wqes, TransferOptions::default());
        rig.each_rank(|comm| send_checked(comm, pair, 5000, options.protocol(protocol)));
        rig.npu().statistics().wqes - before
    };
    for protocol in PROTOCOLS {
        assert!(wqes_for((0, 1), protocol) > 0);
        assert_eq!(wqes_for((0, 2), protocol), 0);
    }
}

/// On one shared jetty, the second helper's doorbell would release the first one's earlier WQE too.
#[test]
fn u5_threads_that_share_a_channel_do_not_release_each_others_writes() {
    let send = [
        (Do::Wait, 1, 0, 0),
        (Do::WriteReduceNotify, 1, 1, 1),
        (Do::Record, 1, 0, 0),
        (Do::Record, 0, 2, 0),
        (Do::Wait, 2, 0, 0),
        (Do::Write, 2, 1, 0),
        (Do::Record, 2, 1, 0),
        (Do::Wait, 0, 0, 0),
    ];
    for seed in 0..8 {
        Machine { seed: Some(seed), ..over_ub(2) }.direct().each_rank(|comm| {
            let found = run_scripts(comm, &[vec![40; 9], vec![2; 9]], [&send, &RECEIVE])?;
            assert_eq!(found[0], [[40; 9], [42; 9]][comm.rank() as usize]);
            Ok(())
        });
    }
}

#[test]
fn u2_a_write_of_no_bytes_still_sets_its_notify() {
    let rig = over_ub(2).direct();
    let steps = [&[(Do::WriteNotify, 0, 1, 0)][..], &RECEIVE[..1]];
    rig.each_rank(|comm| run_scripts(comm, &[vec![]], steps).map(drop));
    assert_eq!(rig.npu().statistics().wqes, 1);
}

/// Each round takes three blocks, so a WQE of two comes to start in every slot.
#[test]
fn wqes_of_two_blocks_wrap_around_the_ring() {
    let send = [(Do::Write, 0, 1, 1), (Do::WriteReduceNotify, 0, 1, 1), (Do::WaitPeer, 0, 1, 0)];
    let receive = [
        (Do::WaitPeer, 0, 0, 1),
        (Do::Unstage, 0, 1, 0),
        (Do::Reduce, 0, 0, 1),
        (Do::RecordPeer, 0, 0, 0),
    ];
    with_short_rings().direct().each_rank(|comm| {
        let found =
            run_scripts(comm, &[vec![0], vec![3]], [&send.repeat(70), &receive.repeat(70)])?;
        assert_eq!(found[0], [70 * 6 * comm.rank() as i32]);
        Ok(())
    });
}

#[test]
fn u1_a_list_longer_than_the_ring_waits_for_room_and_the_index_wraps() {
    let (rig, count) = (Machine { depth: Some(64), ..over_ub(2) }.direct(), 33_000);
    let found = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
        write_and_read_back(comm, count, true)
    });
    assert!(found.unwrap()[0] == pattern(1, count));
    assert_eq!(rig.npu().statistics().wqes, 2 * count as u64);
}

#[test]
fn a_list_costs_one_doorbell() {
    let rig = recording(over_ub(2));
    rig.each_rank(|comm| write_and_read_back(comm, 1000, true).map(drop));
    assert_eq!((entries_of_kind(rig.npu(), 0, kind::UB), rig.npu().statistics().wqes), (2, 2000));
    assert_eq!(entries_of_kind(rig.npu(), 0, kind::SDMA), 0);
}

#[test]
fn seeds_reorder_lists_that_lack_a_fence_and_the_checker_finds_that_on_any() {
    let run = |seed, has_fence| {
        let rig = Machine { seed, ..over_ub(2) }.direct();
        let ranks = rig.create_scripted(&Options::default());
        let found = aicpu::run_ranks(ranks, |comm| write_and_read_back(comm, 3, has_fence));
        (found.unwrap()[0] == pattern(1, 3), rig.into_npu().findings())
    };
    let seeds = || [None].into_iter().chain((0..5).map(Some));
    seeds().for_each(|seed| assert_eq!(run(seed, true), (true, vec![])));
    let (are_right, findings): (Vec<_>, Vec<_>) = seeds().map(|seed| run(seed, false)).unzip();
    assert!(are_right.contains(&false));
    for findings in findings {
        // A read that has passed its write is reported as well.
        let finding = &findings[0];
        assert_eq!(finding.kind, FindingKind::Race);
        assert!(finding.message.contains("need a fence between them"), "{finding:?}");
        assert!(finding.message.contains("ub.rs"), "{finding:?}");
    }
}

#[test]
fn lists_for_two_peers_behind_one_port_stay_in_order() {
    Machine { seed: Some(1), ..cluster(Soc::A5, "3x1") }.direct().each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (data, list) = (device.upload(&[comm.rank() as i32 + 7])?, device.upload(&[0, 0, 4])?);
        let relay = Relay { data: data.arg(), list: list.arg() };
        match comm.rank() {
            0 => comm.call(relay).peers([1, 2]).launch(&stream)?,
            1 => return Ok(()),
            _ => script(comm, &[&data], &RECEIVE).launch(&stream)?,
        }
        stream.synchronize()?;
        data.to_vec().map(|found| assert_eq!(found, [7]))
    });
}

#[test]
fn a_drain_is_one_read_behind_the_writes() {
    let rig = recording(over_ub(2));
    let send = [(Do::Write, 0, 1, 0), (Do::Drain, 0, 1, 0), (Do::RecordPeer, 0, 1, 1)];
    rig.each_rank(|comm| {
        let own = vec![5 - comm.rank() as i32; 4];
        run_scripts(comm, &[own], [&send, &RECEIVE]).map(|found| assert_eq!(found[0], [5; 4]))
    });
    assert_eq!(entries_of_kind(rig.npu(), 0, kind::UB), 3);
}

#[test]
fn a_replay_writes_the_wqes_again_for_other_buffers() {
    let send = [(Do::WaitPeer, 0, 1, 0), (Do::Write, 0, 1, 0), (Do::WriteReduceNotify, 0, 1, 1)];
    let receive = [&[(Do::RecordPeer, 0, 0, 0)], &RECEIVE[..]].concat();
    with_short_rings().direct().each_rank(|comm| {
        let (device, stream, mut kept) = (comm.device(), comm.device().stream()?, Vec::new());
        let steps = words(if comm.rank() == 0 { &send } else { &receive });
        for round in 0..30 {
            let [a, b] = [device.upload(&[round; 3])?, device.upload(&[100; 3])?];
            let call = comm.call(Script { first_word: 0, cached: 1 }).words(steps.clone());
            call.peers([1 - comm.rank()]).buffer(&a).buffer(&b).launch(&stream)?;
            stream.synchronize()?;
            assert_eq!(a.to_vec()?, [round + 100 * comm.rank() as i32; 3]);
            kept.push([a, b]);
        }
        let replays = comm.take_logs().into_iter().filter(|it| it.message == "replayed: true");
        assert!(replays.count() > 20);
        Ok(())
    });
}

#[test]
fn a_transfer_beyond_the_size_limit_is_split() {
    let wqes_for = |len: usize| {
        let rig = over_ub(2).direct();
        rig.each_rank(|comm| {
            let (data, stream) = (comm.device().alloc::<u8>(len)?, comm.device().stream()?);
            let options = TransferOptions::default().protocol(Protocol::Offload);
            rig.npu().symbolic_input(comm.rank(), &data);
            match comm.rank() {
                0 => comm.send_with(&data, 1, options, &stream)?,
                _ => comm.recv_with(&data, 0, options, &stream)?,
            }
            stream.synchronize()?;
            assert_eq!(rig.npu().prove(&data, &Formula::copy(0, 0)), Ok(()));
            Ok(())
        });
        rig.npu().statistics().wqes
    };
    let one = wqes_for(256 << 20);
    assert_eq!([wqes_for((256 << 20) + 1), wqes_for(5 << 30)], [one + 1, one + 19]);
}

#[test]
fn u4_a_write_with_a_notify_can_have_more_than_4_gib() {
    let (rig, options) = (over_ub(2).direct(), Options::default().staging_bytes(10 << 30));
    let proofs = aicpu::run_ranks(rig.create_scripted(&options), |comm| {
        let (data, stream) = (comm.device().alloc((1 << 30) + 1)?, comm.device().stream()?);
        let steps = [&[(Do::WriteNotify, 0, 1, 0)][..], &RECEIVE][comm.rank() as usize];
        rig.npu().symbolic_input(comm.rank(), &data);
        script(comm, &[&data], steps).launch(&stream).and(stream.synchronize())?;
        Ok::<_, aicpu::Error>(rig.npu().prove(&data, &Formula::copy(0, 0)))
    });
    assert_eq!((proofs.unwrap(), rig.npu().statistics().wqes), (vec![Ok(()); 2], 17));
}

#[test]
fn collectives_make_do_with_fewer_threads_when_jetties_run_out() {
    let rig = Machine { depth: Some(64), ..over_ub(8) }.direct();
    let all_to_all =
        |comm: &Communicator, count| run_cases(comm, &[Case::new(Kind::AllToAll, count)]);
    let others = rig.create(&Options::default());
    std::thread::scope(|scope| {
        others.iter().for_each(|comm| _ = scope.spawn(|| all_to_all(comm, 1).unwrap()));
    });
    // Rank 0 takes nearly all of its device's jetties, seven for each thread.
    let take = |count| others[0].threads().alloc(Engine::Aicpu, &vec![1; count]);
    let mut taken = take(500).unwrap();
    let refusal = loop {
        match take(1) {
            Ok(thread) => taken.extend(thread),
            Err(refusal) => break refusal,
        }
    };
    assert!(refusal.to_string().contains("4096"), "{refusal}");
    others[0].threads().free(&taken[..4]).unwrap();
    rig.run(&Options::default(), |comm| all_to_all(comm, 100_000)).unwrap();
}
