//! Each way in which a job can hang, and the diagnosis that it gets.

use std::time::Duration;

use aicpu::{
    CauseKind, Communicator, Diagnosis, Error, Mc2, Options, ReduceOp, Result, Soc, Timeout,
    TransferOptions,
};
use script_kernel::Do;

use crate::collectives::{Case, Kind, run_cases};
use crate::messages::send_checked;
use crate::rig::{Machine, Rig, SOCS, diagnosis, machine, script};

const HOUR: Duration = Duration::from_secs(3600);

pub fn no_timeout() -> Options {
    Options::default().timeout(Timeout::Never)
}

pub fn all_reduce(comm: &Communicator) -> Result {
    run_cases(comm, &[Case::new(Kind::AllReduce, 100)])
}

/// Runs `body` and returns its diagnosis. Every rank that fails must get the same one, and get it
/// again from its next call. A new communicator on the same devices must then work.
#[track_caller]
pub fn failure(
    rig: &Rig,
    options: &Options,
    body: impl Fn(&Communicator) -> Result + Sync,
) -> Diagnosis {
    let reports = aicpu::run_ranks(rig.create_scripted(options), |comm| {
        let Err(first) = body(comm) else { return Ok::<_, Error>(None) };
        let (before, later) =
            (comm.device().now(), diagnosis(comm.barrier(&comm.device().stream()?)));
        assert_eq!((first.diagnosis(), comm.device().now()), (Some(&later), before), "{first}");
        Ok(Some(later))
    });
    let reports = Vec::from_iter(reports.unwrap().into_iter().flatten());
    assert!(
        !reports.is_empty() && reports.iter().all(|report| *report == reports[0]),
        "{reports:?}"
    );
    if reports[0].cause.kind != CauseKind::Link {
        rig.run(&Options::default(), all_reduce).unwrap();
    }
    reports[0].clone()
}

#[track_caller]
pub fn assert_cause(report: &Diagnosis, kind: CauseKind, ranks: &[u32]) {
    assert_eq!((report.cause.kind, &report.cause.ranks[..]), (kind, ranks), "{report}");
}

fn stay_absent(comm: &Communicator) -> Result {
    comm.device().sleep(HOUR);
    Ok(())
}

