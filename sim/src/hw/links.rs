//! The links between devices, and how concurrent transfers share their bandwidth.
//!
//! Transfers that use a link at the same moment get equal shares of it. A transfer that uses two
//! ports runs at the smaller of its two shares, and the unused part of the other is not given to
//! other transfers.

use std::collections::{BTreeMap, BTreeSet};

use aicpu_runtime::Figures;
use aicpu_shared::LinkType;
use rustc_hash::FxHashMap;

use crate::engine::{Action, Agenda, QueueKey, Time};

/// A copy goes through the switches of layer 1 if an address has this bit, which no memory's has.
pub const SWITCH_OFFSET: u64 = 1 << 49;

/// Something whose bandwidth transfers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    /// A device's own memory.
    Memory(usize),
    /// The link from one device of a mesh to another.
    Wire(usize, usize),
    /// The sending side of a device's port on a switch, given as the network layer and the device.
    Out(u8, usize),
    /// The receiving side of such a port.
    In(u8, usize),
}

/// The transfers on one resource, and its traffic counters.
#[derive(Default)]
pub struct Load {
    flows: Vec<QueueKey>,
    busy_since: Time,
    pub busy: Time,
    pub bytes: u64,
    /// `None` for a device's own memory.
    pub link: Option<LinkType>,
}

/// The path that a copy's bytes take.
#[derive(Clone, Copy)]
pub struct Route {
    /// Both are the same if it uses only one resource.
    resources: [Resource; 2],
    pub latency: Time,
    /// In bytes per nanosecond, when no other transfer shares the route.
    bandwidth: f64,
    /// `None` inside a device.
    pub link: Option<LinkType>,
}

/// A transfer in progress.
struct Flow {
    route: Route,
    /// The bytes that were left at the time `since`.
    left: f64,
    rate: f64,
    since: Time,
    /// Changes with the rate, which invalidates the end that was scheduled for the earlier rate.
    serial: u64,
}

#[derive(Default)]
pub struct Links {
    flows: FxHashMap<QueueKey, Flow>,
    pub loads: BTreeMap<Resource, Load>,
    broken: BTreeSet<(usize, usize)>,
    serial: u64,
}

pub fn from_micros(micros: f64) -> Time {
    (micros * 1e3).round() as Time
}

impl Route {
    pub fn inside_device(figures: &Figures, device: usize, reduces: bool) -> Self {
        let bandwidth = if reduces { figures.reduce_gbps } else { figures.copy_gbps };
        let latency = from_micros(figures.copy_us);
        Self { resources: [Resource::Memory(device); 2], latency, bandwidth, link: None }
    }

    pub fn inside_server(figures: &Figures, from: usize, to: usize, link: LinkType) -> Self {
        let resources = match link {
            LinkType::Pcie => [Resource::Out(0, from), Resource::In(0, to)],
            _ => [Resource::Wire(from, to); 2],
        };
        let latency = from_micros(figures.mesh_us);
        Self { resources, latency, bandwidth: figures.mesh_gbps, link: Some(link) }
    }

    pub fn between_servers(figures: &Figures, from: usize, to: usize, link: LinkType) -> Self {
        let resources = [Resource::Out(1, from), Resource::In(1, to)];
        let latency = from_micros(figures.network_us);
        Self { resources, latency, bandwidth: figures.network_gbps, link: Some(link) }
    }

    pub fn leaves_server(self) -> bool {
        matches!(self.resources[0], Resource::Out(1, _))
    }

    fn resources(self) -> impl Iterator<Item = Resource> {
        let [first, second] = self.resources;
        [first].into_iter().chain((second != first).then_some(second))
    }
}

impl Links {
    pub fn break_between(&mut self, a: usize, b: usize) {
        self.broken.insert((a.min(b), a.max(b)));
    }

    pub fn is_broken(&self, a: usize, b: usize) -> bool {
        self.broken.contains(&(a.min(b), a.max(b)))
    }

    /// Starts a queue's transfer, and schedules its end. A seeded schedule sets `stretch`, the
    /// factor by which the transfer takes longer than its bytes need.
    pub fn start(
        &mut self,
        agenda: &mut Agenda,
        key: QueueKey,
        route: Route,
        bytes: u64,
        stretch: f64,
    ) {
        let now = agenda.model_time();
        let flow = Flow { route, left: bytes as f64 * stretch, rate: 0.0, since: now, serial: 0 };
        self.flows.insert(key, flow);
        for resource in route.resources() {
            let load = self.loads.entry(resource).or_default();
            if load.flows.is_empty() {
                (load.busy_since, load.link) = (now, route.link);
            }
            load.flows.push(key);
            load.bytes += bytes;
        }
        self.update_rates(agenda, route);
    }

    /// Whether an [`Action::FinishFlow`] with this serial number still applies.
    pub fn is_current(&self, key: QueueKey, serial: u64) -> bool {
        self.flows.get(&key).is_some_and(|flow| flow.serial == serial)
    }

    /// Ends a queue's transfer, if it has one, and gives its bandwidth to the others.
    pub fn end(&mut self, agenda: &mut Agenda, key: QueueKey) {
        let Some(Flow { route, .. }) = self.flows.remove(&key) else { return };
        for resource in route.resources() {
            let load = self.loads.entry(resource).or_default();
            load.flows.retain(|&other| other != key);
            if load.flows.is_empty() {
                load.busy += agenda.model_time() - load.busy_since;
            }
        }
        self.update_rates(agenda, route);
    }

    /// Recomputes the rate and the end of every transfer that shares a resource with `changed`.
    fn update_rates(&mut self, agenda: &mut Agenda, changed: Route) {
        let (Self { flows, loads, serial, .. }, now) = (self, agenda.model_time());
        for key in changed.resources().flat_map(|resource| &loads[&resource].flows) {
            let flow = flows.get_mut(key).expect("a load lists only live flows");
            let sharers = flow.route.resources().map(|resource| loads[&resource].flows.len()).max();
            let rate = flow.route.bandwidth / sharers.unwrap_or(1) as f64;
            if rate != flow.rate {
                flow.left = (flow.left - flow.rate * (now - flow.since) as f64).max(0.0);
                *serial += 1;
                (flow.rate, flow.since, flow.serial) = (rate, now, *serial);
                let duration = (flow.left / rate).round() as Time;
                agenda.add_work(duration, Action::FinishFlow(*key, *serial));
            }
        }
    }
}
