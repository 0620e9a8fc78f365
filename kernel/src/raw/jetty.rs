//! The send ring of a UB jetty, written in place.
//!
//! A doorbell releases all WQEs before its producer index, so a jetty can serve only one queue.
//! Each thread therefore has its own on every port, and reaches all peers behind that port with it.
//!
//! The last WQE of each doorbell, and no other, produces a completion. So the ring alone says which
//! WQEs a doorbell releases, for a diagnosis, a recording or a batch that is discarded.

use core::cell::{Cell, UnsafeCell};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use aicpu_shared::control::{JettyDescriptor, UB_PORTS, layout};
use aicpu_shared::sqe::{Sqe, UbDoorbell};
use aicpu_shared::wqe::{Block, Flags, Wqe};
use volatile_register::RW;

use super::check::check_width;
use super::ring::Pair;
use crate::{Fault, Result};

/// One of the ports that a rank uses, by its index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Port(u32);

impl Port {
    pub const FIRST: Self = Self(0);

    pub fn new(index: u32) -> Result<Self> {
        let refusal = Fault::BadArgument { index: 6, value: index.into() };
        if (index as usize) < UB_PORTS { Ok(Self(index)) } else { Err(refusal) }
    }

    pub fn index(self) -> u32 {
        self.0
    }
}

/// A thread's jetties, by port. Operations read this table while a control launch may be adding to it.
pub struct Jetties([AtomicPtr<Jetty>; UB_PORTS]);

/// Stands for a jetty that a thread lacks, so that a fast path needs no check for null. It takes no
/// WQE, so nothing touches its cells.
// SAFETY: the fields are integers.
static mut ABSENT: Jetty = unsafe { core::mem::zeroed() };

impl Jetties {
    /// The jetties of a thread that is moving, or none.
    pub fn of(previous: Option<&Self>) -> Self {
        let table = Self([const { AtomicPtr::new(&raw mut ABSENT) }; _]);
        for (own, earlier) in table.0.iter().zip(previous.iter().flat_map(|it| &it.0)) {
            own.store(earlier.load(Acquire), Relaxed);
        }
        table
    }

    /// Adds a jetty, on a port on which there is none.
    ///
    /// # Safety
    /// The descriptor's addresses are live for as long as this table, and have no other use. No other
    /// call of this function is running.
    pub unsafe fn add(&self, descriptor: &JettyDescriptor) -> Result {
        let port = Port::new(descriptor.port)?;
        let JettyDescriptor { ring, blocks, id, die, function, .. } = *descriptor;
        let is_valid =
            blocks.is_power_of_two() && (8..=1 << 15).contains(&blocks) && ring % 64 == 0;
        if !is_valid || self.get(port).is_some() {
            return Err(Fault::BadArgument { index: 5, value: blocks.into() });
        }
        let (id, die) = (check_width(id.into(), 16)? as u16, check_width(die.into(), 1)? as u8);
        let function = check_width(function.into(), 7)? as u8;
        let index_bits = |mask: u32| UbDoorbell(0).at(mask as u16).0;
        let jetty = Jetty {
            doorbell: UbDoorbell::new(id, function, die).0.into(),
            step: UbDoorbell::STEP,
            inner_mask: index_bits(blocks / 2 - 2),
            slot_mask: index_bits(blocks - 1),
            base: ring,
            free_after: Default::default(),
            list_end: Cell::new(0),
            fenced_at: Cell::new(0),
            sink: UnsafeCell::new(0),
        };
        // Reading backwards stops here, before the first WQE.
        jetty.store(u16::MAX, Block::EMPTY);
        let state = descriptor.state as *mut Jetty;
        // SAFETY: the caller's promise.
        unsafe { state.write(jetty) };
        self.slot(port).store(state, Release);
        Ok(())
    }

    #[inline(always)]
    fn slot(&self, Port(index): Port) -> &AtomicPtr<Jetty> {
        // SAFETY: `Port::new` has checked the index.
        unsafe { self.0.get_unchecked(index as usize) }
    }

    #[inline(always)]
    fn get_or_absent(&self, port: Port) -> &Jetty {
        // SAFETY: every jetty in the table lives as long as the table.
        unsafe { &*self.slot(port).load(Acquire) }
    }

