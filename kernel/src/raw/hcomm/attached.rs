//! The communicators of this device that the host has made known.

use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use aicpu_shared::hcomm::{Attach, Detach, OpenWindows, PLACES, Window};
use aicpu_shared::launch::Range;

use crate::raw::context::Context;
use crate::raw::entry::{SUCCESS, UNREADABLE, open};
use crate::{Local, Timeout};

/// Apart from the rest, so that a handle's top byte indexes it in one instruction.
static CONTEXTS: [AtomicPtr<Context>; PLACES] = [const { AtomicPtr::new(ptr::null_mut()) }; _];
static DETAILS: [Details; PLACES] = [const {
    Details {
        name: AtomicU64::new(0),
        serial: AtomicU64::new(0),
        notify_timeout: AtomicU32::new(0),
        queue_timeout: AtomicU32::new(0),
        windows: AtomicU64::new(0),
    }
}; _];

struct Details {
    name: AtomicU64,
    serial: AtomicU64,
    notify_timeout: AtomicU32,
    queue_timeout: AtomicU32,
    /// The address of the newest [`Window`], or 0.
    windows: AtomicU64,
}

#[inline(always)]
pub(super) fn context(place: u8) -> Option<&'static Context> {
    // SAFETY: the host detaches a communicator before it frees its memory.
    unsafe { CONTEXTS[usize::from(place)].load(Acquire).as_ref() }
}

#[inline(always)]
pub(super) fn serial(place: u8) -> u64 {
    DETAILS[usize::from(place)].serial.load(Relaxed)
}

pub(super) fn notify_timeout(place: u8) -> Timeout {
    Timeout::from_wire(DETAILS[usize::from(place)].notify_timeout.load(Relaxed))
}

pub(super) fn queue_timeout(place: u8) -> Timeout {
    Timeout::from_wire(DETAILS[usize::from(place)].queue_timeout.load(Relaxed))
}

/// The memory that `peer` has registered.
pub(super) fn windows(place: u8, peer: u32) -> impl Iterator<Item = Range> {
    // SAFETY: the host writes a window before it opens it, and keeps it until it has detached.
    let at = |address: u64| unsafe { (address as *const Window).as_ref() };
    let newest = at(DETAILS[usize::from(place)].windows.load(Acquire));
    core::iter::successors(newest, move |window| at(window.earlier))
        .filter(move |window| window.peer == u64::from(peer))
        .map(|window| window.range)
}

/// The place of the communicator whose name has this hash.
pub(super) fn named(name: u64) -> Option<u8> {
    DETAILS.iter().position(|details| details.name.load(Relaxed) == name).map(|place| place as u8)
}

/// See [`Attach`].
#[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
pub unsafe extern "C" fn aicpu_attach(block: *const u8) -> u32 {
    // SAFETY: only the scheduler calls this, with a block from the host.
    let Some((block, context)) = (unsafe { open(block) }) else { return UNREADABLE };
    let (Ok(args), Ok(answer)) = (block.args::<Attach>(), block.local(0)) else {
        return UNREADABLE;
    };
    let context = ptr::from_ref(context).cast_mut();
    let claim = |place: &AtomicPtr<Context>| {
        place.compare_exchange(ptr::null_mut(), context, Release, Relaxed).is_ok()
    };
    let place = CONTEXTS.iter().position(claim).unwrap_or(PLACES);
    if let Some(details) = DETAILS.get(place) {
        // A process that was killed has left its names behind.
        if let Some(earlier) = named(args.name) {
            DETAILS[usize::from(earlier)].name.store(0, Relaxed);
        }
        details.name.store(args.name, Relaxed);
        details.serial.store(args.serial, Relaxed);
        details.windows.store(0, Relaxed);
        details.notify_timeout.store(block.header.notify_timeout, Relaxed);
        details.queue_timeout.store(block.header.queue_timeout, Relaxed);
    }
    Local::new(answer).store(0, place as u64).map_or(UNREADABLE, |()| SUCCESS)
}

/// See [`Detach`].
#[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
pub unsafe extern "C" fn aicpu_detach(block: *const u8) -> u32 {
    // SAFETY: only the scheduler calls this, with a block from the host.
    let args = unsafe { open(block) }.and_then(|(block, _)| block.args::<Detach>().ok());
    let Some(place) = args.and_then(|args| u8::try_from(args.place).ok()) else {
        return UNREADABLE;
    };
    DETAILS[usize::from(place)].name.store(0, Relaxed);
    CONTEXTS[usize::from(place)].store(ptr::null_mut(), Release);
    SUCCESS
}

/// See [`OpenWindows`].
#[cfg_attr(feature = "hcomm", unsafe(no_mangle))]
pub unsafe extern "C" fn aicpu_open_windows(block: *const u8) -> u32 {
    // SAFETY: only the scheduler calls this, with a block from the host.
    let args = unsafe { open(block) }.and_then(|(block, _)| block.args::<OpenWindows>().ok());
    let store = |args: OpenWindows| {
        DETAILS.get(args.place as usize).map(|details| details.windows.store(args.newest, Release))
    };
    args.and_then(store).map_or(UNREADABLE, |()| SUCCESS)
}
