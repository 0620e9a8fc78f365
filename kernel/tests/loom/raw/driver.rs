//! A submission queue whose head, tail and slots loom can watch.
//!
//! The doorbell is a relaxed store, so only the ring's own barrier orders the entries before it.
//! Reading the head acquires, as the driver's call is taken to.

use std::cell::RefCell;
use std::rc::Rc;

use aicpu_shared::driver::property;
use aicpu_shared::sqe::Sqe;
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::Result;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Slot(Sqe);

struct Queue {
    head: AtomicU64,
    tail: AtomicU64,
    slots: Vec<std::cell::Cell<Slot>>,
    /// One cell for each slot, which is accessed whenever that slot is.
    shadows: Vec<UnsafeCell<()>>,
}

// Loom runs all of a model's threads on one OS thread.
std::thread_local!(static QUEUE: RefCell<Option<Rc<Queue>>> = const { RefCell::new(None) });

fn queue() -> Rc<Queue> {
    QUEUE.with_borrow(Clone::clone).expect("a queue has been made")
}

impl Queue {
    fn shadow_of<T>(&self, place: *const T) -> &UnsafeCell<()> {
        &self.shadows[(place.addr() - self.slots.as_ptr().addr()) / size_of::<Slot>()]
    }
}

#[derive(Clone, Copy)]
pub struct HardwareQueue {
    pub stream_id: u32,
}

impl HardwareQueue {
    /// Makes an empty queue whose head and tail are at the slot `start`.
    pub fn with_slots(depth: usize, start: u64) -> Self {
        let slots = vec![Slot(Sqe([u64::MAX; 8])).into(); depth];
        let shadows = (0..depth).map(|_| UnsafeCell::new(())).collect();
        QUEUE.set(Some(Queue { head: start.into(), tail: start.into(), slots, shadows }.into()));
        Self { stream_id: 0 }
    }

    pub fn query(&self, which: u32) -> Result<u64> {
        let queue = queue();
        Ok(match which {
            property::HEAD => queue.head.load(Acquire),
            property::TAIL => queue.tail.load(Relaxed),
            property::BASE => queue.slots.as_ptr() as u64,
            _ => queue.slots.len() as u64,
        })
    }

    pub fn ring_doorbell(&self, tail: u32) -> Result {
        queue().tail.store(tail.into(), Relaxed);
        Ok(())
    }

    /// Waits for an entry as the task scheduler does, and returns it.
    pub fn run_next(self) -> Sqe {
        let queue = queue();
        let head = queue.head.load(Relaxed);
        while queue.tail.load(Acquire) == head {
            loom::thread::yield_now();
        }
        let entry = queue.shadows[head as usize].with(|_| queue.slots[head as usize].get().0);
        queue.head.store((head + 1) % queue.slots.len() as u64, Release);
        entry
    }
}

/// Stands in for `volatile_register::RW`.
#[repr(transparent)]
pub struct RW<T>(std::cell::Cell<T>);
/// Stands in for `volatile_register::WO`.
pub type WO<T> = RW<T>;

impl<T: Copy> RW<T> {
    pub(crate) fn read(&self) -> T {
        queue().shadow_of(self).with(|_| self.0.get())
    }

    pub(crate) unsafe fn write(&self, value: T) {
        queue().shadow_of(self).with_mut(|_| self.0.set(value));
    }
}
