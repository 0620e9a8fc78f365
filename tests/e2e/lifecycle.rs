//! Creating, destroying, suspending and resuming communicators.

use std::time::Duration;

use aicpu::{Communicator, Engine, Error, Options, Soc, TransferOptions};

use crate::collectives::{Case, Kind, run_cases};
use crate::messages::send_checked;
use crate::rig::{Backend, Machine, SOCS, machine, pattern, scaled};
use crate::ub::over_ub;

#[test]
fn ten_thousand_communicators_leave_nothing_behind() {
    for soc in [Soc::A3, Soc::A5] {
        let rig = machine(soc, 2).direct();
        // Scaled twice, because an emulator is especially slow at mapping memory.
        for _ in 0..scaled(scaled(5000)) {
            rig.run(&Options::default(), |comm| {
                send_checked(comm, (0, 1), 1, TransferOptions::default())
            })
            .unwrap();
            assert_eq!(rig.npu().usage(), Default::default());
        }
    }
}

#[test]
fn a_creation_that_fails_half_way_leaves_nothing_behind() {
    let rig = machine(Soc::A3, 3).direct();
    for call in [
        "aclrtSetDevice",
        "aclrtMalloc",
        "aclrtBinaryLoadFromFile",
        "aclrtCreateNotify",
        "aclrtLaunchKernelWithConfig",
    ] {
        rig.npu().refuse_call(call, 2);
        assert_error!(
            Communicator::create(&rig.runtime, 3, &aicpu::standard_kernel(), &Options::default()),
            call
        );
        assert_eq!(rig.npu().usage(), Default::default(), "after {call}");
    }
    assert_error!(
        Communicator::create(&rig.runtime, 4, &aicpu::standard_kernel(), &Options::default()),
        "no device 3"
    );
    assert_error!(
        Communicator::create(&rig.runtime, 0, &aicpu::standard_kernel(), &Options::default()),
        "at least one rank"
    );
}

on_both_backends! {
    fn queued_work_outlives_its_buffers_and_its_communicator(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        let ranks = rig.create(&Options::default());
        let streams = Vec::from_iter(ranks.iter().map(|comm| comm.device().stream().unwrap()));
        let arrived = ranks[1].device().alloc::<i32>(9000).unwrap();
        ranks[0].send(&ranks[0].device().upload(&pattern(1, 9000)).unwrap(), 1, &streams[0]).unwrap();
        ranks[1].recv(&arrived, 0, &streams[1]).unwrap();
        drop(ranks);
        drop(streams);
        assert!(arrived.to_vec().unwrap() == pattern(1, 9000));
    }

    fn suspending_drops_stuck_work_and_resuming_starts_clean(backend) {
        // The C libraries have UB only in a process that has opted in.
        let ub = matches!(backend, Backend::Direct).then(|| over_ub(2));
        for machine in SOCS.map(|soc| machine(soc, 2)).into_iter().chain(ub) {
            let rig = Machine { depth: Some(8), ..machine }.on(backend);
            rig.run(&Options::default().staging_bytes(96), |comm| {
                let (device, stream) = (comm.device(), comm.device().stream()?);
                let (thread, data) = (comm.threads().alloc(Engine::Aicpu, &[1])?[0], device.upload(&pattern(0, 500))?);
                assert_error!(comm.resume(), "not suspended");
                for round in 0..2 {
                    // Nobody sends, so a notify is left set or the kernel spins on its full queue.
                    comm.recv(&data, 1 - comm.rank(), &stream)?;
                    device.sleep(Duration::from_millis(50 + 100 * u64::from(comm.rank())));
                    comm.suspend();
                    assert!(matches!(comm.barrier(&stream), Err(Error::Suspended { .. })));
                    assert!(round == 0 || matches!(stream.synchronize(), Err(Error::Suspended { .. })));
                    comm.resume()?;
                    send_checked(comm, (round, 1 - round), 300, TransferOptions::default().thread(thread))?;
                    run_cases(comm, &[Case::new(Kind::AllReduce, 40)]).and(stream.synchronize())?;
                }
                Ok(())
            }).unwrap();
        }
    }
}
