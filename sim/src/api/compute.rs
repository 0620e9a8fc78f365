//! Serves stand-in compute, whose code runs in the program's own process.

use aicpu_runtime::calls::{ComputeCommand, StreamHandle};
use aicpu_shared::completion::ErrorType;

use super::call::Call;
use super::tasks::{push, wait_for_room};
use crate::engine::QueueKey;
use crate::exec::{access, core};
use crate::hw::{AccessKind, CallResult, Event, Op, TaskFailure, invalid};
use crate::observe::Prover;

/// Allocates memory that compute tasks can use.
pub fn allocate(call: &mut Call, bytes: u64, path: &str) -> CallResult<u64> {
    if call.machine.observers.get::<Prover>().is_some() {
        return invalid("`--symbolic` moves no data, so nothing can compute with it");
    }
    let (address, actor) = (call.allocate(bytes, Some(path))?, call.host());
    // A framework's allocator reuses its memory unseen, so the checker cannot tell what is unwritten.
    call.machine.emit(Event::Accessed { actor, kind: AccessKind::Publish, address, len: bytes });
    Ok(address)
}

pub fn run(call: &mut Call, stream: StreamHandle, command: ComputeCommand) -> CallResult<bool> {
    let key = call.uncaptured_queue(stream.0)?;
    match command {
        ComputeCommand::AwaitIdle(limit) => {
            Ok(call.wait_until_idle(key, limit)?.transpose()?.is_some())
        }
        ComputeCommand::AwaitTurn(ticket) => Ok(await_turn(call, key, ticket)),
        ComputeCommand::Queue(task) => {
            wait_for_room(call, key)?;
            push(call, key, Op::Compute(task.into())).map(|()| true)
        }
        ComputeCommand::Finish(ticket, failure) => Ok(finish(call, key, ticket, failure)),
        ComputeCommand::IsObserved => Ok(!call.machine.observers.is_empty()),
    }
}

fn await_turn(call: &mut Call, key: QueueKey, ticket: u64) -> bool {
    while let Some(queue) = call.machine.queues.get(key) {
        let place = queue.unfinished().position(|op| op.ticket() == Some(ticket));
        match place {
            None => break,
            Some(0) if queue.active.is_some() => return true,
            // An abort ends the wait with an error, and the task is then gone.
            Some(_) => _ = call.wait_for_stream(key, None),
        }
    }
    false
}

/// Returns whether the task was still there.
fn finish(call: &mut Call, key: QueueKey, ticket: u64, failure: Option<String>) -> bool {
    let machine = &mut *call.machine;
    let active = machine.queues[key].active.as_mut().map(|task| &mut task.op);
    let Some(op) = active.filter(|op| op.ticket() == Some(ticket)) else { return false };
    if let Some(reason) = failure {
        *op = Op::Invalid(TaskFailure::new(ErrorType::EXCEPTION, reason).into());
    } else if let Op::Compute(task) = op {
        task.ticket = None;
    }
    access::retry(machine, key);
    core::stop(machine, key);
    true
}
