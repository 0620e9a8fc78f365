//! The live allocations, and access to their bytes.
//!
//! Device addresses are real addresses in this process, because kernels dereference them. Every
//! other access is first checked against the live allocations.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use aicpu_runtime::calls::ProcessId;
use memmap2::{Advice, UncheckedAdvice};

use super::arithmetic::{self, Reduction};
use super::pages::Pages;
use super::patterns::{BLOCK, Patterns};
use super::snapshot::Snapshot;
use crate::hw::device::Owner;
use crate::hw::peers::DeviceSet;
use crate::hw::ranges::Ranges;

/// Allocations up to this size are filled with junk. Larger ones stay untouched, and so cost
/// nothing.
const JUNK_LIMIT: u64 = 4096;
/// Writes of at least this size ask for huge pages.
const HUGE_WRITE: usize = 4 << 20;
/// A host's copy of at least this size is data, and not a kernel's status.
const BULK_BYTES: usize = 64 << 10;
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

pub struct Allocation {
    pages: Arc<Pages>,
    snapshots: RefCell<Vec<Weak<Snapshot>>>,
    pub owner: Owner,
    /// The peers that it has been mapped for.
    pub mapped_for: DeviceSet,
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
    live: Ranges<Allocation>,
    freed: VecDeque<Pages>,
    /// The freed allocations that snapshots may still read.
    retained: Vec<Arc<Pages>>,
    patterns: Option<RefCell<Patterns>>,
    bulk_copies: Cell<usize>,
}

impl Memory {
    /// Makes blocks that repeat a short pattern take no memory, from now on.
    pub fn share_patterns(&mut self) {
        self.patterns.get_or_insert_default();
    }

    /// How many large reads and writes there have been.
    pub fn bulk_copies(&self) -> usize {
        self.bulk_copies.get()
    }

    pub fn allocations(&self) -> usize {
        self.live.len()
    }

    /// Allocates anonymous memory, or the pages of `file`.
    pub fn allocate(
        &mut self,
        owner: Owner,
        bytes: u64,
        file: Option<&str>,
    ) -> std::io::Result<u64> {
        let pages = file.map_or_else(|| Pages::new(bytes), |path| Pages::shared(path, bytes))?;
        let address = pages.address();
        if bytes <= JUNK_LIMIT {
            // SAFETY: the pages are this long, and nobody else knows them yet.
            unsafe { pages.0.as_mut_ptr().write_bytes(0xA5, bytes as usize) };
        }
        let (pages, (snapshots, mapped_for)) = (Arc::new(pages), Default::default());
        self.live
            .insert(address..address + bytes, Allocation { pages, snapshots, owner, mapped_for });
        Ok(address)
    }

    pub fn of_process(&self, process: ProcessId) -> Vec<u64> {
        let owned = self.live.values().filter(|found| found.owner.process == process);
        owned.map(Allocation::address).collect()
    }

    /// Frees an allocation, and returns its owner and its size.
    pub fn free(&mut self, address: u64) -> Option<(Owner, u64)> {
        let allocation = self.live.remove(address)?;
        let freed = (allocation.owner, allocation.pages.0.len() as u64);
        self.retained.push(allocation.pages);
        for pages in std::mem::take(&mut self.retained) {
            match Arc::try_unwrap(pages) {
                Ok(pages) => self.quarantine(pages),
                Err(pages) => self.retained.push(pages),
            }
        }
        Some(freed)
    }

    /// Returns the memory to the OS, but keeps its addresses reserved for a while.
    pub fn quarantine(&mut self, pages: Pages) {
        // The first advice frees anonymous pages, and the second those of a file.
        for advice in [UncheckedAdvice::DontNeed, UncheckedAdvice::Remove] {
            // SAFETY: nothing borrows the pages. If the advice fails, they only stay resident longer.
            let _ = unsafe { pages.0.unchecked_advise(advice) };
        }
        self.patterns.iter_mut().for_each(|patterns| patterns.get_mut().forget(&pages));
        self.freed.push_back(pages);
        if self.freed.len() > QUARANTINE {
            self.freed.pop_front();
        }
    }

    pub fn was_freed(&self, address: u64) -> bool {
        let retained = self.retained.iter().map(|pages| &**pages);
        self.freed.iter().chain(retained).any(|pages| pages.holds(address, 1))
    }

