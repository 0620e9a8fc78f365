//! Serves what the code of a timed compute task does: its accesses to memory, and its time.

use aicpu_runtime::calls::{CoreCall, StreamHandle, code};

use super::call::Call;
use crate::engine::{Action, Engine, QueueKey, SECOND, Time, nanos};
use crate::exec::{access, core};
use crate::hw::{AccessKind, Actor, CallResult, Event, Op, invalid};

/// This outlasts the usual timeouts of whatever the task waits for, whose diagnosis says more.
const LONGEST_WAIT: Time = 24 * 3600 * SECOND;

/// Makes one call for the task that has `ticket`. What it writes is in `input`, and what it reads
/// goes to `output`.
pub fn run(
    call: &mut Call,
    (stream, ticket): (StreamHandle, u64),
    what: CoreCall,
    (input, output): (&[u8], &mut [u8]),
) -> CallResult {
    let key = call.queue(stream.0)?;
    await_turn(call, key, ticket)?;
    match what {
        CoreCall::Start => Ok(()),
        CoreCall::Read(address) => read(call, key, (AccessKind::Read, address), output),
        CoreCall::Load(address) => read(call, key, (AccessKind::Poll, address), output),
        CoreCall::Write(address) => write(call, key, (AccessKind::Write, address), input),
        CoreCall::Store(address) => write(call, key, (AccessKind::Signal, address), input),
        CoreCall::AwaitChange(address) => {
            await_change(call, (key, ticket), address, (input, output))
        }
        CoreCall::Spend(duration) => {
            let (epoch, start) = (call.machine.queues[key].epoch, model_time(call));
            call.machine.engine.agenda.add_work(nanos(duration), Action::Attempt(key, epoch));
            core::stop(&mut call.machine, key);
            await_turn(call, key, ticket)?;
            let end = model_time(call);
            call.machine.emit(Event::Computed { queue: key, start, end });
            Ok(())
        }
    }
}

/// Blocks until the word at `address` differs from `seen`, and loads it into `value`.
fn await_change(
    call: &mut Call,
    (key, ticket): (QueueKey, u64),
    address: u64,
    (seen, value): (&[u8], &mut [u8]),
) -> CallResult {
    let deadline = call.machine.engine.agenda.now().saturating_add(LONGEST_WAIT);
    let polled = (translate(call, address, value.len())?, key);
    loop {
        read(call, key, (AccessKind::Poll, address), value)?;
        let left = deadline.saturating_sub(call.machine.engine.agenda.now());
        if seen != value {
            return Ok(());
        } else if left == 0 {
            return invalid(format!("it waited a day for the word at {address:#x} to change"));
        }
        let resume = Action::Attempt(key, call.machine.queues[key].epoch);
        let timer = call.machine.engine.agenda.add_timer(left, resume);
        call.machine.polled.insert(polled);
        core::stop(&mut call.machine, key);
        let resumed = await_turn(call, key, ticket);
        call.machine.engine.agenda.cancel(Some(timer));
        call.machine.polled.remove(&polled);
        resumed?;
    }
}

fn model_time(call: &Call) -> Time {
    call.machine.engine.agenda.model_time()
}

/// Blocks until the code of the task that has `ticket` may run. It fails if the task has gone.
fn await_turn(call: &mut Call, key: QueueKey, ticket: u64) -> CallResult {
    let is_own = |op: &Op| op.ticket() == Some(ticket);
    loop {
        let place = call.machine.queues.get(key).and_then(|it| it.unfinished().position(is_own));
        let Some((place, host)) = place.zip(call.machine.host_stream(key)) else {
            return Err((code::STREAM_ABORTED, "the stream's work has been discarded".into()));
        };
        if place == 0 && host.core.is_running {
            return Ok(());
        }
        let waiter = call.machine.engine.add_waiter(None);
        call.machine.host_stream(key).into_iter().for_each(|it| it.core.waiter = Some(waiter));
        Engine::block(&mut call.machine, waiter);
    }
}

/// The machine's own address for one that the task's process uses.
fn translate(call: &Call, address: u64, len: usize) -> CallResult<u64> {
    let real = call.machine.ipc.translate(&call.machine.memory, call.owner, address, len as u64);
    real.map_or_else(|| invalid(format!("{address:#x} is memory of another process")), Ok)
}

fn check(
    call: &mut Call,
    key: QueueKey,
    (kind, address): (AccessKind, u64),
    len: usize,
) -> CallResult<u64> {
    let address = translate(call, address, len)?;
    let checked = access::check(&mut call.machine, key, kind, address, len as u64);
    checked.map(|()| address).or_else(|failure| invalid(failure.for_host.1))
}

fn read(call: &mut Call, key: QueueKey, access: (AccessKind, u64), bytes: &mut [u8]) -> CallResult {
    let address = check(call, key, access, bytes.len())?;
    access::load(&mut call.machine, address, bytes)
}

fn write(call: &mut Call, key: QueueKey, access: (AccessKind, u64), bytes: &[u8]) -> CallResult {
    let address = check(call, key, access, bytes.len())?;
    access::store(&mut call.machine, Actor::Queue(key), address, bytes);
    Ok(())
}
