//! Sets up rank 0 of 8 on the stub driver, as the host would, and calls the kernel's entry points.

use aicpu_shared::LinkType;
use aicpu_shared::control::{
    ChannelDescriptor, Connect, HostedChannel, Init, JettyDescriptor, NotifyDescriptor, OpenThread,
    ThreadDescriptor, ThreadId, UbChannel, layout,
};
use aicpu_shared::hcomm::{Attach, Handle};
use aicpu_shared::launch::{Args, Header, Range, Stamp};
use aicpu_shared::operator::COMMON_LANE;
use aicpu_shared::sqe::Generation;
use anyhow::{Result, ensure};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use zerocopy::{FromZeros, IntoBytes};

const STAGING_BYTES: u64 = 400 << 20;
pub const RANKS: u32 = 8;
const MAIN: ThreadId = ThreadId::new(1, 0);

pub struct Rig {
    context: u64,
    /// This rank's staging buffer.
    pub staging: Range,
}

/// Allocates memory that the kernel reads or writes itself.
pub fn allocate(bytes: u64, content: &[u8]) -> Range {
    let memory = vec![0_u128; bytes as usize / 16 + 1].leak().as_mut_bytes();
    memory[..content.len()].copy_from_slice(content);
    Range { address: memory.as_mut_ptr() as u64, len: bytes }
}

/// Changes some bytes of memory from [`allocate`].
pub fn overwrite(memory: Range, offset: u64, content: &[u8]) {
    assert!(offset + content.len() as u64 <= memory.len);
    // SAFETY: that memory is never freed, and no kernel is running.
    unsafe { ((memory.address + offset) as *mut u8).copy_from(content.as_ptr(), content.len()) }
}

/// Makes up a range that only queued tasks would touch. The stub driver runs none of them.
fn unbacked_range(number: u32, len: u64) -> Range {
    Range { address: u64::from(number + 1) << 32, len }
}

/// Makes up an input and an output.
pub fn operands(bytes: u64) -> [Range; 2] {
    [unbacked_range(RANKS, bytes), unbacked_range(RANKS + 1, bytes)]
}

fn notify(id: u64) -> NotifyDescriptor {
    NotifyDescriptor { id, address: 0x10000 + 8 * id, ..FromZeros::new_zeroed() }
}

/// # Safety
/// The symbol has the type `T`.
unsafe fn symbol<T: Copy>(name: &str) -> Result<T> {
    // SAFETY: the caller's promise; and the libraries are never unloaded.
    Ok(*unsafe { Library::this().get::<T>(name) }?)
}

/// The address of a function in the libraries that a rig has loaded.
pub fn address_of(function: &str) -> Result<usize> {
    // SAFETY: any symbol is an address.
    unsafe { symbol(function) }
}

impl Rig {
    pub fn new(generation: Generation, link: LinkType) -> Result<Self> {
        let libraries = ["driver", "floor", "cost", "ccl_kernel", "hcomm_workload"];
        Self::start(&libraries, generation, link, false)
    }

    /// Sets up the hosted transport, on primitives that do nothing.
    pub fn hosted(link: LinkType) -> Result<Self> {
        Self::start(&["driver", "primitives", "primitive_loop", "cost"], Generation::A3, link, true)
    }

    fn start(
        libraries: &[&str],
        generation: Generation,
        link: LinkType,
        hosted: bool,
    ) -> Result<Self> {
        for name in libraries {
            // SAFETY: the build script made these, and they have no initialisers.
            unsafe {
                Library::open(
                    Some(format!("{}/lib{name}.so", env!("OUT_DIR"))),
                    RTLD_NOW | RTLD_GLOBAL,
                )
            }?
            .into_raw();
        }
        let context = allocate(layout::context_bytes(RANKS), &[]).address;
        let rig = Self { context, staging: allocate(STAGING_BYTES, &[]) };
        let staging = |rank| unbacked_range(rank, STAGING_BYTES);
        let init = Init {
            generation: generation as u32,
            ranks: RANKS,
            team: RANKS,
            inbox: rig.staging,
            outbox: rig.staging,
            smallest_staging: STAGING_BYTES,
            go: notify(1),
            done: notify(2),
            task_cache: allocate(1 << 20, &[]),
            places: allocate(if hosted { 4 } else { 0 }, &[]),
            hccl_name: allocate(hosted.into(), &[]),
            ..FromZeros::new_zeroed()
        };
        rig.launch(&init, 0, 1)?;

        rig.open_thread(MAIN, hosted)?;

        let (is_ub, blocks) = (link == LinkType::Ub && !hosted, 1 << 15);
        let jetty = JettyDescriptor {
            thread: MAIN,
            state: allocate(layout::JETTY_BYTES, &[]).address,
            ring: allocate(64 * u64::from(blocks + 1), &[]).address.next_multiple_of(64),
            blocks,
            ..FromZeros::new_zeroed()
        };
        let jetties = allocate(if is_ub { size_of_val(&jetty) as u64 } else { 0 }, &[]);
        overwrite(jetties, 0, &jetty.as_bytes()[..jetties.len as usize]);
        let channel = |peer, lane: u32| ChannelDescriptor {
            stamp: ChannelDescriptor::STAMP,
            peer,
            lane: lane as u16,
            link: link as u16,
            inbox: staging(peer),
            outbox: staging(peer),
            local: [10, 11, 12, 13].map(notify),
            remote: [20, 21, 22, 23].map(notify),
            hosted: HostedChannel { handle: hosted.into(), first_notify: 0, notifies: 4 },
            ub: UbChannel { max_len: u32::from(is_ub) << 28, ..FromZeros::new_zeroed() },
            ..FromZeros::new_zeroed()
        };
        let channels = Vec::from_iter(
            (1..RANKS).flat_map(|peer| [channel(peer, 0), channel(peer, COMMON_LANE)]),
        );
        let descriptors = allocate(channels.as_bytes().len() as u64, channels.as_bytes()).address;
        rig.launch(&Connect { descriptors, count: channels.len() as u64, jetties }, 0, 1)?;
        Ok(rig)
    }

