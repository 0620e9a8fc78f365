//! The executed tasks, and their timeline as a Chrome trace.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::time::Duration;

use aicpu_runtime::KernelLog;
use aicpu_shared::LinkType;
use aicpu_shared::sqe::{Generation, Sqe};
use serde_json::{Value, json};

use crate::agenda::{Time, nanos};
use crate::execute::Op;
use crate::notify::SignalKey;
use crate::queue::{Current, Queue, QueueKey};

/// An entry that a kernel's queue has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutedSqe {
    /// Its device.
    pub device: u32,
    /// Its queue.
    pub sq_id: u32,
    /// Its bytes.
    pub sqe: Sqe,
    /// When it reached the head, in modelled time.
    pub start: Duration,
    /// When it ended.
    pub end: Duration,
}

pub struct Span {
    pub queue: QueueKey,
    pub device: u32,
    pub sq_id: u32,
    pub name: &'static str,
    sqe: Option<Sqe>,
    turn: Option<u64>,
    /// For a transfer between devices.
    pub link: Option<LinkType>,
    pub between_servers: bool,
    pub start: Time,
    pub end: Time,
    failed: bool,
    /// For a wait, the span of the record that ended it.
    pub released_by: Option<usize>,
    /// For an entry, the stream and the start of the launch that wrote it.
    pub launch: Option<(QueueKey, Time)>,
}

#[derive(Default)]
pub struct Trace {
    pub spans: Vec<Span>,
    tracks: BTreeMap<QueueKey, (u32, u32, String)>,
    last_records: HashMap<SignalKey, usize>,
}

impl Trace {
    pub fn add(&mut self, key: QueueKey, queue: &Queue, task: &Current, end: Time, failed: bool) {
        use aicpu_shared::sqe::CountOp::{Or, Store};
        let (device, sq_id) = (queue.device as u32, queue.ids().sq);
        self.tracks.entry(key).or_insert_with(|| (device, sq_id, queue.name()));
        let mut released_by = None;
        let name = match task.op {
            Op::Record(signal) | Op::RecordEvent(signal, _) | Op::Count(signal, Store | Or, _) => {
                self.last_records.insert(signal, self.spans.len());
                "record"
            }
            Op::Wait(signal, _) | Op::WaitEvent(signal, _) | Op::Count(signal, ..) => {
                released_by = self.last_records.get(&signal).copied().filter(|_| !failed);
                "wait"
            }
            Op::Copy { reduce: None, .. } => "copy",
            Op::Copy { .. } => "reduce",
            Op::Write { .. } => "write",
            Op::Program(ref program) => program.name(),
            Op::Launch { .. } | Op::Returned(_) => "kernel",
            Op::Nothing | Op::Invalid(..) => "other",
        };
        let turn = if let Op::Program(program) = &task.op { program.turn() } else { None };
        self.spans.push(Span {
            queue: key,
            link: task.route.and_then(|route| route.link),
            between_servers: task.route.is_some_and(|route| route.between_servers()),
            launch: task.launch,
            device,
            sq_id,
            name,
            sqe: task.sqe,
            turn,
            start: task.since,
            end,
            failed,
            released_by,
        });
    }

    pub fn executed(&self) -> Vec<ExecutedSqe> {
        let entry = |span: &Span| {
            let [start, end] = [span.start, span.end].map(Duration::from_nanos);
            Some(ExecutedSqe { device: span.device, sq_id: span.sq_id, sqe: span.sqe?, start, end })
        };
        self.spans.iter().filter(|span| !span.failed).filter_map(entry).collect()
    }

    pub fn write_chrome(
        &self,
        out: impl Write,
        generation: Generation,
        logs: &[(u32, KernelLog)],
        to_model_time: impl Fn(Time) -> Time,
    ) -> io::Result<()> {
        let micros = |time: Time| time as f64 / 1000.0;
        let devices =
            std::collections::BTreeSet::from_iter(self.tracks.values().map(|(device, ..)| *device));
        let processes = devices.into_iter().map(|device| json!({"ph": "M", "name": "process_name", "pid": device, "args": {"name": format!("device {device}")}}));
        let threads = self.tracks.values().map(|(device, sq_id, name)| json!({"ph": "M", "name": "thread_name", "pid": device, "tid": sq_id, "args": {"name": name}}));
        let tasks = self.spans.iter().map(|span| {
            let entry = span.sqe.and_then(|sqe| sqe.decode(generation).ok()).map(|decoded| decoded.task.display(generation).to_string());
            let name = span.turn.map_or_else(|| span.name.into(), |turn| format!("{} {turn}", span.name));
            json!({"ph": "X", "name": name, "pid": span.device, "tid": span.sq_id, "ts": micros(span.start),
                   "dur": micros(span.end - span.start), "args": {"sqe": entry, "link": span.link.map(LinkType::name),  "failed": span.failed}})
        });
        // An arrow's end belongs to the slice that encloses it, so each is just inside its own.
        let arrow_end = |phase: &str, id: usize, span: &Span| json!({"ph": phase, "bp": "e", "id": id, "name": "notify", "cat": "notify", "pid": span.device, "tid": span.sq_id, "ts": micros(span.end.saturating_sub(1))});
        let released = self
            .spans
            .iter()
            .enumerate()
            .filter_map(|(id, wait)| Some((id, &self.spans[wait.released_by?], wait)));
        let arrows = released
            .flat_map(|(id, record, wait)| [arrow_end("s", id, record), arrow_end("f", id, wait)]);
        let logs = logs.iter().map(|(device, log)| {
            json!({"ph": "i", "s": "p", "name": log.message, "cat": log.level, "pid": device, "tid": 0, "ts": micros(to_model_time(nanos(log.time)))})
        });
        write_events(out, processes.chain(threads).chain(tasks).chain(arrows).chain(logs))
    }
}

/// One event at a time, since a long run has millions.
fn write_events(out: impl Write, events: impl Iterator<Item = Value>) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    out.write_all(br#"{"displayTimeUnit":"ns","otherData":{"time":"modelled"},"traceEvents":"#)?;
    serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut out), events)?;
    out.write_all(b"}\n")?;
    out.flush()
}
