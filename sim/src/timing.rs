//! The model of time: a task costs a latency, and then its bytes over its share of the links.
//!
//! Transfers that use a link at the same moment get equal shares of it. One that uses two ports
//! goes at the smaller share, and the rest of the other is not handed on.

use std::collections::BTreeMap;

use aicpu_runtime::Figures;
use aicpu_shared::LinkType;
use rustc_hash::FxHashMap;

use crate::agenda::{Event, MICROSECOND, Time};

use crate::execute::Op;
use crate::machine::Machine;
use crate::queue::QueueKey;

/// What transfers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    Memory(usize),
    /// From one device of a mesh to another.
    Wire(usize, usize),
    /// A device's port on a switch of this layer.
    Out(u8, usize),
    In(u8, usize),
}

#[derive(Default)]
pub struct Load {
    flows: Vec<QueueKey>,
    busy_since: Time,
    pub busy: Time,
    pub bytes: u64,
}

/// The way of a copy's bytes.
#[derive(Clone, Copy)]
pub struct Route {
    /// The same one twice if there is only one.
    resources: [Resource; 2],
    latency: Time,
    /// Bytes a nanosecond, with the links to itself.
    bandwidth: f64,
    /// `None` inside a device.
    pub link: Option<LinkType>,
}

struct Flow {
    route: Route,
    left: f64,
    rate: f64,
    since: Time,
    /// Voids the events of its earlier rates.
    serial: u64,
}

/// Some entries that one doorbell announced.
#[derive(Clone, Copy)]
pub struct Batch {
    entries: u32,
    /// When the kernel has finished writing them.
    ready: Time,
    /// The stream of that kernel, and the start of its launch.
    pub launch: (QueueKey, Time),
}

pub struct Timing {
    pub figures: Figures,
    flows: FxHashMap<QueueKey, Flow>,
    pub loads: BTreeMap<Resource, Load>,
    serial: u64,
    first_launch: Option<Time>,
    pub last_entry: Time,
}

fn nanos(micros: f64) -> Time {
    (micros * 1e3).round() as Time
}

impl Route {
    pub fn between_servers(self) -> bool {
        matches!(self.resources[0], Resource::Out(1, _))
    }

    fn resources(self) -> impl Iterator<Item = Resource> {
        let [first, second] = self.resources;
        [first].into_iter().chain((second != first).then_some(second))
    }
}

impl Timing {
    pub fn new(figures: Figures) -> Self {
        let (flows, loads) = Default::default();
        Self { figures, flows, loads, serial: 0, first_launch: None, last_entry: 0 }
    }

    pub fn active(&self) -> Time {
        self.first_launch.map_or(0, |first| self.last_entry.saturating_sub(first))
    }
}

impl Machine {
    /// `None` for a task that moves no data, or names none.
    pub fn route(&self, op: &Op) -> Option<Route> {
        let Op::Copy { destination, source, reduce, .. } = *op else { return None };
        let owner = |address| self.memory.find(address, 1).map(|allocation| allocation.device);
        let (from, to, figures) = (owner(source)?, owner(destination)?, &self.timing.figures);
        let ports = |layer| [Resource::Out(layer, from), Resource::In(layer, to)];
        let (resources, latency, bandwidth) = if from == to {
            let gbps = if reduce.is_some() { figures.reduce_gbps } else { figures.copy_gbps };
            ([Resource::Memory(to); 2], figures.copy_us, gbps)
        } else if self.are_apart(from, to) {
            (ports(1), figures.network_us, figures.network_gbps)
        } else if self.config.link_of(from as u32, to as u32) == LinkType::Pcie {
            (ports(0), figures.mesh_us, figures.mesh_gbps)
        } else {
            ([Resource::Wire(from, to); 2], figures.mesh_us, figures.mesh_gbps)
        };
        Some(Route {
            resources,
            latency: nanos(latency),
            bandwidth,
            link: self.link_of(resources[0]),
        })
    }

    /// `None` for a device's own memory.
    pub fn link_of(&self, resource: Resource) -> Option<LinkType> {
        match resource {
            Resource::Memory(_) => None,
            Resource::Wire(from, to) => Some(self.config.link_of(from as u32, to as u32)),
            Resource::Out(0, _) | Resource::In(0, _) => Some(LinkType::Pcie),
            Resource::Out(..) | Resource::In(..) => Some(self.config.soc.network()),
        }
    }

