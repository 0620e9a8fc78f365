//! Damaged launch blocks and descriptors, from a communicator's creation to its end.
//!
//! A block comes with no length and a kernel cannot test an address, so these stay true: the sizes
//! of a block's arguments and tables; the address and size of whatever the AICPU itself reads or
//! writes; that every other range is less than 64 GiB long; and that no two threads share a queue.

use core::cell::Cell;
use std::vec;
use std::vec::Vec;

use aicpu_shared::control::{
    Abort, ChannelDescriptor, CloseThreads, Connect, Init, Inspect, LANES, OpenThread,
    ThreadDescriptor, layout,
};
use aicpu_shared::launch::{Args, Header, Range, Stamp};
use aicpu_shared::operator::{
    CollectiveArgs, Group, Mc2AllToAll, Mc2Turn, Probe, SendRecv, Transfer,
};
use aicpu_shared::sqe::{Sqe, Task};
use aicpu_shared::status::Status;
use aicpu_shared::{Collective, DataType};
use fastrand::Rng;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::cases::{fuzz, odd_number};
use super::rig::{GENERATIONS, notify, with_device};
use crate::entry::control::{self as entries, Control};
use crate::entry::inspect::inspect;
use crate::entry::operation::run_builtin;
use crate::raw::mock::{Device, Queue};
use crate::{ExecStatus, Fault, Generation, Launch, Pacing, Result, ThreadId, ops};

const MAX_RANKS: u32 = 6;
const THREADS: u32 = 3;
/// As many notifies as the memory of a thread's state has room for.
const NOTIFIES: u32 = 16;
const GUARD: u8 = 0xC3;
/// Ends a launch that may be right, but is long.
const ENOUGH: Fault = Fault::Custom { code: 1 };

#[derive(Default)]
struct Tables {
    locals: Vec<Range>,
    remotes: Vec<Range>,
    words: Vec<u64>,
}

struct Host<'r> {
    random: &'r mut Rng,
    /// One value in so many is damaged.
    rarity: u32,
    /// Every allocation with its length. The bytes after that length are [`GUARD`].
    memory: Vec<(Vec<u128>, usize)>,
    /// All that tasks may touch.
    granted: Vec<Range>,
    context: Range,
    ranks: u32,
}