    pub fn get(&self, port: Port) -> Option<&Jetty> {
        Some(self.get_or_absent(port)).filter(|jetty| jetty.inner_mask != 0)
    }

    /// The next block of the jetty on `port`, which may be missing.
    #[inline(always)]
    pub fn next_block(&self, port: Port) -> NextBlock<'_> {
        let jetty = self.get_or_absent(port);
        // The index does not wrap inside a half.
        NextBlock { jetty, doorbell: UbDoorbell(jetty.doorbell().0.wrapping_add(jetty.step)) }
    }

    /// If `sqe` is a doorbell of one of these, returns its port and the WQEs that it releases.
    #[inline(never)]
    pub fn released_by(&self, sqe: &Sqe) -> Option<(Port, Released<'_>)> {
        let (rung, mut ports) = (UbDoorbell::of(sqe)?, (0..UB_PORTS as u32).map(Port));
        ports.find_map(|port| Some((port, self.get(port)?.released_by(rung)?)))
    }
}

/// The next block of a jetty.
pub struct NextBlock<'j> {
    jetty: &'j Jetty,
    /// The doorbell that releases it.
    pub doorbell: UbDoorbell,
}

impl NextBlock<'_> {
    /// Writes the block if there is a jetty, the block is neither the first nor the last of its half
    /// of the ring, and then `proceed` agrees. Such a block is free, and has no owner bit.
    #[inline(always)]
    pub fn write_if(self, proceed: impl FnOnce() -> bool, build: impl FnOnce() -> Block) -> bool {
        let Self { jetty, doorbell } = self;
        if doorbell.0 & jetty.inner_mask == 0 || !proceed() {
            return false;
        }
        jetty.doorbell.store(doorbell.0, Relaxed);
        // SAFETY: the doorbell's slot is not the first of the ring, so the one before is in it too.
        unsafe { (*jetty.slot::<Slot>(doorbell).sub(1)).write(build()) };
        true
    }
}

/// A block of the ring. Its first half is usually copied whole, and its second is computed.
#[repr(C)]
struct Slot([RW<Pair>; 2], [RW<u128>; 2]);

impl Slot {
    #[inline(always)]
    fn write(&self, Block([a, b, c, d, e, f, g, h]): Block) {
        let Self(copied, computed) = self;
        // SAFETY: the port reads no block before its doorbell. Any two words are a valid pair.
        unsafe {
            copied[0].write(core::mem::transmute::<[u64; 2], Pair>([a, b]));
            copied[1].write(core::mem::transmute::<[u64; 2], Pair>([c, d]));
            computed[0].write(u128::from(f) << 64 | u128::from(e));
            computed[1].write(u128::from(h) << 64 | u128::from(g));
        }
    }
}

/// Only the holder of the communicator's lock changes a jetty.
pub struct Jetty {
    /// The doorbell that releases every WQE so far. Its producer index counts blocks.
    doorbell: AtomicU64,
    /// [`UbDoorbell::STEP`], which takes one instruction less from here than as a constant.
    step: u64,
    /// The bits of a doorbell's index that are 0 at the start of each half of the ring, and one block
    /// later.
    inner_mask: u64,
    /// The bits of a doorbell's index that choose a block of the ring.
    slot_mask: u64,
    base: u64,
    /// Each half of the ring is free once so many of the thread's entries have finished.
    pub free_after: [Cell<u64>; 2],
    /// How many entries the thread had, just after the doorbell of its last list.
    pub list_end: Cell<u64>,
    /// The doorbell as it was at the last fence.
    fenced_at: Cell<u64>,
    /// The destination of the read that drains a channel. Nothing looks at it.
    sink: UnsafeCell<u64>,
}
const _: () = assert!(size_of::<Jetty>() as u64 <= layout::JETTY_BYTES);

impl Jetty {
    /// The doorbell that releases every WQE so far.
    #[inline(always)]
    pub fn doorbell(&self) -> UbDoorbell {
        UbDoorbell(self.doorbell.load(Relaxed))
    }

    pub fn pi(&self) -> u16 {
        self.doorbell().pi()
    }

