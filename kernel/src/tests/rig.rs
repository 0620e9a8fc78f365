//! A test rig: rank 0 of 2 on the mock driver, set up through the real entry points.

use std::vec;
use std::vec::Vec;

use aicpu_shared::control::{
    ChannelDescriptor, Connect, Init, LANES, NotifyDescriptor, OpenThread, Poll, ThreadDescriptor,
    layout,
};
use aicpu_shared::hcomm::Attach;
use aicpu_shared::launch::{Args, Header, Range, hash};
use aicpu_shared::sqe::{Sqe, Task};
use aicpu_shared::status::Status;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::entry::control::{self as entries, Control, run_control};
use crate::entry::hcomm::attached::aicpu_attach;
use crate::entry::operation::run_builtin;
use crate::raw::mock::{DEVICE, Device, NOTIFY_REGISTERS, Queue};
use crate::{Fault, Generation, Launch, LinkType, Local, Remote, Result, ThreadId};

pub const GENERATIONS: [Generation; 2] = [Generation::A3, Generation::A5];
pub const STREAM_ID: u32 = 77;
pub const OWN_STAGING: u64 = 0x10_0000_0000;
pub const PEER_STAGING: u64 = 0x20_0000_0000;
/// Notify `i` of thread `t` has the id `100 * (t + 1) + i`, and notify `i` of lane `l` this plus `10 * l + i`.
pub const CHANNEL_NOTIFIES: u32 = 1000;

#[derive(Clone, Copy)]
pub struct Setup {
    pub generation: Generation,
    pub depth: usize,
    pub start: usize,
    /// How many entries each queue runs in one iteration of a spin loop.
    pub pace: usize,
    pub link: LinkType,
    /// The sizes of this rank's staging buffer and of the peer's.
    pub staging: [u64; 2],
    pub cache_bytes: u64,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            generation: Generation::A5,
            depth: 2049,
            start: 2040,
            pace: 64,
            link: LinkType::Hccs,
            staging: [400 << 20; 2],
            cache_bytes: 4096,
        }
    }
}

pub struct Rig {
    generation: Generation,
    context: Range,
}

/// Memory that only tasks would touch, and the mock runs none.
pub fn memory(address: u64, len: u64) -> Local<'static> {
    // SAFETY: the tests only queue tasks with it.
    unsafe { Local::from_raw(Range { address, len }) }
}

/// As [`memory`], but of the peer.
pub fn peer_memory(address: u64, len: u64) -> Remote<'static> {
    // SAFETY: as above.
    unsafe { Remote::from_raw(Range { address, len }, 1) }.unwrap()
}

pub fn with_device<T>(action: impl FnOnce(&mut Device) -> T) -> T {
    DEVICE.with_borrow_mut(action)
}

pub fn allocate(len: u64, content: &[u8]) -> Range {
    let memory = vec![0_u128; len as usize / 16 + 1].leak().as_mut_bytes();
    memory[..content.len()].copy_from_slice(content);
    Range { address: memory.as_mut_ptr() as u64, len }
}

pub fn notify(id: u32) -> NotifyDescriptor {
    NotifyDescriptor {
        id: id.into(),
        address: NOTIFY_REGISTERS + 4 * u64::from(id),
        ..FromZeros::new_zeroed()
    }
}

impl Setup {
    /// Builds a communicator with a main thread and two helpers, whose queue ids are their numbers.
    pub fn build(self) -> Rig {
        let queue = || Queue {
            ring: vec![Sqe([u64::MAX; 8]); self.depth],
            head: self.start,
            tail: self.start,
            pace: self.pace,
            ..Queue::default()
        };
        with_device(|device| {
            *device = Device { queues: vec![queue(), queue(), queue()], ..Device::default() }
        });
        let rig =
            Rig { generation: self.generation, context: allocate(layout::context_bytes(2), &[]) };
        let own = Range { address: OWN_STAGING, len: self.staging[0] };
        let task_cache = allocate(self.cache_bytes, &[]);
        let init = Init {
            smallest_staging: self.staging[0].min(self.staging[1]),
            generation: self.generation as u32,
            ranks: 2,
            inbox: own,
            outbox: own,
            task_cache,
            go: notify(1),
            done: notify(2),
            ..FromZeros::new_zeroed()
        };
        // SAFETY: the block is whole, and its memory is leaked.
        assert_eq!(unsafe { entries::init(rig.block(&init).as_ptr()) }, 0);

        for number in 0..3 {
            rig.open_thread(number, 100 * (number + 1));
        }
        let peers = Range { address: PEER_STAGING, len: self.staging[1] };
        let channels = Vec::from_iter((0..LANES).map(|lane| {
            let notifies = [0, 1, 2, 3].map(|index| notify(CHANNEL_NOTIFIES + 10 * lane + index));
            let (stamp, link) = (ChannelDescriptor::STAMP, self.link as u16);
            ChannelDescriptor {
                stamp,
                peer: 1,
                lane: lane as u16,
                link,
                inbox: peers,
                outbox: peers,
                local: notifies,
                remote: notifies,
                ..FromZeros::new_zeroed()
            }
        }));
        let descriptors = allocate(channels.as_bytes().len() as u64, channels.as_bytes()).address;
        assert_eq!(
            rig.control(
                &Connect {
                    descriptors,
                    count: LANES.into(),
                    jetties: Range { address: 0, len: 0 }
                },
                entries::connect
            )
            .refusal
            .fault(),
            None
        );
        rig
    }
}

