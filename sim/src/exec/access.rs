//! Checked access to device memory. A write also wakes whatever polls its bytes.

use aicpu_runtime::calls::{Compute, code};
use aicpu_shared::completion::{ErrorType, SDMA_READ_UNANSWERED, SDMA_WRITE_UNANSWERED};
use slotmap::KeyData;

use crate::engine::{Action, QueueKey};
use crate::hw::{AccessKind, Actor, CallResult, Event, Machine, TaskFailure, Transfer, invalid};

/// Checks that a queue's task may access a range, and reports the access.
pub fn check(
    machine: &mut Machine,
    key: QueueKey,
    kind: AccessKind,
    address: u64,
    len: u64,
) -> Result<(), TaskFailure> {
    let (actor, device) = (Actor::Queue(key), machine.queues[key].owner.device);
    let failure = |reason: &str| {
        let reads = matches!(kind, AccessKind::Read | AccessKind::Poll);
        let error_code = if reads { SDMA_READ_UNANSWERED } else { SDMA_WRITE_UNANSWERED };
        let reason = format!("{len} bytes at {address:#x} {reason}");
        TaskFailure { error_code, ..TaskFailure::new(ErrorType::EXCEPTION, reason) }
    };
    let Some(allocation) = machine.memory.find(address, len) else {
        machine.emit(Event::Faulted { actor, address, len });
        return Err(failure("are not inside a live allocation"));
    };
    let owner = allocation.owner.device;
    // Inside a server of A2s or A3s, peer access covers every allocation.
    let needs_mapping = || machine.is_a5() || !machine.topology.same_server(device, owner);
    let unmapped = || needs_mapping() && !allocation.mapped_for.contains(device);
    // A WQE has shown a token instead.
    let is_wqe = || machine.queues[key].work().is_some();
    if owner != device && (!machine.may_access(device, owner) || unmapped()) && !is_wqe() {
        return Err(failure("belong to a device that this one has no mapping of"));
    }
    if machine.links.is_broken(device, owner) {
        return Err(failure("are behind a link that is down").with_status(code::LINK_FAULT));
    }
    machine.emit(Event::Accessed { actor, kind, address, len });
    Ok(())
}

/// Checks and makes the copy or the reduction that is a queue's task.
pub fn copy(machine: &mut Machine, key: QueueKey, copy: Transfer) -> Result<(), TaskFailure> {
    let Transfer { destination, source, len, reduce } = copy;
    check(machine, key, AccessKind::Read, source, len)?;
    if reduce.is_some() {
        check(machine, key, AccessKind::Read, destination, len)?;
    }
    check(machine, key, AccessKind::Write, destination, len)?;
    let about_to = Event::Transferring { queue: &machine.queues[key], transfer: copy };
    machine.observers.emit(about_to, &machine.memory);
    transfer(machine, Actor::Queue(key), copy);
    machine.counts.bytes_moved += len;
    Ok(())
}

/// Checks and reports what the host code of a queue's compute task has read and written.
pub fn compute(machine: &mut Machine, key: QueueKey, task: &Compute) -> Result<(), TaskFailure> {
    machine.emit(Event::Computing { queue: key, name: &task.name });
    for (kind, ranges) in [(AccessKind::Read, &task.reads), (AccessKind::Write, &task.writes)] {
        for range in ranges {
            check(machine, key, kind, range.start, range.end.saturating_sub(range.start))?;
        }
    }
    Ok(())
}

/// Reads a range that the caller has checked, for the host.
pub fn load(machine: &mut Machine, address: u64, bytes: &mut [u8]) -> CallResult {
    let (Machine { memory, observers, .. }, len) = (machine, bytes.len() as u64);
    if observers.elided(address, len).is_none_or(|parts| parts[0] != (address..address + len)) {
        memory.read(address, bytes);
    }
    match observers.supply(memory, address, bytes) {
        true => Ok(()),
        false => invalid("that memory is symbolic, so it has no bytes to read"),
    }
}

/// Stores bytes to a range that the caller has checked.
pub fn store(machine: &mut Machine, actor: Actor, address: u64, bytes: &[u8]) {
    machine.memory.write(address, bytes);
    machine.emit(Event::Stored { actor, address, len: bytes.len() as u64 });
    wake_pollers(machine, address, bytes.len() as u64);
}

/// Copies or reduces between ranges that the caller has checked, but skips the bytes that an
/// observer [elides](crate::hw::Observer::elided).
pub fn transfer(machine: &mut Machine, actor: Actor, transfer: Transfer) {
    let Transfer { destination, source, len, reduce } = transfer;
    match machine.observers.elided(source, len) {
        None if reduce.is_none() || machine.observers.elided(destination, len).is_none() => {
            machine.memory.transfer(transfer)
        }
        Some(elided) if reduce.is_none() => {
            let mut next = source;
            for gap in elided.into_iter().chain(std::iter::once(source + len..source + len)) {
                let (destination, len) = (destination + (next - source), gap.start - next);
                if len > 0 {
                    machine.memory.transfer(Transfer { destination, source: next, len, reduce });
                }
                next = gap.end;
            }
        }
        // The whole result of a reduction is elided if any part of an operand is.
        _ => {}
    }
    machine.emit(Event::Transferred(actor, transfer));
    wake_pollers(machine, destination, len);
}

/// Wakes the kernels, MC2 programs and compute tasks that poll a part of a written range.
pub fn wake_pollers(machine: &mut Machine, address: u64, len: u64) {
    machine.engine.wake_watchers(address..address + len);
    if machine.polled.is_empty() {
        return;
    }
    // A polled value is up to eight bytes long.
    let nearby = machine.polled.range((address.saturating_sub(7), KeyData::from_ffi(0).into())..);
    for (_, key) in Vec::from_iter(nearby.copied().take_while(|&(at, _)| at < address + len)) {
        machine.polled.retain(|&(_, poller)| poller != key);
        retry(machine, key);
    }
    machine.engine.workers.wake();
}

/// Schedules another attempt at a queue's stalled task.
#[inline]
pub fn retry(machine: &mut Machine, key: QueueKey) {
    if let Some(queue) = machine.queues.get(key) {
        machine.engine.agenda.add_work(0, Action::Attempt(key, queue.epoch));
    }
}
