//! A submission queue's ring, written in place.
//!
//! Writing must pause at the end of the ring, when the ring is full, when a doorbell is due, and
//! when a task id wraps. One limit on the cursor covers all four, so the fast path is one
//! comparison. The owner can also close the fast path, when an entry needs more than being written.

use core::cell::Cell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::driver::property;
use aicpu_shared::sqe::{Encoder, Generation, Sqe};
use volatile_register::{RW, WO};

use super::driver::HardwareQueue;
use super::platform::store_barrier;
use crate::{Fault, Result};

type Slot = [RW<u64>; 8];
const SLOT_BYTES: u64 = size_of::<Slot>() as u64;

/// Two constants, or two words from one place in memory, in the form that is cheapest to store.
#[cfg(target_arch = "x86_64")]
pub(super) type Pair = core::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
pub(super) type Pair = u128;

/// The most entries that wait for one doorbell.
const DOORBELL_EVERY: u64 = 128;
/// A2/A3 task ids have 16 bits.
const TASK_IDS: u64 = 1 << 16;
/// A limit that is below every position.
const CLOSED: u64 = 0;

/// A read-only view of a ring, which a poll may use while a launch is writing.
pub struct RingView {
    pub queue: HardwareQueue,
    base: u64,
    pub depth: u64,
    /// Whether the head has moved past the entry that failed.
    passed_failure: AtomicBool,
}

impl RingView {
    /// Asks the driver for the slot numbers of the head and the tail.
    pub fn head_and_tail(&self) -> Result<(u64, u64)> {
        let (head, tail) = (self.queue.query(property::HEAD)?, self.queue.query(property::TAIL)?);
        if head < self.depth && tail < self.depth {
            Ok((head, tail))
        } else {
            Err(Fault::BadQueue { depth: self.depth, head, tail })
        }
    }

    /// The entry that the queue is running or has failed at, unless it has finished them all.
    pub fn running_entry(&self) -> Result<Option<Sqe>> {
        let (head, tail) = self.head_and_tail()?;
        if self.passed_failure.load(Relaxed) {
            return Ok(Some(self.entry(head + self.depth - 1)));
        }
        Ok((head != tail).then(|| self.entry(head)))
    }

    /// Notes that the entry with this id has failed. It is not known whether hardware then leaves
    /// the head at that entry or after it.
    pub fn note_failure(&self, id: u32) {
        let is_before = |(head, _)| self.entry(head + self.depth - 1).id() == id;
        self.passed_failure.store(self.head_and_tail().is_ok_and(is_before), Relaxed);
    }

    /// The entry in a slot. The number is taken modulo the depth.
    pub fn entry(&self, slot: u64) -> Sqe {
        let Some(slot) = slot.checked_rem(self.depth) else { return Sqe([0; 8]) };
        // SAFETY: the driver's ring has `depth` slots at `base`.
        let slot = unsafe { &*((self.base + slot * SLOT_BYTES) as *const Slot) };
        Sqe(slot.each_ref().map(RW::read))
    }
}

/// The producer's side of a ring. Only the holder of the communicator's lock touches the cells.
///
/// Positions are byte addresses. When the ring wraps, all of them are lowered by its size, so a
/// position from the previous lap is below `base`.
// The fast path's fields are neighbours, so that aarch64 loads them in pairs.
#[repr(C)]
pub struct Ring {
    /// Where the next entry goes.
    cursor: Cell<u64>,
    /// The limit while the fast path is open, and otherwise [`CLOSED`].
    fast_limit: Cell<u64>,
    /// Up to the limit, an entry's id in its place in word 0 is `position * id_scale + id_offset`.
    id_scale: u64,
    id_offset: Cell<u64>,
    /// The cursor may advance to here with no further check.
    limit: Cell<u64>,
    /// The bits that every id of this ring has.
    id_base: u64,
    /// The position that the last doorbell announced.
    published: Cell<u64>,
    end: u64,
    /// The cursor may advance to here before the head must be read again.
    room_until: Cell<u64>,
    /// The position of the first entry ever written, lowered with every lap. Ids count from it.
    origin: Cell<u64>,
    generation: Generation,
    pub view: RingView,
}

impl Ring {
    pub fn open(queue: HardwareQueue, generation: Generation) -> Result<Self> {
        let (base, depth) = (queue.query(property::BASE)?, queue.query(property::DEPTH)?);
        let view = RingView { queue, base, depth, passed_failure: false.into() };
        let (head, tail) = view.head_and_tail()?;
        if depth < 2 || base < depth * SLOT_BYTES || !base.is_multiple_of(align_of::<Pair>() as u64)
        {
            return Err(Fault::BadQueue { depth, head, tail });
        }
        Ok(Self::new(view, tail, generation))
    }

    /// A ring with no slots, for a thread whose queue belongs to the host or to HCCL.
    pub fn absent(queue: HardwareQueue, generation: Generation) -> Self {
        let base = CLOSED + SLOT_BYTES;
        Self::new(RingView { queue, base, depth: 0, passed_failure: false.into() }, 0, generation)
    }

