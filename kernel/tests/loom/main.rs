//! Runs the kernel's lock, lease, slots and ring under `loom`, which tries the interleavings of
//! their threads and the reorderings that the memory model allows.
//!
//! The files under test are compiled here unchanged. `raw` gives them loom's atomics, and a driver
//! whose queue is run by another thread.
#![allow(unsafe_code)]

// The ring's volatile accesses must be visible to loom, so this crate stands in for that one.
extern crate self as volatile_register;

mod raw;

use std::sync::Arc;

pub use aicpu_kernel::{Fault, Result};
use aicpu_shared::sqe::{Generation, Sqe};
use loom::cell::UnsafeCell;
use loom::thread;

use raw::driver::HardwareQueue;
pub use raw::driver::{RW, WO};
use raw::lease::Lease;
use raw::lock::{LaunchLock, Stopped};
use raw::ring::Ring;
use raw::slot::Slot;

/// Tries the interleavings with at most `preemptions` forced switches, for a model that has too many
/// to try them all.
fn bounded_model(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}

/// Stands for whatever a protocol protects. Loom fails the test if two touches are not ordered.
#[derive(Default)]
struct Protected(UnsafeCell<u32>);

// SAFETY: loom runs one thread at a time, and reports the accesses that could overlap.
unsafe impl Sync for Protected {}

impl Protected {
    /// Returns how often it has been touched before.
    fn touch(&self) -> u32 {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe { count.replace(*count + 1) })
    }
}

#[derive(Default)]
struct Communicator {
    lock: LaunchLock,
    lease: Lease,
    state: Protected,
}

impl Communicator {
    /// Starts `worker` on a thread, and returns the communicator and that thread.
    fn beside(worker: fn(&Self)) -> (Arc<Self>, thread::JoinHandle<()>) {
        let comm = Arc::new(Self::default());
        let theirs = comm.clone();
        (comm, thread::spawn(move || worker(&theirs)))
    }

    /// One attempt of an abort, after which the host frees the buffers.
    fn abort(&self) {
        self.lock.stop(Stopped::FAILED);
        // SAFETY: every lease here is granted from this lock.
        unsafe { self.lease.revoke(&self.lock) };
        if self.lock.is_drained() {
            self.state.touch();
        }
    }

    /// A C kernel that makes four calls, unless it loses its lease.
    fn c_kernel(&self) {
        let Some(guard) = self.lock.try_lock().filter(|_| self.lock.stopped().is_empty()) else {
            return;
        };
        self.lease.grant(guard);
        self.state.touch();
        self.lease.leave(true);
        self.lease.call_fast(|| self.state.touch());
        if self.lease.enter_fast() || self.lease.enter() {
            self.state.touch();
            self.lease.leave(false);
        }
        if self.lease.enter() {
            self.state.touch();
            // SAFETY: this is a call, and the lease is from this lock.
            unsafe { self.lease.end(&self.lock) };
        }
    }
}

#[test]
fn a_launch_that_starts_during_an_abort_is_waited_for_or_refused() {
    loom::model(|| {
        let (comm, launch) = Communicator::beside(|comm| {
            if let Some(_guard) = comm.lock.try_lock().filter(|_| comm.lock.stopped().is_empty()) {
                comm.state.touch();
            }
        });
        comm.abort();
        launch.join().unwrap();
    });
}

#[test]
fn a_lease_is_revoked_only_between_calls_and_then_for_good() {
    loom::model(|| {
        let (comm, kernel) = Communicator::beside(Communicator::c_kernel);
        comm.abort();
        kernel.join().unwrap();
        assert!(comm.lock.is_drained(), "the lock was left held");
    });
}

#[test]
fn a_poll_looks_at_an_idle_lease_only_between_calls() {
    loom::model(|| {
        let (comm, kernel) = Communicator::beside(Communicator::c_kernel);
        comm.lease.mark_idle();
        comm.lease.if_idle(|| _ = comm.state.touch());
        kernel.join().unwrap();
    });
}

#[test]
fn a_lease_keeps_other_workers_out() {
    loom::model(|| {
        let (comm, kernel) = Communicator::beside(Communicator::c_kernel);
        assert!(!comm.lease.enter());
        comm.c_kernel();
        kernel.join().unwrap();
        assert!([4, 8].contains(&comm.state.touch()));
    });
}

#[test]
fn a_slot_has_one_owner_at_a_time() {
    bounded_model(3, || {
        let slots = Arc::new([(); 2].map(|()| Slot::new(Protected::default())));
        // Slots are statics, so their atomics are made on first use, which must come first here.
        assert!(Slot::own(&*slots).is_none());
        let work = move || {
            if let Some(slot) = Slot::claim(&*slots) {
                assert!(Slot::own(&*slots).is_some_and(|own| std::ptr::eq(own, slot)));
                slot.value.touch();
                slot.release();
            }
            assert!(Slot::own(&*slots).is_none());
        };
        let others = [thread::spawn(work.clone()), thread::spawn(work.clone())];
        work();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn the_scheduler_reads_each_entry_whole_once_and_in_order() {
    const ENTRIES: u64 = 4;
    for start in 0..3 {
        bounded_model(3, move || {
            let queue = HardwareQueue::with_slots(3, start);
            let scheduler = thread::spawn(move || {
                for number in 1..=ENTRIES {
                    assert_eq!(queue.run_next().0[1..], [number; 7]);
                }
            });
            let ring = Ring::open(queue, Generation::A5).unwrap();
            let publish = || {
                if ring.has_unpublished() {
                    ring.publish().unwrap();
                }
            };
            let push = |word| {
                let entry = || Sqe([0, word, word, word, word, word, word, word]);
                while !ring.push_fast::<8>(entry) {
                    if !ring.advance_limit().unwrap() {
                        publish();
                        thread::yield_now();
                    }
                    ring.open_fast_path();
                }
            };
            for number in 1..=ENTRIES {
                if number == 3 {
                    // An entry that is taken back must never be read.
                    publish();
                    push(0);
                    ring.discard();
                }
                push(number);
            }
            publish();
            scheduler.join().unwrap();
        });
    }
}
