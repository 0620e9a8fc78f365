//! Remembers which source line queued each entry. Only a traced build does this.

use core::panic::Location;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::layout::TRACE_BYTES;
use aicpu_shared::sqe::Sqe;
use aicpu_shared::status::SourceLine;

use super::platform::{Line, OPTIONAL};
use super::ring::Ring;
use crate::Local;

type Table = [AtomicPtr<Location<'static>>; TRACE_BYTES as usize / 8];

/// Tells the host to give each thread room for a table.
#[cfg(feature = "traced")]
#[unsafe(no_mangle)]
extern "C" fn aicpu_traced() {}

pub struct SourceLines(Option<&'static Table>);

impl SourceLines {
    /// # Safety
    /// `memory` is aligned, outlives the result, and has no other use.
    pub unsafe fn new(memory: Local) -> Self {
        if !cfg!(feature = "traced") || memory.len() < TRACE_BYTES {
            return Self(None);
        }
        let table = memory.address() as *mut Table;
        // SAFETY: the caller's promise; and zeros are null pointers.
        unsafe {
            table.write_bytes(0, 1);
            Self(table.as_ref())
        }
    }

    fn cell(&self, sqe: &Sqe) -> Option<&AtomicPtr<Location<'static>>> {
        // On either generation one half of the id counts entries, and the other half rarely
        // changes.
        let number = (sqe.id() ^ sqe.id() >> 16) as usize;
        self.0.and_then(|table| table.get(number % table.len()))
    }

    /// Notes the line that queued the entry which was written last.
    #[inline(never)]
    pub fn record(&self, ring: &Ring, location: &'static Location<'static>) {
        if let Some(cell) = self.cell(&ring.last()) {
            cell.store(core::ptr::from_ref(location).cast_mut(), Relaxed);
        }
        if let Some(hook) = OPTIONAL.source {
            hook(ring.last_address(), &SourceLine::new(Some(location)));
        }
    }

    pub fn of(&self, sqe: &Sqe) -> Line {
        // SAFETY: `record` stores only pointers to static locations.
        unsafe { self.cell(sqe)?.load(Relaxed).as_ref() }
    }
}
