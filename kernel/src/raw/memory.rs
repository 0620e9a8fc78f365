//! Loads and stores by the AICPU itself, on memory that the host or the copy engine also uses.
//!
//! On A2/A3 the AICPU's cache does not see their writes, so every access flushes its cache lines.

use core::mem::MaybeUninit;

use aicpu_shared::hooks::{Access, AccessKind};
use aicpu_shared::status::SourceLine;
use zerocopy::{FromBytes, IntoBytes};

use super::platform::{OPTIONAL, caller};
use crate::{Fault, Local, Result};

/// Cleans and invalidates the cache lines of a range.
#[cfg(target_arch = "aarch64")]
pub(super) fn flush(address: u64, len: u64) {
    let mut line = address & !63;
    while line < address + len {
        // SAFETY: the callers' ranges are mapped, and this changes no byte of them.
        unsafe {
            core::arch::asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags))
        };
        line += 64;
    }
    // SAFETY: a barrier changes no state.
    unsafe { core::arch::asm!("dsb sy", options(nostack, preserves_flags)) };
}

#[cfg(not(target_arch = "aarch64"))]
pub(super) fn flush(_address: u64, _len: u64) {}

impl Local<'_> {
    /// The bytes of `count` values at `offset`, which must be aligned.
    fn place_of<T>(self, offset: u64, count: usize) -> Result<Self> {
        let place = self.slice(offset, (count * size_of::<T>()) as u64)?;
        let element = align_of::<T>() as u64;
        let misaligned = Fault::Misaligned { address: place.address(), len: place.len(), element };
        if place.address().is_multiple_of(element) { Ok(place) } else { Err(misaligned) }
    }

    /// Runs `perform`, which accesses this slice, with the cache maintenance that it needs.
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    pub(super) fn access(self, kind: AccessKind, mut perform: &mut dyn FnMut()) -> Result {
        unsafe extern "C" fn call(perform: *mut u8) {
            // SAFETY: the hook passes the `context` below, before it returns.
            unsafe { (*perform.cast::<&mut dyn FnMut()>())() }
        }
        let (address, len) = (self.address(), self.len());
        // A load would see a stale line, and a store would write it back over newer bytes.
        flush(address, len);
        if let Some(hook) = OPTIONAL.memory {
            let line = caller().map(|location| SourceLine::new(Some(location)));
            let (line, context) = (line.as_ref(), (&raw mut perform).cast());
            if hook(&Access { kind, address, len, line, perform: call, context }) == 1 {
                return Err(Fault::EndlessLoads { address });
            }
        } else {
            perform();
        }
        if !matches!(kind, AccessKind::Load | AccessKind::Poll) {
            flush(address, len);
        }
        Ok(())
    }

    /// Reads a value now, with the AICPU itself. Queued tasks are not waited for. To wait for a
    /// value, use [`Launch::poll`](crate::Launch::poll).
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn load<T: FromBytes + Copy>(self, offset: u64) -> Result<T> {
        self.read(offset, AccessKind::Load)
    }

    /// Fills `values` now, as one [`load`](Self::load).
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn load_into<T: FromBytes + Copy>(self, offset: u64, values: &mut [T]) -> Result {
        let place = self.place_of::<T>(offset, values.len())?;
        let read = |(index, value): (usize, &mut T)| {
            // SAFETY: a `Local` is live memory, and the place is aligned and inside it.
            *value = unsafe { (place.address() as *const T).add(index).read_volatile() }
        };
        place.access(AccessKind::Load, &mut || values.iter_mut().enumerate().for_each(read))
    }

    /// As [`load`](Self::load), for what others may write at any time. Whatever its writer did
    /// before is then visible. More than eight bytes may be seen half written.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn peek<T: FromBytes + Copy>(self, offset: u64) -> Result<T> {
        self.read(offset, AccessKind::Poll)
    }

    #[cfg_attr(feature = "traced", track_caller)]
    fn read<T: FromBytes + Copy>(self, offset: u64, kind: AccessKind) -> Result<T> {
        let (place, mut value) = (self.place_of::<T>(offset, 1)?, MaybeUninit::zeroed());
        // SAFETY: a `Local` is live memory, and the place is aligned and inside it.
        let read = || unsafe { (place.address() as *const T).read_volatile() };
        place.access(kind, &mut || _ = value.write(read()))?;
        // SAFETY: any bytes are a `T`.
        Ok(unsafe { value.assume_init() })
    }

    /// Writes a value now, with the AICPU itself. Nothing else may be writing its cache lines.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn store<T: IntoBytes + Copy>(self, offset: u64, value: T) -> Result {
        self.write(offset, value, AccessKind::Store)
    }

    /// Writes `values` now, as one [`store`](Self::store).
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn store_from<T: IntoBytes + Copy>(self, offset: u64, values: &[T]) -> Result {
        let place = self.place_of::<T>(offset, values.len())?;
        let write = |(index, &value): (usize, &T)| {
            // SAFETY: a `Local` is live memory, and the place is aligned and inside it.
            unsafe { (place.address() as *mut T).add(index).write_volatile(value) }
        };
        place.access(AccessKind::Store, &mut || values.iter().enumerate().for_each(write))
    }

    /// As [`store`](Self::store), for what the host may read at any time.
    pub(crate) fn publish<T: IntoBytes + Copy>(self, offset: u64, value: T) -> Result {
        self.write(offset, value, AccessKind::Publish)
    }

    #[cfg_attr(feature = "traced", track_caller)]
    fn write<T: IntoBytes + Copy>(self, offset: u64, value: T, kind: AccessKind) -> Result {
        let place = self.place_of::<T>(offset, 1)?;
        // SAFETY: a `Local` is live memory, and the place is aligned and inside it.
        place.access(kind, &mut || unsafe { (place.address() as *mut T).write_volatile(value) })
    }
}
