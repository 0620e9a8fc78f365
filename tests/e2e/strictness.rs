//! What CANN's source refuses or makes awkward. Each group first shows that the virtual NPU does
//! the same, and then that the host copes.

use std::time::Duration;

use aicpu::runtime::{DeviceId, Importer, PhysicalId, Runtime, Side, StreamTask};
use aicpu::sim::FindingKind;
use aicpu::sqe::Task;
use aicpu::{
    Algorithm, Communicator, Device, Engine, Error, Join, LinkType, Mc2, NotifyIndex, Options,
    ReduceOp, Result, RootInfo, Soc, Timeout, TransferOptions,
};
use script_kernel::Do;

use crate::collectives::{Case, Kind, run_cases};
use crate::messages::send_checked;
use crate::processes::on_threads;
use crate::rig::{Rig, SOCS, calls, machine, pattern, script};

/// Opens every device until the result is dropped, and returns their physical ids too.
fn open_all(runtime: &Runtime) -> (Vec<Device>, Vec<PhysicalId>) {
    let open = |number| {
        let (device, id) = (Device::open(runtime, number).unwrap(), DeviceId(number));
        let physical_id = calls(runtime).open_device(id).unwrap().physical_id;
        calls(runtime).close_device(id).unwrap();
        (device, physical_id)
    };
    (0..runtime.device_count().unwrap()).map(open).unzip()
}

/// The peers to which device 1 can enable access.
fn pairable(rig: &Rig) -> Vec<usize> {
    let (_devices, ids) = open_all(&rig.runtime);
    let set =
        |peer: usize, enabled| calls(&rig.runtime).set_peer_access(DeviceId(1), ids[peer], enabled);
    (0..ids.len()).filter(|&peer| set(peer, true).and_then(|()| set(peer, false)).is_ok()).collect()
}

on_both_backends! {
    fn the_two_dies_of_an_a3_reach_each_other_without_peer_access(backend) {
        let rig = machine(Soc::A3, 4).on(backend);
        assert_eq!(pairable(&rig), [2, 3]);
        rig.each_rank(|comm| run_cases(comm, &[Case::new(Kind::AllToAll, 50)]));
    }

    fn an_a5_shares_only_exported_notifies_and_cannot_reset_those(backend) {
        let rig = machine(Soc::A5, 2).on(backend);
        let (runtime, _open, own, peer) = (calls(&rig.runtime), open_all(&rig.runtime), DeviceId(0), DeviceId(1));
        let notify = runtime.create_notify(own, Side::Device).unwrap();
        assert_error!(runtime.notify_address(peer, notify), "has not been exported");
        runtime.reset_notifies(own, &[notify]).unwrap();
        runtime.export_notify(own, notify).unwrap();
        runtime.notify_address(peer, notify).unwrap();
        assert_error!(runtime.reset_notifies(own, &[notify]), "207000", "exported or imported");
        runtime.destroy_notify(own, notify).unwrap();
        rig.each_rank(|comm| send_checked(comm, (0, 1), 100, TransferOptions::default()));
    }
}

/// Runs a rank on each device, in the process with the number that `processes` gives for it.
fn in_processes(
    soc: Soc,
    processes: &[usize],
    options: &Options,
    body: impl Fn(&Communicator) -> Result + Sync,
) {
    let (ranks, root) = (processes.len() as u32, RootInfo::new().unwrap());
    let rig = machine(soc, ranks).direct();
    let server = rig.npu().serve().unwrap();
    let connect = |_| aicpu::sim::connect(&server.address(), None).unwrap();
    let runtimes = Vec::from_iter(processes.iter().map(connect));
    let results = on_threads(ranks, |rank| {
        let device = Device::open(&runtimes[processes[rank as usize]], rank)?;
        let join = Join::root_info(&root, rank, ranks);
        body(&Communicator::join(&device, join, &fixtures::script_kernel(), options)?)
    });
    results.into_iter().for_each(|result| result.unwrap_or_else(|error| panic!("{error}")));
}

/// Leaves a record on each rank's channel, resumes, and needs that record to have gone.
fn resume_after_a_stray_record(comm: &Communicator) -> Result {
    let (stream, peer) = (comm.device().stream()?, u64::from(1 - comm.rank()));
    for _ in 0..2 {
        script(comm, &[], &[(Do::RecordPeer, 0, peer, 0)]).launch(&stream)?;
        stream.synchronize()?;
        // The message shows that the peer's record has run too.
        send_checked(comm, (0, 1), 1, TransferOptions::default())?;
        send_checked(comm, (1, 0), 1, TransferOptions::default())?;
        comm.suspend();
        comm.resume()?;
        run_cases(comm, &[Case::new(Kind::AllReduce, 300)])?;
    }
    Ok(())
}

