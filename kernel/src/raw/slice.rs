//! Ranges of device memory that know their bounds, and whether they are local or a peer's.

use core::fmt;
use core::marker::PhantomData;

use aicpu_shared::launch::Range;
use aicpu_shared::operator::MAX_RANKS;

use super::check::check_width;
use crate::{Fault, Result};

/// A [`Remote`] keeps its owner's rank in the bits of its address from here up, so that a slice
/// still fits in two registers.
const OWNER_SHIFT: u32 = 52;
const _: () = assert!(MAX_RANKS <= 1 << (64 - OWNER_SHIFT));

/// A range of device memory, valid for one launch. See [`Local`] and [`Remote`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slice<'a, const REMOTE: bool> {
    range: Range,
    launch: PhantomData<&'a ()>,
}

/// Memory of this device.
pub type Local<'a> = Slice<'a, false>;
/// Memory of a peer, which can be reached only through a channel to that peer.
pub type Remote<'a> = Slice<'a, true>;

impl Local<'_> {
    /// A slice of no bytes.
    pub(crate) const EMPTY: Self = Self::at(0, 0);

    /// # Safety
    /// The range is memory of this device that stays allocated for as long as the slice is used,
    /// and until every task that was queued with it has run.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(Range { address, len }: Range) -> Self {
        Self::at(address, len)
    }

    pub(crate) fn range(self) -> Range {
        self.range
    }
}

impl Remote<'_> {
    /// # Safety
    /// As for [`Local::from_raw`], but the memory belongs to the rank `owner` and is mapped here.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(Range { address, len }: Range, owner: u32) -> Result<Self> {
        check_width(address.saturating_add(len), OWNER_SHIFT.into())?;
        Ok(Self::at(address | u64::from(owner) << OWNER_SHIFT, len))
    }

    /// How far after these `other` starts, modulo 2^64. Both have the same owner.
    #[inline(always)]
    pub(crate) fn offset_of(self, other: Self) -> u64 {
        other.range.address.wrapping_sub(self.range.address)
    }

    /// The rank whose memory this is.
    #[inline(always)]
    pub(crate) fn owner(self) -> u32 {
        (self.range.address >> OWNER_SHIFT) as u32
    }
}

impl<const REMOTE: bool> fmt::Debug for Slice<'_, REMOTE> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slice").field("address", &self.address()).field("len", &self.len()).finish()
    }
}

impl<const REMOTE: bool> Slice<'_, REMOTE> {
    #[inline(always)]
    const fn at(address: u64, len: u64) -> Self {
        Self { range: Range { address, len }, launch: PhantomData }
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
        if REMOTE { self.range.address % (1 << OWNER_SHIFT) } else { self.range.address }
    }

    /// The `len` bytes from `offset` on. It fails if they do not lie inside this slice.
    #[inline(always)]
    pub fn slice(self, offset: u64, len: u64) -> Result<Self> {
        match self.len().checked_sub(offset) {
            Some(rest) if len <= rest => Ok(Self::at(self.range.address + offset, len)),
            _ => Err(Fault::OutOfBounds { offset, len, size: self.len() }),
        }
    }

    /// Splits the slice into chunks of `bytes`, of which the last may be shorter. There are none if
    /// `bytes` is 0.
    pub fn chunks(self, bytes: u64) -> impl Iterator<Item = Self> {
        let count = if bytes == 0 { 0 } else { self.len().div_ceil(bytes) };
        (0..count).map(move |number| self.chunk(number * bytes, bytes))
    }

    /// Up to `limit` bytes from `offset` on. The result is cut short at the end of this slice, and
    /// is empty past it.
    #[inline(always)]
    pub fn chunk(self, offset: u64, limit: u64) -> Self {
        let offset = offset.min(self.len());
        Self::at(self.range.address + offset, limit.min(self.len() - offset))
    }
}

/// Refuses slices of different lengths.
#[inline(always)]
pub fn check_same_len<const D: bool, const S: bool>(to: Slice<D>, from: Slice<S>) -> Result {
    let (destination, source) = (to.len(), from.len());
    if destination == source { Ok(()) } else { Err(Fault::LengthMismatch { destination, source }) }
}

/// Refuses slices that are not whole, aligned elements. `element` is a power of two.
#[inline(always)]
pub fn check_elements<const D: bool, const S: bool>(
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
