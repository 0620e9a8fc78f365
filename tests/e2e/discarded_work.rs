//! Work that was discarded fails whoever waits for it, and the watchdog polls for those who do not.

use std::time::Duration;

use aicpu::runtime::{DeviceId, Side, StreamHandle, code};
use aicpu::sim::Schedule;
use aicpu::{
    CauseKind, Communicator, Error, Join, Options, ReduceOp, Result, RootInfo, Soc, Stream,
    Timeout, foreign,
};

use crate::rig::{Machine, Rig, calls, diagnosis, machine};

const MOMENT: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3600);
const DEVICE: DeviceId = DeviceId(0);

fn no_timeout() -> Options {
    Options::default().timeout(Timeout::Never)
}

fn all_reduce(comm: &Communicator, stream: &Stream) -> Result {
    let data = comm.device().upload(&[1])?;
    comm.all_reduce(&data, &data, ReduceOp::Sum, stream)
}

/// Two ranks, and a stream of rank 0 with an all-reduce that rank 1 has not called.
fn stuck(ranks: Vec<Communicator>) -> (Communicator, Communicator, Stream) {
    let [own, peer] = ranks.try_into().unwrap();
    let stream = own.device().stream().unwrap();
    all_reduce(&own, &stream).unwrap();
    (own, peer, stream)
}

/// Two ranks that have joined as processes do.
fn joined(rig: &Rig) -> Vec<Communicator> {
    let root = &RootInfo::new().unwrap();
    let join = move |rank| {
        let (device, kernel) = (aicpu::Device::open(&rig.runtime, rank)?, aicpu::standard_kernel());
        Communicator::join(&device, Join::root_info(root, rank, 2), &kernel, &no_timeout())
    };
    std::thread::scope(|scope| {
        let threads = [0, 1].map(|rank| scope.spawn(move || join(rank)));
        threads.map(|thread| thread.join().unwrap().unwrap()).into()
    })
}

#[track_caller]
fn assert_absent<T>(result: Result<T>) {
    let report = diagnosis(result);
    assert_eq!((report.cause.kind, &report.cause.ranks[..]), (CauseKind::Absent, &[1][..]));
}

/// Returns the communicator's failure once it has one, and waits for no stream.
fn await_failure(comm: &Communicator, step: Duration) -> Result {
    (0..3000).try_for_each(|_| comm.status().map(|()| comm.device().sleep(step)))
}

/// Runs `body` on rank 0 with a stream that the program owns, as a C program or a framework does.
/// Rank 1 stays away for an hour.
fn with_programs_stream(rig: &Rig, body: impl Fn(&Communicator, &Stream, StreamHandle) + Sync) {
    rig.run(&Options::default(), |comm| {
        if comm.rank() == 1 {
            comm.device().sleep(HOUR);
            return Ok(());
        }
        let handle = calls(&rig.runtime).create_stream(DEVICE, Side::Host).unwrap();
        // SAFETY: the stream is ours. Tests that destroy it early check that this is noticed.
        #[allow(unsafe_code)]
        let stream = unsafe { foreign::stream(Box::new(()), comm.device(), handle) }?;
        all_reduce(comm, &stream)?;
        body(comm, &stream, handle);
        drop(stream);
        let _ = calls(&rig.runtime).destroy_stream(DEVICE, handle);
        Ok(())
    })
    .unwrap();
}

fn drop_and_then_wait(ranks: Vec<Communicator>) {
    let (own, peer, stream) = stuck(ranks);
    drop((peer, stream.clone(), own));
    assert_absent(stream.synchronize());
    stream.synchronize().unwrap();
}

#[test]
fn dropping_a_rank_that_has_joined_waits_for_its_work_and_keeps_the_error() {
    let rig = machine(Soc::A3, 2).direct();
    drop_and_then_wait(joined(&rig));
    // The checker does not see the order that the ranks' sockets give to a test of their link.
    assert_eq!(rig.into_npu().usage(), Default::default());
}

on_both_backends! {
    fn a_wait_after_the_communicator_was_dropped_names_the_rank_that_left(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        drop_and_then_wait(rig.create(&no_timeout()));
    }

    fn a_wait_after_a_resume_fails_unless_the_rank_has_started_again(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        rig.run(&no_timeout(), |comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            let (data, copy) = (device.upload(&[1])?, device.alloc(1)?);
            for (copies, retries) in [(false, false), (false, true), (true, true)] {
                comm.recv(&data, 1 - comm.rank(), &stream)?;
                if copies {
                    stream.copy(&copy, &data)?;
                }
                comm.suspend();
                comm.resume()?;
                if retries {
                    comm.barrier(&device.stream()?)?;
                }
                // Starting again says nothing about the program's own copy.
                let lost = matches!(stream.synchronize(), Err(Error::Suspended { .. }));
                assert_eq!(lost, copies || !retries);
                comm.barrier(&stream).and(stream.synchronize())?;
            }
            Ok(())
        }).unwrap();
    }

    fn a_program_that_only_reads_the_status_gets_its_error(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        let (own, peer, stream) = stuck(rig.create(&no_timeout()));
        drop(peer);
        assert_absent(await_failure(&own, MOMENT));
        assert_absent(stream.synchronize());
        drop((own, stream));

        // On the virtual clock, the half-hour timeout passes at once.
        assert_absent(rig.run(&Options::default(), |comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            if comm.rank() == 0 {
                let start = device.now();
                all_reduce(comm, &stream)?;
                let failure = await_failure(comm, Duration::from_secs(10));
                assert!(failure.is_err() && (1836..1900).contains(&(device.now() - start).as_secs()));
                return failure;
            }
            device.sleep(HOUR);
            Ok(())
        }));
    }

    fn the_runtimes_own_wait_fails_whether_it_starts_before_the_failure_or_after(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        for (delay, expected) in [(Duration::ZERO, code::STREAM_ABORTED), (HOUR * 2 / 3, code::KERNEL_FAILED)] {
            with_programs_stream(&rig, |comm, _, handle| {
                comm.device().sleep(delay);
                assert_eq!(calls(&rig.runtime).synchronize(DEVICE, handle, None).unwrap_err().code, expected);
                assert_absent(comm.status());
            });
        }
    }

    fn a_stream_that_the_program_aborts_or_destroys_fails_the_communicator(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        for destroys in [false, true] {
            with_programs_stream(&rig, |comm, _, handle| {
                comm.device().sleep(Duration::from_secs(5));
                match destroys {
                    true => calls(&rig.runtime).destroy_stream(DEVICE, handle).unwrap(),
                    false => calls(&rig.runtime).abort_stream(DEVICE, handle).unwrap(),
                }
                assert_error!(await_failure(comm, MOMENT), "rank 0 lost its queued work");
            });
        }
    }
}