#[test]
fn resuming_clears_the_notifies_that_peers_record() {
    for soc in SOCS {
        machine(soc, 2).direct().each_rank(resume_after_a_stray_record);
        in_processes(soc, &[0, 1], &Options::default(), resume_after_a_stray_record);
    }
}

#[test]
fn closing_a_key_closes_the_oldest_mapping_of_it() {
    let npu = machine(Soc::A3, 1).direct().into_npu();
    let (server, device, _open) = (npu.serve().unwrap(), DeviceId(0), open_all(&npu.runtime()));
    let [owner, user] = [npu.runtime(), aicpu::sim::connect(&server.address(), None).unwrap()]
        .map(|runtime| calls(&runtime));
    user.open_device(device).unwrap();
    let memory = owner.allocate(device, 8).unwrap();
    owner.upload(device, memory, &[1; 8]).unwrap();
    let export = owner.export_memory(device, memory, 8).unwrap();
    let importer = Importer { process: user.process_id(device).unwrap(), pod_device: None };
    owner.allow_memory(device, &export.key, importer).unwrap();

    let mappings = [(); 2].map(|()| user.import_memory(device, &export.key).unwrap());
    user.close_memory(device, &export.key).unwrap();
    let stream = user.create_stream(device, Side::Host).unwrap();
    let destination = user.allocate(device, 8).unwrap();
    let usable = mappings.map(|mapping| {
        let source = mapping + export.offset;
        let copy = StreamTask::Copy { destination, source, bytes: 8, reduce: None };
        user.enqueue(device, stream, copy).unwrap();
        user.synchronize(device, stream, None).is_ok()
    });
    assert_eq!(usable, [false, true]);
    assert_eq!(npu.findings()[0].kind, FindingKind::UseAfterFree);
}

/// Rank 0 has one buffer in two communicators, and the operation that was queued later ends first.
/// Its peers are one device, and then two devices of one process.
#[test]
fn an_import_outlives_a_later_import_of_the_same_memory() {
    for (processes, second_peer) in [(&[0, 1][..], 1), (&[0, 1, 1], 2)] {
        let later_has_ended = std::sync::Barrier::new(processes.len());
        in_processes(Soc::A2, processes, &Options::default().offload(true), |comm| {
            let (device, rank) = (comm.device(), comm.rank());
            let join =
                |peer| (rank == 0 || rank == peer).then(|| comm.split(&[0, peer])).transpose();
            let (earlier, later) = (join(1)?, join(second_peer)?);
            let (input, held, free) =
                (device.upload(&pattern(rank, 100))?, device.stream()?, device.stream()?);
            let outputs = [device.alloc::<i32>(100)?, device.alloc(100)?];
            let gate = comm.threads().wrap(Engine::Cpu, &held, 1)?;
            let opener = comm.threads().wrap(Engine::Cpu, &free, 0)?;

            comm.launch_context().wait(gate, NotifyIndex(0))?;
            earlier.iter().try_for_each(|pair| pair.all_to_all(&input, &outputs[0], &held))?;
            comm.barrier(&free)?;
            free.synchronize()?;
            later.iter().try_for_each(|pair| pair.all_to_all(&input, &outputs[1], &free))?;
            free.synchronize()?;
            later_has_ended.wait();
            comm.launch_context().record(opener, gate, NotifyIndex(0))?;
            held.synchronize()?;
            if earlier.is_some() {
                let block = |from| pattern(from, 100)[50 * rank as usize..][..50].to_vec();
                assert!(outputs[0].to_vec()? == [0, 1].map(block).concat());
            }
            Ok(())
        });
    }
}

#[test]
fn the_notify_that_starts_an_operation_is_for_the_host_on_an_a5() {
    for (soc, side) in [(Soc::A2, Side::Device), (Soc::A3, Side::Device), (Soc::A5, Side::Host)] {
        let rig = Rig::new(machine(soc, 1).config().trace(true));
        rig.each_rank(|comm| {
            run_cases(comm, &[Case::new(Kind::AllGather, 4)])?;
            let first = rig.npu().executed()[0].sqe.decode(soc.generation()).unwrap().task;
            let Task::NotifyWait { notify_id, .. } = first else { panic!("{first:?}") };
            assert_eq!(rig.npu().notify_side(0, notify_id), Some(side), "{soc:?}");
            Ok(())
        });
    }
}

/// The collectives that have an algorithm for two boards.
const ON_TWO_BOARDS: [Kind; 8] = {
    use Kind::*;
    [AllReduce, Reduce, ReduceScatter, AllGather, Broadcast, Scatter, AllToAll, Barrier]
};

