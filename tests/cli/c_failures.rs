//! C programs whose queued work is discarded, and what the calls that wait for it return.

use crate::c_programs::CProject;

fn discarded() -> CProject {
    let project = CProject::new();
    project.compile("discarded.c", "-std=c11 -lhccl -lascendcl");
    project
}

/// Runs the ways side by side, since each takes a second to find its hang. Every wait that fails
/// must give `reason`, and the diagnosis must be on standard error.
fn assert_waits_fail(ways: &[&str], reason: &str) {
    let project = &discarded();
    std::thread::scope(|scope| {
        for way in ways {
            let check = move || {
                let ran = project.run_failing(way, &[]).expect(0, reason);
                let mut headlines = ran.stdout.lines().filter(|line| !line.starts_with(' '));
                assert!(!ran.stdout.is_empty(), "no wait failed");
                assert!(headlines.all(|line| line.contains(reason)), "{}", ran.stdout);
            };
            std::thread::Builder::new().name(way.to_string()).spawn_scoped(scope, check).unwrap();
        }
    });
}

const LEFT: &str = "rank 1 closed the communicator without calling";

#[test]
fn a_wait_after_the_communicator_was_destroyed_names_the_rank_that_left() {
    assert_waits_fail(&["stream", "device", "query", "destroy-stream", "reset-device"], LEFT);
}

#[test]
fn what_was_queued_behind_discarded_work_fails_too() {
    let ways = ["copy", "event", "late-event", "follower", "late-follower", "healthy-communicator"];
    assert_waits_fail(&ways, LEFT);
}

#[test]
fn every_thread_that_waits_gets_the_error() {
    assert_waits_fail(&["two-threads", "second-thread"], LEFT);
}

#[test]
fn the_watchdog_finds_a_failure_while_nobody_waits_and_ends_with_the_communicators() {
    assert_waits_fail(&["unwatched", "watchdog-ends"], LEFT);
}

#[test]
fn a_stream_that_the_program_gives_up_fails_its_communicator_and_its_followers() {
    assert_waits_fail(&["abort", "destroy-force"], "the program gave up its stream");
}

#[test]
fn a_suspension_fails_a_wait_for_its_work_but_not_for_a_retry() {
    let project = discarded();
    for way in ["suspend", "retry"] {
        project.run_failing(way, &[]).expect(0, "");
    }
}