impl Rig {
    /// Opens a thread whose notifies have consecutive ids. If it is open already, its state moves.
    pub fn open_thread(&self, number: u32, first_notify: u32) {
        let thread = ThreadDescriptor {
            stamp: ThreadDescriptor::STAMP,
            stream_type: ThreadDescriptor::DEVICE_STREAM,
            notifies: 2,
            stream_id: STREAM_ID + number,
            sq_id: number,
            logical_cq_id: number,
            state: allocate(layout::THREAD_BYTES + 64, &[]),
            ..FromZeros::new_zeroed()
        };
        let bytes =
            [thread.as_bytes(), [0, 1, 2].map(|index| notify(first_notify + index)).as_bytes()]
                .concat();
        let args = OpenThread {
            id: ThreadId::new(9, number as usize),
            descriptor: allocate(bytes.len() as u64, &bytes).address,
            hccl_thread: 0,
        };
        assert_eq!(self.control(&args, entries::open_thread).refusal.fault(), None);
    }

    pub fn block<A: Args>(&self, args: &A) -> Vec<u8> {
        let (stamp, args_stamp, context) = (Header::STAMP, A::STAMP, self.context.address);
        let header = Header {
            stamp,
            args_stamp,
            context,
            notify_timeout: 1836,
            queue_timeout: 1856,
            ..FromZeros::new_zeroed()
        };
        [header.as_bytes(), args.as_bytes()].concat()
    }

    pub fn control<A: Args>(&self, args: &A, handler: fn(&Control, &A) -> Result) -> Status {
        // SAFETY: the block is whole, and the context is leaked memory that starts with the status.
        unsafe {
            assert_eq!(run_control(self.block(args).as_ptr(), handler), 0);
            Status::read_from_bytes(core::slice::from_raw_parts(
                self.context.address as *const u8,
                size_of::<Status>(),
            ))
            .unwrap()
        }
    }

    /// Makes the communicator known to C kernels, and returns its index.
    pub fn attach(&self, name: &str) -> u8 {
        let answer = allocate(8, &[]);
        let mut block = self.block(&Attach { name: hash(name.as_bytes()), serial: 1 });
        block[core::mem::offset_of!(Header, locals)] = 1;
        block.extend_from_slice(answer.as_bytes());
        // SAFETY: the block is whole, and its memory is leaked.
        assert_eq!(unsafe { aicpu_attach(block.as_ptr()) }, 0);
        memory(answer.address, answer.len).load::<u64>(0).unwrap().try_into().unwrap()
    }

    pub fn status(&self) -> Status {
        self.control(&Poll {}, entries::poll)
    }

    /// Runs a kernel on `block`, and returns the entry point's code.
    pub fn launch_block(&self, block: &[u8], kernel: impl Fn(&Launch) -> Result) -> u32 {
        // SAFETY: the block has at least a header, and its context is leaked memory.
        unsafe { run_builtin(block.as_ptr(), |launch, _: &Poll| kernel(launch)) }
    }

    /// Runs a kernel, and gives the fault that the host would read.
    pub fn run(&self, kernel: impl Fn(&Launch) -> Result) -> Option<Fault> {
        let returned = self.launch_block(&self.block(&Poll {}), kernel);
        let fault = self.status().failure.fault.fault();
        assert_eq!(returned, u32::from(fault.is_some()));
        fault
    }

    /// Drains a queue, and takes every entry that it has run.
    pub fn entries(&self, queue: usize) -> Vec<Sqe> {
        with_device(|device| {
            device.queues[queue].run(usize::MAX);
            core::mem::take(&mut device.queues[queue].executed)
        })
    }

    /// The same entries as tasks, without the wait for `go` and the record of `done`.
    pub fn tasks(&self, queue: usize) -> Vec<Task> {
        let tasks = self.entries(queue).into_iter().map(|sqe| sqe.decode(self.generation).unwrap());
        let tasks = tasks
            .inspect(|decoded| assert_eq!(decoded.unusual_byte, None))
            .map(|decoded| decoded.task);
        tasks
            .filter(|task| {
                !matches!(
                    task,
                    Task::NotifyWait { notify_id: 1, .. } | Task::NotifyRecord { notify_id: 2 }
                )
            })
            .collect()
    }

    /// The main thread's tasks, from a kernel that must succeed.
    pub fn tasks_of(&self, kernel: impl Fn(&Launch) -> Result) -> Vec<Task> {
        assert_eq!(self.run(kernel), None);
        self.tasks(0)
    }
}

/// Queues `count` copies that can be told apart by their lengths, from `first` on.
pub fn numbered_copies(thread: crate::Thread, first: u64, count: u64) -> Result {
    (first..first + count)
        .try_for_each(|len| thread.copy(memory(1 << 40, len), memory(1 << 41, len)))
}

pub fn copy_lengths(tasks: &[Task]) -> Vec<u64> {
    tasks
        .iter()
        .filter_map(
            |task| if let Task::Sdma { len, .. } = task { Some(u64::from(*len)) } else { None },
        )
        .collect()
}
