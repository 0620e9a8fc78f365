use std::vec::Vec;

use aicpu_shared::completion::{Completion, ErrorType};
use aicpu_shared::sqe::{EngineOp, Opcode, Sqe, Task};
use zerocopy::FromZeros;

use super::rig::{
    CHANNEL_NOTIFIES, GENERATIONS, PEER_STAGING, Rig, Setup, memory, numbered_copies, with_device,
};
use crate::raw::mock::NOTIFY_REGISTERS;
use crate::{
    CountOp, DataType, Fault, Generation, NotifyIndex, Primitive, ReduceOp, Reduction, ThreadId,
    Timeout,
};

#[test]
fn t2_an_index_is_looked_up_and_checked() {
    for generation in GENERATIONS {
        let rig = Setup { generation, ..Setup::default() }.build();
        let tasks = rig.tasks_of(|launch| {
            let (main, helper, channel) = (launch.main(), launch.helper(1)?, launch.channel(1)?);
            assert_eq!(main.wait(NotifyIndex(2)), Err(Fault::NoSuchNotify { index: 2, count: 2 }));
            assert_eq!(
                main.record_peer(channel, NotifyIndex(4)),
                Err(Fault::NoSuchNotify { index: 4, count: 4 })
            );
            main.record(helper, NotifyIndex(1))?;
            main.wait_id(helper.notify(NotifyIndex(0))?, Timeout::seconds(5))?;
            main.record_peer(channel, NotifyIndex::DATA)
        });
        let addr = NOTIFY_REGISTERS + 4 * u64::from(CHANNEL_NOTIFIES + 41);
        assert_eq!(
            tasks,
            [
                Task::NotifyRecord { notify_id: 201 },
                Task::NotifyWait { notify_id: 200, timeout: 5 },
                Task::NotifyRecordRemote { addr }
            ]
        );
    }
}

#[test]
fn t3_a_transfer_of_4_gib_or_more_is_split_on_element_boundaries() {
    for (generation, len) in GENERATIONS
        .into_iter()
        .flat_map(|generation| [(generation, 1 << 32), (generation, (9 << 30) + 4)])
    {
        let (to, from) = (memory(1 << 40, len), memory(1 << 41, len));
        let rig = Setup { generation, ..Setup::default() }.build();
        let mut done = 0;
        for task in rig.tasks_of(|launch| {
            launch.main().reduce(to, from, Reduction::new(DataType::F32, ReduceOp::Max)?)
        }) {
            let Task::Sdma { src, dst, len, reduce, .. } = task else { panic!("{task:?}") };
            assert_eq!(
                (dst, src, reduce),
                (
                    to.address() + done,
                    from.address() + done,
                    Opcode::new(DataType::F32, EngineOp::Max)
                )
            );
            assert!(len > 0 && len % 4 == 0);
            done += u64::from(len);
        }
        assert_eq!(done, len);
    }
}

#[test]
fn empty_self_and_bad_transfers_queue_nothing() {
    let tasks = Setup::default().build().tasks_of(|launch| {
        let (main, sum) = (launch.main(), Reduction::new(DataType::I32, ReduceOp::Sum)?);
        main.copy(memory(64, 0), memory(128, 0))?;
        main.copy(memory(64, 8), memory(64, 8))?;
        assert_eq!(
            main.copy(memory(64, 8), memory(64, 9)),
            Err(Fault::LengthMismatch { destination: 8, source: 9 })
        );
        assert_eq!(
            main.reduce(memory(66, 8), memory(128, 8), sum),
            Err(Fault::Misaligned { address: 66, len: 8, element: 4 })
        );
        assert_eq!(
            memory(64, 8).slice(u64::MAX, 2),
            Err(Fault::OutOfBounds { offset: u64::MAX, len: 2, size: 8 })
        );
        assert!(
            Reduction::new(DataType::F32, ReduceOp::Prod).is_err()
                && Reduction::new(DataType::U8, ReduceOp::Sum).is_err()
        );
        assert_eq!(
            launch.thread(ThreadId::new(8, 1)).err(),
            Some(Fault::NoSuchThread { handle: 0x8_0001 })
        );
        assert_eq!(launch.channel(0).err(), Some(Fault::NoSuchChannel { peer: 0, lane: 4 }));
        assert_eq!(launch.local(0), Err(Fault::MissingArgument { index: 0, count: 0 }));
        assert_eq!(main.drain(launch.channel(1)?), Err(Fault::DrainNeedsNic {}));
        main.fence(launch.channel(1)?)
    });
    assert_eq!(tasks, []);
}

