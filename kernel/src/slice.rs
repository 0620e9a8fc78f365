//! Pieces of device memory that know their bounds and whose they are.

use core::marker::PhantomData;

use aicpu_shared::launch::Range;

use crate::{Fault, Result};

/// Bytes of device memory. See [`Local`] and [`Remote`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice<'a, const REMOTE: bool> {
    range: Range,
    launch: PhantomData<&'a ()>,
}

/// Memory of this device.
pub type Local<'a> = Slice<'a, false>;
/// Memory of a peer, which only a channel reaches.
pub type Remote<'a> = Slice<'a, true>;

impl<const REMOTE: bool> Slice<'_, REMOTE> {
    /// `range` comes from the host, which keeps it alive.
    #[inline(always)]
    pub(crate) fn new(range: Range) -> Self {
        Self { range, launch: PhantomData }
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(self) -> u64 {
        self.range.len
    }

    /// Whether the length is 0.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The address of the first byte.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.range.address
    }

    /// `len` bytes from `offset` on.
    #[inline(always)]
    pub fn slice(self, offset: u64, len: u64) -> Result<Self> {
        match self.len().checked_sub(offset) {
            Some(rest) if len <= rest => {
                Ok(Self::new(Range { address: self.address() + offset, len }))
            }
            _ => Err(Fault::OutOfBounds { offset, len, size: self.len() }),
        }
    }

    /// Pieces of `bytes` each, of which the last may be short; none if `bytes` is 0.
    pub fn chunks(self, bytes: u64) -> impl Iterator<Item = Self> {
        let count = if bytes == 0 { 0 } else { self.len().div_ceil(bytes) };
        (0..count).map(move |number| self.chunk(number * bytes, bytes))
    }

    /// At most `limit` bytes from `offset` on: a short piece at the end, and nothing past it.
    #[inline(always)]
    pub fn chunk(self, offset: u64, limit: u64) -> Self {
        let offset = offset.min(self.len());
        Self::new(Range { address: self.address() + offset, len: limit.min(self.len() - offset) })
    }
}

/// Refuses slices that are not whole, aligned elements. `element` is a power of two.
#[inline(always)]
pub(crate) fn check_elements<const D: bool, const S: bool>(
    to: Slice<D>,
    from: Slice<S>,
    element: u64,
) -> Result {
    if (to.address() | from.address() | from.len()) & (element - 1) == 0 {
        return Ok(());
    }
    let address = if to.address() & (element - 1) != 0 { to.address() } else { from.address() };
    Err(Fault::Misaligned { address, len: from.len(), element })
}