on_both_backends! {
    fn a_rank_that_never_calls_is_named_with_the_notify_and_the_line(backend) {
        for soc in SOCS {
            let report = failure(&machine(soc, 4).on(backend), &Options::default(), |comm| {
                all_reduce(comm)?;
                if comm.rank() == 2 { stay_absent(comm) } else { all_reduce(comm) }
            });
            assert_cause(&report, CauseKind::Absent, &[2]);
            assert_eq!(report.waits.len(), 3);
            for wait in &report.waits {
                assert_eq!((&*wait.operation, wait.sequence, wait.peer, wait.timed_out_after), ("AllReduce", 2, Some(2), Some(1836)));
                assert_eq!(wait.thread, format!("helper {}", (6 - wait.rank) % 4), "each peer has a thread");
                assert!(wait.to_string().contains(&format!("notify {} (ACK) from rank 2", wait.notify.unwrap())), "{wait}");
                let (file, line) = wait.location.as_ref().unwrap().rsplit_once(':').unwrap();
                let source = std::fs::read_to_string(file.replace("aicpu-kernel", concat!(env!("CARGO_MANIFEST_DIR"), "/kernel"))).unwrap();
                assert!(source.lines().nth(line.parse::<usize>().unwrap() - 1).unwrap().contains("wait_peer"), "{wait}");
            }
        }
    }

    fn a_late_rank_passes_without_a_timeout_and_a_timeout_fires_on_time(backend) {
        let rig = machine(Soc::A3, 2).on(backend);
        let late = |comm: &Communicator| {
            comm.device().sleep(2 * HOUR * comm.rank());
            all_reduce(comm)
        };
        rig.run(&no_timeout(), late).unwrap();
        for seconds in [30, 7199] {
            let report = failure(&rig, &Options::default().timeout(Timeout::seconds(seconds)), |comm| {
                let (start, outcome) = (comm.device().now(), late(comm));
                let waited = (comm.device().now() - start).as_secs_f64() / f64::from(seconds);
                assert!(comm.rank() == 1 || (1.0..1.04).contains(&waited), "it failed after {waited} of its timeout");
                outcome
            });
            assert_cause(&report, CauseKind::Absent, &[1]);
            assert_eq!(report.waits[0].timed_out_after, Some(seconds));
        }
    }

    fn a_chain_is_followed_from_the_main_thread_through_a_helper_to_the_peer(backend) {
        let report = failure(&machine(Soc::A5, 3).on(backend), &Options::default(), |comm| {
            let stream = comm.device().stream()?;
            let steps: &[_] = match comm.rank() {
                0 => &[(Do::Wait, 0, 3, 0), (Do::WaitPeer, 2, 1, 0), (Do::Record, 2, 0, 3)],
                1 => &[(Do::WaitPeer, 0, 2, 1), (Do::RecordPeer, 0, 0, 0)],
                _ => return stay_absent(comm),
            };
            comm.device().sleep(Duration::from_secs(100) * comm.rank());
            script(comm, &[], steps).launch(&stream).and(stream.synchronize())
        });
        assert_cause(&report, CauseKind::Absent, &[2]);
        let chain = Vec::from_iter(report.waits.iter().map(|wait| (wait.rank, &*wait.thread, wait.peer)));
        assert_eq!(chain, [(0, "main", None), (0, "helper 2", Some(1)), (1, "main", Some(2))]);
        assert!(report.waits[0].awaits.ends_with("from helper 2"));
    }

    fn two_ranks_that_both_send_first_deadlock_unless_grouped(backend) {
        for (soc, options) in [(Soc::A3, no_timeout()), (Soc::A5, Options::default()), (Soc::A3, Options::default().timeout(Timeout::seconds(1)))] {
            let rig = machine(soc, 2).on(backend);
            let swap = |comm: &Communicator, grouped: bool| {
                let (device, stream, peer, mut group) = (comm.device(), comm.device().stream()?, 1 - comm.rank(), comm.group());
                let (own, other, start) = (device.upload(&[comm.rank()])?, device.alloc::<u32>(1)?, device.now());
                match grouped {
                    true => group.send(&own, peer).and(group.recv(&other, peer)).and(group.launch(&stream))?,
                    false => comm.send(&own, peer, &stream).and(comm.recv(&other, peer, &stream))?,
                }
                let outcome = stream.synchronize();
                assert!(device.now() - start < Duration::from_secs(3), "a cycle needs no timeout to be seen");
                outcome.and_then(|()| other.to_vec()).map(|got| assert_eq!(got, [peer]))
            };
            let report = failure(&rig, &options, |comm| swap(comm, false));
            assert_cause(&report, CauseKind::Deadlock, &[0, 1]);
            assert!(report.cause.message.contains("rank 0 main (Send to rank 1) -> rank 1 main (Send to rank 0)"), "{report}");
            rig.run(&options, |comm| swap(comm, true)).unwrap();
        }
    }

    fn a_rank_that_fails_mid_operation_is_the_cause_and_shutdown_finishes(backend) {
        let rig = Machine { depth: Some(8), ..machine(Soc::A3, 3) }.on(backend);
        let report = failure(&rig, &no_timeout().staging_bytes(96), |comm| {
            let stream = comm.device().stream()?;
            drop(Case::new(Kind::AllReduce, 5000).queue(comm, &stream)?);
            if comm.rank() == 1 {
                comm.device().sleep(Duration::from_micros(400));
                comm.abort("out of disk");
            }
            stream.synchronize()
        });
        assert_cause(&report, CauseKind::Crash, &[1]);
        assert!(report.cause.message.contains("out of disk"));
    }

    fn a_rank_that_leaves_is_named_without_a_timeout(backend) {
        for offload in [false, true] {
            let report = failure(&machine(Soc::A3, 3).on(backend), &no_timeout().offload(offload), |comm| if comm.rank() == 0 { Ok(()) } else { all_reduce(comm) });
            assert_cause(&report, CauseKind::Absent, &[0]);
        }
    }

    fn a_turn_that_is_never_committed_gives_the_address_and_both_values(backend) {
        for (ranks, options, seconds) in [(1, Options::default().timeout(Timeout::seconds(9)), 9), (3, Options::default(), 1091), (1, no_timeout(), 1091)] {
            let address = std::sync::OnceLock::new();
            let report = failure(&machine(Soc::A3, ranks).on(backend), &options, |comm| {
                let (device, mc2, stream, compute) = (comm.device(), Mc2::fine(comm, 3, 1)?, comm.device().stream()?, comm.device().stream()?);
                mc2.all_to_all(&device.upload(&[0_u8; 9])?, &device.alloc(9)?, &stream)?;
                (0..if comm.rank() == 0 { 2 } else { 3 * ranks }).try_for_each(|_| mc2.commit(&compute))?;
                if comm.rank() == 0 {
                    address.set(mc2.counters().address() + 8).unwrap();
                }
                mc2.finish()
            });
            assert_cause(&report, CauseKind::NoCommit, &[0]);
            let address = address.get().unwrap();
            assert!(report.cause.message.ends_with(&format!("turn 3 at the commit counter {address:#x}, which holds 2")), "{report}");
            assert_eq!((report.waits[0].timed_out_after, report.waits.len()), (Some(seconds), ranks as usize), "{report}");
        }
    }

    fn a_mismatch_at_the_101st_call_names_the_field_and_the_rank(backend) {
        let rig = machine(Soc::A3, 3).on(backend);
        for (field, odd) in [("operation", 0), ("dtype", 1), ("count", 2), ("op", 0), ("root", 1)] {
            let report = failure(&rig, &Options::default(), |comm| {
                let (data, stream) = (comm.device().upload(&[1_f32; 8])?, comm.device().stream()?);
                let reduce = |data, op, root| comm.reduce(data, Some(data), op, root, &stream);
                (0..100).try_for_each(|_| reduce(&data, ReduceOp::Max, 0))?;
                match if comm.rank() == odd { field } else { "" } {
                    "operation" => comm.broadcast(&data, 0, &stream),
                    "dtype" => comm.reduce::<i32>(&data.cast()?, Some(&data.cast()?), ReduceOp::Max, 0, &stream),
                    "count" => reduce(&data.slice(..0)?, ReduceOp::Max, 0),
                    "op" => reduce(&data, ReduceOp::Min, 0),
                    "root" => reduce(&data, ReduceOp::Max, 2),
                    _ => reduce(&data, ReduceOp::Max, 0),
                }?;
                comm.barrier(&stream).and(stream.synchronize())
            });
            assert_cause(&report, CauseKind::Mismatch, &[odd]);
            assert!(report.cause.field.as_deref() == Some(field) && report.cause.message.contains("operation 101"), "{report}");
        }
    }
}