    fn set_pi(&self, pi: u16) {
        self.doorbell.store(self.doorbell().at(pi).0, Relaxed);
    }

    pub fn blocks(&self) -> u16 {
        UbDoorbell(self.slot_mask).pi().wrapping_add(1)
    }

    pub fn sink_address(&self) -> u64 {
        self.sink.get() as u64
    }

    pub fn fence(&self) {
        self.fenced_at.set(self.doorbell().0);
    }

    /// Whether a fence has come since the last WQE.
    pub fn is_fenced(&self) -> bool {
        self.fenced_at.get() == self.doorbell().0
    }

    /// The slot at the index of `doorbell`.
    #[inline(always)]
    fn slot<T>(&self, doorbell: UbDoorbell) -> *const T {
        const STEPS_PER_BYTE: u64 = UbDoorbell::STEP / size_of::<Block>() as u64;
        (self.base + (doorbell.0 & self.slot_mask) / STEPS_PER_BYTE) as *const T
    }

    #[inline(never)]
    fn store(&self, index: u16, block: Block) {
        // SAFETY: the slot is in the ring, and is aligned.
        unsafe { &*self.slot::<Slot>(UbDoorbell(0).at(index)) }.write(block);
    }

    #[inline(never)]
    fn load(&self, index: u16) -> Block {
        // SAFETY: the slot is in the ring, and is aligned.
        Block(
            unsafe { &*self.slot::<[RW<u64>; 8]>(UbDoorbell(0).at(index)) }
                .each_ref()
                .map(RW::read),
        )
    }

    pub fn newest_block(&self) -> Block {
        self.load(self.pi().wrapping_sub(1))
    }

    /// Writes the next block, which the caller knows to be free.
    pub fn push(&self, block: Block) {
        self.store(self.pi(), block);
        self.set_pi(self.pi().wrapping_add(1));
    }

    /// Changes the flags of the WQE at `index`, whose doorbell has not been published.
    pub fn set_flags(&self, index: u16, flags: Flags) {
        // SAFETY: the slot is in the ring, and the port reads no block before its doorbell.
        unsafe {
            (*self.slot::<RW<u64>>(UbDoorbell(0).at(index))).modify(|word| flags.replace_in(word))
        };
    }

    /// If `rung` is a doorbell of this jetty, returns the WQEs that it releases. Any of them that
    /// later ones have overwritten are left out.
    fn released_by(&self, rung: UbDoorbell) -> Option<Released<'_>> {
        let now = self.doorbell();
        let end = Some(rung.pi()).filter(|&pi| now.at(pi) == rung)?;
        let mut start = end;
        loop {
            // A second block starts with the value that it gives the notify.
            let blocks = if self.load(start.wrapping_sub(1)).0[0] == 1 { 2 } else { 1 };
            let (before, first) =
                (start.wrapping_sub(blocks), self.load(start.wrapping_sub(blocks)));
            let is_earlier = start != end && first.flags().contains(Flags::COMPLETION);
            if is_earlier || !first.is_first() || now.pi().wrapping_sub(before) > self.blocks() {
                return Some(Released { jetty: self, start, end });
            }
            start = before;
        }
    }
}

/// The WQEs that one doorbell releases.
pub struct Released<'j> {
    jetty: &'j Jetty,
    start: u16,
    end: u16,
}

impl Released<'_> {
    /// Takes these WQEs back, with any later ones. Their doorbell has not been published, and the
    /// thread goes back to having `entries`.
    pub fn discard(self, entries: u64) {
        self.jetty.free_after.iter().for_each(|half| half.update(|after| after.min(entries)));
        self.jetty.set_pi(self.start);
        self.jetty.list_end.set(0);
    }
}

impl Iterator for Released<'_> {
    type Item = Wqe;

    #[inline(never)]
    fn next(&mut self) -> Option<Wqe> {
        let left = self.end.wrapping_sub(self.start);
        let first = (left != 0).then(|| self.jetty.load(self.start))?;
        let blocks = first.wqe_blocks().min(left);
        let second =
            if blocks == 2 { self.jetty.load(self.start.wrapping_add(1)) } else { Block::EMPTY };
        self.start = self.start.wrapping_add(blocks);
        Some(Wqe([first, second]))
    }
}
