//! The links between devices, and how concurrent transfers share their bandwidth.
//!
//! Transfers that use a link at the same moment get equal shares of it. A transfer that uses two
//! ports runs at the smaller of its two shares, and the unused part of the other is not given to
//! other transfers.
//!
//! A transfer that starts or ends changes the end of every other on its resources. So that this
//! does not flood the agenda, each resource schedules only the earliest of the ends that it has set.

use std::collections::BTreeSet;

use aicpu_runtime::Figures;
use aicpu_shared::LinkType;
use rustc_hash::FxHashMap;
use slotmap::SecondaryMap;
use smallvec::SmallVec;

use crate::engine::{Action, Agenda, QueueKey, Time, Turn};

/// A copy goes through the switches of layer 1 if an address has this bit, which no memory's has.
pub const SWITCH_OFFSET: u64 = 1 << 49;

/// Something whose bandwidth transfers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Resource {
    /// A device's own memory.
    Memory(u16),
    /// The link from one device of a mesh to another.
    Wire(u16, u16),
    /// The sending side of a device's port on a switch, given as the network layer and the device.
    Out(u8, u16),
    /// The receiving side of such a port.
    In(u8, u16),
}

/// The transfers on one resource, and its traffic counters.
#[derive(Default)]
pub struct Load {
    flows: SmallVec<[QueueKey; 2]>,
    /// The end that it has scheduled.
    next_end: Option<(Turn, QueueKey)>,
    busy_since: Time,
    pub busy: Time,
    pub bytes: u64,
    /// `None` for a device's own memory.
    pub link: Option<LinkType>,
}

/// The load of each resource that has been used.
#[derive(Default)]
pub struct Loads {
    indices: FxHashMap<Resource, u32>,
    all: Vec<Load>,
}

impl Loads {
    /// Returns them in the order of their resources.
    pub fn iter(&self) -> impl Iterator<Item = (&Resource, &Load)> {
        let mut indices = Vec::from_iter(&self.indices);
        indices.sort_unstable();
        indices.into_iter().map(|(resource, &index)| (resource, &self.all[index as usize]))
    }

    fn index_of(&mut self, resource: Resource) -> u32 {
        *self.indices.entry(resource).or_insert_with(|| {
            self.all.push(Load::default());
            self.all.len() as u32 - 1
        })
    }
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
    /// The indices of its route's resources.
    loads: [u32; 2],
    bandwidth: f64,
    /// The bytes that were left at the time `since`.
    left: f64,
    rate: f64,
    since: Time,
    /// When it ends at this rate, and the index of the resource that has set the rate.
    end: Turn,
    set_by: u32,
}

#[derive(Default)]
pub struct Links {
    flows: SecondaryMap<QueueKey, Flow>,
    pub loads: Loads,
    broken: BTreeSet<(usize, usize)>,
}

#[inline]
pub fn from_micros(micros: f64) -> Time {
    rounded(micros * 1e3)
}

/// Rounds as `f64::round` does, which is a call into the C library on most x86-64 targets.
#[inline]
fn rounded(nanos: f64) -> Time {
    let whole = nanos as Time;
    whole.saturating_add(Time::from(nanos - whole as f64 >= 0.5))
}

impl Route {
    pub fn inside_device(figures: &Figures, device: usize, reduces: bool) -> Self {
        let bandwidth = if reduces { figures.reduce_gbps } else { figures.copy_gbps };
        let latency = from_micros(figures.copy_us);
        Self { resources: [Resource::Memory(device as u16); 2], latency, bandwidth, link: None }
    }

    pub fn inside_server(figures: &Figures, from: usize, to: usize, link: LinkType) -> Self {
        let (from, to) = (from as u16, to as u16);
        let resources = match link {
            LinkType::Pcie => [Resource::Out(0, from), Resource::In(0, to)],
            _ => [Resource::Wire(from, to); 2],
        };
        let latency = from_micros(figures.mesh_us);
        Self { resources, latency, bandwidth: figures.mesh_gbps, link: Some(link) }
    }

    pub fn between_servers(figures: &Figures, from: usize, to: usize, link: LinkType) -> Self {
        let resources = [Resource::Out(1, from as u16), Resource::In(1, to as u16)];
        let latency = from_micros(figures.network_us);
        Self { resources, latency, bandwidth: figures.network_gbps, link: Some(link) }
    }

