//! Gather and scatter lists: copies whose places the kernel reads from device memory.

use crate::{Channel, Fault, Local, Remote, Result, Slice, Thread};

/// An item of a list: the offset in the destination, the offset in the source, and the length.
type Item = [u64; 3];
const ITEM_BYTES: u64 = size_of::<Item>() as u64;
/// Each load by the AICPU takes time to start, so a list is read so many items at a time.
const ITEMS_PER_LOAD: usize = 64;

impl Thread<'_, '_> {
    /// Queues a [`copy`](Self::copy) for each item of `list`.
    ///
    /// An item is three `u64`, all in bytes: an offset in `destination`, an offset in `source`, and
    /// a length. The AICPU reads the list now, so whatever wrote it must have finished. An item
    /// that leaves either slice is an error.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn copy_list(self, destination: Local, source: Local, list: Local) -> Result {
        let mut items = List::new(list)?;
        while let Some((to, from)) = items.next(destination, source)? {
            self.copy(to, from)?;
        }
        Ok(())
    }

    /// Queues a [`write`](Self::write) for each item of a [list](Self::copy_list).
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_list(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        list: Local,
    ) -> Result {
        let mut items = List::new(list)?;
        while let Some((to, from)) = items.next(destination, source)? {
            self.write(channel, to, from)?;
        }
        Ok(())
    }

    /// Queues a [`read`](Self::read) for each item of a [list](Self::copy_list).
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn read_list(
        self,
        channel: Channel,
        destination: Local,
        source: Remote,
        list: Local,
    ) -> Result {
        let mut items = List::new(list)?;
        while let Some((to, from)) = items.next(destination, source)? {
            self.read(channel, to, from)?;
        }
        Ok(())
    }
}

/// Reads a list from device memory.
struct List<'a> {
    /// The part that has not been loaded.
    rest: Local<'a>,
    loaded: heapless::Vec<Item, ITEMS_PER_LOAD>,
    next: usize,
}

impl<'a> List<'a> {
    #[inline(always)]
    fn new(rest: Local<'a>) -> Result<Self> {
        if !rest.len().is_multiple_of(ITEM_BYTES) {
            let (address, len) = (rest.address(), rest.len());
            return Err(Fault::Misaligned { address, len, element: ITEM_BYTES });
        }
        Ok(Self { rest, loaded: heapless::Vec::new(), next: 0 })
    }

    /// The next item's parts of the two slices.
    #[inline(always)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn next<'s, const D: bool, const S: bool>(
        &mut self,
        destination: Slice<'s, D>,
        source: Slice<'s, S>,
    ) -> Result<Option<(Slice<'s, D>, Slice<'s, S>)>> {
        if self.next == self.loaded.len() {
            self.load()?;
        }
        let Some(&[to, from, len]) = self.loaded.get(self.next) else { return Ok(None) };
        self.next += 1;
        Ok(Some((destination.slice(to, len)?, source.slice(from, len)?)))
    }

    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn load(&mut self) -> Result {
        let count = (self.rest.len() / ITEM_BYTES).min(ITEMS_PER_LOAD as u64);
        _ = self.loaded.resize(count as usize, [0; 3]);
        self.rest.load_into(0, &mut self.loaded)?;
        (self.rest, self.next) = (self.rest.chunk(count * ITEM_BYTES, u64::MAX), 0);
        Ok(())
    }
}
