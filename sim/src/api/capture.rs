//! Captures the tasks of streams into a graph, with CANN's restrictions.

use aicpu_runtime::calls::{Capture, GraphHandle, Side, StreamTask, code};

use super::call::{Call, handle};
use super::process::Process;
use super::tasks::resolve;
use crate::engine::QueueKey;
use crate::hw::{CallResult, CapturedTask, Graph, GraphKey, Lane, OpenCapture, SignalKey, invalid};

impl Call<'_> {
    /// The graph that a stream is being captured into.
    fn graph_of_stream(&self, stream: QueueKey) -> Option<GraphKey> {
        let mut open = self.machine.captures.iter();
        open.find(|(_, capture)| capture.streams.contains_key(&stream)).map(|(graph, _)| graph)
    }

    /// The graph whose open capture has a record of an event.
    fn graph_of_event(&self, event: SignalKey) -> Option<GraphKey> {
        let mut open = self.machine.captures.iter();
        open.find(|(_, capture)| capture.events.contains_key(&event)).map(|(graph, _)| graph)
    }

    pub fn capture_of(&self, stream: u64) -> CallResult<Option<Capture>> {
        Ok(self.graph_of_stream(self.queue(stream)?).map(|graph| Capture {
            graph: GraphHandle(handle(graph)),
            is_valid: !self.machine.captures[graph].is_invalidated,
        }))
    }

    /// Finds a stream for a call that CANN refuses while the stream is being captured.
    pub fn uncaptured_queue(&self, stream: u64) -> CallResult<QueueKey> {
        let key = self.queue(stream)?;
        match self.graph_of_stream(key) {
            Some(_) => Err((code::STREAM_CAPTURED, "the stream is being captured".into())),
            None => Ok(key),
        }
    }

    /// Refuses an event whose last record is in an open capture.
    pub fn require_uncaptured_event(&self, event: u64) -> CallResult {
        match self.graph_of_event(self.signal(event, "event")?) {
            Some(_) => Err((code::EVENT_CAPTURED, "the event is being captured".into())),
            None => Ok(()),
        }
    }

    /// Gives a stream a lane in a graph that is being captured. The lane is a stream of the device.
    fn add_lane(
        &mut self,
        process: &Process,
        graph: GraphKey,
        stream: QueueKey,
        needs_join: bool,
    ) -> CallResult {
        if self.machine.host_stream(stream).is_none() {
            return Err((code::INTERNAL, "a device-only stream cannot be captured".into()));
        }
        let queue = process.add_stream(self, Side::Host)?;
        let machine = &mut *self.machine;
        machine.host_stream(queue).into_iter().for_each(|host| host.lane_of = Some(graph));
        let lanes = &mut machine.graphs[graph].lanes;
        machine.captures[graph].streams.insert(stream, lanes.len());
        lanes.push(Lane { queue, tasks: Vec::new(), needs_join });
        Ok(())
    }
}

pub fn begin(process: &Process, call: &mut Call, stream: u64) -> CallResult<GraphKey> {
    let stream = call.uncaptured_queue(stream)?;
    let owner = call.owner;
    let graph = call.machine.graphs.insert(Graph::new(owner));
    call.machine.captures.insert(graph, OpenCapture::default());
    let added = call.add_lane(process, graph, stream, false);
    added.map(|()| graph).inspect_err(|_| call.remove_graph(graph))
}

/// Adds a stream to a capture, unless this call has done so before.
pub fn add_stream(process: &Process, call: &mut Call, graph: GraphKey, stream: u64) -> CallResult {
    if call.machine.captures.get(graph).is_none_or(|capture| capture.is_invalidated) {
        return Err((code::INTERNAL, "the graph's capture has ended or been invalidated".into()));
    }
    let lane = call.machine.captures[graph].streams.get(&call.queue(stream)?);
    if lane.is_some_and(|&lane| lane > 0 && !call.machine.graphs[graph].lanes[lane].needs_join) {
        return Ok(());
    }
    let added =
        call.uncaptured_queue(stream).and_then(|it| call.add_lane(process, graph, it, false));
    added.inspect_err(|_| call.machine.captures[graph].is_invalidated = true)
}