#[test]
fn every_thread_that_waits_for_a_stream_gets_its_error() {
    let rig = machine(Soc::A3, 2).direct();
    let (own, _peer, stream) = stuck(rig.create(&no_timeout()));
    std::thread::scope(|scope| {
        let waits = [(); 3].map(|()| scope.spawn(|| stream.synchronize()));
        std::thread::sleep(MOMENT);
        own.abort("out of disk");
        for wait in waits {
            assert_error!(wait.join().unwrap(), "out of disk");
        }
    });
    // This thread starts to wait only after the others have got the error.
    assert_error!(stream.synchronize(), "out of disk");
    stream.synchronize().unwrap();
}

#[test]
fn a_failure_that_one_stream_reports_also_fails_the_others() {
    let rig = machine(Soc::A3, 2).direct();
    let (own, peer, first) = stuck(rig.create(&no_timeout()));
    let second = own.device().stream().unwrap();
    all_reduce(&own, &second).unwrap();
    drop(peer);
    assert_absent(second.synchronize());
    assert_absent(first.synchronize());
}

#[test]
fn a_healthy_communicator_fails_with_the_stream_that_it_shares() {
    let rig = machine(Soc::A3, 2).direct();
    let (own, _peer, stream) = stuck(rig.create(&no_timeout()));
    let (behind, later) = (rig.create(&no_timeout()), rig.create(&no_timeout()));
    all_reduce(&behind[0], &stream).unwrap();
    own.abort("out of disk");
    assert_error!(behind[1].status(), "rank 0 lost its queued work", "out of disk");

    // This operation would send the other ranks what the discarded ones never wrote.
    assert_error!(all_reduce(&later[0], &stream), "out of disk");
    assert_error!(stream.synchronize(), "out of disk");
    let other = later[1].device().stream().unwrap();
    all_reduce(&later[0], &stream).and(all_reduce(&later[1], &other)).unwrap();
    stream.synchronize().unwrap();
}

#[test]
fn a_wait_inside_another_call_leaves_the_error_for_the_stream() {
    let rig = machine(Soc::A3, 2).direct();
    let (own, peer, stream) = stuck(rig.create(&no_timeout()));
    let thread = own.threads().alloc(aicpu::Engine::Aicpu, &[1]).unwrap();
    drop(peer);
    assert_absent(own.threads().free(&thread));
    assert_absent(stream.synchronize());
}

#[test]
fn the_watchdog_changes_neither_a_seeded_schedule_nor_the_modelled_time() {
    // Rank 1 comes a minute late. Rank 0 waits for its stream, or leaves the polling to the watchdog.
    let run = |config: aicpu::sim::Config, sleeps: bool| {
        let times = Rig::new(config).run(&no_timeout(), |comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            let minute = Duration::from_secs(60);
            all_reduce(comm, &stream).and(stream.synchronize())?;
            device.sleep(minute * comm.rank());
            all_reduce(comm, &stream)?;
            device.sleep(minute * u32::from(sleeps && comm.rank() == 0));
            let start = device.now();
            stream.synchronize().map(|()| device.now() - start)
        });
        times.unwrap()[1]
    };
    let seeded = || run(Machine { seed: Some(5), ..machine(Soc::A3, 2) }.config(), true);
    assert_eq!([seeded(), seeded()], [seeded(); 2]);
    let lockstep = || machine(Soc::A3, 2).config().schedule(Schedule::Lockstep);
    assert_eq!(run(lockstep(), true), run(lockstep(), false));
}

#[test]
#[allow(unsafe_code)]
fn a_long_wait_does_not_take_canns_error_path() {
    let rig = machine(Soc::A3, 2).on(crate::rig::Backend::CLibraries);
    let path = std::env::current_exe().unwrap().with_file_name("libaicpu_capi.so");
    // SAFETY: the library is ours and already loaded, and the function takes nothing.
    let has_error = || unsafe {
        let library = libloading::Library::new(&path).unwrap();
        !library.get::<extern "C" fn() -> *const u8>("aclGetRecentErrMsg").unwrap()().is_null()
    };
    let errors = rig.run(&no_timeout(), |comm| {
        let stream = comm.device().stream()?;
        comm.device().sleep(MOMENT * 10 * comm.rank());
        // So many operations fill the stream, which makes the host wait for events too.
        (0..700).try_for_each(|_| comm.barrier(&stream))?;
        stream.synchronize().map(|()| has_error())
    });
    assert_eq!(errors.unwrap(), [false, false]);
}
