//! The hangs that only a user's kernel can cause: stray records, and differing entry points.

use aicpu::{CauseKind, Communicator, Diagnosis, Result, Soc};
use script_kernel::Do;
use script_kernel::typed::{Compose, Survey};

use crate::diagnosis::{all_reduce, assert_cause, failure, no_timeout};
use crate::rig::{Machine, SOCS, Step, cluster, machine, script};

fn run_script(comm: &Communicator, steps: &[Step]) -> Result {
    let stream = comm.device().stream()?;
    script(comm, &[], steps).launch(&stream).and(stream.synchronize())
}

/// Runs a job whose user's kernel is wrong. The checker may rightly object to it too.
fn kernel_failure(machine: Machine, body: impl Fn(&Communicator) -> Result + Sync) -> Diagnosis {
    let rig = machine.direct();
    let report = failure(&rig, &no_timeout(), body);
    assert_eq!(rig.into_npu().usage(), Default::default());
    report
}

/// Rank 1 waits for DATA from rank 0, which signals rank 2 instead and leaves.
pub fn signal_the_wrong_peer(comm: &Communicator) -> Result {
    match comm.rank() {
        0 => run_script(comm, &[(Do::RecordPeer, 0, 2, 1)]),
        1 => run_script(comm, &[(Do::WaitPeer, 0, 0, 1)]),
        _ => run_script(comm, &[]),
    }
}

/// The text of the test kernel's line at `location`.
fn script_line(location: &str) -> &'static str {
    let line: usize = location.rsplit_once(':').unwrap().1.parse().unwrap();
    include_str!("../fixtures/kernel/src/lib.rs").lines().nth(line - 1).unwrap()
}

#[track_caller]
pub fn assert_wrong_peer(report: &Diagnosis) {
    assert_cause(report, CauseKind::Mismatch, &[0]);
    let (wait, record) = (report.waits[0].location.as_ref(), report.cause.location.as_ref());
    let (wait, record, message) = (wait.unwrap(), record.unwrap(), &report.cause.message);
    assert!(script_line(wait).contains("wait_peer") && script_line(record).contains("record_peer"));
    for piece in [
        "rank 1 main waits in Script for notify".into(),
        format!("(DATA) from rank 0 at {wait}, which rank 0 does not record"),
        format!("rank 0 main records notify index 1 (DATA) on a channel to rank 2 at {record}"),
    ] {
        assert!(message.contains(&piece), "{piece:?} is not in: {report}");
    }
}

#[test]
fn a_record_to_the_wrong_peer_is_named_with_the_wait_that_lacks_it() {
    // Between servers, an A3 records by a copy.
    for machine in SOCS.map(|soc| machine(soc, 3)).into_iter().chain([cluster(Soc::A3, "2+1")]) {
        assert_wrong_peer(&kernel_failure(machine, signal_the_wrong_peer));
    }
    let without_rank_2 = |comm: &Communicator| match comm.rank() {
        2 => Ok(()),
        _ => signal_the_wrong_peer(comm),
    };
    assert_wrong_peer(&kernel_failure(machine(Soc::A3, 3), without_rank_2));
}

#[test]
fn a_stray_record_is_found_after_the_rings_have_wrapped() {
    let report = kernel_failure(Machine { depth: Some(32), ..machine(Soc::A5, 3) }, |comm| {
        (0..20).try_for_each(|_| all_reduce(comm)).and_then(|()| signal_the_wrong_peer(comm))
    });
    assert_wrong_peer(&report);
}

#[test]
fn a_ring_that_signals_backwards_and_a_wrong_notify_are_no_plain_deadlocks() {
    let report = kernel_failure(machine(Soc::A3, 3), |comm| {
        let previous = u64::from((comm.rank() + 2) % 3);
        run_script(comm, &[(Do::RecordPeer, 0, previous, 1), (Do::WaitPeer, 0, previous, 1)])
    });
    assert_cause(&report, CauseKind::Mismatch, &[2]);
    assert!(report.cause.message.contains("(DATA) on a channel to rank 1"), "{report}");

    let report = kernel_failure(machine(Soc::A3, 2), |comm| match comm.rank() {
        0 => run_script(comm, &[(Do::RecordPeer, 1, 1, 0)]),
        _ => run_script(comm, &[(Do::WaitPeer, 0, 0, 1)]),
    });
    assert_eq!(report.cause.field.as_deref(), Some("notify"), "{report}");
    assert!(report.cause.message.contains("helper 1 records notify index 0 (ACK)"), "{report}");
}

#[test]
fn a_users_kernel_without_a_stray_record_is_not_accused_of_one() {
    let swap = |comm: &Communicator, order: [Do; 2]| {
        let peer = u64::from(1 - comm.rank());
        run_script(comm, &order.map(|action| (action, 0, peer, 1)))
    };
    let two = machine(Soc::A3, 2);
    let report = kernel_failure(two, |comm| swap(comm, [Do::WaitPeer, Do::RecordPeer]));
    assert_cause(&report, CauseKind::Deadlock, &[0, 1]);

    let report = kernel_failure(two, |comm| {
        (0..=comm.rank()).try_for_each(|_| swap(comm, [Do::RecordPeer, Do::WaitPeer]))
    });
    assert_cause(&report, CauseKind::Absent, &[0]);
    assert!(report.cause.message.contains("rank 0 closed the communicator"), "{report}");

    let report = kernel_failure(two, |comm| {
        run_script(comm, &[(Do::WaitPeer, 0, 0, 1)][..comm.rank() as usize])
    });
    assert_cause(&report, CauseKind::Absent, &[0]);
    assert!(report.cause.message.ends_with("its operation 1 without recording it"), "{report}");
}

#[test]
fn ranks_that_wait_for_another_entry_point_name_it_without_a_timeout() {
    // Rank 2 launches a kernel that waits for the others, or one that ends, or a built-in one.
    for name in ["Compose", "Survey", "Barrier"] {
        let report = kernel_failure(machine(Soc::A3, 3), |comm| {
            let (device, stream) = (comm.device(), comm.device().stream()?);
            let (own, all, output) = (device.alloc(1)?, device.alloc(3)?, device.alloc(64)?);
            match name {
                _ if comm.rank() < 2 => return run_script(comm, &[(Do::WaitPeer, 0, 2, 3)]),
                "Compose" => comm
                    .call(Compose { own: own.arg(), all: all.arg() })
                    .peers(0..2)
                    .launch(&stream),
                "Survey" => comm.call(Survey { output: output.arg() }).launch(&stream),
                _ => comm.barrier(&stream),
            }?;
            stream.synchronize()
        });
        assert_cause(&report, CauseKind::Mismatch, &[2]);
        let claims = format!("different entry points: {name} on rank 2, but Script on ranks 0, 1");
        assert!(report.cause.message.contains(&claims), "{report}");
    }
}

#[test]
fn a_launch_that_is_declared_collective_is_compared_although_nothing_would_hang() {
    let report = failure(&machine(Soc::A3, 3).direct(), &no_timeout(), |comm| {
        let (output, stream) = (comm.device().alloc(64)?, comm.device().stream()?);
        script(comm, &[], &[]).collective().launch(&stream)?;
        match comm.rank() {
            1 => comm.call(Survey { output: output.arg() }).collective().launch(&stream),
            _ => script(comm, &[], &[]).collective().launch(&stream),
        }?;
        comm.barrier(&stream).and(stream.synchronize())
    });
    assert_cause(&report, CauseKind::Mismatch, &[1]);
    assert!(
        report.cause.message.ends_with("Survey on rank 1, but Script on ranks 0, 2"),
        "{report}"
    );
}
