//! A submission queue's ring, written in place.
//!
//! Entries are counted from 0 for the ring's whole life. An entry's slot and id both follow from
//! its number, and one limit stands for every reason to stop: the end of the ring, a full ring, a
//! doorbell that is due and a task id that wraps. So the hot path is one comparison.

use core::cell::Cell;

use aicpu_shared::driver::property;
use aicpu_shared::sqe::{Encoder, Generation, Sqe};
use volatile_register::RW;

use super::driver::Queue;
use super::platform::store_barrier;
use crate::{Fault, Result};

type Slot = [RW<u64>; 8];
const SLOT_BYTES: u64 = size_of::<Slot>() as u64;

/// The most entries that wait for one doorbell.
const DOORBELL_EVERY: u64 = 128;
/// A2/A3 task ids have 16 bits.
const TASK_IDS: u64 = 1 << 16;

/// The part of a ring that never changes, which a poll may use beside a running launch.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub queue: Queue,
    base: u64,
    pub depth: u64,
}

impl Geometry {
    /// The head and the tail, as the driver has them.
    pub fn ends(&self) -> Result<(u64, u64)> {
        let (head, tail) = (self.queue.query(property::HEAD)?, self.queue.query(property::TAIL)?);
        if head < self.depth && tail < self.depth {
            Ok((head, tail))
        } else {
            Err(Fault::BadQueue { depth: self.depth, head, tail })
        }
    }

    /// The entry in a slot, counted round the ring.
    pub fn entry(&self, slot: u64) -> Sqe {
        let Some(slot) = slot.checked_rem(self.depth) else { return Sqe([0; 8]) };
        // SAFETY: the driver's ring has `depth` slots at `base`.
        let slot = unsafe { &*((self.base + slot * SLOT_BYTES) as *const Slot) };
        Sqe(slot.each_ref().map(RW::read))
    }
}

/// Only the holder of the communicator's lock touches the cells.
pub struct Ring {
    /// Entries written.
    written: Cell<u64>,
    /// `written` may grow to this with no further check.
    limit: Cell<u64>,
    /// Entry `n` of this lap is at `origin + 64 * n`, wrapping.
    origin: Cell<u64>,
    /// Entry `n` has the id `n * id_step | id_base`, both in place for word 0.
    id_step: u64,
    id_base: u64,
    /// Entries that the doorbell has announced.
    published: Cell<u64>,
    /// `written` may grow to this before the head must be read again.
    room_until: Cell<u64>,
    flips: bool,
    pub geometry: Geometry,
}

impl Ring {
    pub fn open(queue: Queue, generation: Generation) -> Result<Self> {
        let (base, depth) = (queue.query(property::BASE)?, queue.query(property::DEPTH)?);
        let geometry = Geometry { queue, base, depth };
        let (head, tail) = geometry.ends()?;
        if depth < 2 || base == 0 || !base.is_multiple_of(8) {
            return Err(Fault::BadQueue { depth, head, tail });
        }
        let ring = Self::new(geometry, generation);
        ring.origin.set(base + tail * SLOT_BYTES);
        Ok(ring)
    }

    /// A ring with no slots, for a thread whose queue belongs to the host.
    pub fn absent(queue: Queue, generation: Generation) -> Self {
        Self::new(Geometry { queue, base: 0, depth: 0 }, generation)
    }

    fn new(geometry: Geometry, generation: Generation) -> Self {
        let (id_step, id_base) = match generation {
            Generation::A3 => (1 << 48, u64::from(geometry.queue.stream_id as u16) << 32),
            // The lower half of the ids is the host's.
            Generation::A5 => (1 << 32, 1 << 63),
        };
        Self {
            written: Cell::new(0),
            limit: Cell::new(0),
            origin: Cell::new(0),
            id_step,
            id_base,
            published: Cell::new(0),
            room_until: Cell::new(0),
            flips: generation == Generation::A3,
            geometry,
        }
    }

    /// Writes an entry whose id is 0, after calling `make_room` if [`Self::advance_limit`] is due.
    #[inline(always)]
    pub fn push(&self, make_room: impl Fn() -> Result, build: impl FnOnce() -> Sqe) -> Result {
        while self.written.get() == self.limit.get() {
            make_room()?;
        }
        self.write(build());
        Ok(())
    }

