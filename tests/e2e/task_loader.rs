//! The parallel task loader, and the all-to-all that uses it.

use std::collections::HashSet;
use std::sync::Mutex;

use aicpu::{
    CauseKind, Communicator, Engine, Error, LoaderTask, NotifyIndex, Options, Result, Soc,
    StagedAllToAll, TaskLoader, Timeout,
};
use proptest::prelude::*;

use crate::rig::{Machine, Rig, SOCS, diagnosis, machine, pattern, seeded};

fn exchange(comm: &Communicator, block: usize, ways: &[bool]) -> Result {
    let (device, rank, ranks, stream) =
        (comm.device(), comm.rank(), comm.ranks(), comm.device().stream()?);
    let mut all_to_all = StagedAllToAll::new(comm, &stream)?;
    let mut results = Vec::new();
    for (round, &parallel) in (0..).zip(ways) {
        let content = |from: u32, to: u32| pattern(round * 10_000 + from * 100 + to, block);
        let input = device.upload(&Vec::from_iter((0..ranks).flat_map(|to| content(rank, to))))?;
        let output = device.alloc(input.len())?;
        if parallel {
            all_to_all.run(&input, &output)
        } else {
            all_to_all.run_serially(&input, &output)
        }?;
        // An operator in between shares the staging buffer.
        comm.all_reduce(&device.upload(&[1])?, &device.alloc(1)?, aicpu::ReduceOp::Sum, &stream)?;
        results.push((output, Vec::from_iter((0..ranks).flat_map(|from| content(from, rank)))));
    }
    stream.synchronize()?;
    results
        .iter()
        .try_for_each(|(output, expected)| output.to_vec().map(|got| assert!(got == *expected)))
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn a_staged_all_to_all_is_right_however_it_is_issued(
        (soc, ranks, seed) in (0..3_usize, 1..11_u32, prop::option::of(any::<u64>())),
        (block, staging) in (0..150_usize, 120..2000_u64),
        ways in prop::collection::vec(any::<bool>(), 1..4),
    ) {
        let rig = Machine { seed, ..machine(SOCS[soc], ranks) }.direct();
        rig.run(&Options::default().staging_bytes(staging), |comm| exchange(comm, block, &ways)).unwrap();
    }
}

on_both_backends! {
    fn a_staged_all_to_all_may_have_more_tasks_than_a_stream_holds(backend) {
        machine(Soc::A3, 3).on(backend).run(&Options::default().staging_bytes(48), |comm| exchange(comm, 3000, &[true, false])).unwrap();
    }

    fn a_worker_writes_to_a_peer(backend) {
        machine(Soc::A5, 2).on(backend).each_rank(|comm| {
            let (thread, mut loader) = (comm.threads().alloc(Engine::Cpu, &[0])?[0], TaskLoader::new(comm));
            let (own, arrived) = (comm.device().upload(&[comm.rank() as u8 + 1; 3])?, comm.device().alloc(5)?);
            loader.prepare(&[thread], &[1 - comm.rank()])?;
            let tasks = [
                LoaderTask::TxAsync { link: 0, ranges: vec![(64, own.slice(..2)?), (66, own)] },
                LoaderTask::TxDataSignal { link: 0 },
                LoaderTask::RxDataSignal { link: 0 },
                LoaderTask::Copy { destination: arrived.clone(), source: loader.staging().slice(64..69)? },
            ];
            tasks.into_iter().try_for_each(|task| loader.push(thread, task))?;
            loader.start().and(loader.wait()).and(comm.threads().stream(thread)?.synchronize())?;
            assert_eq!(arrived.to_vec()?, [2 - comm.rank() as u8; 5]);
            // The peer's last task records this rank's notify, which must still exist then.
            let stream = comm.threads().stream(thread)?;
            comm.barrier(&stream).and(stream.synchronize())
        });
    }
}

#[test]
fn a_staged_all_to_all_that_cannot_finish_says_why_in_time() {
    // A host stream goes on after a wait has run out, which the checker would rightly report.
    let run =
        |timeout, prepare: &dyn Fn(&Rig), rank_2: &(dyn Fn(&Communicator) -> Result + Sync)| {
            let rig = Rig::new(machine(Soc::A3, 3).config().check(false));
            let ranks = rig.create(&Options::default().staging_bytes(48).timeout(timeout));
            prepare(&rig);
            let report = aicpu::run_ranks(ranks, |comm| {
                let start = comm.device().now();
                let outcome =
                    if comm.rank() == 2 { rank_2(comm) } else { exchange(comm, 3000, &[true]) };
                assert!(comm.rank() == 2 || (comm.device().now() - start).as_secs() < 110);
                outcome
            });
            let cause = diagnosis(report).cause;
            (cause.kind, cause.ranks)
        };
    let sleep = |comm: &Communicator| {
        comm.device().sleep(std::time::Duration::from_secs(1000));
        Ok(())
    };
    let join_in = |comm: &Communicator| exchange(comm, 3000, &[true]);
    assert_eq!(run(Timeout::seconds(100), &|_| (), &sleep), (CauseKind::Absent, vec![2]));
    assert_eq!(run(Timeout::Never, &|_| (), &|_| Ok(())), (CauseKind::Absent, vec![2]));
    assert_eq!(
        run(Timeout::Never, &|rig| rig.npu().break_link(0, 2), &join_in),
        (CauseKind::Link, vec![0, 2])
    );
    assert_eq!(
        run(Timeout::Never, &|rig| rig.npu().refuse_call("aclrtRecordNotify", 0), &join_in).0,
        CauseKind::Runtime
    );
}

