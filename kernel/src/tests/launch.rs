use core::cell::{Cell, RefCell};
use std::vec::Vec;

use aicpu_shared::control::{CloseThreads, Poll};
use aicpu_shared::sqe::Task;

use super::rig::{Setup, copy_lengths, numbered_copies, with_device};
use crate::{ExecStatus, Fault, LaunchMode, NotifyIndex, Tag, Timeout};

const NAMED: Tag = Tag::new("named");

fn doorbells() -> Vec<(u32, usize)> {
    with_device(|device| core::mem::take(&mut device.doorbells))
}

#[test]
fn eager_and_reserved_modes_ring_after_every_task() {
    for mode in [LaunchMode::Eager, LaunchMode::Reserved] {
        Setup::default().build().run(|launch| {
            launch.set_mode(mode, Tag::DEFAULT).and_then(|()| numbered_copies(launch.main(), 1, 3))
        });
        assert_eq!(doorbells(), [(0, 1); 5]);
    }
}

#[test]
fn l3_a_batch_launches_threads_in_order_of_first_use() {
    Setup::default().build().run(|launch| {
        launch.set_mode(LaunchMode::Batch, NAMED)?;
        doorbells();
        for thread in [launch.helper(2)?, launch.main(), launch.helper(1)?, launch.helper(2)?] {
            numbered_copies(thread, 1, 1)?;
        }
        assert_eq!(doorbells(), []);
        launch.set_mode(LaunchMode::Eager, NAMED)?;
        assert_eq!(doorbells(), [(2, 2), (0, 1), (1, 1)]);
        Ok(())
    });
}

#[test]
fn l4_nothing_leaks_from_a_failed_flush_or_a_reserved_batch() {
    let rig = Setup::default().build();
    let fault = rig.run(|launch| {
        for ending in [LaunchMode::Eager, LaunchMode::Reserved] {
            launch.set_mode(LaunchMode::Batch, NAMED)?;
            numbered_copies(launch.helper(1)?, 50, 2)?;
            numbered_copies(launch.helper(2)?, 60, 2)?;
            with_device(|device| device.queues[1].refuses_doorbell = true);
            assert_eq!(launch.set_mode(ending, NAMED).is_err(), ending == LaunchMode::Eager);
            with_device(|device| device.queues[1].refuses_doorbell = false);
        }
        numbered_copies(launch.helper(1)?, 1, 1)?;
        numbered_copies(launch.helper(2)?, 2, 1)
    });
    assert_eq!(
        (fault, copy_lengths(&rig.tasks(1)), copy_lengths(&rig.tasks(2))),
        (None, [1].into(), [2].into())
    );
}

#[test]
fn l5_a_batch_neither_nests_nor_ends_under_another_tag() {
    for (mode, tag) in [
        (LaunchMode::Eager, Tag::new("other")),
        (LaunchMode::Eager, Tag::DEFAULT),
        (LaunchMode::Batch, NAMED),
    ] {
        let fault = Setup::default().build().run(|launch| {
            launch.set_mode(LaunchMode::Batch, NAMED).and_then(|()| launch.set_mode(mode, tag))
        });
        assert!(matches!(fault, Some(Fault::WrongTag { .. })), "{mode:?} gave {fault:?}");
    }
}

#[test]
fn launch_and_dispatch_ring_doorbells_before_the_batch_ends() {
    Setup::default().build().run(|launch| {
        numbered_copies(launch.helper(1)?, 1, 2)?;
        numbered_copies(launch.helper(2)?, 1, 3)?;
        launch.helper(2)?.launch()?;
        launch.helper(2)?.launch()?;
        assert_eq!(doorbells(), [(2, 3)]);
        launch.dispatch_all()?;
        assert_eq!(doorbells(), [(0, 1), (1, 2)]);
        Ok(())
    });
}

