//! Records every task that ends, and writes their timeline as a Chrome trace.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use aicpu_runtime::KernelLog;
use aicpu_shared::LinkType;
use aicpu_shared::sqe::CountOp::{Or, Store};
use aicpu_shared::sqe::{Generation, Sqe};
use aicpu_shared::wqe::Request;
use serde_json::{Value, json};

use super::names::{Names, Place};
use super::overlap::{Overlap, overlaps};
use crate::engine::{Agenda, QueueKey, Time, micros, nanos};
use crate::hw::ub::Work;
use crate::hw::{Event, KernelWait, Memory, Observer, Op, SignalKey};

/// An entry that a submission queue has executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExecutedSqe {
    /// The device that executed it.
    pub device: u32,
    /// The id of its submission queue.
    pub sq_id: u32,
    /// Its bytes.
    pub sqe: Sqe,
    /// When it reached the head of its queue, in modelled time.
    pub start: Duration,
    /// When it ended, in modelled time.
    pub end: Duration,
}

/// One task that has ended.
pub struct Span {
    pub queue: QueueKey,
    pub device: u32,
    pub sq_id: u32,
    pub name: &'static str,
    sqe: Option<Sqe>,
    /// If that entry is a UB doorbell, the part of it that this task is.
    part: Option<Box<Part>>,
    /// For an MC2 program, the threshold that it waited for or else the value that it stored.
    turn: Option<u64>,
    operands: Operands,
    /// The link that it used, if it is a transfer between devices.
    pub link: Option<LinkType>,
    pub between_servers: bool,
    pub start: Time,
    pub end: Time,
    failed: bool,
    /// For a wait, the index of the record's span that ended it.
    pub released_by: Option<usize>,
    /// For an entry, the stream and the start time of the launch that wrote it.
    pub launch: Option<(QueueKey, Time)>,
}

/// One task of a UB doorbell.
struct Part {
    request: Request,
    /// For the last one, when the doorbell started.
    rung_at: Option<Time>,
}

/// What a task works on, as far as kernels have named it.
enum Operands {
    Unnamed,
    Notify(Arc<str>),
    /// A compute task's own name.
    Compute(Box<str>),
    /// The source and the destination.
    Copy(Box<[Option<Place>; 2]>),
}

/// A time in which a kernel was blocked, and the index of the span whose end released it.
pub type Stall = (KernelWait, Option<usize>);

#[derive(Default)]
pub struct Trace {
    pub spans: Vec<Span>,
    /// The stalls of each launch in order, keyed as in [`Span::launch`].
    pub stalls: HashMap<(QueueKey, Time), Vec<Stall>>,
    /// The times in which each stream's compute tasks were at work.
    computing: Vec<(QueueKey, Range<Time>)>,
    names: Names,
    /// Each queue's device, id and name.
    tracks: BTreeMap<QueueKey, (u32, u32, String)>,
    last_records: HashMap<SignalKey, usize>,
}

impl Observer for Trace {
    fn observe(&mut self, event: &Event, _: &Memory) {
        self.names.observe(event);
        let (key, queue, task, end, failed) = match *event {
            Event::TaskEnded { key, queue, task, end, failed } => (key, queue, task, end, failed),
            Event::KernelWaited(launch, wait) => return self.add_stall(launch, wait),
            Event::Computed { queue, start, end } => {
                return self.computing.push((queue, start..end));
            }
            _ => return,
        };
        let (device, sq_id) = (queue.owner.device as u32, queue.ids().sq);
        let track = || self.names.queues.get(key).map_or_else(|| queue.name(), Arc::to_string);
        self.tracks.entry(key).or_insert_with(|| (device, sq_id, track()));
        let operands = match task.op {
            Op::Record(signal) | Op::Wait(signal, _) => {
                self.names.notifies.get(signal).cloned().map_or(Operands::Unnamed, Operands::Notify)
            }
            Op::Copy(copy) => Operands::Copy(
                [copy.source, copy.destination].map(|at| self.names.place(at)).into(),
            ),
            Op::Compute(ref compute) => Operands::Compute(compute.name.as_str().into()),
            _ => Operands::Unnamed,
        };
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
            Op::Copy(copy) if copy.reduce.is_none() => "copy",
            Op::Copy(_) => "reduce",
            Op::Write { .. } => "write",
            Op::Program(ref program) if program.compared.is_some() => "MC2 wait for turn",
            Op::Program(_) => "MC2 finish of turn",
            Op::Launch { .. } | Op::Returned(_) => "kernel",
            Op::Replay(_) => "replay",
            Op::Compute(_) => "compute",
            Op::Nothing | Op::Note(_) | Op::Doorbell(_) | Op::Invalid(_) => "other",
        };
        let turn = if let Op::Program(program) = &task.op {
            program.compared.or(program.stored)
        } else {
            None
        };
        let is_last = queue.ring().is_some_and(|ring| ring.work.len() == 1);
        let part = |it: &Work| Part { request: it.request, rung_at: is_last.then_some(it.rung_at) };
        self.spans.push(Span {
            part: queue.work().map(part).map(Box::new),
            queue: key,
            link: task.route.and_then(|route| route.link),
            between_servers: task.route.is_some_and(|route| route.leaves_server()),
            launch: task.launch,
            device,
            sq_id,
            name,
            sqe: task.sqe,
            turn,
            operands,
            start: task.start,
            end,
            failed,
            released_by,
        });
    }
}

