//! Reads a launch block, which arrives as a pointer with no length and no alignment.

use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::launch::{Args, Grant, Header, MAX_BLOCK_BYTES, Range};
use zerocopy::{FromBytes, Unalign};

use super::check::expect_stamp;
use crate::{Fault, Local, Remote, Result, Timeout};

#[derive(Clone, Copy)]
pub struct Block<'a> {
    header: &'a Unalign<Header>,
    /// The tables of ranges and words, which follow the arguments.
    tables: *const u8,
}

impl<'a> Block<'a> {
    /// The block at `bytes`, if its header has this kernel's layout.
    ///
    /// # Safety
    /// `bytes` is null or holds at least a stamp, and then as much as the stamps and counts state.
    /// The ranges in its tables are live for `'a`, and until the launch's tasks have run.
    #[inline(always)]
    pub unsafe fn at(bytes: *const u8) -> Option<Self> {
        // SAFETY: the rest is read only once the stamp has said that it is there.
        unsafe {
            if bytes.is_null() || bytes.cast::<u64>().read_unaligned() != Header::STAMP.0 {
                return None;
            }
            let header = &*bytes.cast::<Unalign<Header>>();
            let tables = bytes.add(size_of::<Header>() + header.get().args_stamp.bytes());
            Some(Self { header, tables })
        }
    }

    /// A block with no arguments and no tables.
    pub fn empty() -> Self {
        static ZEROS: Unalign<Header> = zerocopy::transmute!([0_u8; size_of::<Header>()]);
        Self { header: &ZEROS, tables: core::ptr::null() }
    }

    #[inline(always)]
    pub fn header(&self) -> Header {
        self.header.get()
    }

    /// How long this launch waits for a full queue, or for the communicator's lock.
    #[inline(always)]
    pub fn queue_timeout(&self) -> Timeout {
        Timeout::from_wire(self.header().queue_timeout)
    }

    /// The arguments, if they are an `A`.
    #[inline(always)]
    pub fn args<A: Args>(&self) -> Result<A> {
        const { assert!(A::STAMP.bytes() == size_of::<A>() && size_of::<A>() < MAX_BLOCK_BYTES) };
        expect_stamp(self.header().args_stamp, A::STAMP)?;
        // SAFETY: the stamp holds their size, and any bytes are an `A`.
        Ok(unsafe { self.tables.sub(size_of::<A>()).cast::<A>().read_unaligned() })
    }

    /// One word of a user's arguments.
    pub fn argument(&self, index: usize) -> Result<u64> {
        let bytes = self.header().args_stamp.bytes();
        if index >= bytes / 8 {
            return Err(Fault::MissingArgument { index: index as u64, count: bytes as u64 / 8 });
        }
        // SAFETY: the stamp states that so many bytes lie before the tables.
        Ok(unsafe { self.tables.sub(bytes).cast::<u64>().add(index).read_unaligned() })
    }

    #[inline(always)]
    fn item<T: FromBytes>(&self, ranges_before: usize, index: usize, count: usize) -> Result<T> {
        if index >= count {
            return Err(Fault::MissingArgument { index: index as u64, count: count as u64 });
        }
        // SAFETY: the header states that this table has `count` items after so many ranges.
        Ok(unsafe {
            self.tables.cast::<Range>().add(ranges_before).cast::<T>().add(index).read_unaligned()
        })
    }

    #[inline(always)]
    pub fn local(&self, index: usize) -> Result<Local<'a>> {
        let range = self.item(0, index, self.header().locals.into())?;
        // SAFETY: the promise of the caller of `at`.
        Ok(unsafe { Local::from_raw(range) })
    }

    /// One of the peers' buffers, which the host imported from the rank `owner`.
    #[inline(always)]
    pub fn remote(&self, index: usize, owner: u32) -> Result<Remote<'a>> {
        let range = self.item(self.header().locals.into(), index, self.header().remotes.into())?;
        // SAFETY: the promise of the caller of `at`.
        unsafe { Remote::from_raw(range, owner) }
    }

    /// All the buffers of this device.
    pub fn locals(&self) -> impl Iterator<Item = Local<'a>> {
        (0..).map_while(|index| self.local(index).ok())
    }

    /// One of the buffers of this device or, after those, of its peers.
    pub fn range(&self, index: usize) -> Option<Range> {
        let count = usize::from(self.header().locals) + usize::from(self.header().remotes);
        self.item(0, index, count).ok()
    }

    #[inline(always)]
    pub fn word(&self, index: usize) -> Result<u64> {
        let ranges = usize::from(self.header().locals) + usize::from(self.header().remotes);
        self.item(ranges, index, self.header().words as usize)
    }

    /// One of the peers' buffers, and what reaches it over UB.
    pub fn granted(&self, index: usize) -> Option<(Range, Grant)> {
        let Header { locals, remotes, words, .. } = self.header();
        let (locals, remotes) = (usize::from(locals), usize::from(remotes));
        let range = self.item(locals, index, remotes).ok()?;
        // The grants follow the words, each of which is as long as two of them.
        Some((range, self.item(locals + remotes, 2 * words as usize + index, usize::MAX).ok()?))
    }

    /// The token id of the buffer of `owner` that holds a range. The search starts at the buffer
    /// `recent`, which it updates.
    #[inline(never)]
    pub fn token_id(&self, recent: &AtomicU16, owner: u32, address: u64, len: u64) -> Option<u32> {
        core::iter::once(recent.load(Relaxed)).chain(0..self.header().remotes).find_map(|index| {
            let (range, grant) = self.granted(index.into())?;
            recent.store(index, Relaxed);
            (grant.owner() == owner && range.holds(address, len)).then_some(grant.token_id())
        })
    }

    /// The word after the table, which is HCCL's handle of the user's stream.
    ///
    /// # Safety
    /// This is the block of a hosted operation.
    pub unsafe fn stream_handle(&self) -> Result<u64> {
        let ranges = usize::from(self.header().locals) + usize::from(self.header().remotes);
        self.item(ranges, self.header().words as usize, usize::MAX)
    }
}
