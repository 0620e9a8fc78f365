//! Ranks that join a job from separate processes. Here a process is a thread with its own
//! connection to the virtual NPU, which treats it as a process: its addresses mean nothing to the
//! others, and they need its permission to import its keys.

use std::io::{BufRead, BufReader, Write};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use aicpu::runtime::wire::Address;
use aicpu::runtime::{Calls, DeviceId, Importer, Runtime, Side, StreamTask};
use aicpu::sim::{Server, Usage};
use aicpu::{
    CauseKind, Collective, Communicator, Device, Join, Mc2, Options, Protocol, ReduceOp, Result,
    RootInfo, Soc, StagedAllToAll, Timeout, TransferOptions,
};
use script_kernel::Do;

use crate::channel_notifies::swap_with;
use crate::experts::Case;
use crate::mc2_server::run_collective;
use crate::rig::{Backend, Machine, Rig, SOCS, calls, diagnosis, machine, pattern, script};
use crate::ub::over_ub;
use crate::windows::scatter_and_gather;

// The server is dropped first, and waits until the processes' resources have been released.
struct Job {
    server: Server,
    rig: Rig,
}

fn job(soc: Soc, devices: u32) -> Job {
    job_on(machine(soc, devices))
}

fn job_on(machine: Machine) -> Job {
    let rig = machine.direct();
    Job { server: rig.npu().serve().unwrap(), rig }
}

