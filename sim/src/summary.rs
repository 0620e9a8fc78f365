//! Why a run took as long as it did: its critical path, and how busy each link was.

use std::collections::HashMap;
use std::fmt;

use serde::Serialize;

use crate::VirtualNpu;
use crate::agenda::Time;
use crate::timing::Resource;
use crate::trace::Span;

/// Links that the text shows. The JSON has them all.
const LINKS_SHOWN: usize = 4;

/// Modelled times of all that a machine has run. `Display` gives it as text, and `Serialize` as JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The chain of tasks that ends with the last entry, each of which held up the next. It begins
    /// where a host queued a task on an idle stream.
    pub critical_path: Vec<PathStep>,
    /// The links that carried anything, the busiest first.
    pub links: Vec<LinkUse>,
}

/// Some tasks of one kind in a row on one queue.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PathStep {
    /// Their device.
    pub device: u32,
    /// Their queue.
    pub sq_id: u32,
    /// Such as `notifies` or `transfers between servers over switched-hccs`.
    pub what: String,
    /// How many.
    pub tasks: u32,
    /// When they joined the path.
    pub start_us: f64,
    /// How long they were on it.
    pub duration_us: f64,
}

/// One direction of a link, or of a device's port on a switch.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LinkUse {
    /// The [`LinkType`](aicpu_shared::LinkType)'s name.
    pub link: &'static str,
    /// 0 inside a server, 1 between servers.
    pub layer: u32,
    /// The sending device, or `None` for the switch.
    pub from: Option<u32>,
    /// The receiving device, or `None` for the switch.
    pub to: Option<u32>,
    /// What it carried.
    pub bytes: u64,
    /// How long it carried anything.
    pub busy_us: f64,
    /// That, as a part of [`Statistics::model_time`](crate::Statistics::model_time).
    pub busy_share: f64,
}

fn micros(time: Time) -> f64 {
    time as f64 / 1e3
}

impl VirtualNpu {
    /// Where the modelled time went. The critical path needs [`Config::trace`](crate::Config::trace).
    pub fn summary(&self) -> Summary {
        let machine = self.0.machine();
        let link_use = |(&resource, load): (&Resource, &crate::timing::Load)| {
            let (layer, from, to) = match resource {
                Resource::Memory(_) => return None,
                Resource::Wire(from, to) => (0, Some(from as u32), Some(to as u32)),
                Resource::Out(layer, from) => (layer.into(), Some(from as u32), None),
                Resource::In(layer, to) => (layer.into(), None, Some(to as u32)),
            };
            let busy_share =
                load.busy as f64 / machine.timing.active().max(load.busy).max(1) as f64;
            let link = machine.link_of(resource)?.name();
            Some(LinkUse {
                link,
                layer,
                from,
                to,
                bytes: load.bytes,
                busy_us: micros(load.busy),
                busy_share,
            })
        };
        let mut links = Vec::from_iter(machine.timing.loads.iter().filter_map(link_use));
        links.sort_by(|a, b| b.busy_us.total_cmp(&a.busy_us));
        let spans = machine.trace.as_ref().map_or(&[][..], |trace| &trace.spans);
        Summary { critical_path: critical_path(spans), links }
    }
}

fn kind_of(span: &Span) -> String {
    match (span.name, span.link) {
        (_, Some(link)) if span.between_servers => format!("transfers between servers over {link}"),
        (_, Some(link)) => format!("transfers inside a server over {link}"),
        ("copy" | "reduce", _) => "copies inside a device".into(),
        ("record" | "wait", _) => "notifies".into(),
        ("kernel", _) => LAUNCH.into(),
        (name, _) if name.starts_with("MC2") => "MC2 turns".into(),
        _ => "other tasks".into(),
    }
}

const LAUNCH: &str = "launch and the kernel's own work";

fn critical_path(spans: &[Span]) -> Vec<PathStep> {
    let by_end =
        HashMap::<_, _>::from_iter(spans.iter().map(|span| ((span.queue, span.end), span)));
    let launches = spans.iter().filter(|span| span.name == "kernel");
    let launches =
        HashMap::<_, _>::from_iter(launches.map(|span| ((span.queue, span.start), span)));
    let mut steps: Vec<PathStep> = Vec::new();
    let mut next = spans.iter().rfind(|span| span.launch.is_some()).map(|last| (last, last.end));
    while let Some((span, end)) = next {
        // A wait that was released only after its own latency was waiting for that record.
        let record =
            span.released_by.map(|index| &spans[index]).filter(|record| record.end == span.end);
        let start = record.map_or(span.start, |record| record.end);
        let before =
            by_end.get(&(span.queue, span.start)).filter(|before| before.start < span.start);
        let launch = || launches.get(&span.launch?);
        next = record.or(before.or_else(launch).copied()).map(|earlier| (earlier, start));

        let (what, start_us, duration_us) = (kind_of(span), micros(start), micros(end - start));
        match steps.last_mut() {
            _ if end == start => {}
            Some(later)
                if (later.device, later.sq_id, &later.what) == (span.device, span.sq_id, &what) =>
            {
                (later.tasks, later.start_us) = (later.tasks + 1, start_us);
                later.duration_us += duration_us;
            }
            _ => steps.push(PathStep {
                device: span.device,
                sq_id: span.sq_id,
                what,
                tasks: 1,
                start_us,
                duration_us,
            }),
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
            write!(
                f,
                "\nlayer {layer}, {} links in use, the least busy for {:.0}% of the time:",
                links.len(),
                100.0 * least.busy_share
            )?;
            for LinkUse { link, from, to, bytes, busy_share, .. } in links.iter().take(LINKS_SHOWN)
            {
                let [from, to] = [from, to].map(|end| {
                    end.map_or("the switch".into(), |device| format!("device {device}"))
                });
                write!(
                    f,
                    "\n  {:3.0}% busy, {bytes} bytes from {from} to {to} over {link}",
                    100.0 * busy_share
                )?;
            }
        }
        Ok(())
    }
}