#[test]
fn timeouts_last_for_one_launch() {
    let rig = Setup::default().build();
    let timeouts = |tasks: Vec<Task>| {
        Vec::from_iter(
            tasks
                .into_iter()
                .map(|task| if let Task::NotifyWait { timeout, .. } = task { timeout } else { 1 }),
        )
    };
    let first = rig.tasks_of(|launch| {
        [Timeout::seconds(7), Timeout::Never].into_iter().try_for_each(|timeout| {
            launch.set_notify_timeout(timeout);
            launch.main().wait(NotifyIndex(0))
        })
    });
    assert_eq!(timeouts(first), [7, 0]);
    assert_eq!(timeouts(rig.tasks_of(|launch| launch.main().wait(NotifyIndex(0)))), [1836]);
}

#[test]
fn a_fault_discards_the_launch_and_later_ones_keep_the_first() {
    let rig = Setup::default().build();
    let first = Fault::Custom { code: 5 };
    assert_eq!(rig.run(|launch| numbered_copies(launch.main(), 1, 9).and(Err(first))), Some(first));
    assert_eq!(rig.run(|launch| numbered_copies(launch.main(), 1, 9)), Some(first));
    assert_eq!(rig.entries(0), []);
}

#[test]
fn a_block_of_another_layout_is_refused_before_any_entry() {
    let rig = Setup::default().build();
    for stamp_byte in [0, 4, 6] {
        let mut block = rig.block(&Poll {});
        block[stamp_byte] ^= 1;
        assert_eq!(rig.launch_block(&block, |_| Ok(())), 2, "magic, version and size all count");
    }
    assert_eq!(rig.launch_block(&rig.block(&CloseThreads {}), |_| Ok(())), 1);
    assert!(matches!(rig.status().failure.fault.fault(), Some(Fault::BadBlock { .. })));
    assert_eq!(rig.entries(0), []);
}

#[test]
fn the_task_callback_sees_each_task_in_its_scope_and_can_fail_it() {
    let (rig, seen) = (Setup::default().build(), RefCell::new(Vec::new()));
    let fault = rig.run(|launch| {
        let note = |task: &crate::TaskInfo| {
            seen.borrow_mut().push((task.sq_id, task.sqe));
            Ok(())
        };
        launch.with_task_callback(note, || {
            numbered_copies(launch.main(), 1, 2).and(numbered_copies(launch.helper(1)?, 3, 1))
        })?;
        numbered_copies(launch.main(), 4, 1)
    });
    let (main, helper) = (rig.entries(0), rig.entries(1));
    assert_eq!(
        (fault, seen.into_inner()),
        (None, [(0, main[1]), (0, main[2]), (1, helper[0])].into())
    );

    let refusal = Fault::Custom { code: 3 };
    assert_eq!(
        rig.run(|launch| launch
            .with_task_callback(|_| Err(refusal), || numbered_copies(launch.main(), 1, 1))),
        Some(refusal)
    );
}

#[test]
fn the_exec_status_callback_decides_what_a_full_queue_leads_to() {
    let own = Fault::Custom { code: 8 };
    let cases = [
        (ExecStatus::Continue, Some(Fault::QueueFull { seconds: 1856, depth: 8 })),
        (ExecStatus::Fail(own), Some(own)),
        (ExecStatus::Suspend, None),
    ];
    for (answer, expected) in cases {
        let (rig, told_of_timeout) =
            (Setup { depth: 8, start: 0, pace: 0, ..Setup::default() }.build(), Cell::new(false));
        let ask = |stall: &crate::Stall| {
            told_of_timeout.set(stall.timed_out);
            answer
        };
        assert_eq!(
            rig.run(|launch| launch.with_exec_status(ask, || numbered_copies(
                launch.main(),
                1,
                20
            ))),
            expected
        );
        assert_eq!(told_of_timeout.get(), answer == ExecStatus::Continue);
        assert_eq!(rig.status().suspended == 1, answer == ExecStatus::Suspend);
        assert_eq!(
            rig.entries(0).is_empty(),
            answer != ExecStatus::Continue,
            "what was not launched is discarded"
        );
    }
}