    pub fn open_helpers(&self, helpers: u32) -> Result<()> {
        (1..=helpers as usize).try_for_each(|slot| self.open_thread(ThreadId::new(1, slot), false))
    }

    fn open_thread(&self, id: ThreadId, hosted: bool) -> Result<()> {
        const NOTIFIES: u64 = 8;
        let slot = id.slot() as u32;
        let thread = ThreadDescriptor {
            stamp: ThreadDescriptor::STAMP,
            stream_type: ThreadDescriptor::DEVICE_STREAM,
            notifies: NOTIFIES as u32,
            sq_id: slot,
            state: allocate(layout::THREAD_BYTES + 64, &[]),
            ..FromZeros::new_zeroed()
        };
        // A helper has one more, through which it is joined.
        let notifies = (0..=NOTIFIES).map(|index| notify(3 + 100 * u64::from(slot) + index));
        let descriptor = [thread.as_bytes(), Vec::from_iter(notifies).as_bytes()].concat();
        let descriptor = allocate(descriptor.len() as u64, &descriptor).address;
        self.launch(&OpenThread { id, descriptor, hccl_thread: hosted.into() }, 0, 1)
    }

    /// Calls an entry point `times` times, with an input and an output of `bytes` each.
    pub fn launch<A: Args>(&self, args: &A, bytes: u64, times: u32) -> Result<()> {
        self.call((A::ENTRY, A::STAMP), args.as_bytes(), (&operands(bytes), &[]), times)
    }

    /// Like `launch`, for an entry point that is given by its name and its arguments' stamp.
    pub fn call(
        &self,
        (name, args_stamp): (&str, Stamp),
        args: &[u8],
        (locals, words): (&[Range], &[u8]),
        times: u32,
    ) -> Result<()> {
        let header = Header {
            stamp: Header::STAMP,
            args_stamp,
            context: self.context,
            notify_timeout: 1836,
            queue_timeout: 1856,
            locals: locals.len() as u16,
            words: words.len() as u32 / 8,
            ..FromZeros::new_zeroed()
        };
        // A hosted kernel finds the handle of the user's stream at the end.
        let block = [header.as_bytes(), args, locals.as_bytes(), words, 1_u64.as_bytes()].concat();
        // SAFETY: entry points have this type, and all that the block lets the kernel touch is allocated.
        unsafe {
            let entry = symbol::<unsafe extern "C" fn(*const u8) -> u32>(name)?;
            ensure!((0..times).all(|_| entry(block.as_ptr()) == 0), "{name} failed");
        }
        Ok(())
    }

    pub fn floor(&self, kind: u32, iterations: u32) -> Result<()> {
        // SAFETY: the type is that in floor.c.
        let floor = unsafe { symbol::<extern "C" fn(u32, u32, u64, u64, u64)>("floor_workload") }?;
        floor(kind, iterations, 3, unbacked_range(0, 0).address, unbacked_range(1, 0).address);
        Ok(())
    }

    pub fn floor_ub_writes(&self, is_batch: bool, iterations: u32) -> Result<()> {
        // SAFETY: the type is that in floor.c.
        let floor =
            unsafe { symbol::<extern "C" fn(u32, u32, &[u64; 4], u64, u64)>("floor_ub_writes") }?;
        let [source, destination] = operands(1024).map(|range| range.address);
        floor(is_batch.into(), iterations, &[0; 4], source, destination);
        Ok(())
    }

    pub fn hcomm_workload(&self, iterations: u32) -> Result<()> {
        let attach = Attach { name: 1, serial: 1 };
        self.call(
            (Attach::ENTRY, Attach::STAMP),
            attach.as_bytes(),
            (&[allocate(8, &[]); 2], &[]),
            1,
        )?;
        // SAFETY: the type is that in hcomm_workload.c.
        let workload =
            unsafe { symbol::<extern "C" fn(u32, Handle, u64, u64) -> u32>("hcomm_workload") }?;
        let [source, destination] = operands(1024).map(|range| range.address);
        // The first communicator to be attached has index 0.
        ensure!(
            workload(iterations, Handle::of_thread(0, MAIN), source, destination) == 0,
            "a primitive failed"
        );
        Ok(())
    }

    pub fn primitive_loop(&self, kind: u32, iterations: u32) -> Result<()> {
        // SAFETY: the type is that in primitive_loop.c.
        let run = unsafe { symbol::<extern "C" fn(u32, u32) -> u32>("primitive_loop") }?;
        ensure!(run(kind, iterations) == 0, "a primitive failed");
        Ok(())
    }

    pub fn primitive_calls(&self) -> Result<u64> {
        // SAFETY: the type is that in primitives.c.
        Ok(unsafe { symbol::<extern "C" fn() -> u64>("primitive_calls") }?())
    }

    pub fn announced_entries(&self) -> Result<u64> {
        // SAFETY: the type is that in driver.c.
        Ok(unsafe { symbol::<extern "C" fn() -> u64>("announced_entries") }?())
    }
}