    /// Before a task acts, or before its bytes start to move.
    pub fn latency(&mut self, op: &Op, route: Option<Route>) -> Time {
        let usual = match (op, route) {
            (_, Some(route)) => route.latency,
            (Op::Launch { .. }, _) => nanos(self.timing.figures.launch_us),
            _ => nanos(self.timing.figures.task_us),
        };
        // Mostly a little faster or slower, and now and then so slow that others overtake it.
        self.random.as_mut().map_or(usual, |random| {
            random.u64(usual / 4..=usual * 2)
                + if random.u8(..16) == 0 { random.u64(..100 * MICROSECOND) } else { 0 }
        })
    }

    pub fn start_flow(&mut self, key: QueueKey, route: Route, bytes: u64) {
        let now = self.agenda.model_time();
        let stretch = self.random.as_mut().map_or(1.0, |random| 0.25 + 1.75 * random.f64());
        let flow = Flow { route, left: bytes as f64 * stretch, rate: 0.0, since: now, serial: 0 };
        self.timing.flows.insert(key, flow);
        for resource in route.resources() {
            let load = self.timing.loads.entry(resource).or_default();
            if load.flows.is_empty() {
                load.busy_since = now;
            }
            load.flows.push(key);
            load.bytes += bytes;
        }
        self.share_anew(route);
    }

    pub fn finish_flow(&mut self, key: QueueKey) {
        self.end_flow(key);
        self.attempt(key, self.queues[key].epoch);
    }

    pub fn flow_is_stale(&self, event: Event) -> bool {
        matches!(event, Event::Flow(key, serial) if self.timing.flows.get(&key).is_none_or(|flow| flow.serial != serial))
    }

    pub fn end_flow(&mut self, key: QueueKey) {
        let Some(Flow { route, .. }) = self.timing.flows.remove(&key) else { return };
        for resource in route.resources() {
            let load = self.timing.loads.entry(resource).or_default();
            load.flows.retain(|&other| other != key);
            if load.flows.is_empty() {
                load.busy += self.agenda.model_time() - load.busy_since;
            }
        }
        self.share_anew(route);
    }

    /// Gives every flow on the resources of `changed` its present rate.
    fn share_anew(&mut self, changed: Route) {
        let (Timing { flows, loads, serial, .. }, now) =
            (&mut self.timing, self.agenda.model_time());
        for key in changed.resources().flat_map(|resource| &loads[&resource].flows) {
            let flow = flows.get_mut(key).expect("a load lists only live flows");
            let sharers = flow.route.resources().map(|resource| loads[&resource].flows.len()).max();
            let rate = flow.route.bandwidth / sharers.unwrap_or(1) as f64;
            if rate != flow.rate {
                flow.left = (flow.left - flow.rate * (now - flow.since) as f64).max(0.0);
                *serial += 1;
                (flow.rate, flow.since, flow.serial) = (rate, now, *serial);
                self.agenda
                    .add_work((flow.left / rate).round() as Time, Event::Flow(*key, *serial));
            }
        }
    }

    /// A kernel runs in no time here, so it keeps a clock of its own. This moves that on, and gives
    /// it with the start of the launch.
    fn charge(&mut self, stream: QueueKey, time: Time) -> (Time, Time) {
        let now = self.agenda.model_time();
        let launch = self.queues.get_mut(stream).and_then(|queue| queue.current.as_mut());
        launch.map_or((now, now), |launch| {
            launch.busy_until = launch.busy_until.max(now) + time;
            (launch.busy_until, launch.since)
        })
    }

    /// The kernel on `stream` has announced so many entries of `ring`.
    pub fn issue(&mut self, stream: QueueKey, ring: QueueKey, entries: u32) {
        let (ready, start) =
            self.charge(stream, nanos(self.timing.figures.issue_us * f64::from(entries)));
        self.timing.first_launch.get_or_insert(start);
        if let Some(ring) = self.ring(ring).filter(|_| entries > 0) {
            ring.batches.push_back(Batch { entries, ready, launch: (stream, start) });
        }
    }

    pub fn charge_write(&mut self, stream: QueueKey, bytes: u64) {
        self.charge(stream, (bytes as f64 / self.timing.figures.aicpu_gbps) as Time);
    }

    /// When the entry at the head of a ring may start, and the launch that wrote it.
    pub fn take_from_batch(&mut self, key: QueueKey) -> (Time, Option<(QueueKey, Time)>) {
        let now = self.agenda.model_time();
        let Some(batch) = self.ring(key).and_then(|ring| ring.batches.front_mut()) else {
            return (now, None);
        };
        batch.entries -= 1;
        let Batch { ready, launch, .. } = *batch;
        self.ring(key).map(|ring| ring.batches.pop_front_if(|batch| batch.entries == 0));
        (ready.max(now), Some(launch))
    }
}
