//! Explains a run's modelled time by its critical path and by how busy each link was.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::overlap::Overlap;
use super::trace::{Span, Trace};
use crate::engine::{QueueKey, Time, micros, nanos};
use crate::hw::{Links, Load, Resource};

/// The number of links of each layer that the text shows. The JSON has them all.
const LINKS_SHOWN: usize = 4;

/// Where the modelled time of all that a machine has run went. `Display` gives it as text, and
/// `Serialize` as JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The chain of tasks that ends with the last entry, in which each task delayed the next. It
    /// begins where a host queued a task on an idle stream.
    pub critical_path: Vec<PathStep>,
    /// The links that carried anything, the busiest first.
    pub links: Vec<LinkUse>,
    /// The overlap on each device whose compute tasks have spent time.
    pub overlap: Vec<Overlap>,
}

/// Consecutive tasks of one kind on one queue, as a step of the critical path.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PathStep {
    /// The device that ran them.
    pub device: u32,
    /// The id of their queue.
    pub sq_id: u32,
    /// The name of that queue, such as `rank 0 main`.
    pub thread: String,
    /// Their kind, such as `notifies` or `transfers between servers over switched-hccs`.
    pub what: String,
    /// The number of tasks.
    pub tasks: u32,
    /// When the step begins, in microseconds of modelled time.
    pub start_us: f64,
    /// How long the step lasts, in microseconds.
    pub duration_us: f64,
}

/// The traffic in one direction of a link, or of a device's port on a switch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LinkUse {
    /// The [`LinkType`](aicpu_shared::LinkType)'s name.
    pub link: &'static str,
    /// The network layer, which is 0 inside a server and 1 between servers.
    pub layer: u32,
    /// The sending device, or `None` for the switch.
    pub from: Option<u32>,
    /// The receiving device, or `None` for the switch.
    pub to: Option<u32>,
    /// The number of bytes that it carried.
    pub bytes: u64,
    /// How long it was busy, in microseconds of modelled time.
    pub busy_us: f64,
    /// The busy time as a fraction of [`Statistics::model_time`](crate::Statistics::model_time).
    pub busy_share: f64,
}

impl Summary {
    /// `model_time` is the whole of which each link's busy time is a share.
    pub(crate) fn new(trace: Option<&Trace>, links: &Links, model_time: Duration) -> Self {
        let link_use = |(&resource, &Load { busy, bytes, link, .. })| {
            let (layer, from, to) = match resource {
                Resource::Memory(_) => return None,
                Resource::Wire(from, to) => (0, Some(from as u32), Some(to as u32)),
                Resource::Out(layer, from) => (layer.into(), Some(from as u32), None),
                Resource::In(layer, to) => (layer.into(), None, Some(to as u32)),
            };
            let busy_share = busy as f64 / nanos(model_time).max(busy).max(1) as f64;
            Some(LinkUse {
                link: link?.name(),
                layer,
                from,
                to,
                bytes,
                busy_us: micros(busy),
                busy_share,
            })
        };
        let mut links = Vec::from_iter(links.loads.iter().filter_map(link_use));
        links.sort_by(|a, b| b.busy_us.total_cmp(&a.busy_us));
        let overlap = trace.map_or_else(Vec::new, Trace::overlaps);
        Self { critical_path: trace.map_or_else(Vec::new, critical_path), links, overlap }
    }
}

fn kind_of(span: &Span) -> String {
    match (span.name, span.link) {
        (_, Some(link)) if span.between_servers => format!("transfers between servers over {link}"),
        (_, Some(link)) => format!("transfers inside a server over {link}"),
        ("copy" | "reduce", _) => "copies inside a device".into(),
        ("record" | "wait", _) => "notifies".into(),
        ("kernel", _) => "launch and the kernel's own work".into(),
        (name, _) if name.starts_with("MC2") => "MC2 turns".into(),
        _ => "other tasks".into(),
    }
}

/// A task on the critical path, and the time up to which it is on that path.
type Position<'a> = (&'a Span, Time);

/// Finds what delayed each task.
struct Causes<'a> {
    trace: &'a Trace,
    by_end: HashMap<(QueueKey, Time), &'a Span>,
    launches: HashMap<(QueueKey, Time), &'a Span>,
}

impl<'a> Causes<'a> {
    fn new(trace: &'a Trace) -> Self {
        let by_end = trace.spans.iter().map(|span| ((span.queue, span.end), span)).collect();
        let launches = trace.spans.iter().filter(|span| span.name == "kernel");
        let launches = launches.map(|span| ((span.queue, span.start), span)).collect();
        Self { trace, by_end, launches }
    }

