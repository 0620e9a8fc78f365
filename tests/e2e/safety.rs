//! A kernel without `unsafe` cannot make the device touch memory that it does not own.

use std::sync::atomic::{AtomicBool, Ordering};

use aicpu::{CauseKind, Engine, Options, Soc};
use script_kernel::Do;
use script_kernel::hazards::{Borrow, CachedCopy, CrossChannels, LoadWhole};

use crate::rig::{Rig, SOCS, Step, diagnosis, machine, pattern, scaled, script};

const FORK: [Step; 2] = [(Do::Record, 0, 1, 0), (Do::Wait, 1, 0, 0)];

on_both_backends! {
    fn a_thread_that_the_kernel_did_not_join_has_finished_when_the_stream_has(backend) {
        for soc in SOCS {
            machine(soc, 1).on(backend).each_rank(|comm| {
                let (device, stream) = (comm.device(), comm.device().stream()?);
                let allocated = comm.threads().alloc(Engine::Aicpu, &[1])?[0];
                for thread in [1, allocated.0] {
                    let (to, from) = (device.upload(&[0; 1 << 16])?, device.upload(&pattern(1, 1 << 16))?);
                    let fork = [(Do::Record, 0, thread, 0), (Do::Wait, thread, 0, 0)];
                    let steps = [&fork[..], &[(Do::Reduce, thread, 0, 1); 100]].concat();
                    script(comm, &[&to, &from], &steps).launch(&stream)?;
                    stream.synchronize()?;
                    let expected = pattern(1, 1 << 16).into_iter().map(|value| value.wrapping_mul(100));
                    assert!(to.to_vec()?.into_iter().eq(expected));
                }
                Ok(())
            });
        }
    }
}

#[test]
fn a_helper_that_is_stuck_for_ever_fails_the_launch() {
    let rig = machine(Soc::A3, 1).direct();
    let report = diagnosis(aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
        let stream = comm.device().stream()?;
        script(comm, &[], &[(Do::Wait, 1, 0, 0)]).launch(&stream).and(stream.synchronize())
    }));
    assert_eq!((report.cause.kind, &*report.waits[0].thread), (CauseKind::Timeout, "helper 1"));
}

#[test]
fn a_notify_that_an_earlier_launch_left_set_does_not_cut_a_join_short() {
    let rig = machine(Soc::A3, 1).direct();
    rig.each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (to, from) = (device.upload(&[0; 1 << 16])?, device.upload(&[1; 1 << 16])?);
        script(comm, &[], &[(Do::Record, 0, 0, 1)]).launch(&stream)?;
        let join = [(Do::Record, 1, 0, 1), (Do::Wait, 0, 1, 0)];
        let steps = [&FORK[..], &[(Do::Reduce, 1, 0, 1); 100], &join].concat();
        script(comm, &[&to, &from], &steps).launch(&stream).and(stream.synchronize())?;
        assert!(to.to_vec()? == [100; 1 << 16]);
        Ok(())
    });
    // The stray record is still a mistake, which the checker reports.
    assert_ne!(rig.into_npu().findings(), []);
}

#[test]
fn a_replay_does_not_use_a_buffer_that_has_been_freed() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let to = device.alloc(4)?;
        for value in 1..4 {
            let from = device.upload(&[value; 4])?;
            let args = CachedCopy { to: to.arg(), from: from.arg(), declared: 0 };
            comm.call(args).launch(&stream).and(stream.synchronize())?;
            assert_eq!(to.to_vec()?, [value; 4]);
        }
        Ok(())
    });
}

#[test]
fn a_replay_does_not_run_past_the_end_of_a_shorter_buffer() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let (to, whole) = (device.upload(&[0; 8])?, device.upload(&pattern(1, 8))?);
        for len in [8, 2] {
            to.write(&[0; 8])?;
            let from = whole.slice(..len)?;
            let args = CachedCopy { to: to.arg(), from: from.arg(), declared: 2 };
            comm.call(args).launch(&stream).and(stream.synchronize())?;
            assert_eq!(to.to_vec()?, [pattern(1, len), vec![0; 8 - len]].concat());
        }
        Ok(())
    });
}

#[test]
fn a_replay_does_not_record_the_notify_of_a_thread_that_has_been_freed() {
    machine(Soc::A3, 1).direct().each_rank(|comm| {
        let (device, stream) = (comm.device(), comm.device().stream()?);
        let buffers = [device.upload(&[0])?, device.upload(&[0])?];
        for _ in 0..2 {
            let thread = comm.threads().alloc(Engine::Aicpu, &[1])?;
            let steps = [(Do::Record, 0, thread[0].0, 0), (Do::Wait, thread[0].0, 0, 0)];
            let call = comm.call(script_kernel::Script { first_word: 0, cached: 1 });
            let call = call.words(crate::rig::words(&steps)).buffer(&buffers[0]);
            call.buffer(&buffers[1]).launch(&stream).and(stream.synchronize())?;
            comm.threads().free(&thread)?;
        }
        Ok(())
    });
}

#[test]
fn a_peers_memory_is_refused_on_the_channel_to_another_peer() {
    for how in 0..3 {
        let rig = machine(Soc::A3, 3).direct();
        let outcome = aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
            let (data, stream) = (comm.device().upload(&[1])?, comm.device().stream()?);
            if comm.rank() == 0 {
                comm.call(CrossChannels { data: data.arg(), how }).peers([1, 2]).launch(&stream)?;
            }
            stream.synchronize()
        });
        assert_error!(outcome, "memory of rank 2 was used with the channel to rank 1");
        assert_eq!(rig.npu().statistics().sqes, 0);
    }
}

#[test]
fn no_launch_sees_a_scope_that_a_panic_left_open() {
    let rig = machine(Soc::A3, 1).direct();
    let run = |panics| {
        aicpu::run_ranks(rig.create_scripted(&Options::default()), |comm| {
            let (seen, stream) = (comm.device().alloc(2)?, comm.device().stream()?);
            comm.call(Borrow { seen: seen.arg(), panics }).launch(&stream)?;
            stream.synchronize().and_then(|()| seen.to_vec())
        })
    };
    for _ in 0..2 {
        assert_eq!(diagnosis(run(true)).cause.kind, CauseKind::Panic);
        assert_eq!(run(false).unwrap(), [[0, 5]]);
    }
}

/// The program is racy, so the checker is off. The virtual NPU itself must not be.
#[test]
fn a_host_write_never_overlaps_a_kernels_load() {
    Rig::new(machine(Soc::A3, 1).config().check(false)).each_rank(|comm| {
        let (data, stream) = (comm.device().upload(&[0_u64; 2048])?, comm.device().stream()?);
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for value in (1..).take_while(|_| !done.load(Ordering::Relaxed)) {
                    data.write(&[value; 2048]).unwrap();
                }
            });
            let args = LoadWhole { data: data.arg(), times: scaled(20_000) };
            let outcome = comm.call(args).launch(&stream).and(stream.synchronize());
            done.store(true, Ordering::Relaxed);
            outcome
        })
    });
}
