//! Runs a kernel, and serves its driver calls and hooks.

use std::cell::RefCell;

use aicpu_runtime::calls::PhysicalId;
use aicpu_shared::completion::Completion;
use aicpu_shared::control::NotifyDescriptor;
use aicpu_shared::driver::{
    BAD_VALUE, Computation, MapRequest, OK, QueueInfo, ReportRequest, ResourceKey, TIMED_OUT,
    UNSUPPORTED, access, property,
};
use aicpu_shared::{DataType, ReduceOp};

use aicpu_shared::status::SourceLine;

use crate::agenda::{MICROSECOND, Time};
use crate::checker::{Actor, Touch};

use crate::library;
use crate::machine::Machine;
use crate::notify::{Claim, SignalKind, mapped_address, register_address};
use crate::queue::QueueKey;
use crate::workers::{self, Job, SharedMachine};

/// Who is calling.
#[derive(Clone, Copy)]
struct Caller {
    worker: usize,
    device: usize,
    stream: QueueKey,
}

thread_local! {
    static RUNNING: RefCell<Option<(SharedMachine, Caller)>> = const { RefCell::new(None) };
}

pub fn run_kernel(machine: &SharedMachine, worker: usize, job: &Job) -> u32 {
    library::shim().expect("loaded before any kernel")(serve);
    RUNNING.set(Some((machine.clone(), Caller { worker, device: job.device, stream: job.stream })));
    // A device promises no alignment, so our own blocks get none. The vendor's C++ kernels
    // dereference theirs, and get what `malloc` gives.
    let ours = job.block.starts_with(&aicpu_shared::launch::Header::STAMP.0.to_ne_bytes());
    let block = [&[0; 16][usize::from(ours)..], &job.block[..]].concat();
    // SAFETY: an entry point takes a pointer to its launch block.
    let status = unsafe { (job.entry)(block[16 - usize::from(ours)..].as_ptr()) };
    RUNNING.set(None);
    status
}

/// # Safety
/// The arguments are those of the function that has this number in `shim.c`.
unsafe extern "C" fn serve(call: u32, a: u64, b: u64, c: u64) -> u64 {
    RUNNING.with_borrow(|running| {
        let Some((shared, caller)) = running.as_ref().map(|(shared, caller)| (shared, *caller))
        else {
            return BAD_VALUE as u64;
        };
        if call == 8 {
            workers::relax(shared, caller.worker, caller.device, a);
            return 0;
        }
        let machine = &mut shared.lock();
        let own_device = a == u64::from(machine.topology.local_id(caller.device));
        // SAFETY: by the caller's promise, each pointer is null or to a value of the type used here.
        let served = unsafe {
            match call {
                0 => (b as *mut u32)
                    .as_mut()
                    .filter(|_| a == u64::from(machine.topology.physical_id(caller.device).0))
                    .map(|local| {
                        *local = machine.topology.local_id(caller.device);
                        OK
                    }),
                1..=3 if machine.is_a5() => Some(UNSUPPORTED),
                1 => {
                    (a as *const ResourceKey).as_ref().and_then(|key| machine.restore(caller, key))
                }
                2 => (a as *const ResourceKey)
                    .as_ref()
                    .and_then(|key| {
                        machine.claim_notify(caller, key, Claim::Restored, Claim::Checked)
                    })
                    .map(|_| OK),
                3 => (a as *const ResourceKey).as_ref().zip((c as *mut u64).as_mut()).and_then(
                    |(key, address)| {
                        *address =
                            machine.claim_notify(caller, key, Claim::Checked, Claim::Checked)?;
                        Some(OK)
                    },
                ),
                4 => (b as *mut QueueInfo)
                    .as_mut()
                    .filter(|_| own_device)
                    .and_then(|info| machine.query(caller, info)),
                5 => (b as *const QueueInfo)
                    .as_ref()
                    .filter(|_| own_device)
                    .and_then(|info| machine.ring_doorbell(caller, info)),
                6 => (b as *mut ReportRequest)
                    .as_mut()
                    .filter(|request| own_device && request.buffer != 0)
                    .and_then(|request| {
                        let buffer = std::slice::from_raw_parts_mut(
                            request.buffer as *mut Completion,
                            request.capacity as usize,
                        );
                        machine.report(caller, request, buffer)
                    }),
                // Every deadline has passed once the machine is stopping.
                7 => {
                    return if machine.workers.stopping { Time::MAX } else { machine.agenda.now() };
                }
                10 => (b as *const SourceLine).as_ref().map(|line| {
                    machine.check(|checker| checker.note_source(a, line));
                    OK
                }),
                11 => (a as *const Computation)
                    .as_ref()
                    .map(|computation| machine.compute(caller, computation).into()),
                12 => (b as *const MapRequest)
                    .as_ref()
                    .filter(|_| own_device)
                    .zip((c as *mut u64).as_mut())
                    .and_then(|(request, address)| {
                        *address = machine.map_notify(caller, request)?;
                        Some(OK)
                    }),
                _ => {
                    machine.tracker.kernel_access(a, b, c as u32 == access::READ);
                    machine.kernel_access(caller, a, b, c as u32);
                    Some(OK)
                }
            }
        };
        // A real queue starts while the kernel is still writing.
        if call == 5
            && let Some(pause) = machine
                .random
                .as_mut()
                .and_then(|random| random.bool().then(|| random.u64(..20 * MICROSECOND)))
        {
            workers::pause(shared, machine, caller.worker, pause);
        }
        served.unwrap_or(BAD_VALUE) as u64
    })
}