#[test]
fn s6_the_two_ends_of_a_message_must_agree() {
    for protocol in [aicpu::Protocol::OpBase, aicpu::Protocol::Offload] {
        let options = TransferOptions::default().protocol(protocol);
        let report = failure(&machine(Soc::A3, 2).direct(), &no_timeout(), |comm| {
            send_checked(comm, (0, 1), 10 + comm.rank() as usize, options)
        });
        assert_cause(&report, CauseKind::Mismatch, &[0, 1]);
        assert!(report.cause.message.ends_with("11 on rank 1, but 10 on rank 0"), "{report}");
    }
}

#[test]
fn uneven_counts_must_agree_pair_by_pair() {
    let report = failure(&machine(Soc::A3, 3).direct(), &no_timeout(), |comm| {
        let (mut counts, stream) = ([1; 9], comm.device().stream()?);
        counts[2] += usize::from(comm.rank() == 2);
        comm.all_to_all_vc(
            &comm.device().upload(&[0_u8; 4])?,
            &counts,
            &comm.device().alloc(4)?,
            &stream,
        )
        .and(stream.synchronize())
    });
    assert_cause(&report, CauseKind::Mismatch, &[0, 2]);
    assert!(
        report.cause.message.ends_with("rank 0 sends 1 elements to rank 2, which expects 2"),
        "{report}"
    );
}

#[test]
fn a_message_and_a_collective_cannot_complete_each_other() {
    let report = failure(&machine(Soc::A3, 2).direct(), &no_timeout(), |comm| {
        if comm.rank() == 0 {
            send_checked(comm, (0, 1), 100, TransferOptions::default())
        } else {
            all_reduce(comm)
        }
    });
    assert_cause(&report, CauseKind::Deadlock, &[0, 1]);
}

