//! The C primitives, called as a C kernel would.

use aicpu_shared::control::{Abort, CloseThreads};
use aicpu_shared::hcomm::{Handle, NOT_OVER_UB, OpenWindows, Window};
use aicpu_shared::launch::{Header, Range};
use aicpu_shared::operator::COMMON_LANE;
use aicpu_shared::sqe::Task;
use zerocopy::IntoBytes;

use super::rig::{GENERATIONS, PEER_STAGING, Setup, allocate, memory, with_device};
use crate::entry::control::{abort, close_threads, run_control};
use crate::entry::hcomm::attached::aicpu_open_windows;
use crate::entry::hcomm::code::Code::{self, Internal, NotFound, Success};
use crate::entry::hcomm::modes::*;
use crate::entry::hcomm::tasks::*;
use crate::{NotifyIndex, ThreadId};

fn helper(comm: u8, number: usize) -> Handle {
    Handle::of_thread(comm, ThreadId::new(9, number))
}

#[test]
fn batched_or_not_they_queue_what_the_rust_calls_do() {
    for (generation, batched) in GENERATIONS.into_iter().flat_map(|g| [(g, false), (g, true)]) {
        let rig = Setup { generation, ..Setup::default() }.build();
        let (near, far) = (memory(0x1000, 64), memory(0x2000, 64));
        let in_rust = rig.run(|launch| {
            let (thread, peer) = (launch.helper(1)?, launch.channel(1)?);
            (0..2).try_for_each(|_| {
                thread.wait(NotifyIndex(1))?;
                thread.copy(far, near)?;
                thread.record(launch.helper(2)?, NotifyIndex(0))?;
                thread.wait_peer(peer, NotifyIndex(2))?;
                thread.write(peer, peer.inbox().slice(8, 64)?, near)?;
                thread.read(peer, far, peer.inbox().slice(16, 64)?)?;
                thread.record_peer(peer, NotifyIndex(3))
            })
        });
        assert_eq!(in_rust, None);
        let expected = rig.tasks(1);

        let comm = rig.attach("same");
        let (thread, peer) = (helper(comm, 1), Handle::of_channel(comm, 1, 1, COMMON_LANE));
        // SAFETY: the only pointers that are followed are the tags.
        unsafe {
            assert!(!batched || HcommBatchModeStart(c"tag".as_ptr()) == Success);
            for _ in 0..2 {
                let codes = [
                    HcommThreadNotifyWaitOnThread(thread, 1, 1836),
                    HcommLocalCopyOnThread(thread, 0x2000, 0x1000, 64),
                    HcommThreadNotifyRecordOnThread(thread, helper(comm, 2), 0),
                    HcommChannelNotifyWaitOnThreadWithDefaultTimeout(thread, peer, 2),
                    HcommWriteOnThread(thread, peer, PEER_STAGING + 8, 0x1000, 64),
                    HcommReadOnThread(thread, peer, 0x2000, PEER_STAGING + 16, 64),
                    HcommChannelNotifyRecordOnThread(thread, peer, 3),
                ];
                assert_eq!(codes, [Success; 7]);
            }
            assert!(!batched || rig.tasks(1).is_empty());
            assert_eq!(HcommBatchModeEnd(c"tag".as_ptr()), Success);
        }
        assert_eq!((expected.len(), rig.tasks(1)), (14, expected));
        // The lock is free again, and the thread is on no launch's list.
        assert_eq!(rig.run(|launch| launch.helper(1)?.copy(far, near)), None);
        assert_eq!(rig.tasks(1).len(), 1);
    }
}

/// Records a notify of `target` in a batch. A record of the thread's own comes first, so that the
/// second one can take the fast path.
fn record_in_batch(thread: Handle, target: Handle) -> Code {
    // SAFETY: the only pointers that are followed are the tags.
    unsafe {
        assert_eq!(HcommBatchModeStart(c"tag".as_ptr()), Success);
        assert_eq!(HcommThreadNotifyRecordOnThread(thread, thread, 0), Success);
        let code = HcommThreadNotifyRecordOnThread(thread, target, 0);
        assert_eq!(HcommBatchModeEnd(c"tag".as_ptr()), Success);
        code
    }
}