    fn new(view: RingView, tail: u64, generation: Generation) -> Self {
        let start = Cell::new(view.base + tail * SLOT_BYTES);
        let (id_step, id_base) = match generation {
            Generation::A3 => (1 << 48, u64::from(view.queue.stream_id as u16) << 32),
            // The lower half of the ids is the host's.
            _ => (1 << 32, 1 << 63),
        };
        Self {
            cursor: start.clone(),
            limit: start.clone(),
            fast_limit: Cell::new(CLOSED),
            id_scale: id_step / SLOT_BYTES,
            id_offset: Cell::new(0),
            id_base,
            published: start.clone(),
            end: view.base + view.depth * SLOT_BYTES,
            room_until: start.clone(),
            origin: start,
            generation,
            view,
        }
    }

    /// Lets [`push_fast`](Self::push_fast) write, until the limit is reached or changes.
    #[inline(always)]
    pub fn open_fast_path(&self) {
        self.fast_limit.set(self.limit.get());
    }

    #[inline(always)]
    pub fn close_fast_path(&self) {
        self.fast_limit.set(CLOSED);
    }

    #[inline(always)]
    pub fn is_fast_path_open(&self) -> bool {
        self.fast_limit.get() != CLOSED
    }

    /// As [`push`](Self::push), but it also returns `false` while the fast path is closed.
    #[inline(always)]
    pub fn push_fast<const WORDS: usize>(&self, build: impl Fn() -> Sqe) -> bool {
        self.push_below::<WORDS>(self.fast_limit.get(), build)
    }

    #[inline(always)]
    fn push_below<const WORDS: usize>(&self, limit: u64, build: impl Fn() -> Sqe) -> bool {
        if self.cursor.get() >= limit {
            return false;
        }
        self.write::<WORDS>(build);
        true
    }

    /// Writes the entry that `build` returns, whose id must be 0. Its first `WORDS` words are stored
    /// from registers, and the rest as [`Pair`]s. That choice affects only speed.
    ///
    /// At the limit it writes nothing and returns `false`, and [`Self::advance_limit`] is due. A ring
    /// with no slots is always at its limit.
    #[inline(always)]
    pub fn push<const WORDS: usize>(&self, build: impl Fn() -> Sqe) -> bool {
        self.push_below::<WORDS>(self.limit.get(), build)
    }

    /// Whether [`push`](Self::push) would write.
    #[inline(always)]
    pub fn is_below_limit(&self) -> bool {
        self.cursor.get() < self.limit.get()
    }

    /// Whether some entries wait for a doorbell.
    #[inline(always)]
    pub fn has_unpublished(&self) -> bool {
        self.cursor.get() != self.published.get()
    }

    /// The callers have shown that the cursor's slot is free and inside the ring.
    ///
    /// It calls `build` again as it goes. The optimiser then computes each word shortly before it
    /// is stored, and the words do not all need registers at once.
    #[inline(always)]
    fn write<const WORDS: usize>(&self, build: impl Fn() -> Sqe) {
        const { assert!(WORDS.is_multiple_of(2)) };
        let slot = self.cursor.replace(self.cursor.get() + SLOT_BYTES);
        let id = slot.wrapping_mul(self.id_scale).wrapping_add(self.id_offset.get());
        // SAFETY: the slot is in the ring and aligned, and the scheduler reads none past the
        // published tail. Any two words are a valid pair.
        let store_pair = |pair: usize, low: u64, high: u64| unsafe {
            let place = (slot as *const WO<Pair>).add(pair);
            if 2 * pair < WORDS {
                (*place.cast::<WO<u128>>()).write(u128::from(high) << 64 | u128::from(low));
            } else {
                (*place).write(core::mem::transmute::<[u64; 2], Pair>([low, high]));
            }
        };
        let Sqe(words) = build();
        store_pair(0, words[0] | id, words[1]);
        let Sqe(words) = build();
        store_pair(1, words[2], words[3]);
        let Sqe(words) = build();
        store_pair(2, words[4], words[5]);
        store_pair(3, words[6], words[7]);
    }

    fn set_limit(&self, limit: u64) {
        self.limit.set(limit);
        self.close_fast_path();
    }

    /// The caller then sets the limit.
    fn shift_laps(&self, laps: i64) {
        let shift = laps * (self.end - self.view.base) as i64;
        for position in [&self.cursor, &self.published, &self.room_until, &self.origin] {
            position.set(position.get().wrapping_add_signed(shift));
        }
    }

    /// How many entries have been written and not taken back.
    pub fn written(&self) -> u64 {
        self.cursor.get().wrapping_sub(self.origin.get()) / SLOT_BYTES
    }

    fn unpublished(&self) -> u64 {
        (self.cursor.get() - self.published.get()) / SLOT_BYTES
    }

