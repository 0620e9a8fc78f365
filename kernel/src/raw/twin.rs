//! The device's side of threads and channels, checked once at set-up.

use core::cell::Cell;
use core::ptr::NonNull;

use aicpu_shared::control::{
    CHANNEL_NOTIFIES, ChannelDescriptor, NotifyDescriptor, OpenThread, ThreadDescriptor, layout,
};
use aicpu_shared::launch::{Range, Stamp};
use aicpu_shared::sqe::{ADDRESS_BITS, Encoder};

use super::context::Context;
use super::driver::{self, Queue};
use super::ring::Ring;
use super::source_lines::SourceLines;
use crate::{Fault, Generation, LinkType, Local, NotifyId, Result, ThreadId};

/// A thread, in memory that the host keeps until it has closed the thread.
pub struct Twin {
    pub ring: Ring,
    pub encoder: Encoder,
    /// Whether the launch has more to do after each entry than go on to the next.
    pub needs_attention: Cell<bool>,
    listed: Cell<bool>,
    next_listed: Cell<Option<NonNull<Twin>>>,
    notifies: NonNull<[NotifyId]>,
    pub id: ThreadId,
    /// The poll's own: the MC2 wait that it last saw at the head, and since when.
    pub turn_wait: Cell<Option<(u32, u64)>>,
    pub lines: SourceLines,
}
const _: () = assert!(size_of::<Twin>() as u64 <= layout::TWIN_BYTES);

pub fn expect_stamp(found: Stamp, expected: Stamp) -> Result {
    if found == expected {
        Ok(())
    } else {
        Err(Fault::BadBlock { found: found.0, expected: expected.0 })
    }
}

pub fn fitting(value: u64, bits: u32) -> Result<u64> {
    if value >> bits == 0 {
        Ok(value)
    } else {
        Err(Fault::FieldTooWide { value, bits: bits.into() })
    }
}

/// Readies a notify of this device.
pub fn local_notify(
    notify: &NotifyDescriptor,
    generation: Generation,
    device_use: bool,
) -> Result<NotifyId> {
    let id = fitting(notify.id, generation.notify_id_bits())?;
    if generation == Generation::A3 && device_use {
        driver::claim_notify(notify)?;
    }
    Ok(NotifyId(id as u32))
}

impl Twin {
    /// Builds the twin where `args` says, taking over the ring of its `previous` self.
    ///
    /// # Safety
    /// The addresses in `args` are live for their stated sizes, and `previous` is never used again.
    pub unsafe fn build(
        context: &Context,
        args: &OpenThread,
        previous: Option<&Twin>,
    ) -> Result<NonNull<Twin>> {
        const HEADER: u64 = size_of::<ThreadDescriptor>() as u64;
        const NOTIFY: u64 = size_of::<NotifyDescriptor>() as u64;
        let descriptor: ThreadDescriptor =
            Local::new(Range { address: args.descriptor, len: HEADER }).load(0)?;
        expect_stamp(descriptor.stamp, ThreadDescriptor::STAMP)?;
        let twin = NonNull::new(descriptor.twin.address as *mut Twin)
            .ok_or(Fault::BadArgument { index: 2, value: 0 })?;

        let count = descriptor.notifies as usize;
        let kept = Local::new(descriptor.twin);
        let table_end = kept.slice(0, layout::TWIN_BYTES + 4 * count as u64)?.len();
        let source =
            Local::new(Range { address: args.descriptor + HEADER, len: count as u64 * NOTIFY });
        // SAFETY: the table follows the twin in the caller's memory.
        let table = unsafe { twin.byte_add(layout::TWIN_BYTES as usize) }.cast::<NotifyId>();
        for index in 0..count {
            let id = local_notify(
                &source.load(index as u64 * NOTIFY)?,
                context.generation,
                descriptor.notify_load != 0,
            )?;
            // SAFETY: it has room for `count` ids.
            unsafe { table.add(index).write(id) };
        }

        let ThreadDescriptor { sq_id, logical_cq_id, stream_id, .. } = descriptor;
        let queue = Queue { device: context.device, sq_id, logical_cq_id, stream_id };
        let ring = match previous {
            // SAFETY: this is a move, since the caller gives `previous` up.
            Some(previous) => unsafe { core::ptr::read(&previous.ring) },
            None if descriptor.stream_type != ThreadDescriptor::DEVICE_STREAM => {
                Ring::absent(queue, context.generation)
            }
            None => {
                if context.generation == Generation::A3 {
                    context.device.claim_stream(fitting(stream_id.into(), 16)? as u32)?;
                }
                Ring::open(queue, context.generation)?
            }
        };
        let value = Twin {
            ring,
            encoder: Encoder::new(context.generation),
            needs_attention: Cell::new(true),
            listed: Cell::new(false),
            next_listed: Cell::new(None),
            notifies: NonNull::slice_from_raw_parts(table, count),
            id: args.id,
            turn_wait: Cell::new(None),
            // SAFETY: the rest of the caller's memory is as lasting, and used for nothing else.
            lines: unsafe {
                SourceLines::new(kept.chunk(table_end.next_multiple_of(64), u64::MAX))
            },
        };
        // SAFETY: the caller's memory has room, and device allocations are aligned.
        unsafe { twin.write(value) };
        Ok(twin)
    }

