//! Device memory. Its addresses are the process's own, since kernels dereference them, and every
//! other access is checked against the live allocations first.

use std::collections::{BTreeMap, VecDeque};

use aicpu_runtime::calls::ProcessId;
use aicpu_shared::sqe::Sqe;
use aicpu_shared::{DataType, ReduceOp};
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustc_hash::FxHashSet;

use crate::arithmetic;

/// Allocations up to this size start as junk. Larger ones stay untouched, and so cost nothing.
const JUNK_LIMIT: u64 = 4096;
const HUGE_WRITE: usize = 4 << 20;
/// So many freed allocations keep their addresses, so that a stale one names nothing.
const QUARANTINE: usize = 256;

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
        address
            .checked_sub(self.address())
            .and_then(|offset| offset.checked_add(len))
            .is_some_and(|end| end <= self.0.len() as u64)
    }

    /// Where a slot is, if these pages are a ring.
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
    pub device: usize,
    pub process: ProcessId,
    /// The peers that it has been mapped for.
    pub mapped_for: FxHashSet<usize>,
}

impl Allocation {
    pub fn is_of(&self, device: usize, process: ProcessId) -> bool {
        (self.device, self.process) == (device, process)
    }

    pub fn address(&self) -> u64 {
        self.pages.address()
    }

    pub fn len(&self) -> u64 {
        self.pages.0.len() as u64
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

    pub fn allocate(
        &mut self,
        device: usize,
        process: ProcessId,
        bytes: u64,
    ) -> std::io::Result<u64> {
        let pages = Pages::new(bytes)?;
        let address = pages.address();
        if bytes <= JUNK_LIMIT {
            // SAFETY: the pages are this long, and nobody else knows them yet.
            unsafe { pages.0.as_mut_ptr().write_bytes(0xA5, bytes as usize) };
        }
        self.live.insert(
            address,
            Allocation { pages, device, process, mapped_for: FxHashSet::default() },
        );
        Ok(address)
    }

    pub fn of_process(&self, process: ProcessId) -> Vec<u64> {
        self.live
            .values()
            .filter(|found| found.process == process)
            .map(Allocation::address)
            .collect()
    }

    /// Gives the allocation's device and size.
    pub fn free(&mut self, address: u64) -> Option<(usize, u64)> {
        let allocation = self.live.remove(&address)?;
        let freed = (allocation.device, allocation.len());
        self.retire(allocation.pages);
        Some(freed)
    }

    /// Keeps the addresses for a while, and gives the memory back.
    pub fn retire(&mut self, pages: Pages) {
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

    /// The allocation that holds all of a range.
    pub fn find(&self, address: u64, len: u64) -> Option<&Allocation> {
        self.live
            .range(..=address)
            .next_back()
            .map(|(_, found)| found)
            .filter(|found| found.pages.holds(address, len))
    }

    pub fn find_mut(&mut self, address: u64, len: u64) -> Option<&mut Allocation> {
        let start = self.find(address, len)?.address();
        self.live.get_mut(&start)
    }

    /// The callers have checked the range, so a miss is a bug of ours and not a bad address.
    fn pointer(&self, address: u64, len: usize) -> *mut u8 {
        assert!(self.find(address, len as u64).is_some(), "an unchecked range reached memory");
        address as *mut u8
    }

    /// A long write is going to touch these pages anyway, and huge ones fault and copy faster.
    fn destination(&self, address: u64, len: usize) -> *mut u8 {
        if let Some(found) = self.find(address, len as u64).filter(|_| len >= HUGE_WRITE) {
            // Only advice: without it the write is slower, and no less right.
            let _ = found.pages.0.advise_range(
                Advice::HugePage,
                (address - found.address()) as usize,
                len,
            );
        }
        self.pointer(address, len)
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        // SAFETY: the range is live while `self` is borrowed, and `bytes` is host memory.
        unsafe {
            arithmetic::apply(
                bytes.as_mut_ptr(),
                self.pointer(address, bytes.len()),
                bytes.len(),
                None,
            )
        }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        // SAFETY: as for `read`.
        unsafe {
            arithmetic::apply(
                self.destination(address, bytes.len()),
                bytes.as_ptr(),
                bytes.len(),
                None,
            )
        }
    }

    /// Copies, or reduces whole and aligned elements.
    pub fn transfer(
        &mut self,
        destination: u64,
        source: u64,
        len: u64,
        reduce: Option<(DataType, ReduceOp)>,
    ) {
        let (to, mut from) =
            (self.destination(destination, len as usize), self.pointer(source, len as usize));
        // Nobody knows what hardware does with an overlap. This reads the source first.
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
