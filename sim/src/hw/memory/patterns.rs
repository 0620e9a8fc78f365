//! Lets the blocks that repeat one short pattern, as after a memset, share their pages.
//!
//! Such a block becomes a private mapping of a file that holds the pattern. A kernel therefore still
//! finds the right bytes at its address, and may write them.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustc_hash::FxHashMap;

use super::pages::Pages;

pub const BLOCK: usize = 1 << 20;
/// Each shared block is a mapping, and Linux allows a process 65530 of those by default.
const MAX_SHARED: usize = 32_768;
const MAX_OPEN_FILES: usize = 64;

const READ_AND_WRITE: c_int = 0x1 | 0x2;
const PRIVATE_FIXED_UNRESERVED: c_int = 0x2 | 0x10 | 0x4000;

unsafe extern "C" {
    fn mmap(
        at: u64,
        len: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        from: i64,
    ) -> *mut c_void;
}

pub type Pattern = [u8; 8];

/// Returns the pattern that `bytes` repeat, if they do.
pub fn pattern_of(bytes: &[u8]) -> Option<Pattern> {
    let (&first, rest) = bytes.split_first_chunk()?;
    (*rest == bytes[..rest.len()]).then_some(first)
}

#[derive(Default)]
pub struct Patterns {
    files: FxHashMap<Pattern, File>,
    /// The addresses of the blocks that have been shared.
    shared: BTreeSet<u64>,
}

impl Patterns {
    /// Gives the block at `address` the contents `bytes`, if they are a whole block of one pattern.
    /// Returns whether it has.
    ///
    /// # Safety
    /// The range must start at a page of some [`Pages`], and lie inside them.
    pub unsafe fn share(&mut self, address: u64, bytes: &[u8]) -> bool {
        let has_room = self.shared.len() < MAX_SHARED || self.shared.contains(&address);
        let pattern = pattern_of(bytes).filter(|_| bytes.len() == BLOCK && has_room);
        // SAFETY: the caller's promise.
        pattern.is_some_and(|pattern| unsafe { self.map(address, pattern) })
    }

    /// # Safety
    /// As for [`share`](Self::share).
    unsafe fn map(&mut self, address: u64, pattern: Pattern) -> bool {
        let Some(file) = self.file(pattern).map(AsRawFd::as_raw_fd) else { return false };
        // SAFETY: it replaces only pages that the caller owns.
        let mapped =
            unsafe { mmap(address, BLOCK, READ_AND_WRITE, PRIVATE_FIXED_UNRESERVED, file, 0) };
        self.shared.insert(address);
        mapped as u64 == address
    }

    fn file(&mut self, pattern: Pattern) -> Option<&File> {
        if !self.files.contains_key(&pattern) {
            if self.files.len() == MAX_OPEN_FILES {
                self.files.clear();
            }
            let mut file = tempfile::tempfile().ok()?;
            file.write_all(&pattern.repeat(BLOCK / pattern.len())).ok()?;
            self.files.insert(pattern, file);
        }
        self.files.get(&pattern)
    }

    /// Maps the shared blocks that end in a range afresh, after they have been read. Linux would
    /// otherwise count their pages as resident once for each block.
    ///
    /// # Safety
    /// [`forget`](Self::forget) must have been called for all pages that are gone.
    pub unsafe fn release(&mut self, read: Range<u64>) {
        let start_of = |end: u64| (end + 1).saturating_sub(BLOCK as u64);
        for address in
            Vec::from_iter(self.shared.range(start_of(read.start)..start_of(read.end)).copied())
        {
            // SAFETY: `share` was given this block, and its pages are still there.
            unsafe {
                let pattern = pattern_of(std::slice::from_raw_parts(address as *const u8, BLOCK));
                pattern.map(|pattern| self.map(address, pattern));
            }
        }
    }

    pub fn forget(&mut self, pages: &Pages) {
        let range = pages.address()..pages.address() + pages.0.len() as u64;
        self.shared.extract_if(range, |_| true).for_each(drop);
    }
}