    /// How many of the [written](Self::written) entries the hardware has been given.
    pub fn published_entries(&self) -> u64 {
        self.written() - self.unpublished()
    }

    /// Whether the first `entries` of those have finished.
    pub fn has_finished(&self, entries: u64) -> Result<bool> {
        Ok(entries == 0 || self.published_entries() - self.in_flight()? >= entries)
    }

    /// The entry written last.
    pub fn last(&self) -> Sqe {
        self.before_cursor(1)
    }

    fn before_cursor(&self, age: u64) -> Sqe {
        self.view.entry((self.cursor.get() - self.view.base) / SLOT_BYTES + self.view.depth - age)
    }

    /// The entries that wait for a doorbell, newest first.
    pub fn unpublished_entries(&self) -> impl Iterator<Item = Sqe> {
        (0..self.unpublished()).map(|newer| self.before_cursor(newer + 1))
    }

    /// Takes back the entry written last, if it has had nothing but being written. Its slot stays
    /// below the limit.
    pub fn take_back_last(&self) -> bool {
        let is_possible = self.is_fast_path_open() && self.has_unpublished();
        self.cursor.set(self.cursor.get() - if is_possible { SLOT_BYTES } else { 0 });
        is_possible
    }

    /// The address of the entry written last. It is right until the limit next advances.
    pub fn last_address(&self) -> u64 {
        self.cursor.get() - SLOT_BYTES
    }

    /// Raises the limit so that more entries can be written, or returns `false` if the ring is
    /// full.
    pub fn advance_limit(&self) -> Result<bool> {
        if self.cursor.get() - self.published.get() >= DOORBELL_EVERY * SLOT_BYTES {
            self.publish()?;
        }
        if !self.has_room(1)? {
            return Ok(false);
        }
        if self.cursor.get() == self.end {
            self.shift_laps(-1);
        }
        let (cursor, number) = (self.cursor.get(), self.written());
        let next_id = (number * SLOT_BYTES).wrapping_mul(self.id_scale) | self.id_base;
        self.id_offset.set(next_id.wrapping_sub(cursor.wrapping_mul(self.id_scale)));
        if number.is_multiple_of(TASK_IDS) && self.write_flip(number / TASK_IDS) {
            return Ok(true);
        }
        let next_wrap = cursor + (TASK_IDS - number % TASK_IDS) * SLOT_BYTES;
        let next_doorbell = self.published.get() + DOORBELL_EVERY * SLOT_BYTES;
        self.set_limit(self.end.min(self.room_until.get()).min(next_wrap).min(next_doorbell));
        Ok(true)
    }

    /// On A2/A3, gives task id 0 to a flip entry after each wrap, and returns whether it has. The
    /// caller then asks again for room for its own entry.
    #[cold]
    #[inline(never)]
    fn write_flip(&self, wraps: u64) -> bool {
        let is_due = self.generation == Generation::A3 && wraps != 0;
        if is_due {
            self.write::<4>(|| Encoder::flip(wraps as u16));
            self.set_limit(self.cursor.get());
        }
        is_due
    }

    /// Whether so many entries fit. It asks the driver for the head only if the cached one says no.
    pub fn has_room(&self, entries: u64) -> Result<bool> {
        let wanted = self.cursor.get() + entries * SLOT_BYTES;
        if wanted > self.room_until.get() {
            // One slot stays free, or a full ring would look empty.
            let free = self.view.depth - 1 - self.in_flight()?;
            self.room_until.set(self.published.get() + free * SLOT_BYTES);
        }
        Ok(wanted <= self.room_until.get())
    }

    /// The number of published entries that have not finished.
    #[inline(never)]
    pub fn in_flight(&self) -> Result<u64> {
        let (depth, head) = (self.view.depth, self.view.queue.query(property::HEAD)?);
        let tail_two_laps_on =
            (self.published.get() + 2 * depth * SLOT_BYTES - self.view.base) / SLOT_BYTES;
        if head >= depth {
            return Err(Fault::BadQueue { depth, head, tail: tail_two_laps_on - 2 * depth });
        }
        Ok((tail_two_laps_on - head) % depth)
    }

    /// Rings the doorbell, which the caller knows that [some entries](Self::has_unpublished) wait
    /// for. They are in the ring already, so this never blocks.
    #[inline(always)]
    pub fn publish(&self) -> Result {
        let slot = (self.cursor.get() - self.view.base) / SLOT_BYTES;
        let tail = if slot == self.view.depth { 0 } else { slot };
        store_barrier();
        self.view.queue.ring_doorbell(tail as u32)?;
        // Reading the cursor again is cheaper than keeping it in a register across the call.
        self.published.set(self.cursor.get());
        Ok(())
    }

    /// Takes back the unpublished entries, with their ids.
    pub fn discard(&self) {
        if self.published.get() < self.view.base {
            self.shift_laps(1);
        }
        self.cursor.set(self.published.get());
        self.set_limit(self.published.get());
    }
}