#[test]
fn a_broken_link_is_not_diagnosed_as_a_dead_peer() {
    // If the link breaks before the operation, a record is silently lost. If it breaks in the
    // middle, a copy fails.
    for (soc, mid_copy) in SOCS.into_iter().flat_map(|soc| [(soc, false), (soc, true)]) {
        let rig = Machine { seed: Some(1), ..machine(soc, 3) }.direct();
        let report = failure(&rig, &no_timeout(), |comm| {
            let (data, stream) =
                (comm.device().upload(&vec![0_u8; 16 << 20])?, comm.device().stream()?);
            comm.broadcast(&data, 0, &stream)?;
            if comm.rank() == 0 {
                comm.device().sleep(Duration::from_micros(if mid_copy { 150 } else { 0 }));
                rig.npu().break_link(0, 2);
            }
            comm.barrier(&stream).and(stream.synchronize())
        });
        assert_cause(&report, CauseKind::Link, &[0, 2]);
    }
}

#[test]
fn a_full_queue_times_out_after_its_own_limit() {
    let rig = Machine { depth: Some(8), ..machine(Soc::A5, 2) }.direct();
    let report =
        failure(&rig, &no_timeout().staging_bytes(96).queue_timeout(Timeout::DEFAULT), |comm| {
            if comm.rank() == 1 {
                stay_absent(comm)
            } else {
                send_checked(comm, (0, 1), 1000, TransferOptions::default())
            }
        });
    assert_cause(&report, CauseKind::Absent, &[1]);
    assert!(
        report.waits[0].timed_out_after == Some(1836)
            && report.waits[0].awaits.ends_with("with its queue full"),
        "{report}"
    );
}

#[test]
fn an_error_or_a_panic_in_one_ranks_thread_unblocks_the_others() {
    let rig = machine(Soc::A3, 3).direct();
    let reports = std::sync::Mutex::new(Vec::new());
    let run = |panics: bool| {
        rig.run(&no_timeout(), |comm| {
            if comm.rank() == 1 {
                comm.device().sleep(Duration::from_millis(1));
                assert!(!panics, "planned");
                return Err(Error::Invalid("no input".into()));
            }
            all_reduce(comm).inspect_err(|error| {
                reports.lock().unwrap().push(error.diagnosis().unwrap().clone())
            })
        })
    };
    assert!(matches!(run(false), Err(Error::Invalid(reason)) if reason == "no input"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(true))).is_err());
    let reports = reports.into_inner().unwrap();
    assert_eq!(reports.len(), 4);
    for report in reports {
        assert_cause(&report, CauseKind::Crash, &[1]);
        assert_eq!(
            Vec::from_iter(report.waits.iter().map(|wait| (wait.rank, wait.peer))),
            [(0, Some(1)), (2, Some(1))]
        );
    }
}

#[test]
fn a_wait_for_one_late_rank_does_not_hide_an_absent_one() {
    for op in [ReduceOp::Sum, ReduceOp::Prod] {
        let report = failure(&machine(Soc::A3, 3).direct(), &Options::default(), |comm| {
            let (data, stream) = (comm.device().upload(&[1; 9])?, comm.device().stream()?);
            comm.device().sleep([Duration::ZERO, HOUR / 36, 2 * HOUR][comm.rank() as usize]);
            comm.all_reduce(&data, &data, op, &stream).and(stream.synchronize())
        });
        assert_cause(&report, CauseKind::Absent, &[2]);
        assert!(
            report.waits[0].notify.is_some() && report.waits[0].timed_out_after == Some(1836),
            "{report}"
        );
    }
}

#[test]
fn two_ranks_that_both_send_first_also_deadlock_in_offload_mode() {
    let offload = TransferOptions::default().protocol(aicpu::Protocol::Offload);
    let report = failure(&machine(Soc::A3, 2).direct(), &no_timeout(), |comm| {
        send_checked(comm, (comm.rank(), 1 - comm.rank()), 5, offload)
    });
    assert_cause(&report, CauseKind::Deadlock, &[0, 1]);
}

#[test]
fn a_count_wait_has_the_communicators_timeout() {
    let report = failure(&machine(Soc::A5, 1).direct(), &Options::default(), |comm| {
        let (call, stream) = (
            comm.call(script_kernel::Script { first_word: 1, cached: 0 }),
            comm.device().stream()?,
        );
        call.count_notify(&comm.device().count_notify()?)
            .words(crate::rig::words(&[(Do::CountWaitEqual, 0, 0, 3)]))
            .launch(&stream)?;
        stream.synchronize()
    });
    assert_cause(&report, CauseKind::Timeout, &[0]);
    assert!(report.cause.message.contains("0x3 on count notify"), "{report}");
}