    pub fn leaves_server(self) -> bool {
        matches!(self.resources[0], Resource::Out(1, _))
    }
}

/// The one or two different resources of a flow.
fn distinct(loads: &[u32; 2]) -> &[u32] {
    if loads[0] == loads[1] { &loads[..1] } else { loads }
}

impl Links {
    pub fn break_between(&mut self, a: usize, b: usize) {
        self.broken.insert((a.min(b), a.max(b)));
    }

    #[inline]
    pub fn is_broken(&self, a: usize, b: usize) -> bool {
        !self.broken.is_empty() && self.broken.contains(&(a.min(b), a.max(b)))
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
        let (now, [from, to]) = (agenda.model_time(), route.resources);
        let first = self.loads.index_of(from);
        let loads = [first, if to == from { first } else { self.loads.index_of(to) }];
        let flow = Flow {
            loads,
            bandwidth: route.bandwidth,
            left: bytes as f64 * stretch,
            rate: 0.0,
            since: now,
            end: Turn::NEVER,
            set_by: first,
        };
        self.flows.insert(key, flow);
        for &index in distinct(&loads) {
            let load = &mut self.loads.all[index as usize];
            if load.flows.is_empty() {
                (load.busy_since, load.link) = (now, route.link);
            }
            load.flows.push(key);
            load.bytes += bytes;
        }
        self.update_rates(agenda, distinct(&loads));
    }

    /// Returns whether the [`Action::FinishFlow`] of a resource, which is next on the agenda and has
    /// this turn, still applies.
    pub fn confirm_end(&mut self, agenda: &mut Agenda, index: u32, turn: Turn) -> bool {
        let next_end = self.loads.all[index as usize].next_end;
        let Some((_, key)) = next_end.filter(|&(end, _)| end == turn) else { return false };
        let applies = self.flows[key].end == turn;
        if !applies {
            // The flow's other resource has changed its rate since.
            self.schedule_next_end(agenda, index);
        }
        applies
    }

    /// Ends the transfer whose end a resource has confirmed, and returns its queue.
    pub fn end_next(&mut self, agenda: &mut Agenda, index: u32) -> QueueKey {
        let (_, key) = self.loads.all[index as usize].next_end.expect("it has been confirmed");
        self.end(agenda, key);
        key
    }

    /// Ends a queue's transfer, if it has one, and gives its bandwidth to the others.
    pub fn end(&mut self, agenda: &mut Agenda, key: QueueKey) {
        let Some(Flow { loads, .. }) = self.flows.remove(key) else { return };
        for &index in distinct(&loads) {
            let load = &mut self.loads.all[index as usize];
            load.flows.retain(|other| *other != key);
            if load.flows.is_empty() {
                load.busy += agenda.model_time() - load.busy_since;
            }
        }
        self.update_rates(agenda, distinct(&loads));
    }

    /// Recomputes the rate and the end of every transfer on the `changed` resources.
    fn update_rates(&mut self, agenda: &mut Agenda, changed: &[u32]) {
        let (loads, now) = (&self.loads.all, agenda.model_time());
        let sharers = |index: u32| loads[index as usize].flows.len();
        for &index in changed {
            for &key in &loads[index as usize].flows {
                let flow = &mut self.flows[key];
                let sharers = sharers(flow.loads[0]).max(sharers(flow.loads[1]));
                let rate = flow.bandwidth / sharers as f64;
                if rate != flow.rate {
                    flow.left = (flow.left - flow.rate * (now - flow.since) as f64).max(0.0);
                    (flow.rate, flow.since, flow.set_by) = (rate, now, index);
                    flow.end = agenda.reserve_turn(rounded(flow.left / rate));
                }
            }
        }
        for &index in changed {
            self.schedule_next_end(agenda, index);
        }
    }

    fn schedule_next_end(&mut self, agenda: &mut Agenda, index: u32) {
        let load = &mut self.loads.all[index as usize];
        let mut first = None;
        for &key in &load.flows {
            let Flow { end, set_by, .. } = self.flows[key];
            if set_by == index && first.is_none_or(|(first, _)| end < first) {
                first = Some((end, key));
            }
        }
        if std::mem::replace(&mut load.next_end, first) != first
            && let Some((end, _)) = first
        {
            agenda.add_work_at(end, Action::FinishFlow(index));
        }
    }
}
