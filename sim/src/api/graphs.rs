//! The runtime's calls on graphs.

use std::time::Duration;

use aicpu_runtime::calls::{DeviceId, GraphCommand, GraphHandle, Result, StreamTask, code};
use slotmap::KeyData;

use super::call::{Call, handle};
use super::capture;
use super::process::Process;
use super::tasks::{push, resolve, wait_for_room};
use crate::engine::{QueueKey, nanos};
use crate::exec::replay;
use crate::hw::{Awaited, CallResult, CapturedTask, GraphKey, Op, Replay};

/// Destroying a graph waits for its replays in so many slices of this length, 10 s in all.
const DESTROY_WAIT: (u32, Duration) = (200, Duration::from_millis(50));

impl Process {
    pub(super) fn run_graph_command(
        &self,
        device: DeviceId,
        command: GraphCommand,
    ) -> Result<GraphHandle> {
        let named = |graph| GraphHandle(handle(graph));
        match command {
            GraphCommand::Begin { stream } => self.call("aclmdlRICaptureBegin", device, |call| {
                capture::begin(self, call, stream).map(named)
            }),
            GraphCommand::End { stream } => self
                .call("aclmdlRICaptureEnd", device, |call| capture::end(call, stream).map(named)),
            GraphCommand::Replay { graph, stream } => {
                self.call("aclmdlRIExecuteAsync", device, |call| {
                    queue_replay(self, call, graph, stream).map(|()| graph)
                })
            }
            GraphCommand::Destroy(graph) => {
                self.call("aclmdlRIDestroy", device, |call| destroy(call, graph).map(|()| graph))
            }
        }
    }
}

pub fn find(call: &Call, graph: GraphHandle) -> CallResult<GraphKey> {
    let key = KeyData::from_ffi(graph.0).into();
    match call.machine.graphs.get(key).map(|graph| graph.owner == call.owner) {
        Some(true) => Ok(key),
        Some(false) => {
            Err((code::GRAPH_CONTEXT, "the graph is of another device or process".into()))
        }
        None => Err((code::BAD_HANDLE, "the handle names no graph".into())),
    }
}

fn find_finished(call: &Call, graph: GraphHandle) -> CallResult<GraphKey> {
    let key = find(call, graph)?;
    match call.machine.captures.contains_key(key) {
        true => Err((code::GRAPH_CAPTURING, "the graph's capture has not ended".into())),
        false => Ok(key),
    }
}

fn queue_replay(process: &Process, call: &mut Call, graph: GraphHandle, stream: u64) -> CallResult {
    let stream = call.uncaptured_queue(stream)?;
    wait_for_room(call, stream)?;
    let graph = find_finished(call, graph)?;
    let lanes = Vec::from_iter(call.machine.graphs[graph].lanes.iter().map(|it| it.tasks.clone()));
    let mut prepare = |task| match task {
        CapturedTask::Plain(task) => resolve(process, call, task),
        CapturedTask::Launch { function, ref block, limit } => {
            resolve(process, call, StreamTask::Launch { function, block, limit })
        }
        CapturedTask::RecordEvent(event) => Ok(Op::RecordEvent(event, 1)),
        CapturedTask::WaitEvent(event) => Ok(Op::WaitEvent(event, 1)),
    };
    let tasks = lanes.into_iter().map(|tasks| tasks.into_iter().map(&mut prepare).collect());
    let tasks = tasks.collect::<CallResult<_>>().map_err(|(status, reason)| {
        (status, format!("the graph uses something that has been destroyed: {reason}"))
    })?;
    push(call, stream, Op::Replay(Replay { graph, tasks: Some(tasks) }))
}

/// A stream on which a replay of `graph` is queued or running.
fn replaying_stream(call: &Call, graph: GraphKey) -> Option<QueueKey> {
    let is_replay = |op: &Op| matches!(op, Op::Replay(replay) if replay.graph == graph);
    call.machine.queues.iter().find_map(|(key, queue)| {
        let active = queue.active.iter().map(|task| &task.op);
        active.chain(queue.pending()?).any(is_replay).then_some(key)
    })
}

fn destroy(call: &mut Call, graph: GraphHandle) -> CallResult {
    let (slices, slice) = (DESTROY_WAIT.0, Some(nanos(DESTROY_WAIT.1)));
    for _ in 0..slices {
        let key = find_finished(call, graph)?;
        let Some(stream) = replaying_stream(call, key) else {
            call.remove_graph(key);
            return Ok(());
        };
        call.announce_wait(Awaited::Stream(stream), slice);
        // An abort of the stream ends its replays too.
        _ = call.wait_for_stream(stream, slice);
    }
    Err((code::GRAPH_RUNNING, "the graph is still being replayed".into()))
}

pub fn abort(call: &mut Call, graph: GraphHandle) -> CallResult {
    call.machine.engine.workers.wake();
    find(call, graph).map(|key| replay::abort(&mut call.machine, key))
}

pub fn status(call: &Call, graph: GraphHandle) -> CallResult<bool> {
    let Ok(key) = find(call, graph) else { return Ok(false) };
    call.machine.graphs[key].failure.clone().map_or(Ok(true), Err)
}