#[test]
fn work_that_fails_while_its_stream_is_dropped_is_still_an_error() {
    let outcome = machine(Soc::A3, 2).direct().run(&Options::default(), |comm| match comm.rank() {
        0 => comm.send(&comm.device().upload(&[1])?, 1, &comm.device().stream()?),
        _ => Ok(()),
    });
    assert_cause(&diagnosis(outcome), CauseKind::Absent, &[1]);
}

#[test]
fn a_late_rank_counts_towards_the_majority_in_a_mismatch() {
    let report = failure(&machine(Soc::A3, 3).direct(), &Options::default(), |comm| {
        comm.device().sleep(Duration::from_secs(if comm.rank() == 2 { 60 } else { 0 }));
        run_cases(comm, &[Case::new(Kind::AllReduce, if comm.rank() == 0 { 5 } else { 6 })])
    });
    assert_cause(&report, CauseKind::Mismatch, &[0]);
}

#[test]
fn a_cycle_through_two_communicators_on_one_stream_is_a_deadlock_and_a_slow_one_is_not() {
    let rig = machine(Soc::A3, 2).direct();
    let run = |crossed: bool| {
        rig.run(&no_timeout(), |comm| {
            let (sub, stream) = (comm.split(&[0, 1])?, comm.device().stream()?);
            let order = if crossed && comm.rank() == 1 { [&sub, comm] } else { [comm, &sub] };
            // This communicator has only this rank. Its late commit blocks rank 1's stream for a
            // long time.
            let (own, compute) = (comm.split(&[comm.rank()])?, comm.device().stream()?);
            let mc2 = Mc2::coarse(&own, 1)?;
            mc2.around(&stream, |_| Ok(()))?;
            order.iter().try_for_each(|comm| comm.barrier(&stream))?;
            comm.device().sleep(Duration::from_secs(500) * comm.rank());
            mc2.commit(&compute).map(|()| stream.synchronize().err())
        })
    };
    assert!(run(false).unwrap().iter().all(Option::is_none));
    // One communicator finds the deadlock. A rank may first get the error of the other, whose work
    // was aborted because of it.
    let reports = Vec::from_iter(
        run(true).unwrap().into_iter().map(|error| diagnosis::<()>(Err(error.unwrap()))),
    );
    assert!(reports.iter().all(|report| report.cause.message.contains("deadlock")), "{reports:?}");
    let report = reports.into_iter().find(|report| !report.waits.is_empty()).unwrap();
    assert_cause(&report, CauseKind::Deadlock, &[0, 1]);
    assert_eq!(
        Vec::from_iter(report.waits.iter().map(|wait| &*wait.thread)),
        ["main", "main in another communicator"],
        "{report}"
    );
}

#[test]
fn a_commit_that_the_queue_never_saw_is_not_called_missing() {
    let report = failure(&machine(Soc::A3, 1).direct(), &no_timeout(), |comm| {
        let (device, mc2) = (comm.device(), Mc2::coarse(comm, 1)?);
        let (stream, compute) = (device.stream()?, device.stream()?);
        mc2.around(&stream, |_| Ok(()))?;
        // The hardware has just given the wait up.
        device.sleep(Duration::from_secs(1091));
        mc2.commit(&compute).and(compute.synchronize()).and(stream.synchronize())
    });
    assert_cause(&report, CauseKind::Timeout, &[0]);
    assert!(report.cause.message.contains("which holds 1: memory holds a newer value"), "{report}");
}

#[test]
fn a_cause_in_several_ranks_is_worded_in_the_plural() {
    let (rig, options) = (machine(Soc::A3, 2).direct(), Options::default());
    let report = failure(&rig, &options, |comm| {
        // The helper waits for a record that nothing makes, and the other rank's main thread for it.
        let peer = u64::from(1 - comm.rank());
        let stream = comm.device().stream()?;
        let steps = [(Do::Wait, 1, 1, 0), (Do::WaitPeer, 0, peer, 0)];
        script(comm, &[], &steps).launch(&stream).and(stream.synchronize())
    });
    assert_cause(&report, CauseKind::Timeout, &[0, 1]);
    assert!(report.cause.message.starts_with("ranks 0, 1 wait for "), "{report}");
}
