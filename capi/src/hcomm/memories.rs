//! Registered memory, and what a channel reaches of its peer's.

use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_host::custom::{ChannelEnd, Registered};
use aicpu_shared::hcomm::Handle;
use aicpu_shared::launch::Range;
use parking_lot::Mutex;

use super::{MAX_TAG_BYTES, resources};
use crate::hccl::{self, Code, Comm, Result, communicator, export_hccl, give, present, text};

const STAGING_TAG: &CStr = c"HcclBuffer";
const ON_DEVICE: i32 = 0;
const ON_HOST: i32 = 1;

/// Never used again, so that another communicator's handle names nothing.
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(0x3E3_0000);

/// `CommMem`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Memory {
    kind: i32,
    range: Range,
}

pub struct Channel {
    pub end: ChannelEnd,
    reach: Mutex<Reach>,
}

/// The peer's staging buffer and then its registered memory, as the arrays that callers get.
struct Reach {
    memories: Vec<Memory>,
    /// The addresses of C strings, which `registered` keeps.
    tags: Vec<usize>,
    registered: Vec<Registered>,
}

impl Channel {
    pub fn new(end: ChannelEnd) -> Self {
        let memories = vec![Memory { kind: ON_DEVICE, range: end.peer_staging() }];
        let tags = vec![STAGING_TAG.as_ptr() as usize];
        Self { end, reach: Mutex::new(Reach { memories, tags, registered: Vec::new() }) }
    }

    pub fn reaches(&self, address: u64, bytes: u64) -> bool {
        self.reach.lock().memories.iter().any(|Memory { range, .. }| {
            range
                .len
                .checked_sub(address.wrapping_sub(range.address))
                .is_some_and(|rest| rest >= bytes)
        })
    }
}

pub fn registered(comm: &Comm, handle: u64) -> Result<Registered> {
    resources::of(comm).registered.lock().get(&handle).cloned().ok_or_else(|| {
        Code::NotFound.because(format!("{handle:#x} is no registered memory of this communicator"))
    })
}

fn register(comm: &Comm, tag: &CStr, Memory { kind, range }: Memory) -> Result<u64> {
    let refuse = |reason: String| Err(Code::Para.because(reason));
    if !(1..=MAX_TAG_BYTES).contains(&tag.count_bytes()) {
        return refuse(format!("a tag has 1 to {MAX_TAG_BYTES} bytes"));
    }
    match kind {
        ON_DEVICE => present("the address", (range.address != 0).then_some(()))?,
        ON_HOST => return Err(Code::NotSupport.because("tasks cannot reach a peer's host memory")),
        _ => return refuse(format!("{kind} is no CommMemType")),
    }
    let mut all = resources::of(comm).registered.lock();
    if all.values().any(|known| known.tag() == tag) {
        return refuse(format!("memory is registered under {tag:?} already"));
    }
    let memory = Registered::new(comm, tag, range).map_err(|error| Code::Para.because(error))?;
    let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
    all.insert(handle, memory);
    Ok(handle)
}

export_hccl! { "hcomm":
    fn HcclCommMemReg(comm: hccl::Handle, tag: *const c_char, memory: Option<&Memory>, handle: Option<&mut u64>) {
        give(handle, || register(&*communicator(comm)?, text("the tag", tag)?, *present("the memory", memory)?))
    }

    fn HcclChannelGetRemoteMems(
        comm: hccl::Handle, channel: Handle, count: Option<&mut u32>, memories: Option<&mut *const Memory>, tags: Option<&mut *const usize>,
    ) {
        let (comm, count) = (communicator(comm)?, present("the count's output", count)?);
        let (memories, tags) = (present("the memories' output", memories)?, present("the tags' output", tags)?);
        let channel = resources::channel(&comm, channel)?;
        let mut reach = channel.reach.lock();
        for new in resources::attachment(&comm)?.take_registered(&comm, &channel.end, reach.registered.len())? {
            reach.memories.push(Memory { kind: ON_DEVICE, range: new.range() });
            reach.tags.push(new.tag().as_ptr() as usize);
            reach.registered.push(new);
        }
        (*count, *memories, *tags) = (reach.tags.len() as u32, reach.memories.as_ptr(), reach.tags.as_ptr());
        Ok(())
    }
}