impl Host<'_> {
    fn should_damage(&mut self) -> bool {
        self.random.u32(..self.rarity) == 0
    }

    /// Returns `value`, sometimes with a field or two changed.
    fn damage<T: FromBytes + IntoBytes + Immutable>(&mut self, mut value: T) -> T {
        while size_of::<T>() > 0 && self.should_damage() {
            let (bytes, width) = (value.as_mut_bytes(), 1 << self.random.u8(..4));
            let index = self.random.usize(..bytes.len().div_ceil(width));
            let (field, mut usual) = (bytes.chunks_mut(width).nth(index).unwrap(), [0; 8]);
            usual[..field.len()].copy_from_slice(field);
            let odd = odd_number(self.random, u64::from_le_bytes(usual)).to_le_bytes();
            field.copy_from_slice(&odd[..field.len()]);
        }
        value
    }

    fn allocate(&mut self, len: u64, content: &[u8]) -> Range {
        let mut memory = vec![0_u128; len as usize / 16 + 64];
        let bytes = memory.as_mut_bytes();
        bytes[..content.len()].copy_from_slice(content);
        bytes[len as usize..].fill(GUARD);
        let address = memory.as_mut_ptr() as u64;
        self.memory.push((memory, len as usize));
        Range { address, len }
    }

    fn buffer(&mut self, len: u64) -> Range {
        let range = self.allocate(len, &[]);
        self.granted.push(range);
        range
    }

    /// Memory that only tasks would touch, and the mock runs none.
    fn far_buffer(&mut self, len: u64) -> Range {
        let Range { address, len } = self.damage(Range { address: 0, len });
        let address = ((self.granted.len() as u64 + 1) << 38) + address % 64;
        let range = Range { address, len: len % (1 << 36) };
        self.granted.push(range);
        range
    }

    fn block<A: Args>(&mut self, args: &A, mut tables: Tables) -> Vec<u8> {
        if self.should_damage() && self.random.bool() {
            match self.random.u8(..3) {
                0 => drop(tables.locals.pop()),
                1 => drop(tables.remotes.pop()),
                _ => drop(tables.words.pop()),
            }
        }
        if !tables.words.is_empty() {
            let index = self.random.usize(..tables.words.len());
            tables.words[index] = self.damage(tables.words[index]);
        }
        let header = Header {
            stamp: Header::STAMP,
            args_stamp: A::STAMP,
            notify_timeout: 9,
            queue_timeout: 9,
            ..FromZeros::new_zeroed()
        };
        let damaged = self.damage(header);
        let header = Header {
            args_stamp: Stamp(damaged.args_stamp.0 << 16 >> 16 | A::STAMP.0 >> 48 << 48),
            context: self.context.address,
            locals: tables.locals.len() as u16,
            remotes: tables.remotes.len() as u16,
            words: tables.words.len() as u32,
            ..damaged
        };
        let Tables { locals, remotes, words } = &tables;
        [
            header.as_bytes(),
            args.as_bytes(),
            locals.as_bytes(),
            remotes.as_bytes(),
            words.as_bytes(),
        ]
        .concat()
    }

    /// Whether a control entry point that has returned `code` did its work.
    fn succeeded(&self, code: u32) -> bool {
        let (status, _) = Status::read_from_prefix(self.memory[0].0.as_bytes()).unwrap();
        code == 0 && status.refusal.fault().is_none()
    }

    fn control<A: Args>(
        &mut self,
        args: &A,
        tables: Tables,
        handler: fn(&Control, &A) -> Result,
    ) -> bool {
        let block = self.block(args, tables);
        // SAFETY: the block is whole, and what it names lives as long as `self`.
        self.succeeded(unsafe { entries::run_control(block.as_ptr(), handler) })
    }

    /// Gives the generation and the rank that the kernel has accepted.
    fn init(&mut self) -> Option<(Generation, u32)> {
        self.context = self.allocate(layout::context_bytes(MAX_RANKS), &[]);
        let staging = self.random.choice([24, 200, 1000, 20_000]).unwrap();
        let divisors = Vec::from_iter((1..=self.ranks).filter(|&n| self.ranks.is_multiple_of(n)));
        let init = Init {
            generation: self.random.choice(GENERATIONS).unwrap() as u32,
            rank: self.random.u32(..self.ranks),
            ranks: self.ranks,
            smallest_staging: staging,
            team: self.random.choice(divisors).unwrap(),
            layers: self.random.u32(1..3),
            go: notify(1),
            done: notify(2),
            ..FromZeros::new_zeroed()
        };
        let (init, inbox) = (self.damage(init), self.buffer(staging));
        let init = Init {
            ranks: init.ranks.min(MAX_RANKS),
            inbox,
            outbox: if self.random.bool() { inbox } else { self.buffer(staging) },
            places: self.buffer(4 + 4 * u64::from(MAX_RANKS)),
            task_cache: self.allocate(64, &[]),
            hccl_name: Range { address: 0, len: 0 },
            ..init
        };
        let block = self.block(&init, Tables::default());
        // SAFETY: as for `control`.
        let created = self.succeeded(unsafe { entries::init(block.as_ptr()) });
        created.then(|| (Generation::from_code(init.generation).unwrap(), init.rank))
    }

    fn open_thread(&mut self, number: u32) -> bool {
        let room = layout::THREAD_BYTES + 4 * u64::from(NOTIFIES);
        let thread = self.damage(ThreadDescriptor {
            stamp: ThreadDescriptor::STAMP,
            stream_type: ThreadDescriptor::DEVICE_STREAM,
            notifies: 4,
            stream_id: number,
            sq_id: number,
            logical_cq_id: number,
            state: Range { address: 0, len: room },
            ..FromZeros::new_zeroed()
        });
        let thread = ThreadDescriptor {
            sq_id: if thread.sq_id < THREADS { number } else { thread.sq_id },
            state: self.allocate(thread.state.len.min(room), &[]),
            ..thread
        };
        let notifies: [_; NOTIFIES as usize] =
            core::array::from_fn(|index| notify(100 * (number + 1) + index as u32));
        let notifies = [&self.damage([notifies[0], notifies[1]]), &notifies[2..]].concat();
        let bytes = [thread.as_bytes(), notifies.as_bytes()].concat();
        let args = OpenThread {
            id: self.damage(ThreadId::new(9, number as usize)),
            descriptor: self.allocate(bytes.len() as u64, &bytes).address,
            hccl_thread: 0,
        };
        self.control(&args, Tables::default(), entries::open_thread)
    }

    fn connect(&mut self, peer: u32) -> bool {
        let (inbox, outbox) = (self.far_buffer(20_000), self.far_buffer(20_000));
        let link =
            self.random.choice([crate::LinkType::Hccs, crate::LinkType::Pcie]).unwrap() as u16;
        let mut channels = Vec::from_iter((0..LANES as u16).map(|lane| {
            let notifies = [0, 1, 2, 3].map(|index| notify(1000 + index));
            let (stamp, local, remote) = (ChannelDescriptor::STAMP, notifies, notifies);
            ChannelDescriptor {
                stamp,
                peer,
                lane,
                link,
                inbox,
                outbox,
                local,
                remote,
                ..FromZeros::new_zeroed()
            }
        }));
        let channel = &mut channels[self.random.usize(..LANES as usize)];
        // Up to a few more notifies than fit.
        let pairs = self.damage([[notify(1004); 2]; 62]);
        let pairs = pairs[..self.random.usize(..=pairs.len())].as_bytes();
        let added = self.allocate(pairs.len() as u64, pairs);
        let added_state = self.allocate(layout::ADDED_NOTIFIES_BYTES, &[]).address;
        *channel = ChannelDescriptor { inbox, outbox, added, added_state, ..self.damage(*channel) };
        let descriptors =
            self.allocate(size_of_val(&*channels) as u64, channels.as_bytes()).address;
        let count = self.damage(u64::from(LANES)).min(LANES.into());
        self.control(
            &Connect { descriptors, count, jetties: Range { address: 0, len: 0 } },
            Tables::default(),
            entries::connect,
        )
    }

    fn operate<A: Args>(
        &mut self,
        args: A,
        tables: Tables,
        kernel: fn(&Launch, &A) -> Result,
    ) -> &'static str {
        let args = self.damage(args);
        let (block, steps, result) = (self.block(&args, tables), Cell::new(0), Cell::new(None));
        let is_enough = || steps.replace(steps.get() + 1) > 3000;
        let on_task = |_: &crate::TaskInfo| if is_enough() { Err(ENOUGH) } else { Ok(()) };
        let on_stall = |_: &crate::Stall| {
            if is_enough() { ExecStatus::Fail(ENOUGH) } else { ExecStatus::Continue }
        };
        let bounded = |launch: &Launch, args: &A| {
            let run = || launch.with_task_callback(on_task, || kernel(launch, args));
            result.set(Some(launch.with_exec_status(on_stall, run)));
            result.get().unwrap()
        };
        // SAFETY: as for `control`.
        let code = unsafe { run_builtin(block.as_ptr(), bounded) };
        assert!(code != 0 || result.get() == Some(Ok(())), "a fault was lost");
        match result.get() {
            None => "the block was refused",
            Some(Ok(())) => "ran",
            Some(Err(ENOUGH)) => "ran for long",
            Some(Err(_)) => "the operator refused",
        }
    }

    fn operation(&mut self, rank: u32) -> &'static str {
        let (ranks, block) = (self.ranks, 8 * self.random.u64(..40));
        let (all, peer) = (u64::from(ranks), (rank + self.random.u32(1..ranks)) % ranks);
        let [data_type, op, protocol] =
            [DataType::ALL.len() as u8, 4, 3].map(|codes| self.random.u8(..codes));
        let transfer = |sending| Transfer { peer, sending, data_type, protocol, reserved: 0 };
        let listed = Vec::from_iter((0..all).flat_map(|at| [at * block, block, at * block, block]));
        let pacing = Pacing { steps: ranks, step_size: 1, repeats: 2, reserved: 0 };
        let [sending, offload, strict] = [(); 3].map(|()| self.random.u8(..2));
        match self.random.u8(..12) {
            0 => {
                let thread = if self.random.bool() { ThreadId(0) } else { ThreadId::new(9, 1) };
                let tables = self.tables(&[block], &[block], Vec::new());
                let args = SendRecv { transfer: transfer(sending), thread };
                self.operate(args, tables, ops::send_recv_entry)
            }
            1 => {
                let words = [1, 1, 0].map(|sending| zerocopy::transmute!(transfer(sending)));
                let tables = self.tables(&[block; 5], &[], words.into());
                self.operate(
                    Group { self_copies: 1, batch: strict.into() },
                    tables,
                    ops::group_entry,
                )
            }
            2 => {
                let tables = self.tables(&[2 * all * block, 2 * all * block, 256], &[], listed);
                self.operate(Mc2AllToAll { pacing }, tables, ops::mc2_all_to_all_entry)
            }
            3 => {
                let pacing = Pacing { steps: 1, ..pacing };
                let (done, tables) = (self.random.u32(..3), self.tables(&[256], &[], Vec::new()));
                self.operate(Mc2Turn { pacing, done }, tables, ops::mc2_turn_entry)
            }
            4 => {
                let args =
                    Probe { experiment: self.random.u8(..7), data_type, op, reserved: 0, peer };
                let lens = self.damage([8_u64; 4]);
                let locals = lens.map(|len| self.buffer(len % 64)).into();
                self.operate(args, Tables { locals, ..Tables::default() }, ops::probe_entry)
            }
            _ => {
                let collective = *self.random.choice(Collective::ALL).unwrap();
                let algorithm = *self.random.choice(collective.algorithms()).unwrap();
                let offload =
                    offload & u8::from(algorithm.definition().method(collective, true).is_some());
                let args = CollectiveArgs {
                    collective: collective as u8,
                    algorithm: algorithm as u8,
                    data_type,
                    op,
                    root: self.random.u32(..all as u32),
                    piece_bytes: [self.random.u64(1..8), self.random.u64(..4)].map(|len| 8 * len),
                    pipelines: self.random.u8(..3),
                    crews: self.random.u8(1..3),
                    near_helpers: self.random.u8(..2),
                    far_helpers: self.random.u8(..2),
                    offload,
                    strict,
                    chain: self.random.u8(1..4),
                    reserved: 0,
                };
                use Collective::*;
                let lens = match collective {
                    ReduceScatter | ReduceScatterV | Scatter => [all * block, block],
                    AllGather | AllGatherV => [block, all * block],
                    _ => [all * block; 2],
                };
                let remotes = lens.map(|len| vec![len; ranks as usize * usize::from(offload)]);
                let tables = self.tables(&lens, &remotes.concat(), listed);
                self.operate(args, tables, ops::collective_entry)
            }
        }
    }

    fn tables(&mut self, locals: &[u64], remotes: &[u64], words: Vec<u64>) -> Tables {
        let mut ranges = |lens: &[u64]| lens.iter().map(|&len| self.far_buffer(len)).collect();
        Tables { locals: ranges(locals), remotes: ranges(remotes), words }
    }

    /// Every entry that has been announced is well formed, and stays inside what was granted.
    fn check_entries(&self, generation: Generation) {
        let announced = with_device(|device| {
            device.queues.iter_mut().for_each(|queue| queue.run(usize::MAX));
            Vec::from_iter(device.queues.iter().flat_map(|queue| queue.executed.clone()))
        });
        for sqe in announced {
            let decoded = sqe.decode(generation).unwrap();
            let (addresses, len) = match decoded.task {
                Task::Sdma { src, dst, len, .. } => ([src, dst], len),
                Task::CondWait { wait_addr, value_addr, .. } => ([wait_addr, value_addr], 2),
                Task::CondWrite { write_addr, value_addr } => ([write_addr, value_addr], 2),
                _ => ([self.granted[0].address; 2], 0),
            };
            let inside = addresses.iter().all(|&address| self.is_granted(address, len.into()));
            assert!(inside && decoded.unusual_byte.is_none(), "{decoded:x?}");
        }
    }

    fn is_granted(&self, address: u64, len: u64) -> bool {
        let holds =
            |range: &Range| range.address <= address && address + len <= range.address + range.len;
        self.granted.iter().any(holds)
    }

    fn run(&mut self) -> &'static str {
        let Some((generation, rank)) = self.init() else { return "init was refused" };
        let threads = (0..THREADS).all(|number| self.open_thread(number));
        let set_up = threads && (0..self.ranks).all(|peer| peer == rank || self.connect(peer));
        // A kernel whose set-up was refused half way must be as safe.
        self.rarity = if self.rarity > 100 { 4 } else { 20 };
        let outcome = self.operation(rank);
        let len = self.damage(2000_u64) % 4096;
        let locals = vec![self.allocate(len, &[])];
        self.control(&Inspect {}, Tables { locals, ..Tables::default() }, inspect);
        self.check_entries(generation);
        let suspend = self.damage(0);
        self.control(&Abort { suspend }, Tables::default(), entries::abort);
        let words = (0..THREADS as usize).map(|slot| ThreadId::new(9, slot).0).collect();
        self.control(
            &CloseThreads {},
            Tables { words, ..Tables::default() },
            entries::close_threads,
        );
        if set_up { outcome } else { "a thread or a channel was refused" }
    }
}

#[test]
fn fuzz_launch_blocks_and_descriptors() {
    let wanted =
        [("ran", 25), ("the operator refused", 5), ("a thread or a channel was refused", 5)];
    fuzz((5000, 1), &wanted, |random| {
        let depth = random.usize(8..200);
        let queue =
            |_| Queue { ring: vec![Sqe([u64::MAX; 8]); depth], pace: 64, ..Queue::default() };
        let queues = (0..THREADS).map(queue).collect();
        with_device(|device| *device = Device { queues, ..Device::default() });
        // The damage is mostly to the set-up, or mostly to the operation.
        let (rarity, ranks) = (if random.bool() { 8 } else { 1000 }, random.u32(2..=MAX_RANKS));
        let (memory, granted, context) = (Vec::new(), Vec::new(), Range::new_zeroed());
        let mut host = Host { random, rarity, memory, granted, context, ranks };
        let outcome = host.run();
        for (memory, len) in &host.memory {
            assert!(memory.as_bytes()[*len..].iter().all(|&byte| byte == GUARD), "a write overran");
        }
        outcome
    });
}
