//! The live allocations, and access to their bytes.
//!
//! Device addresses are real addresses in this process, because kernels dereference them. Every
//! other access is first checked against the live allocations.

use std::collections::{BTreeMap, VecDeque};

use aicpu_runtime::calls::ProcessId;
use aicpu_shared::sqe::Sqe;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustc_hash::FxHashSet;

use super::arithmetic::{self, Reduction};
use crate::hw::device::Owner;

/// Allocations up to this size are filled with junk. Larger ones stay untouched, and so cost
/// nothing.
const JUNK_LIMIT: u64 = 4096;
/// Writes of at least this size ask for huge pages.
const HUGE_WRITE: usize = 4 << 20;
/// This many freed allocations keep their addresses reserved, so that a stale address is caught.
const QUARANTINE: usize = 256;

/// A copy, or a reduction of whole and aligned elements into `destination`.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub destination: u64,
    pub source: u64,
    pub len: u64,
    pub reduce: Option<Reduction>,
}

/// Pages that are backed only once they are touched.
pub struct Pages(MmapRaw);

impl Pages {
    pub fn new(bytes: u64) -> std::io::Result<Self> {
        Ok(Self(MmapOptions::new().len(bytes as usize).no_reserve_swap().map_anon()?.into()))
    }

    pub fn address(&self) -> u64 {
        self.0.as_mut_ptr() as u64
    }

    pub fn holds(&self, address: u64, len: u64) -> bool {
        let end = address.checked_sub(self.address()).and_then(|offset| offset.checked_add(len));
        end.is_some_and(|end| end <= self.0.len() as u64)
    }

    /// Returns the address of a slot, if these pages are a submission queue.
    pub fn slot_address(&self, slot: u32) -> u64 {
        self.address() + u64::from(slot) * size_of::<Sqe>() as u64
    }

    pub fn entry(&self, slot: u32) -> Sqe {
        let address = self.slot_address(slot);
        assert!(self.holds(address, size_of::<Sqe>() as u64));
        // SAFETY: it is inside the pages, and no kernel runs while the scheduler does.
        unsafe { (address as *const Sqe).read_volatile() }
    }

    #[cfg(test)]
    pub fn set_entry(&mut self, slot: u32, sqe: Sqe) {
        let address = self.slot_address(slot);
        assert!(self.holds(address, size_of::<Sqe>() as u64));
        // SAFETY: it is inside the pages, which are borrowed.
        unsafe { (address as *mut Sqe).write_volatile(sqe) }
    }
}

pub struct Allocation {
    pages: Pages,
    pub owner: Owner,
    /// The peers that it has been mapped for.
    pub mapped_for: FxHashSet<usize>,
}

impl Allocation {
    pub fn bytes(&self) -> u64 {
        self.pages.0.len() as u64
    }

    pub fn address(&self) -> u64 {
        self.pages.address()
    }
}

#[derive(Default)]
pub struct Memory {
    live: BTreeMap<u64, Allocation>,
    freed: VecDeque<Pages>,
}

impl Memory {
    pub fn allocations(&self) -> usize {
        self.live.len()
    }

    pub fn allocate(&mut self, owner: Owner, bytes: u64) -> std::io::Result<u64> {
        let pages = Pages::new(bytes)?;
        let address = pages.address();
        if bytes <= JUNK_LIMIT {
            // SAFETY: the pages are this long, and nobody else knows them yet.
            unsafe { pages.0.as_mut_ptr().write_bytes(0xA5, bytes as usize) };
        }
        self.live.insert(address, Allocation { pages, owner, mapped_for: FxHashSet::default() });
        Ok(address)
    }

    pub fn of_process(&self, process: ProcessId) -> Vec<u64> {
        let owned = self.live.values().filter(|found| found.owner.process == process);
        owned.map(Allocation::address).collect()
    }

    /// Frees an allocation, and returns its owner and its size.
    pub fn free(&mut self, address: u64) -> Option<(Owner, u64)> {
        let allocation = self.live.remove(&address)?;
        let freed = (allocation.owner, allocation.pages.0.len() as u64);
        self.quarantine(allocation.pages);
        Some(freed)
    }

    /// Returns the memory to the OS, but keeps its addresses reserved for a while.
    pub fn quarantine(&mut self, pages: Pages) {
        // SAFETY: nothing borrows the pages. If the advice fails, they only stay resident longer.
        let _ = unsafe { pages.0.unchecked_advise(UncheckedAdvice::DontNeed) };
        self.freed.push_back(pages);
        if self.freed.len() > QUARANTINE {
            self.freed.pop_front();
        }
    }

    pub fn was_freed(&self, address: u64) -> bool {
        self.freed.iter().any(|pages| pages.holds(address, 1))
    }

    /// Finds the allocation that holds the whole of a range.
    pub fn find(&self, address: u64, len: u64) -> Option<&Allocation> {
        let (_, found) = self.live.range(..=address).next_back()?;
        found.pages.holds(address, len).then_some(found)
    }

    /// Maps the allocation that holds a range for `peer`, and returns whether there is one.
    pub fn map(&mut self, address: u64, len: u64, peer: usize) -> bool {
        let start = self.find(address, len).map(Allocation::address);
        let found = start.and_then(|start| self.live.get_mut(&start));
        found.map(|found| found.mapped_for.insert(peer)).is_some()
    }

    /// Callers have checked the range, so a miss is a bug in the virtual NPU and not a bad address.
    fn pointer(&self, address: u64, len: usize) -> *mut u8 {
        assert!(self.find(address, len as u64).is_some(), "an unchecked range reached memory");
        address as *mut u8
    }

    /// Like `pointer`, but asks for huge pages before a long write, because they fault and copy
    /// faster.
    fn destination(&self, address: u64, len: usize) -> *mut u8 {
        if len >= HUGE_WRITE
            && let Some(found) = self.find(address, len as u64)
        {
            // If the advice fails, the write is only slower.
            let offset = (address - found.address()) as usize;
            let _ = found.pages.0.advise_range(Advice::HugePage, offset, len);
        }
        self.pointer(address, len)
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        let from = self.pointer(address, bytes.len());
        // SAFETY: the range is live while `self` is borrowed, and `bytes` is host memory.
        unsafe { arithmetic::apply(bytes.as_mut_ptr(), from, bytes.len(), None) }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let to = self.destination(address, bytes.len());
        // SAFETY: as for `read`.
        unsafe { arithmetic::apply(to, bytes.as_ptr(), bytes.len(), None) }
    }

    pub fn transfer(&mut self, Transfer { destination, source, len, reduce }: Transfer) {
        let (to, mut from) =
            (self.destination(destination, len as usize), self.pointer(source, len as usize));
        // It is not known what hardware does with an overlap. Here the source is read first.
        let mut copy = Vec::<u64>::new();
        if destination.abs_diff(source) < len {
            copy.resize(len.div_ceil(8) as usize, 0);
            self.read(source, &mut zerocopy::IntoBytes::as_mut_bytes(&mut *copy)[..len as usize]);
            from = copy.as_mut_ptr().cast();
        }
        // SAFETY: both ranges are live while `self` is borrowed, and they do not overlap.
        unsafe { arithmetic::apply(to, from, len as usize, reduce) }
    }
}