    /// Finds the allocation that holds the whole of a range.
    #[inline]
    pub fn find(&self, address: u64, len: u64) -> Option<&Allocation> {
        self.live.get(address, len)
    }

    /// Maps the allocation that holds a range for `peer`, and returns whether there is one.
    pub fn map(&mut self, address: u64, len: u64, peer: usize) -> bool {
        self.live.get_mut(address, len).map(|found| found.mapped_for.set(peer, true)).is_some()
    }

    /// Callers have checked the range, so a miss is a bug in the virtual NPU and not a bad address.
    fn checked(&self, address: u64, len: usize) -> &Allocation {
        self.find(address, len as u64).expect("an unchecked range reached memory")
    }

    /// Keeps the bytes that a range has now. They are copied only when they are overwritten.
    pub fn snapshot(&self, address: u64, len: u64) -> Arc<Snapshot> {
        let found = self.checked(address, len as usize);
        let snapshot = Arc::new(Snapshot::new(found.pages.clone(), address..address + len));
        let mut snapshots = found.snapshots.borrow_mut();
        snapshots.retain(|snapshot| snapshot.strong_count() > 0);
        snapshots.push(Arc::downgrade(&snapshot));
        snapshot
    }

    /// Reads a snapshot's bytes, from the address that they had.
    pub fn read_snapshot(&self, snapshot: &Snapshot, address: u64, bytes: &mut [u8]) {
        snapshot.read(address, bytes);
        self.after_read(address, bytes.len());
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        self.checked(address, bytes.len());
        // SAFETY: the range is live while `self` is borrowed, and `bytes` is host memory.
        unsafe { arithmetic::apply(bytes.as_mut_ptr(), address as _, bytes.len(), None) }
        self.after_read(address, bytes.len());
    }

    fn after_read(&self, address: u64, len: usize) {
        self.bulk_copies.set(self.bulk_copies() + usize::from(len >= BULK_BYTES));
        if let Some(patterns) = &self.patterns {
            // SAFETY: the pages of every block that it knows are live or retained.
            unsafe { patterns.borrow_mut().release(address..address + len as u64) }
        }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        *self.bulk_copies.get_mut() += usize::from(bytes.len() >= BULK_BYTES);
        self.apply(address, bytes, None);
    }

    pub fn transfer(&mut self, Transfer { destination, source, len, reduce }: Transfer) {
        // It is not known what hardware does with an overlap. Here the source is read first.
        if destination.abs_diff(source) < len {
            let mut copy = vec![0_u64; len.div_ceil(8) as usize];
            let copy = &mut zerocopy::IntoBytes::as_mut_bytes(&mut *copy)[..len as usize];
            self.read(source, copy);
            return self.apply(destination, copy, reduce);
        }
        self.checked(source, len as usize);
        // SAFETY: the range is live while `self` is borrowed, and the destination is outside it.
        let from = unsafe { std::slice::from_raw_parts(source as *const u8, len as usize) };
        self.apply(destination, from, reduce);
        self.after_read(source, from.len());
    }

    /// Copies or reduces `from` into a range that does not overlap it.
    fn apply(&mut self, address: u64, from: &[u8], reduce: Option<Reduction>) {
        let found = self.checked(address, from.len());
        for snapshot in found.snapshots.borrow().iter().filter_map(Weak::upgrade) {
            snapshot.preserve(address..address + from.len() as u64);
        }
        let offset = || (address - found.address()) as usize;
        let apply = |address: u64, from: &[u8]| {
            // SAFETY: the range is live while `self` is borrowed.
            unsafe { arithmetic::apply(address as _, from.as_ptr(), from.len(), reduce) }
        };
        let Some(patterns) = self.patterns.as_ref().filter(|_| reduce.is_none()) else {
            if from.len() >= HUGE_WRITE {
                // Huge pages fault and copy faster. If the advice fails, the write is only slower.
                let _ = found.pages.0.advise_range(Advice::HugePage, offset(), from.len());
            }
            return apply(address, from);
        };
        let to_block = offset().next_multiple_of(BLOCK) - offset();
        let (head, rest) = from.split_at(from.len().min(to_block));
        apply(address, head);
        for (at, block) in (address + head.len() as u64..).step_by(BLOCK).zip(rest.chunks(BLOCK)) {
            // SAFETY: the block starts at a page of a live allocation, and lies inside it.
            if !unsafe { patterns.borrow_mut().share(at, block) } {
                apply(at, block);
            }
        }
    }
}