#[test]
fn p5_the_pool_only_grows_and_the_profiler_gets_each_rounds_workers() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (threads, reports) =
            (comm.threads().alloc(Engine::Cpu, &[0; 4])?, Mutex::new(Vec::new()));
        let mut loader = TaskLoader::new(comm);
        loader.start().and(loader.wait()).and(loader.clear())?;
        loader.set_profiler(|ids| {
            let names = ids
                .iter()
                .map(|id| std::fs::read_to_string(format!("/proc/self/task/{id}/comm")).unwrap());
            assert!(names.into_iter().all(|name| name == "aicpu-loader\n"));
            reports.lock().unwrap().push(ids.to_vec());
            Err(Error::Invalid("a profiler's failure stops nothing".into()))
        });
        for (streams, pool) in [(3, 3), (1, 3), (4, 4)] {
            loader
                .prepare(&threads[..streams], &[])
                .and(loader.start())
                .and(loader.wait())
                .and(loader.clear())?;
            assert_eq!(loader.workers(), pool);
        }
        drop(loader);
        let reports = reports.into_inner().unwrap();
        assert_eq!(
            (HashSet::<&u32>::from_iter(&reports[2]).len(), &reports[0][..], &reports[1][..]),
            (4, &reports[2][..3], &reports[2][..1])
        );
        Ok(())
    });
}

#[test]
fn p1_p4_every_worker_finishes_the_first_error_is_given_and_nothing_is_left_over() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (device, threads, mut loader) =
            (comm.device(), comm.threads().alloc(Engine::Cpu, &[0; 3])?, TaskLoader::new(comm));
        let (ones, marks) = (device.upload(&[1_u8])?, device.upload(&[0_u8; 1502])?);
        let mark = |place: usize| {
            Ok::<_, Error>(LoaderTask::Copy {
                destination: marks.slice(place..)?,
                source: ones.clone(),
            })
        };
        loader.prepare(&threads, &[])?;
        loader
            .push(threads[0], LoaderTask::TxAck { link: 7 })
            .and(loader.push(threads[0], mark(0)?))?;
        loader
            .push(threads[1], LoaderTask::RxAck { link: 8 })
            .and(loader.push(threads[1], mark(1)?))?;
        (2..1502).try_for_each(|place| loader.push(threads[2], mark(place)?))?;
        assert_error!(loader.start().and(loader.wait()), "no link 7");

        comm.threads().stream(threads[2])?.synchronize()?;
        assert_eq!(marks.slice(2..)?.to_vec()?, [1; 1500], "the last worker had issued everything");
        loader.start().and(loader.wait())?;
        threads.iter().try_for_each(|&thread| comm.threads().stream(thread)?.synchronize())?;
        assert_eq!(marks.slice(..2)?.to_vec()?, [0; 2], "what followed an error is gone");
        Ok(())
    });
}

#[test]
fn p4_a_wait_keeps_its_timeout() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (thread, mut loader) =
            (comm.threads().alloc(Engine::Cpu, &[1])?[0], TaskLoader::new(comm));
        loader.prepare(&[thread], &[]).and(loader.push(
            thread,
            LoaderTask::Wait { index: NotifyIndex(0), timeout: Timeout::seconds(42) },
        ))?;
        loader.start().and(loader.wait())?;
        assert_error!(comm.threads().stream(thread)?.synchronize(), "within 42 s");
        Ok(())
    });
}

#[test]
fn p2_p3_misuse_and_a_worker_that_cannot_bind_change_nothing() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let (threads, mut loader) =
            (comm.threads().alloc(Engine::Cpu, &[0; 3])?, TaskLoader::new(comm));
        let bytes = comm.device().upload(&[0_u8; 8])?;
        loader.prepare(&threads[..1], &[])?;
        assert_error!(loader.wait(), "not been started");
        rig.npu().refuse_call("aclrtSetDevice", 1);
        assert_error!(loader.prepare(&threads, &[]), "aclrtSetDevice");
        assert_error!(loader.prepare(&[threads[0]; 2], &[]), "twice");
        assert_error!(
            loader.prepare(&comm.threads().alloc(Engine::Aicpu, &[0])?, &[]),
            "only a kernel"
        );
        assert_error!(loader.push(threads[1], LoaderTask::TxAck { link: 0 }), "not prepared");
        assert_error!(
            loader.push(
                threads[0],
                LoaderTask::Copy { destination: bytes.slice(..3)?, source: bytes.slice(4..)? }
            ),
            "4 bytes cannot be copied into 3"
        );
        assert_eq!(loader.workers(), 1);

        loader.start()?;
        assert_error!(loader.start(), "middle of a round");
        assert_error!(loader.prepare(&threads, &[]), "middle of a round");
        loader.wait()
    });
}
