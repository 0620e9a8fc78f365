//! The settings of a virtual NPU.

use std::collections::BTreeMap;

use aicpu_runtime::{Figures, Soc};
use aicpu_shared::LinkType;

use super::preset::Preset;
use super::topology::{MAX_DEVICES, Topology, check_figures};

const A2_BOARD_DEVICES: u32 = 8;

/// The order in which the devices and the rank threads run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// They all run at once, which is fastest. The modelled time varies a little between runs.
    #[default]
    Free,
    /// They run one at a time, in a fixed order. Rank threads must then wait for each other only
    /// through their communicators, never on a lock or channel of their own.
    Lockstep,
    /// Like `Lockstep`, but the order and the tasks' durations are drawn from this seed. The same
    /// seed replays the same schedule.
    Seeded(u64),
}

/// The settings of a [`VirtualNpu`](crate::VirtualNpu).
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) soc: Soc,
    pub(crate) devices: u32,
    topology: Option<Topology>,
    preset: Preset,
    figures: Option<Figures>,
    pub(crate) link: LinkType,
    special_links: BTreeMap<(u32, u32), LinkType>,
    pub(crate) queue_depth: u32,
    pub(crate) schedule: Schedule,
    pub(crate) check: bool,
    pub(crate) trace: bool,
}

impl Config {
    /// The largest number of devices in one machine.
    pub const MAX_DEVICES: u32 = MAX_DEVICES;

    /// Describes one server with this many devices. They are joined by HCCS, or by PCIe on A5.
    ///
    /// As on hardware, a server of 16 A2s has two boards of 8 that PCIe joins. A device can map only
    /// those on its own board, and the one in the same slot of the other board.
    pub fn new(soc: Soc, devices: u32) -> Self {
        let (link, queue_depth) =
            if soc == Soc::A5 { (LinkType::Pcie, 2049) } else { (LinkType::Hccs, 2048) };
        Self {
            soc,
            devices,
            topology: None,
            preset: Preset::Physical,
            figures: None,
            link,
            special_links: BTreeMap::new(),
            queue_depth,
            schedule: Schedule::Free,
            check: false,
            trace: false,
        }
    }

    /// Describes several servers, joined by [`Soc::network`]. Devices are numbered across all
    /// servers, while their physical ids repeat on each. Inside a server, A5s are joined by UB.
    pub fn cluster(soc: Soc, topology: &Topology) -> Self {
        let link = if soc == Soc::A5 { LinkType::Ub } else { LinkType::Hccs };
        Self { topology: Some(topology.clone()), link, ..Self::new(soc, topology.devices()) }
    }

    /// Changes the chip's figures. Those that the topology sets still apply.
    pub fn preset(self, preset: Preset) -> Self {
        Self { preset, ..self }
    }

    /// Sets the latencies and bandwidths of the model, overriding the chip's and the topology's.
    pub fn figures(self, figures: Figures) -> Self {
        Self { figures: Some(figures), ..self }
    }

    /// Sets the link between the devices of each server. Over PCIe the receiver reads, and over any
    /// other link the sender writes. Only A5s have jetties, so between other chips UB is mapped
    /// memory, as RoCE always is. No real A5 has HCCS.
    pub fn link(self, link: LinkType) -> Self {
        Self { link, ..self }
    }

    /// Sets a different link between two devices of one server.
    pub fn link_between(mut self, a: u32, b: u32, link: LinkType) -> Self {
        self.special_links.insert((a.min(b), a.max(b)), link);
        self
    }

    /// Sets the number of slots in a submission queue, from 8 to 4096. The default is the chip's.
    /// A jetty's ring has at most eight times as many blocks, rounded up to a power of two.
    pub fn queue_depth(self, queue_depth: u32) -> Self {
        Self { queue_depth, ..self }
    }

    /// Sets the [`Schedule`].
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Enables the checker, which looks for races and misuse; see
    /// [`VirtualNpu::findings`](crate::VirtualNpu::findings).
    pub fn check(self, check: bool) -> Self {
        Self { check, ..self }
    }

    /// Records every executed task, for the timeline and the critical path. Each record takes a few
    /// hundred bytes.
    pub fn trace(self, trace: bool) -> Self {
        Self { trace, ..self }
    }

    /// Whether two devices of one server are on different boards.
    fn on_two_boards(&self, topology: &Topology, a: usize, b: usize) -> bool {
        let board = |device| topology.index_on_server(device) / A2_BOARD_DEVICES;
        (self.soc, self.link) == (Soc::A2, LinkType::Hccs)
            && topology.devices_of(topology.server_of(a)).len() == 2 * A2_BOARD_DEVICES as usize
            && board(a) != board(b)
    }

    /// Returns the link between two devices of one server.
    pub(crate) fn link_of(&self, topology: &Topology, a: usize, b: usize) -> LinkType {
        let usual = if self.on_two_boards(topology, a, b) { LinkType::Pcie } else { self.link };
        self.special_links.get(&(a.min(b) as u32, a.max(b) as u32)).copied().unwrap_or(usual)
    }

    /// Whether two devices of one server can be given access to each other.
    pub(crate) fn can_pair(&self, topology: &Topology, a: usize, b: usize) -> bool {
        !self.on_two_boards(topology, a, b) || a.abs_diff(b) == A2_BOARD_DEVICES as usize
    }

    /// Returns the first die of a device's chip. An A3 chip has two dies, and the others one.
    pub(crate) fn master_of(&self, topology: &Topology, device: usize) -> usize {
        let is_second_die = self.soc == Soc::A3 && topology.index_on_server(device) % 2 == 1;
        device - usize::from(is_second_die)
    }

    /// Validates the settings, and returns the topology and the figures that follow from them.
    pub(crate) fn resolve(&self) -> Result<(Topology, Figures), String> {
        let topology = self.topology.clone().map_or_else(|| Topology::new([self.devices]), Ok);
        let devices = self.devices;
        let topology = topology
            .map_err(|_| format!("a virtual NPU has 1 to {MAX_DEVICES} devices, not {devices}"))?;
        let defaults = self.preset.apply(Figures::new(self.soc, self.link));
        let figures = self.figures.map_or_else(|| topology.figures(defaults), Ok);
        let figures = figures.map_err(|error| error.to_string())?;
        check_figures(&figures)?;
        if !(8..=4096).contains(&self.queue_depth) {
            return Err(format!("a queue has 8 to 4096 slots, not {}", self.queue_depth));
        }
        if self.special_links.values().chain([&self.link]).any(|&link| link == LinkType::OnChip) {
            return Err("an on-chip link cannot join two devices".into());
        }
        for &(a, b) in self.special_links.keys() {
            if a == b || b >= devices || !topology.same_server(a as usize, b as usize) {
                return Err(format!(
                    "{a} and {b} are not two of the {devices} devices, on one server"
                ));
            }
        }
        Ok((topology, figures))
    }
}