    #[inline(always)]
    pub fn notifies(&self) -> &[NotifyId] {
        // SAFETY: `build` filled the table, which lives as long as the twin.
        unsafe { self.notifies.as_ref() }
    }

    pub fn has_queue(&self) -> bool {
        self.ring.geometry.depth != 0
    }
}

/// The threads that a launch has written to, in order of first use. It is linked through the
/// twins, so it has no limit.
#[derive(Default)]
pub struct TwinList<'a> {
    first: Cell<Option<&'a Twin>>,
    /// Stale while the list is empty.
    last: Cell<Option<&'a Twin>>,
}

impl<'a> TwinList<'a> {
    #[inline(always)]
    pub fn insert(&self, twin: &'a Twin) {
        if twin.listed.replace(true) {
            return;
        }
        twin.next_listed.set(None);
        match self.first.get().and(self.last.replace(Some(twin))) {
            Some(last) => last.next_listed.set(Some(twin.into())),
            None => self.first.set(Some(twin)),
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = &'a Twin> + use<'a> {
        // SAFETY: `insert` made each link from a `&'a Twin`.
        let follow = |next: NonNull<Twin>| unsafe { next.as_ref() };
        core::iter::successors(self.first.get(), move |twin| twin.next_listed.get().map(follow))
    }

    /// Takes the first twin off the list. Its next entry will put it back.
    #[inline(always)]
    pub fn pop(&self) -> Option<&'a Twin> {
        let twin = self.first.get()?;
        self.first.set(self.iter().nth(1));
        twin.listed.set(false);
        twin.needs_attention.set(true);
        Some(twin)
    }
}

/// This end of a channel.
#[derive(Clone, Copy)]
pub struct ChannelEnd {
    pub peer: u32,
    pub link: LinkType,
    pub inbox: Range,
    pub outbox: Range,
    pub local: [NotifyId; CHANNEL_NOTIFIES],
    /// Addresses that fit a write-value entry, unless there is a `one`.
    pub remote: [u64; CHANNEL_NOTIFIES],
    /// Across the servers of a super-pod a record is a copy of the 1 that is here, so that a broken
    /// link fails it. Else 0.
    pub one: u64,
}

impl ChannelEnd {
    pub fn connect(descriptor: &ChannelDescriptor, context: &Context) -> Result<Self> {
        let generation = context.generation;
        expect_stamp(descriptor.stamp, ChannelDescriptor::STAMP)?;
        let ChannelDescriptor { peer, link, inbox, outbox, .. } = *descriptor;
        let link = u8::try_from(link)
            .ok()
            .and_then(LinkType::from_code)
            .ok_or(Fault::BadArgument { index: 3, value: link.into() })?;
        let mut end =
            Self { peer, link, inbox, outbox, local: [NotifyId(0); _], remote: [0; _], one: 0 };
        for (id, notify) in end.local.iter_mut().zip(&descriptor.local) {
            *id = local_notify(notify, generation, true)?;
        }
        for (address, notify) in end.remote.iter_mut().zip(&descriptor.remote) {
            let found = if generation == Generation::A3 {
                driver::claim_notify(notify)?
            } else {
                notify.address
            };
            if generation == Generation::A3 && notify.flag & NotifyDescriptor::OTHER_SERVER != 0 {
                (*address, end.one) = (context.device.map_notify(notify)?, context.places.address);
            } else {
                *address = fitting(found, ADDRESS_BITS)?;
            }
        }
        Ok(end)
    }
}