/// Ends a capture on all of its streams. If it is not complete, its graph is destroyed.
pub fn end(call: &mut Call, stream: u64) -> CallResult<GraphKey> {
    let stream = call.queue(stream)?;
    let graph = call.graph_of_stream(stream);
    let graph = graph.ok_or((code::NOT_CAPTURING, "the stream is not being captured".into()))?;
    let capture = &call.machine.captures[graph];
    let fault = if capture.streams[&stream] != 0 {
        return Err((code::CAPTURE_UNMATCHED, "the capture began on another stream".into()));
    } else if capture.is_invalidated {
        invalidated()
    } else if !call.machine.graphs[graph].is_joined() {
        let reason = "a stream that joined the capture must end in a record of an event, which \
            leads back to the first stream";
        Err((code::CAPTURE_UNJOINED, reason.into()))
    } else {
        Ok(())
    };
    call.machine.captures.remove(graph);
    fault.map(|()| graph).inspect_err(|_| call.remove_graph(graph))
}

fn invalidated() -> CallResult {
    Err((code::CAPTURE_INVALIDATED, "an earlier error has invalidated the capture".into()))
}

/// Adds a task to the capture of its stream or its event. It returns `false` if neither has one.
pub fn record(
    process: &Process,
    call: &mut Call,
    stream: QueueKey,
    task: StreamTask,
) -> CallResult<bool> {
    if call.machine.captures.is_empty() {
        return Ok(false);
    }
    let event = match task {
        StreamTask::RecordEvent(event) | StreamTask::WaitEvent(event) => {
            Some(call.event(event.0, 0)?)
        }
        _ => None,
    };
    let of_event = event.and_then(|(event, _)| call.graph_of_event(event));
    let graph = match (call.graph_of_stream(stream), of_event) {
        (None, None) => return Ok(false),
        (Some(own), Some(other)) if own != other => {
            [own, other].iter().for_each(|&it| call.machine.captures[it].is_invalidated = true);
            let reason = "the stream and the event are in different captures";
            return Err((code::CAPTURE_CONFLICT, reason.into()));
        }
        (Some(graph), _) => graph,
        (None, Some(graph)) => call.add_lane(process, graph, stream, true).map(|()| graph)?,
    };
    if call.machine.captures[graph].is_invalidated {
        return invalidated().map(|()| true);
    }
    let captured = match (task, event) {
        (StreamTask::RecordEvent(_), Some((event, _))) => {
            let own = call.add_event();
            call.machine.graphs[graph].events.push(own);
            call.machine.captures[graph].events.insert(event, own);
            CapturedTask::RecordEvent(own)
        }
        (_, Some((event, records))) => match call.machine.captures[graph].events.get(&event) {
            Some(&own) => CapturedTask::WaitEvent(own),
            None if records == 0 => return Ok(true),
            None => {
                let reason = "a captured stream cannot wait for a record outside its capture";
                return Err((code::CAPTURE_DEPENDENCY, reason.into()));
            }
        },
        _ => resolve(process, call, task).and_then(|_| owned(task))?,
    };
    let lane = call.machine.captures[graph].streams[&stream];
    call.machine.graphs[graph].lanes[lane].tasks.push(captured);
    Ok(true)
}

fn owned(task: StreamTask) -> CallResult<CapturedTask> {
    Ok(CapturedTask::Plain(match task {
        StreamTask::Launch { function, block, limit } => {
            return Ok(CapturedTask::Launch { function, block: block.into(), limit });
        }
        StreamTask::Copy { destination, source, bytes, reduce } => {
            StreamTask::Copy { destination, source, bytes, reduce }
        }
        StreamTask::Record(notify) => StreamTask::Record(notify),
        StreamTask::Wait(notify, limit) => StreamTask::Wait(notify, limit),
        _ => return invalid("this task cannot be captured"),
    }))
}
