//! Gather and scatter lists: copies whose places the kernel reads from device memory.

use crate::transport::interface::{Items, Order};
use crate::{Channel, Fault, Local, Primitive, Remote, Result, Slice, Thread};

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
    ///
    /// The items may run in any order, so none may write bytes that another uses. That includes the
    /// items of a list that the thread queues next for the same peer, unless a [`fence`](Self::fence) or
    /// another task comes between. Over UB such lists share one doorbell.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn write_list(
        self,
        channel: Channel,
        destination: Remote,
        source: Local,
        list: Local,
    ) -> Result {
        let mut items = List::new(list)?;
        if channel.ub().is_some() {
            return self.submit_list(channel, (&mut items, true), destination, source);
        }
        while let Some((to, from)) = items.next(destination, source)? {
            self.write(channel, to, from)?;
        }
        Ok(())
    }

    /// Queues a [`read`](Self::read) for each item of a [list](Self::copy_list). The items are
    /// ordered as those of [`write_list`](Self::write_list) are.
    #[cfg_attr(feature = "traced", track_caller)]
    pub fn read_list(
        self,
        channel: Channel,
        destination: Local,
        source: Remote,
        list: Local,
    ) -> Result {
        let mut items = List::new(list)?;
        if channel.ub().is_some() {
            return self.submit_list(channel, (&mut items, false), source, destination);
        }
        while let Some((to, from)) = items.next(destination, source)? {
            self.read(channel, to, from)?;
        }
        Ok(())
    }

    /// Gives the transport a whole list, so that it rings its doorbell once.
    #[inline(never)]
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit_list(
        self,
        channel: Channel,
        (list, writes): (&mut List, bool),
        remote: Remote,
        local: Local,
    ) -> Result {
        let transfers = &mut Transfers { list, writes, remote, local, peer: channel.peer() };
        channel.transport().submit_items(self.0, channel.end(), transfers, Order::List)
    }
}

/// The items of a list, as writes to `remote` or reads from it.
struct Transfers<'t, 'a> {
    list: &'t mut List<'a>,
    writes: bool,
    remote: Remote<'t>,
    local: Local<'t>,
    peer: u32,
}

impl Items for Transfers<'_, '_> {
    fn next_item(&mut self) -> Result<Option<Primitive<'_>>> {
        let (reduce, notify) = (None, None);
        let step = match self.writes {
            true => (self.list.next(self.remote, self.local)?).map(|(destination, source)| {
                Primitive::Write { destination, source, reduce, notify }
            }),
            false => (self.list.next(self.local, self.remote)?)
                .map(|(destination, source)| Primitive::Read { destination, source, reduce }),
        };
        step.map_or(Ok(()), |step| step.check_peer(self.peer)).map(|()| step)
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