#[test]
fn a_batch_transfer_is_queued_in_order_or_not_at_all() {
    let rig = Setup { generation: Generation::A3, ..Setup::default() }.build();
    let tasks = rig.tasks_of(|launch| {
        let channel = launch.channel(1)?;
        let (local, remote, reduce) = (
            memory(4096, 16),
            channel.inbox().slice(32, 16)?,
            Reduction::new(DataType::Bf16, ReduceOp::Min).ok(),
        );
        let write = Primitive::Write {
            destination: remote,
            source: local,
            reduce,
            notify: Some(NotifyIndex::DATA),
        };
        assert!(
            launch.main().transfer(channel, &[write, Primitive::Record(NotifyIndex(9))]).is_err()
        );
        launch.main().transfer(
            channel,
            &[write, Primitive::Read { destination: local, source: remote, reduce: None }],
        )
    });
    let sdma = |dst, src, reduce| Task::Sdma { src, dst, len: 16, reduce, link_type: 1, qos: 6 };
    assert_eq!(tasks.len(), 3);
    assert_eq!(
        [tasks[0], tasks[2]],
        [
            sdma(PEER_STAGING + 32, 4096, Opcode::new(DataType::Bf16, EngineOp::Min)),
            sdma(4096, PEER_STAGING + 32, None)
        ]
    );
    assert!(matches!(tasks[1], Task::NotifyRecordRemote { .. }));
}

#[test]
fn count_notifies_exist_only_on_a5() {
    let kernel = |launch: &crate::Launch| {
        launch.main().count(launch.count_notify(70_000)?, CountOp::WaitBits, 6)
    };
    assert_eq!(
        Setup::default().build().tasks_of(kernel),
        [Task::Count { op: CountOp::WaitBits, notify_id: 70_000, value: 6 }]
    );
    assert_eq!(
        Setup { generation: Generation::A3, ..Setup::default() }.build().run(kernel),
        Some(Fault::NeedsA5 {})
    );
}

#[test]
fn a_join_returns_once_the_queue_is_empty_or_times_out() {
    for (pace, expected) in [(1, None), (0, Some(Fault::JoinTimeout { seconds: 4 }))] {
        let fault = Setup { pace, ..Setup::default() }.build().run(|launch| {
            numbered_copies(launch.helper(1)?, 1, 30)?;
            launch.helper(1)?.join(Timeout::seconds(4))?;
            assert_eq!(with_device(|device| Vec::len(&device.queues[1].executed)), 30);
            Ok(())
        });
        assert_eq!(fault, expected);
    }
}

/// A completion entry for the last entry that queue 1 was given.
fn fail_last_entry(rig: &Rig) -> Sqe {
    let failed = *rig.entries(1).last().unwrap();
    let (id, error_type) = (failed.id(), ErrorType::EXCEPTION.bits());
    with_device(|device| {
        device.queues[1].failure = Some(Completion { id, error_type, ..FromZeros::new_zeroed() })
    });
    failed
}

#[test]
fn a_poll_reads_the_error_of_a_queue_that_looks_empty_and_finds_its_entry() {
    let rig = Setup::default().build();
    assert_eq!(rig.run(|launch| numbered_copies(launch.helper(1)?, 1, 3)), None);
    let (failed, failure) = (fail_last_entry(&rig), rig.status().failure);
    assert!(matches!(failure.fault.fault(), Some(Fault::TaskFailed { .. })));
    assert_eq!(failure.head, failed);
}

#[test]
fn a_join_fails_if_the_last_task_did() {
    let rig = Setup::default().build();
    let fault = rig.run(|launch| {
        numbered_copies(launch.helper(1)?, 1, 3).and(launch.dispatch_all())?;
        fail_last_entry(&rig);
        let joined = launch.helper(1)?.join(Timeout::DEFAULT);
        assert!(matches!(joined, Err(Fault::TaskFailed { .. })));
        joined
    });
    assert!(matches!(fault, Some(Fault::TaskFailed { .. })));
}
