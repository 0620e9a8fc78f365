//! What a virtual NPU is.

use std::collections::BTreeMap;

use aicpu_runtime::{Figures, Soc};
use aicpu_shared::LinkType;

use crate::Topology;

/// In what order the devices and the rank threads take their steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// They all run at once, which is fastest. The modelled time varies a little between runs.
    #[default]
    Free,
    /// One at a time, in a fixed order. Rank threads must then wait for each other only through
    /// their communicators, never on a lock or channel of their own.
    Lockstep,
    /// As `Lockstep`, in an order and with task durations that this seed varies and fixes.
    Seeded(u64),
}

/// The settings of a [`VirtualNpu`](crate::VirtualNpu).
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) soc: Soc,
    pub(crate) devices: u32,
    topology: Option<Topology>,
    figures: Option<Figures>,
    link: LinkType,
    special_links: BTreeMap<(u32, u32), LinkType>,
    pub(crate) queue_depth: u32,
    pub(crate) schedule: Schedule,
    pub(crate) check: bool,
    pub(crate) trace: bool,
}

impl Config {
    /// The most devices in one machine.
    pub const MAX_DEVICES: u32 = 1024;

    /// One server with so many of these chips, joined by HCCS, or by PCIe if they are A5s.
    pub fn new(soc: Soc, devices: u32) -> Self {
        let (link, queue_depth) =
            if soc == Soc::A5 { (LinkType::Pcie, 2049) } else { (LinkType::Hccs, 2048) };
        Self {
            soc,
            devices,
            topology: None,
            figures: None,
            link,
            special_links: BTreeMap::new(),
            queue_depth,
            schedule: Schedule::Free,
            check: false,
            trace: false,
        }
    }

    /// Several servers, joined by [`Soc::network`]. Devices are numbered through all of them, and
    /// their physical ids repeat. Inside a server A5s are joined by UB, in simulation only.
    pub fn cluster(soc: Soc, topology: &Topology) -> Self {
        let link = if soc == Soc::A5 { LinkType::Ub } else { LinkType::Hccs };
        Self { topology: Some(topology.clone()), link, ..Self::new(soc, topology.devices()) }
    }

    /// The model of time, in place of the chip's and the topology's.
    pub fn figures(self, figures: Figures) -> Self {
        Self { figures: Some(figures), ..self }
    }

    /// Joins the devices of each server by this. Receivers read over PCIe, and senders write over
    /// any other link. No real A5 has HCCS, and RoCE and UB exist in simulation only.
    pub fn link(self, link: LinkType) -> Self {
        Self { link, ..self }
    }

    /// Joins two of them by something else.
    pub fn link_between(mut self, a: u32, b: u32, link: LinkType) -> Self {
        self.special_links.insert((a.min(b), a.max(b)), link);
        self
    }

    /// The slots in a kernel's queue, from 8 to 4096. The chip's own number by default.
    pub fn queue_depth(self, queue_depth: u32) -> Self {
        Self { queue_depth, ..self }
    }

    /// See [`Schedule`].
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Looks for races and misuse; see [`VirtualNpu::findings`](crate::VirtualNpu::findings).
    pub fn check(self, check: bool) -> Self {
        Self { check, ..self }
    }

    /// Keeps every executed task, for the timeline and the critical path, which takes about 150 bytes each.
    pub fn trace(self, trace: bool) -> Self {
        Self { trace, ..self }
    }

    pub(crate) fn link_of(&self, a: u32, b: u32) -> LinkType {
        self.special_links.get(&(a.min(b), a.max(b))).copied().unwrap_or(self.link)
    }

    /// Its servers and its figures, if it is valid.
    pub(crate) fn resolve(&self) -> Result<(Topology, Figures), String> {
        let topology = self.topology.clone().map_or_else(|| Topology::new([self.devices]), Ok);
        let topology = topology.map_err(|_| {
            format!("a virtual NPU has 1 to {} devices, not {}", Self::MAX_DEVICES, self.devices)
        })?;
        let defaults = Figures::new(self.soc, self.link);
        let figures = self.figures.map_or_else(|| topology.figures(defaults), Ok);
        let figures = figures.map_err(|error| error.to_string())?;
        crate::topology::check_figures(&figures)?;
        if !(8..=4096).contains(&self.queue_depth) {
            return Err(format!("a queue has 8 to 4096 slots, not {}", self.queue_depth));
        }
        if self.special_links.values().chain([&self.link]).any(|&link| link == LinkType::OnChip) {
            return Err("an on-chip link cannot join two devices".into());
        }
        let apart =
            |a: u32, b: u32| topology.server_of(a as usize) != topology.server_of(b as usize);
        match self.special_links.keys().find(|&&(a, b)| a == b || b >= self.devices || apart(a, b))
        {
            Some((a, b)) => Err(format!(
                "{a} and {b} are not two of the {} devices, on one server",
                self.devices
            )),
            None => Ok((topology, figures)),
        }
    }
}
