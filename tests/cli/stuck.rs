//! What a C program is told when its ranks wait for each other, as threads and as processes.

use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

fn for_threads_and_processes(scenario: &str, check: impl Fn(RunResult)) {
    let project = CProject::new();
    project.compile("stuck.c", "-std=c11 -lhccl -lascendcl");
    for ranks in ["threads", "processes"] {
        let command = format!("launch -- {} ./program {scenario} {ranks}", runner());
        check(aicpu_in(project.0.path(), &command, &[("HCCL_EXEC_TIMEOUT", "60")], b""));
    }
}

#[track_caller]
fn assert_deadlock(ran: RunResult) {
    let report = ran.expect(0, "deadlock: the operation of ranks ").stderr;
    assert!(report.contains("main in another communicator"), "{report}");
    assert!(!report.contains("timeout after"), "{report}");
}

#[test]
fn two_communicators_used_in_opposite_orders_are_a_deadlock() {
    for_threads_and_processes("crossed", assert_deadlock);
}

#[test]
fn a_deadlock_is_followed_through_communicators_that_no_rank_has_all_of() {
    for_threads_and_processes("ring", assert_deadlock);
}

#[test]
fn a_deadlock_is_followed_through_an_event_between_streams() {
    for_threads_and_processes("chained", assert_deadlock);
}

#[test]
fn a_wait_that_runs_out_names_the_operation_and_the_rank_that_has_not_called() {
    for_threads_and_processes("impatient", |ran| {
        let printed = ran.expect(0, "").stdout;
        let cause = "operation 1 (AllReduce) of rank 0 waits for rank 2, which has not called it";
        for wait in ["stream: ", "event: ", "follower: "] {
            let mut lines = printed.lines();
            assert!(lines.any(|line| line.starts_with(wait) && line.ends_with(cause)), "{printed}");
        }
    });
}
