//! The bytes that a range of memory had at some moment.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pages::Pages;
use super::patterns::{Pattern, pattern_of};

/// A write makes a snapshot save the parts of this size that it touches.
const PART: u64 = 64 << 10;

enum Saved {
    Repeated(Pattern),
    Bytes(Box<[u8]>),
}

/// Reads the allocation itself, apart from the parts that have been overwritten since.
pub struct Snapshot {
    pages: Arc<Pages>,
    range: Range<u64>,
    /// Keyed by the part's address.
    saved: Mutex<BTreeMap<u64, Saved>>,
}

impl Snapshot {
    pub(super) fn new(pages: Arc<Pages>, range: Range<u64>) -> Self {
        Self { pages, range, saved: Mutex::default() }
    }

    /// Returns the parts that overlap `range`.
    fn parts(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let Range { start, end } = self.range;
        let first = start + range.start.saturating_sub(start) / PART * PART;
        let parts = (first..range.end.min(end)).step_by(PART as usize);
        parts.map(move |at| at..end.min(at + PART)).filter(move |part| part.end > range.start)
    }

    fn live(&self, range: Range<u64>) -> &[u8] {
        let len = range.end - range.start;
        assert!(self.pages.holds(range.start, len));
        // SAFETY: it is inside the pages, and the machine's lock keeps tasks and hosts away.
        unsafe { std::slice::from_raw_parts(range.start as *const u8, len as usize) }
    }

    /// Saves what a write to `range` is about to destroy.
    pub(super) fn preserve(&self, range: Range<u64>) {
        let mut saved = self.saved.lock();
        for part in self.parts(range) {
            saved.entry(part.start).or_insert_with(|| {
                let bytes = self.live(part);
                pattern_of(bytes).map_or_else(|| Saved::Bytes(bytes.into()), Saved::Repeated)
            });
        }
    }

    pub(super) fn read(&self, address: u64, bytes: &mut [u8]) {
        let (saved, end) = (self.saved.lock(), address + bytes.len() as u64);
        for part in self.parts(address..end) {
            let wanted = part.start.max(address)..part.end.min(end);
            let to = &mut bytes[(wanted.start - address) as usize..(wanted.end - address) as usize];
            let offset = (wanted.start - part.start) as usize;
            match saved.get(&part.start) {
                None => to.copy_from_slice(self.live(wanted)),
                Some(Saved::Bytes(bytes)) => to.copy_from_slice(&bytes[offset..][..to.len()]),
                Some(Saved::Repeated(pattern)) => {
                    let repeated = pattern.repeat(to.len() / pattern.len() + 2);
                    to.copy_from_slice(&repeated[offset % pattern.len()..][..to.len()]);
                }
            }
        }
    }
}