/// `None` is a bad value.
impl Machine {
    fn restore(&mut self, caller: Caller, key: &ResourceKey) -> Option<i32> {
        if key.kind == ResourceKey::STREAM {
            let queue = self.devices[caller.device]
                .queue_by_stream_id(key.id)
                .filter(|_| key.device == self.topology.local_id(caller.device))?;
            self.ring(queue)?.restored = true;
        } else {
            self.claim_notify(caller, key, Claim::None, Claim::Restored)?;
        }
        Some(OK)
    }

    /// Takes a notify from one step to the next, and gives its register.
    fn claim_notify(
        &mut self,
        caller: Caller,
        key: &ResourceKey,
        from: Claim,
        to: Claim,
    ) -> Option<u64> {
        let owner = match key.flag & NotifyDescriptor::OTHER_SERVER {
            0 => self.topology.neighbour(caller.device, PhysicalId(key.device)),
            _ => self.topology.far_device(caller.device, key.device),
        };
        let owner = owner.filter(|_| key.kind == ResourceKey::NOTIFY && key.spare == [0; 3])?;
        let notify = self.devices[owner]
            .notifies
            .get(key.id)
            .filter(|_| self.may_reach(caller.device, owner))?;
        let SignalKind::Notify { claim, exported, .. } = &mut self.signals[notify].kind else {
            return None;
        };
        let allowed = *claim >= from && (*exported || owner == caller.device);
        allowed
            .then(|| *claim = to.max(*claim))
            .map(|()| register_address(caller.device, owner, key.id))
    }

    /// The driver maps only notifies on another server.
    fn map_notify(&self, caller: Caller, request: &MapRequest) -> Option<u64> {
        let MapRequest {
            process: 0,
            kind: 0,
            id,
            flag: NotifyDescriptor::OTHER_SERVER,
            owner,
            spare: [0, 0],
            ..
        } = *request
        else {
            return None;
        };
        let owner = self.topology.far_device(caller.device, owner)?;
        let notify = &self.signals[self.devices[owner].notifies.get(id)?];
        matches!(notify.kind, SignalKind::Notify { exported: true, .. })
            .then(|| mapped_address(caller.device, owner, id))
    }

    /// Whether an operand is symbolic, so that the kernel has nothing left to do.
    fn compute(&mut self, caller: Caller, computation: &Computation) -> bool {
        let Computation { destination, source, len, data_type, op } = *computation;
        if !self.tracker.touches(destination, len) && !self.tracker.touches(source, len) {
            return false;
        }
        for (address, how) in
            [(source, access::READ), (destination, access::READ), (destination, access::WRITE)]
        {
            self.kernel_access(caller, address, len, how);
        }
        let reduce = DataType::from_code(data_type as u8).zip(ReduceOp::from_code(op as u8));
        self.transfer(destination, source, len, reduce);
        true
    }

    fn usable_queue(&mut self, caller: Caller, info: &QueueInfo) -> Option<QueueKey> {
        let key = self.devices[caller.device]
            .queue_by_sq_id(info.sq_id)
            .filter(|_| (info.kind, info.ts_id) == (0, 0))?;
        (self.ring(key)?.restored || self.is_a5()).then_some(key)
    }

    fn query(&mut self, caller: Caller, info: &mut QueueInfo) -> Option<i32> {
        let key = self.usable_queue(caller, info)?;
        let ring = self.ring(key)?;
        let value = match info.property {
            property::HEAD => ring.head.into(),
            property::TAIL => ring.tail.into(),
            property::DEPTH => ring.depth.into(),
            property::BASE => ring.pages.address(),
            _ => return Some(UNSUPPORTED),
        };
        (info.value[0], info.value[1]) = (value as u32, (value >> 32) as u32);
        if info.property == property::HEAD {
            self.check(|checker| checker.observe(Actor::Queue(caller.stream), key));
        }
        Some(OK)
    }

    fn ring_doorbell(&mut self, caller: Caller, info: &QueueInfo) -> Option<i32> {
        let key = self.usable_queue(caller, info).filter(|_| info.property == property::TAIL)?;
        let ring = self.ring(key)?;
        let tail = Some(info.value[0]).filter(|&tail| tail < ring.depth)?;
        let added = (tail + ring.depth - std::mem::replace(&mut ring.tail, tail)) % ring.depth;
        self.check(|checker| checker.submit(Actor::Queue(caller.stream), key, added));
        self.issue(caller.stream, key, added);
        self.advance(key);
        Some(OK)
    }

    fn report(
        &mut self,
        caller: Caller,
        request: &mut ReportRequest,
        buffer: &mut [Completion],
    ) -> Option<i32> {
        let well_formed = request.kind == ReportRequest::LOGICAL && request.spare[0] == 1;
        let device = &mut self.devices[caller.device];
        device.polls += 1;
        let (key, polls) =
            (device.queue_by_logical_cq_id(request.cq_id).filter(|_| well_formed)?, device.polls);
        let completions = &mut self.ring(key)?.completions;
        let count = completions.len().min(buffer.len());
        buffer[..count].copy_from_slice(completions.drain(..count).as_slice());
        request.count = count as u32;
        // Drivers have two ways to say that there is nothing.
        Some(if count == 0 && polls.is_multiple_of(2) { TIMED_OUT } else { OK })
    }

    fn kernel_access(&mut self, caller: Caller, address: u64, len: u64, how: u32) {
        let actor = Actor::Queue(caller.stream);
        let touch = match how {
            access::READ => Touch::Read,
            access::WRITE => Touch::Write,
            _ => Touch::Publish,
        };
        match self.memory.find(address, len).map(|allocation| allocation.address()) {
            Some(start) => self.check(|checker| checker.touch(actor, start, address, len, touch)),
            None => self.note_stray(actor, address, len),
        }
        if how == access::WRITE {
            self.charge_write(caller.stream, len);
        }
        if how != access::READ {
            self.wake_programs(address, len);
        }
    }
}