    /// The callers have shown that the next slot is free and inside this lap.
    #[inline(always)]
    fn write(&self, Sqe(mut words): Sqe) {
        let number = self.written.get();
        self.written.set(number + 1);
        words[0] |= number.wrapping_mul(self.id_step) | self.id_base;
        let slot = self.address_of(number) as *const Slot;
        // SAFETY: the slot is in the ring, and the scheduler reads none past the published tail.
        unsafe {
            for (register, word) in (*slot).iter().zip(words) {
                register.write(word);
            }
        }
    }

    #[inline(always)]
    fn address_of(&self, number: u64) -> u64 {
        self.origin.get().wrapping_add(number.wrapping_mul(SLOT_BYTES))
    }

    /// Where entry `number` lies from the start of this lap; negative in the lap before.
    #[inline(always)]
    fn position_of(&self, number: u64) -> i64 {
        self.address_of(number).wrapping_sub(self.geometry.base) as i64 >> SLOT_BYTES.ilog2()
    }

    fn shift_laps(&self, laps: i64) {
        self.origin.set(
            self.origin.get().wrapping_add_signed(laps * (self.geometry.depth * SLOT_BYTES) as i64),
        );
    }

    /// The entry written last.
    pub fn last(&self) -> Sqe {
        self.geometry.entry((self.position_of(self.written.get()) - 1) as u64)
    }

    /// Lets more entries be written, or gives `false` if the ring is full.
    pub fn advance_limit(&self) -> Result<bool> {
        let written = self.written.get();
        if written - self.published.get() >= DOORBELL_EVERY {
            self.publish()?;
        }
        if !self.has_room(1)? {
            return Ok(false);
        }
        if self.position_of(written) as u64 == self.geometry.depth {
            self.shift_laps(-1);
        }
        if self.flips && written != 0 && written.is_multiple_of(TASK_IDS) {
            // The flip takes task id 0, and the caller comes round again for its own entry.
            self.write(Encoder::flip((written / TASK_IDS) as u16));
            self.limit.set(written + 1);
            return Ok(true);
        }
        let lap_end = written + self.geometry.depth - self.position_of(written) as u64;
        let next_wrap = (written | (TASK_IDS - 1)) + 1;
        self.limit.set(
            lap_end
                .min(next_wrap)
                .min(self.room_until.get())
                .min(self.published.get() + DOORBELL_EVERY),
        );
        Ok(true)
    }

    /// Whether so many entries fit. Reads the head only if the last reading says no.
    pub fn has_room(&self, entries: u64) -> Result<bool> {
        let wanted = self.written.get() + entries;
        if wanted > self.room_until.get() {
            // One slot stays free, or a full ring would look empty.
            self.room_until.set(self.published.get() + self.geometry.depth - 1 - self.in_flight()?);
        }
        Ok(wanted <= self.room_until.get())
    }

    /// Published entries that have not finished.
    pub fn in_flight(&self) -> Result<u64> {
        let (depth, head) = (self.geometry.depth, self.geometry.queue.query(property::HEAD)?);
        let tail = self.position_of(self.published.get());
        if head >= depth {
            return Err(Fault::BadQueue { depth, head, tail: tail as u64 });
        }
        Ok((tail + 2 * depth as i64 - head as i64) as u64 % depth)
    }

    /// Hands the written entries to the scheduler. They are in the ring, so this never blocks.
    #[inline(always)]
    pub fn publish(&self) -> Result {
        let written = self.written.get();
        if written == self.published.get() {
            return Ok(());
        }
        let tail = self.position_of(written) as u64;
        store_barrier();
        self.geometry.queue.ring_doorbell(if tail == self.geometry.depth {
            0
        } else {
            tail as u32
        })?;
        self.published.set(written);
        Ok(())
    }

    /// Takes back the unpublished entries, with their ids.
    pub fn discard(&self) {
        let published = self.published.get();
        if self.position_of(published) < 0 {
            self.shift_laps(1);
        }
        self.written.set(published);
        self.limit.set(published);
    }
}