/// Runs `body` on `count` threads at once, and returns their results in order.
pub fn on_threads<T: Send>(count: u32, body: impl Fn(u32) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let body = &body;
        let threads = Vec::from_iter((0..count).map(|number| scope.spawn(move || body(number))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn join(runtime: &Runtime, device: u32, join: Join, options: &Options) -> Result<Communicator> {
    Communicator::join(&Device::open(runtime, device)?, join, &fixtures::script_kernel(), options)
}

fn importer(runtime: &dyn Calls) -> Importer {
    Importer { process: runtime.process_id(DeviceId(0)).unwrap(), pod_device: None }
}

fn small() -> Options {
    Options::default().staging_bytes(1024).timeout(Timeout::Never)
}

impl Job {
    fn process(&self) -> Runtime {
        aicpu::sim::connect(&self.server.address(), None).unwrap()
    }

    /// Rank `r` is on device `r`, in process `processes[r]`.
    fn run<T: Send>(
        &self,
        processes: &[usize],
        options: &Options,
        body: impl Fn(&Communicator) -> Result<T> + Sync,
    ) -> Vec<Result<T>> {
        let runtimes = Vec::from_iter(processes.iter().map(|_| self.process()));
        let (root, ranks) = (RootInfo::new().unwrap(), processes.len() as u32);
        on_threads(ranks, |rank| {
            let runtime = &runtimes[processes[rank as usize]];
            body(&join(runtime, rank, Join::root_info(&root, rank, ranks), options)?)
        })
    }

    /// Runs a job that must fail, with the same diagnosis on every rank that fails. The checker's
    /// findings are ignored, since a failed job leaves unfinished work.
    fn failure(
        self,
        options: &Options,
        body: impl Fn(&Communicator) -> Result + Sync,
    ) -> aicpu::Diagnosis {
        let mut errors =
            self.run(&[0, 1, 2], options, body).into_iter().filter(Result::is_err).map(diagnosis);
        let first = errors.next().expect("some rank fails");
        errors.for_each(|other| assert_eq!(other, first));
        drop(self.server);
        assert_eq!(self.rig.into_npu().usage(), Usage::default());
        first
    }
}

fn sum_of(ranks: impl Iterator<Item = u32>, len: usize) -> Vec<i32> {
    let add = |sum: Vec<i32>, rank| {
        sum.iter().zip(pattern(rank, len)).map(|(a, b)| a.wrapping_add(b)).collect()
    };
    ranks.fold(vec![0; len], add)
}

fn all_reduce(comm: &Communicator, salt: u32, len: usize) -> Result<Vec<i32>> {
    let (data, stream) = (comm.device().upload(&pattern(salt, len))?, comm.device().stream()?);
    let output = comm.device().alloc(len + 3)?.slice(3..)?;
    comm.all_reduce(&data, &output, ReduceOp::Sum, &stream).and(stream.synchronize())?;
    output.to_vec()
}

fn every_kind_of_operation(comm: &Communicator) -> Result {
    let (device, rank, stream) = (comm.device(), comm.rank(), comm.device().stream()?);
    assert_eq!(all_reduce(comm, rank, 1000)?, sum_of(0..4, 1000));
    for protocol in [Protocol::OpBase, Protocol::Offload] {
        let data = device.upload(&pattern(rank, 900))?.slice(100..)?;
        let options = TransferOptions::default().protocol(protocol);
        match rank {
            0 | 1 => comm.send_with(&data, 3 - rank, options, &stream)?,
            _ => comm.recv_with(&data, 3 - rank, options, &stream)?,
        }
        stream.synchronize()?;
        assert_eq!(data.to_vec()?, pattern(rank.min(3 - rank), 900)[100..]);
    }
    let input = device.upload(&[0, 1, 2, 3].map(|to| 10 * rank + to))?;
    let (staged, paced, mc2) = (device.alloc(4)?, device.alloc(4)?, Mc2::fine(comm, 1, 4)?);
    StagedAllToAll::new(comm, &stream)?.run(&input, &staged)?;
    mc2.all_to_all(&input, &paced, &stream)?;
    mc2.commit(&device.stream()?).and(mc2.finish()).and(stream.synchronize())?;
    assert_eq!([staged.to_vec()?, paced.to_vec()?], [[0, 1, 2, 3].map(|from| 10 * from + rank); 2]);

    scatter_and_gather(comm)?;
    Case::random(0, &[9, 0, 4, 20]).run(comm)?;
    comm.mc2_context(4096)?;
    run_collective(comm, Collective::AllToAll, 10)?;

    let members = [2 + rank % 2, rank % 2];
    let half = comm.split(&members)?;
    assert_eq!(
        (half.rank(), all_reduce(&half, rank, 10)?),
        (1 - rank / 2, sum_of(members.into_iter(), 10))
    );
    Ok(())
}

#[test]
fn operations_work_on_every_chip_for_any_placement_of_ranks_in_processes() {
    for (machine, processes, offload) in [
        (machine(Soc::A2, 4), [0, 1, 2, 3], false),
        (machine(Soc::A3, 4), [0, 0, 1, 1], true),
        (machine(Soc::A5, 4), [0, 1, 1, 0], true),
        (over_ub(4), [0, 1, 1, 2], true),
    ] {
        let results =
            job_on(machine).run(&processes, &small().offload(offload), every_kind_of_operation);
        results.into_iter().for_each(|result| result.unwrap());
    }
}

on_both_backends! {
    fn threads_of_one_process_join_and_are_dropped_one_after_the_other(backend) {
        for soc in SOCS {
            let (rig, root) = (machine(soc, 2).on(backend), RootInfo::new().unwrap());
            let ranks = on_threads(2, |rank| {
                let comm = join(&rig.runtime, rank, Join::root_info(&root, rank, 2), &small()).unwrap();
                assert_eq!(all_reduce(&comm, rank, 500).unwrap(), sum_of(0..2, 500));
                comm
            });
            drop(ranks);
        }
    }
}

#[test]
fn the_cann_back_end_exports_and_imports_memory_from_inside_a_page() {
    let rig = machine(Soc::A3, 1).on(Backend::CLibraries);
    let (device, runtime, id) =
        (Device::open(&rig.runtime, 0).unwrap(), calls(&rig.runtime), DeviceId(0));
    let (source, copy) =
        (device.upload(&pattern(1, 2000)).unwrap(), device.alloc::<i32>(10).unwrap());
    let memory = runtime.export_memory(id, source.address() + 4400, 40).unwrap();
    runtime.allow_memory(id, &memory.key, importer(&*runtime)).unwrap();
    let source = runtime.import_memory(id, &memory.key).unwrap() + memory.offset;
    let stream = runtime.create_stream(id, Side::Host).unwrap();
    let task = StreamTask::Copy { destination: copy.address(), source, bytes: 40, reduce: None };
    runtime.enqueue(id, stream, task).and(runtime.synchronize(id, stream, None)).unwrap();
    assert_eq!(copy.to_vec().unwrap(), pattern(1, 2000)[1100..1110]);
    runtime.destroy_stream(id, stream).unwrap();
    assert_eq!(
        [(); 3].map(|()| runtime.close_memory(id, &memory.key).is_ok()),
        [true, true, false]
    );
}

#[test]
fn a_process_reaches_only_what_it_was_allowed_to_import_and_its_end_frees_all() {
    let (job, id) = (job(Soc::A3, 1), DeviceId(0));
    let [owner, other] = [(); 2].map(|()| calls(&job.process()));
    let _ = [&owner, &other].map(|runtime| runtime.open_device(id).unwrap());
    let [secret, own] = [&owner, &other].map(|runtime| runtime.allocate(id, 8).unwrap());
    let stream = other.create_stream(id, Side::Host).unwrap();
    let copy = |source| {
        other.enqueue(
            id,
            stream,
            StreamTask::Copy { destination: own, source, bytes: 8, reduce: None },
        )?;
        other.synchronize(id, stream, None)
    };
    assert_error!(copy(secret), "no process shares");
    assert_error!(other.download(id, secret, &mut [0; 8]), "not inside an allocation");
    let key = owner.export_memory(id, secret, 8).unwrap().key;
    let notify = owner.create_notify(id, Side::Host).unwrap();
    assert_error!(other.import_memory(id, &key), "allow-list");
    assert_error!(
        other.import_notify(id, &owner.export_notify(id, notify).unwrap(), Side::Host),
        "allow-list"
    );
    owner.allow_memory(id, &key, importer(&*other)).unwrap();
    let imported = other.import_memory(id, &key).unwrap();
    owner.free(id, secret).unwrap();
    assert_error!(copy(imported), "no process shares");
}

#[test]
fn failures_are_diagnosed_across_processes() {
    let exchange = |comm: &Communicator| {
        let (data, stream) = (comm.device().upload(&[1])?, comm.device().stream()?);
        comm.send(&data, (comm.rank() + 1) % 3, &stream).and(stream.synchronize())
    };
    let report = job(Soc::A3, 3).failure(&small(), exchange);
    assert_eq!((report.cause.kind, report.waits.len()), (CauseKind::Deadlock, 3), "{report}");
    assert!(report.waits.iter().all(|wait| wait.location.is_some()), "{report}");

    let report = job(Soc::A5, 3)
        .failure(&small(), |comm| all_reduce(comm, 0, 8 + usize::from(comm.rank() == 1)).map(drop));
    assert_eq!((report.cause.field.as_deref(), &report.cause.ranks[..]), (Some("count"), &[1][..]));

    let report = job(Soc::A3, 3).failure(&small(), |comm| match comm.rank() {
        2 => Ok(()),
        _ => all_reduce(comm, 0, 8).map(drop),
    });
    assert_eq!((report.cause.kind, report.cause.ranks), (CauseKind::Absent, vec![2]));

    let report = job(Soc::A3, 3).failure(&small(), |comm| {
        let stream = comm.device().stream()?;
        match comm.rank() {
            1 => {
                script(comm, &[], &[(Do::Fail, 0, 17, 0)]).launch(&stream).and(stream.synchronize())
            }
            _ => comm.barrier(&stream).and(stream.synchronize()),
        }
    });
    assert_eq!((report.cause.kind, report.cause.ranks), (CauseKind::Kernel, vec![1]));

    let cut = job(Soc::A3, 3);
    cut.rig.npu().break_link(1, 2);
    let report = cut.failure(&small(), |comm| all_reduce(comm, 0, 8).map(drop));
    assert_eq!((report.cause.kind, report.cause.ranks), (CauseKind::Link, vec![1, 2]));
}

#[test]
fn ranks_of_several_processes_add_notifies_to_a_channel() {
    for machine in SOCS.map(|soc| machine(soc, 2)).into_iter().chain([over_ub(2)]) {
        let grow = |comm: &Communicator| swap_with(comm, 6).and_then(|()| swap_with(comm, 64));
        job_on(machine).run(&[0, 1], &small(), grow).into_iter().for_each(Result::unwrap);
    }
}

#[test]
fn ranks_of_several_processes_suspend_and_resume() {
    for machine in [machine(Soc::A3, 2), over_ub(2)] {
        let results = job_on(machine).run(&[0, 1], &small(), |comm| {
            comm.suspend();
            comm.resume().and_then(|()| all_reduce(comm, comm.rank(), 10))
        });
        results.into_iter().for_each(|result| assert_eq!(result.unwrap(), sum_of(0..2, 10)));
    }
}

#[test]
fn every_rank_gets_the_reason_when_joining_fails() {
    let job = job(Soc::A3, 4);
    // Each caller's rank, rank count and device.
    for (callers, reason) in [
        (&[(0, 4, 0), (2, 4, 2)][..], "ranks 1, 3 did not join within 2s"),
        (&[(0, 3, 0), (1, 3, 2), (2, 3, 2)], "ranks 1 and 2 are both on device 2"),
        (&[(1, 2, 0), (1, 2, 1)], "two callers join as rank 1"),
        (&[(0, 2, 0), (1, 3, 1)], "of 2 ranks, but rank 1 one of 3"),
        (&[(2, 2, 0)], "there is no rank 2 among 2"),
        (&[(0, 1 << 20, 0)], "the limit is 1024"),
    ] {
        let (root, options) =
            (RootInfo::new().unwrap(), small().connect_timeout(Duration::from_secs(2)));
        on_threads(callers.len() as u32, |caller| {
            let (rank, ranks, device) = callers[caller as usize];
            assert_error!(
                join(&job.process(), device, Join::root_info(&root, rank, ranks), &options),
                reason
            );
        });
    }
    let root = RootInfo::new().unwrap();
    on_threads(2, |rank| {
        let own = machine(Soc::A3, 2).direct();
        assert_error!(
            join(&own.runtime, rank, Join::root_info(&root, rank, 2), &small()),
            "aicpu launch"
        );
    });
    assert_error!(
        join(&job.process(), 0, Join::root_info(&root, 0, 2), &small()),
        "serves one communicator"
    );
    assert_error!("aicpu-root-1,nowhere,x".parse::<RootInfo>(), "not the root info");
}

#[test]
fn the_rendezvous_is_local_requires_the_token_and_limits_message_sizes() {
    let (job, root) = (job(Soc::A3, 1), RootInfo::new().unwrap());
    let text = root.to_string();
    let address = Address::parse(text.split(',').nth(1).unwrap()).unwrap();
    assert!(matches!(address, Address::Local(_)) && text.len() <= RootInfo::MAX_BYTES);
    assert!(!format!("{root:?}").contains(text.rsplit(',').next().unwrap()));
    for wrong in [format!("{text}0"), text[..text.len() - 32].into()] {
        let forged = Join::root_info(&wrong.parse().unwrap(), 0, 1);
        assert_error!(join(&job.process(), 0, forged, &small()), "the token is not this job's");
    }
    let connect = || address.connect(Duration::MAX).unwrap();
    let (_silent, mut endless, mut junk) = (connect(), connect(), connect());
    assert!((0..64).any(|_| endless.write_all(&[b' '; 1 << 20]).is_err()));
    junk.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    assert!(BufReader::new(junk).lines().next().unwrap().unwrap().contains("Refused"));

    let saved = format!("\u{feff}{text}\r\n").parse().unwrap();
    let comm = join(&job.process(), 0, Join::root_info(&saved, 0, 1), &small()).unwrap();
    assert_eq!(all_reduce(&comm, 5, 4).unwrap(), pattern(5, 4));
}

#[test]
fn ranks_can_join_through_the_programs_own_broadcast() {
    let (job, board, both) = (job(Soc::A3, 2), Mutex::new(Vec::new()), Barrier::new(2));
    on_threads(2, |rank| {
        let broadcast = |bytes: &mut [u8]| {
            if rank == 0 {
                *board.lock().unwrap() = bytes.to_vec();
            }
            both.wait();
            bytes.copy_from_slice(&board.lock().unwrap());
            Ok::<(), String>(())
        };
        let comm =
            join(&job.process(), rank, Join::exchange(rank, 2, broadcast).unwrap(), &small())
                .unwrap();
        assert_eq!(all_reduce(&comm, rank, 4).unwrap(), sum_of(0..2, 4));
    });
    assert_error!(Join::exchange(1, 2, |_| Err("no MPI")), "no MPI");
}

#[test]
fn a_stray_record_is_found_in_a_process_that_has_closed_the_communicator() {
    let report = job(Soc::A3, 3).failure(&small(), crate::kernel_mistakes::signal_the_wrong_peer);
    crate::kernel_mistakes::assert_wrong_peer(&report);
}