    /// Returns what the time before `end` went on, when that began, and the position before it.
    fn step_back(&self, (span, end): Position<'a>) -> (String, Time, Option<Position<'a>>) {
        let spans = &self.trace.spans;
        let stalls =
            self.trace.stalls.get(&(span.queue, span.start)).filter(|_| span.name == "kernel");
        let stall = stalls.and_then(|stalls| {
            stalls[..stalls.partition_point(|(wait, _)| wait.end <= end)].last()
        });
        match stall {
            Some((wait, _)) if wait.end < end => {
                return (kind_of(span), wait.end, Some((span, wait.end)));
            }
            // The time that a kernel spends in a join belongs to the tasks that it waits for.
            Some(&(wait, released_by)) => {
                let before = released_by
                    .map_or((span, wait.start), |index| (&spans[index], spans[index].end));
                return (
                    "the kernel waiting for a queue or polling".into(),
                    before.1,
                    Some(before),
                );
            }
            None => {}
        }
        // A wait that ends at the same moment as its record was delayed by that record.
        let record =
            span.released_by.map(|index| &spans[index]).filter(|record| record.end == span.end);
        let start = record.map_or(span.start, |record| record.end);
        let before =
            self.by_end.get(&(span.queue, span.start)).filter(|before| before.start < span.start);
        let launch = || self.launches.get(&span.launch?);
        (
            kind_of(span),
            start,
            record.or(before.or_else(launch).copied()).map(|earlier| (earlier, start)),
        )
    }
}

/// Walks back from the last entry, each time to the task that delayed the present one.
fn critical_path(trace: &Trace) -> Vec<PathStep> {
    let (causes, mut steps) = (Causes::new(trace), Vec::<PathStep>::new());
    let mut next =
        trace.spans.iter().rfind(|span| span.launch.is_some()).map(|last| (last, last.end));
    while let Some((span, end)) = next {
        let (what, start, earlier) = causes.step_back((span, end));
        next = earlier;
        let (start_us, duration_us) = (micros(start), micros(end - start));
        let Span { device, sq_id, .. } = *span;
        match steps.last_mut() {
            _ if end == start => {}
            Some(later) if (later.device, later.sq_id, &later.what) == (device, sq_id, &what) => {
                (later.tasks, later.start_us) = (later.tasks + 1, start_us);
                later.duration_us += duration_us;
            }
            _ => {
                let thread = trace.thread_of(span).into();
                steps.push(PathStep {
                    device,
                    sq_id,
                    thread,
                    what,
                    tasks: 1,
                    start_us,
                    duration_us,
                })
            }
        }
    }
    steps.reverse();
    steps
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut kinds: HashMap<&str, (f64, u32)> = HashMap::new();
        for step in &self.critical_path {
            let (time, tasks) = kinds.entry(&step.what).or_default();
            (*time, *tasks) = (*time + step.duration_us, *tasks + step.tasks);
        }
        let mut kinds = Vec::from_iter(kinds);
        kinds.sort_by(|a, b| b.1.0.total_cmp(&a.1.0).then(a.0.cmp(b.0)));
        let total = kinds.iter().fold(0.0, |sum, (_, (time, _))| sum + time);
        write!(f, "critical path, {total:.1} us of modelled time:")?;
        for (what, (time, tasks)) in kinds {
            write!(f, "\n  {:3.0}% {time:9.1} us  {what} ({tasks})", 100.0 * time / total)?;
        }
        for layer in 0..2 {
            let links = Vec::from_iter(self.links.iter().filter(|link| link.layer == layer));
            let Some(least) = links.last() else { continue };
            let (count, least) = (links.len(), 100.0 * least.busy_share);
            write!(f, "\nlayer {layer}, {count} links in use, ")?;
            write!(f, "the least busy for {least:.0}% of the time:")?;
            for &LinkUse { link, from, to, bytes, busy_share, .. } in
                links.into_iter().take(LINKS_SHOWN)
            {
                let name =
                    |end: Option<u32>| end.map_or("the switch".into(), |it| format!("device {it}"));
                let (from, to, busy) = (name(from), name(to), 100.0 * busy_share);
                write!(f, "\n  {busy:3.0}% busy, {bytes} bytes from {from} to {to} over {link}")?;
            }
        }
        for &Overlap { device, compute_us, communication_us, hidden_us } in &self.overlap {
            write!(f, "\ndevice {device} computed for {compute_us:.1} us, which hid ")?;
            write!(f, "{hidden_us:.1} of its {communication_us:.1} us of communication")?;
        }
        Ok(())
    }
}