on_both_backends! {
    fn collectives_on_sixteen_a2s_use_only_the_pairs_that_can_be_mapped(backend) {
        let rig = machine(Soc::A2, 16).on(backend);
        assert_eq!(pairable(&rig), [0, 2, 3, 4, 5, 6, 7, 9]);
        // An algorithm that needs other pairs gives way to one that does not.
        for options in [Options::default().staging_bytes(3000), Options::default().algorithm(Algorithm::Ring).offload(true)] {
            rig.run(&options, |comm| {
                assert_eq!(comm.link((comm.rank() + 8) % 16)?, LinkType::Pcie);
                run_cases(comm, &ON_TWO_BOARDS.map(|kind| Case::new(kind, 301)))?;
                send_checked(comm, (3, 11), 100, TransferOptions::default())
            }).unwrap();
        }
    }
}

#[test]
fn offload_mode_imports_only_from_the_peers_that_it_reads() {
    let options = Options::default().algorithm(Algorithm::Doubling).offload(true);
    let processes = Vec::from_iter((0..16).map(|rank| rank / 8));
    in_processes(Soc::A2, &processes, &options, |comm| {
        run_cases(comm, &[Case::new(Kind::AllReduce, 9)])
    });
}

#[test]
fn what_needs_another_pair_of_sixteen_a2s_is_refused_before_any_entry() {
    let rig = machine(Soc::A2, 16).direct();
    let ranks = rig.create(&Options::default().strict_order(true));
    // Rank 0 of these three can map both others, and must refuse with them.
    let three = ranks[0].split(&[0, 1, 8]).unwrap();
    for (comm, pair) in [(&ranks[2], "ranks 0 and 9"), (&three, "ranks 1 and 2")] {
        let (device, stream) = (comm.device(), comm.device().stream().unwrap());
        let [input, output] = [(); 2].map(|()| device.upload(&pattern(0, 48)).unwrap());
        assert_error!(Case::new(Kind::AllToAllV, 4).queue(comm, &stream), pair, "two boards");
        assert_error!(comm.all_reduce(&input, &output, ReduceOp::Sum, &stream), pair);
        assert_error!(Mc2::fine(comm, 1, 1).unwrap().all_to_all(&input, &output, &stream), pair);
        comm.status().unwrap();
    }
    let (comm, stream) = (&ranks[2], ranks[2].device().stream().unwrap());
    let refused = comm.send(&comm.device().upload(&[1]).unwrap(), 9, &stream);
    assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
    assert_error!(refused, "ranks 2 and 9");
    assert_eq!(rig.npu().statistics().sqes, 0);
}

/// Makes a kernel wait in `join` for a record that comes after `seconds`.
fn block_a_kernel(comm: &Communicator, seconds: u64) -> Result {
    let (device, stream, other) = (comm.device(), comm.device().stream()?, comm.device().stream()?);
    let (waiter, data) = (comm.threads().alloc(Engine::Aicpu, &[1])?[0], device.upload(&[7])?);
    let recorder = comm.threads().wrap(Engine::Cpu, &other, 0)?;
    let steps = [(Do::Wait, waiter.0, 0, 0), (Do::JoinAndLog, waiter.0, 0, 0)];
    script(comm, &[&data], &steps).launch(&stream)?;
    device.sleep(Duration::from_secs(seconds));
    comm.launch_context().record(recorder, waiter, NotifyIndex(0))?;
    stream.synchronize()
}

#[test]
fn the_watchdog_kills_the_scheduler_unless_its_limit_is_moved() {
    for (soc, limit) in [(Soc::A2, 28), (Soc::A3, 60), (Soc::A5, 28)] {
        let npu = machine(soc, 1).direct().into_npu();
        npu.refuse_call("aclrtSetOpExecuteTimeOut", 0);
        let (kernel, options) = (fixtures::script_kernel(), Options::default());
        let ranks = Communicator::create(&npu.runtime(), 1, &kernel, &options).unwrap();
        let killed = aicpu::run_ranks(ranks, |comm| {
            block_a_kernel(comm, limit - 1).unwrap();
            let killed = block_a_kernel(comm, limit + 1);
            assert_error!(Communicator::create(&npu.runtime(), 1, &kernel, &options), "has killed");
            killed
        });
        assert_error!(killed, &format!("ran for {limit} s, so the watchdog has killed"));
    }
}

on_both_backends! {
    fn a_kernel_may_block_for_as_long_as_the_communicators_timeout_allows(backend) {
        for soc in SOCS {
            let rig = machine(soc, 2).on(backend);
            rig.each_rank(|comm| block_a_kernel(comm, 1500));
            // Rank 0's AICPU waits for its operand for two hours.
            rig.run(&Options::default().timeout(Timeout::Never), |comm| {
                let (device, stream) = (comm.device(), comm.device().stream()?);
                let data = device.upload(&[u64::from(comm.rank()) + 3])?;
                device.sleep(Duration::from_secs(7200 * u64::from(comm.rank())));
                comm.all_reduce(&data, &data, ReduceOp::Prod, &stream)?;
                stream.synchronize()?;
                assert_eq!(data.to_vec()?, [12]);
                Ok(())
            }).unwrap();
        }
    }
}