impl Trace {
    fn add_stall(&mut self, launch: (QueueKey, Time), wait: KernelWait) {
        let during = self.spans.iter().enumerate().rev();
        let mut during = during.take_while(|(_, span)| span.end > wait.start);
        let releases = |span: &Span| match wait.queue {
            Some(queue) => span.queue == queue,
            None => span.end == wait.end && matches!(span.name, "copy" | "reduce" | "write"),
        };
        let released_by = during.find(|(_, span)| releases(span)).map(|(index, _)| index);
        self.stalls.entry(launch).or_default().push((wait, released_by));
    }

    /// The name of the queue that ran `span`, such as `rank 0 main`.
    pub fn thread_of(&self, span: &Span) -> &str {
        &self.tracks[&span.queue].2
    }

    /// Each time in which a compute task was at work, with its stream's device and id.
    fn computing(&self) -> impl Iterator<Item = (u32, u32, Range<Time>)> {
        self.computing.iter().filter_map(|(queue, time)| {
            self.tracks.get(queue).map(|&(device, sq_id, _)| (device, sq_id, time.clone()))
        })
    }

    pub fn overlaps(&self) -> Vec<Overlap> {
        let moves_data =
            |span: &&Span| span.sqe.is_some() && matches!(span.name, "copy" | "reduce");
        overlaps(
            self.computing().map(|(device, _, time)| (device, time)),
            self.spans.iter().filter(moves_data).map(|span| (span.device, span.start..span.end)),
        )
    }

    pub fn executed(&self) -> Vec<ExecutedSqe> {
        let entry = |span: &Span| {
            let start = span.part.as_ref().map_or(Some(span.start), |part| part.rung_at)?;
            let [start, end] = [start, span.end].map(Duration::from_nanos);
            Some(ExecutedSqe { device: span.device, sq_id: span.sq_id, sqe: span.sqe?, start, end })
        };
        self.spans.iter().filter(|span| !span.failed).filter_map(entry).collect()
    }

    pub fn write_chrome(
        &self,
        out: impl Write,
        generation: Generation,
        logs: &[(u32, KernelLog)],
        agenda: &Agenda,
    ) -> io::Result<()> {
        let devices = BTreeSet::from_iter(self.tracks.values().map(|(device, ..)| *device));
        let processes = devices.into_iter().map(|device| json!({"ph": "M", "name": "process_name", "pid": device, "args": {"name": format!("device {device}")}}));
        let threads = self.tracks.values().map(|(device, sq_id, name)| json!({"ph": "M", "name": "thread_name", "pid": device, "tid": sq_id, "args": {"name": name}}));
        let tasks = self.spans.iter().map(|span| {
            let entry = span.sqe.and_then(|sqe| sqe.decode(generation).ok()).map(|decoded| decoded.task.display(generation).to_string());
            let name = span.turn.map_or_else(|| span.name.into(), |turn| format!("{} {turn}", span.name));
            let mut args = json!({"sqe": entry, "link": span.link.map(LinkType::name), "failed": span.failed});
            if let Some(part) = &span.part {
                args["wqe"] = json!(part.request.display(false).to_string());
            }
            match &span.operands {
                Operands::Unnamed => {}
                Operands::Notify(notify) => args["notify"] = json!(**notify),
                Operands::Compute(name) => args["operator"] = json!(**name),
                Operands::Copy(places) => {
                    let [source, destination] = places.each_ref().map(|place| place.as_ref().map(Place::to_string));
                    (args["source"], args["destination"]) = (json!(source), json!(destination));
                }
            }
            json!({"ph": "X", "name": name, "pid": span.device, "tid": span.sq_id, "ts": micros(span.start), "dur": micros(span.end - span.start), "args": args})
        });
        let computing = self.computing().map(|(device, sq_id, time)| {
            json!({"ph": "X", "name": "computing", "pid": device, "tid": sq_id, "ts": micros(time.start), "dur": micros(time.end - time.start), "args": {"sqe": null, "link": null, "failed": false}})
        });
        // Perfetto binds an arrow's end to the slice that encloses it, so each end is 1 ns inside
        // its task.
        let arrow_end = |phase: &str, id: usize, span: &Span| json!({"ph": phase, "bp": "e", "id": id, "name": "notify", "cat": "notify", "pid": span.device, "tid": span.sq_id, "ts": micros(span.end.saturating_sub(1))});
        let arrows = self.spans.iter().enumerate().filter_map(|(id, wait)| {
            Some([arrow_end("s", id, &self.spans[wait.released_by?]), arrow_end("f", id, wait)])
        });
        let logs = logs.iter().map(|(device, log)| {
            json!({"ph": "i", "s": "p", "name": log.message, "cat": log.level, "pid": device, "tid": 0, "ts": micros(agenda.to_model_time(nanos(log.time)))})
        });
        let events = processes.chain(threads).chain(tasks).chain(computing);
        let about = json!({"time": "modelled", "overlap": self.overlaps()});
        write_events(out, &about, events.chain(arrows.flatten()).chain(logs))
    }
}

/// Writes one event at a time, because a long run has millions.
fn write_events(
    out: impl Write,
    about: &Value,
    events: impl Iterator<Item = Value>,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(out);
    write!(out, r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":"#)?;
    serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut out), events)?;
    out.write_all(b"}\n")?;
    out.flush()
}
