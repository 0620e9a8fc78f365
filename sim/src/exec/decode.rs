//! Turns an entry's bytes into a task, and a process's addresses into the machine's.

use aicpu_runtime::calls::Side;
use aicpu_shared::Timeout;
use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::{Generation, Sqe, Task};

use crate::hw::{
    Claim, Machine, NotifySlot, Op, Owner, Program, Queue, SWITCH_OFFSET, SignalKey, TaskFailure,
    Transfer, is_register, split_address,
};

/// Decodes an entry of `queue`. An entry that hardware might refuse becomes [`Op::Invalid`].
#[inline]
pub fn decode(machine: &Machine, queue: &Queue, sqe: &Sqe) -> Op {
    let (device, generation) = (queue.owner.device, machine.config.soc.generation());
    let malformed =
        |reason: String| Op::Invalid(TaskFailure::new(ErrorType::BAD_SQE, reason).into());
    let task = match sqe.decode(generation).map(|decoded| (decoded.task, decoded.unusual_byte)) {
        Ok((task, None)) => task,
        Ok((_, byte)) => return malformed(format!("byte {byte:?} has unexpected bits")),
        Err(error) => return malformed(error.to_string()),
    };
    if generation == Generation::A3 && sqe.id() & 0xFFFF != queue.ids().stream {
        return malformed("it has another stream's id".into());
    }
    let notify = |id| usable_notify(machine, device, id);
    let op = match task {
        Task::Flip { .. } | Task::Placeholder => Some(Op::Nothing),
        Task::NotifyRecord { notify_id } => notify(notify_id).map(Op::Record),
        Task::NotifyWait { notify_id, timeout } => {
            notify(notify_id).map(|key| Op::Wait(key, Timeout::from_wire(timeout)))
        }
        Task::Count { op, notify_id, value } => machine.devices[device]
            .count_notifies
            .get(notify_id)
            .map(|key| Op::Count(key, op, value)),
        // On A2 and A3 the address is physical, and here only notify registers have such an
        // address.
        Task::NotifyRecordRemote { addr } if is_register(addr) || generation == Generation::A3 => {
            machine.notify_at(device, addr).map(Op::Record)
        }
        Task::NotifyRecordRemote { addr } => Some(write(addr, 1)),
        Task::WriteValue { addr, value } => Some(write(addr, value)),
        Task::Sdma { src, dst, len, reduce: None, .. } if is_register(dst) => {
            record_by_copy(machine, device, dst, src).filter(|_| len == 4)
        }
        Task::Sdma { src, dst, len, reduce: opcode, .. } => {
            let reduce = opcode.and_then(|code| Some((code.data_type(), code.op().reduce_op()?)));
            if opcode.is_some() && reduce.is_none() {
                return malformed("what `equal` computes is not known".into());
            }
            Some(Op::Copy(Transfer { destination: dst, source: src, len: len.into(), reduce }))
        }
        Task::CondWait { .. } | Task::CondWrite { .. } | Task::Program { .. } => {
            let extra_step = u64::from(generation == Generation::A5);
            let credit = sqe.credit().map(|steps| (u64::from(steps) + extra_step) << 32);
            Some(Op::Program(Box::new(Program {
                words: sqe.program(),
                credit,
                ..Program::default()
            })))
        }
        Task::UbDoorbell { .. } => Some(Op::Doorbell(task)),
        _ => return malformed("there is no RoCE NIC".into()),
    };
    op.unwrap_or_else(|| exception("it names no notify that this device can use"))
}

fn write(address: u64, value: u32) -> Op {
    Op::Write { address, bytes: value.to_le_bytes()[..].into() }
}

fn exception(reason: &str) -> Op {
    Op::Invalid(TaskFailure::new(ErrorType::EXCEPTION, reason).into())
}

/// Finds a notify for which the kernel has made the driver calls, if any, that it needs first.
fn usable_notify(machine: &Machine, device: usize, id: u32) -> Option<SignalKey> {
    let NotifySlot { key, side, claim } = machine.notify_for_task(device, id)?;
    (machine.is_a5() || side == Side::Host || claim != Claim::None).then_some(key)
}

/// Decodes a copy of the value 1 to a notify that is mapped from another server, which records it.
fn record_by_copy(machine: &Machine, device: usize, destination: u64, source: u64) -> Option<Op> {
    machine.memory.find(source, 4).filter(|found| found.owner.device == device)?;
    let (mut value, notify) = ([0; 4], machine.notify_at(device, destination)?);
    machine.memory.read(source, &mut value);
    let (owner, _) = split_address(destination);
    if machine.links.is_broken(device, owner) {
        return Some(exception("the link is down"));
    }
    let is_mapped = !machine.is_a5() && !machine.topology.same_server(device, owner);
    (is_mapped && u32::from_le_bytes(value) == 1).then_some(Op::Record(notify))
}

/// Removes [`SWITCH_OFFSET`] from a copy's addresses, and returns whether one had it.
#[inline]
pub fn take_switch_offset(op: &mut Op) -> bool {
    let Op::Copy(Transfer { destination, source, .. }) = op else { return false };
    let had_it = (*destination | *source) & SWITCH_OFFSET != 0;
    (*destination, *source) = (*destination & !SWITCH_OFFSET, *source & !SWITCH_OFFSET);
    had_it
}

/// Replaces the addresses in a task of `user`, which may be imports, with the machine's own.
#[inline]
pub fn translate(machine: &Machine, user: Owner, op: &mut Op) {
    let translate = |address: &mut u64, len| {
        machine.ipc.translate(&machine.memory, user, *address, len).map(|real| *address = real)
    };
    let translated = match op {
        Op::Copy(copy) => {
            translate(&mut copy.destination, copy.len).and(translate(&mut copy.source, copy.len))
        }
        Op::Write { address, bytes } => translate(address, bytes.len() as u64),
        _ => return,
    };
    if translated.is_none() {
        *op = exception("it names memory that no process shares with this one");
    }
}
