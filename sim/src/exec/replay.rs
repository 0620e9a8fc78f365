//! The task that replays a graph. It gives the graph's lanes their tasks, and waits for them.

use aicpu_runtime::calls::code;
use aicpu_shared::completion::ErrorType;

use super::access::retry;
use crate::engine::QueueKey;
use crate::hw::{Actor, CallError, Event, GraphKey, Machine, QueueKind, Replay, TaskFailure};

fn failure((status, reason): CallError) -> TaskFailure {
    TaskFailure::new(ErrorType::EXCEPTION, reason).with_status(status)
}

fn lanes(machine: &Machine, graph: GraphKey) -> Vec<QueueKey> {
    let lanes = machine.graphs.get(graph).into_iter().flat_map(|graph| &graph.lanes);
    lanes.map(|lane| lane.queue).filter(|&lane| machine.queues.contains_key(lane)).collect()
}

/// Begins the replay on `stream` unless it has begun, and returns the lanes to advance.
pub fn begin(
    machine: &mut Machine,
    stream: QueueKey,
    replay: &mut Replay,
) -> Result<Vec<QueueKey>, TaskFailure> {
    let Some(tasks) = replay.tasks.take() else { return Ok(Vec::new()) };
    let Some(graph) = machine.graphs.get_mut(replay.graph).filter(|it| it.running_on.is_none())
    else {
        let reason = "the graph is still being replayed on another stream";
        return Err(failure((code::REPLAY_FAILED, reason.into())));
    };
    graph.running_on = Some(stream);
    graph.events.iter().for_each(|&event| machine.signals[event].value = 0);
    let lanes = lanes(machine, replay.graph);
    for (&lane, tasks) in lanes.iter().zip(tasks) {
        let (actor, count) = (Actor::Queue(stream), tasks.len() as u32);
        if let Some(host) = machine.host_stream(lane) {
            host.tasks = tasks;
        }
        machine.gate.note_lane(stream, lane);
        machine.emit(Event::Submitted { actor, queue: lane, tasks: count });
    }
    Ok(lanes)
}

/// Returns whether every lane has drained, or the error that ends the replay early.
pub fn has_ended(
    machine: &mut Machine,
    stream: QueueKey,
    graph: GraphKey,
) -> Result<bool, TaskFailure> {
    let (lanes, mut is_busy) = (lanes(machine, graph), false);
    for &lane in &lanes {
        let queue = &mut machine.queues[lane];
        let QueueKind::Host(host) = &mut queue.kind else { continue };
        if let Some((status, reason)) = host.error.take() {
            machine.graphs[graph].failure.get_or_insert((status, reason.clone()));
            return Err(failure(match status {
                code::REPLAY_ABORTED => (status, reason),
                _ => (code::REPLAY_FAILED, format!("a task of the graph failed: {reason}")),
            }));
        }
        is_busy |= queue.active.is_some() || !host.tasks.is_empty();
    }
    if !is_busy {
        machine.graphs[graph].running_on = None;
        lanes
            .iter()
            .for_each(|&lane| machine.emit(Event::ProgressSeen(Actor::Queue(stream), lane)));
    }
    Ok(!is_busy)
}

/// Notes that the replay on `stream` is over. If that is early, it returns the lanes to abort.
pub fn end(machine: &mut Machine, stream: QueueKey, graph: GraphKey) -> Vec<QueueKey> {
    let Some(own) = machine.graphs.get_mut(graph).filter(|own| own.running_on == Some(stream))
    else {
        return Vec::new();
    };
    own.running_on = None;
    own.failure.get_or_insert((code::STREAM_ABORTED, "the stream of a replay was aborted".into()));
    lanes(machine, graph)
}

/// Has the replay that `queue` is a lane of, if it is one, look at its lanes again.
pub fn on_drained(machine: &mut Machine, queue: QueueKey) {
    let graph = machine.host_stream(queue).and_then(|host| host.lane_of);
    if let Some(stream) = graph.and_then(|graph| machine.graphs.get(graph)?.running_on) {
        retry(machine, stream);
    }
}

/// Ends the graph's replay with an error, if one is running.
pub fn abort(machine: &mut Machine, graph: GraphKey) {
    let (Some(stream), first) = (machine.graphs[graph].running_on, lanes(machine, graph)[0]) else {
        return;
    };
    if let Some(host) = machine.host_stream(first) {
        host.error.get_or_insert((code::REPLAY_ABORTED, "the graph's replay was aborted".into()));
    }
    retry(machine, stream);
}