#[test]
fn a_batch_refuses_handles_that_share_a_place_with_a_known_thread() {
    let rig = Setup::default().build();
    let comm = rig.attach("places");
    let thread = helper(comm, 1);
    for id in [ThreadId::new(8, 1), ThreadId::new(9, 33), ThreadId(1), ThreadId(2)] {
        assert_eq!(record_in_batch(thread, Handle::of_thread(comm, id)), NotFound);
    }
    assert_eq!(record_in_batch(thread, Handle(0)), Code::Pointer);
    assert_eq!(rig.tasks(1), [Task::NotifyRecord { notify_id: 200 }; 5]);
}

#[test]
fn a_batch_sees_that_a_thread_has_moved_or_closed_since_the_last_one() {
    let rig = Setup::default().build();
    let comm = rig.attach("changes");
    let (thread, target) = (helper(comm, 1), helper(comm, 2));
    assert_eq!(record_in_batch(thread, target), Success);
    rig.open_thread(2, 700);
    assert_eq!(record_in_batch(thread, target), Success);

    let mut block = rig.block(&CloseThreads {});
    block[core::mem::offset_of!(Header, words)] = 1;
    block.extend_from_slice(target.thread().as_bytes());
    // SAFETY: the block is whole, and its context is leaked memory.
    assert_eq!(unsafe { run_control(block.as_ptr(), close_threads) }, 0);
    assert_eq!(record_in_batch(thread, target), NotFound);
    let recorded = [200, 300, 200, 700, 200].map(|notify_id| Task::NotifyRecord { notify_id });
    assert_eq!(rig.tasks(1), recorded);
}

#[test]
fn an_abort_takes_the_lock_from_a_kernel_that_left_with_it() {
    let rig = Setup::default().build();
    let thread = helper(rig.attach("left"), 1);
    // SAFETY: the only pointers that are followed are strings.
    unsafe {
        assert_eq!(HcommAcquireComm(c"left".as_ptr()), Success);
        assert_eq!(HcommBatchModeStart(c"tag".as_ptr()), Success);
        assert_eq!(HcommLocalCopyOnThread(thread, 0x2000, 0x1000, 64), Success);
        assert_eq!(rig.control(&Abort { suspend: 0 }, abort).refusal.fault(), None);
        assert_eq!(HcommLocalCopyOnThread(thread, 0x2000, 0x1000, 64), Internal);
        assert_eq!(HcommBatchModeEnd(c"tag".as_ptr()), Internal);
    }
    assert_eq!(rig.tasks(1), []);
}

#[test]
fn the_list_of_windows_is_read_with_cache_maintenance() {
    let rig = Setup::default().build();
    let comm = rig.attach("windows");
    let window = |earlier, address| {
        let window = Window {
            earlier,
            peer: 1,
            range: Range { address, len: 64 },
            port: NOT_OVER_UB,
            token_id: 0,
        };
        allocate(size_of::<Window>() as u64, window.as_bytes()).address
    };
    let oldest = window(0, 0x7000);
    let newest = window(oldest, 0x9000);
    let (thread, peer) = (helper(comm, 1), Handle::of_channel(comm, 1, 1, COMMON_LANE));
    // SAFETY: the block is whole, and the windows are leaked memory.
    unsafe {
        let block = rig.block(&OpenWindows { comm_index: comm.into(), newest });
        assert_eq!(aicpu_open_windows(block.as_ptr()), 0);
        with_device(|device| device.accesses.clear());
        assert_eq!(HcommWriteOnThread(thread, peer, 0x7000, 0x1000, 64), Success);
    }
    assert_eq!(with_device(|device| device.accesses.clone()), [newest, oldest]);
}
