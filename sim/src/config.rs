//! What a virtual NPU is.

use std::collections::BTreeMap;

use aicpu_host::Soc;

/// What joins two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// Mapped memory, which senders write to. No real A5 has this link.
    Hccs,
    /// Mapped memory, which receivers read from.
    Pcie,
    /// A network, which needs a NIC's queues. Communicators refuse it.
    Roce,
}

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
    link: Link,
    special_links: BTreeMap<(u32, u32), Link>,
    pub(crate) queue_depth: u32,
    pub(crate) schedule: Schedule,
    pub(crate) check: bool,
    pub(crate) trace: bool,
}

impl Config {
    /// The most devices in one machine.
    pub const MAX_DEVICES: u32 = 1024;

    /// A machine with so many of these chips, joined by HCCS, or by PCIe if they are A5s.
    pub fn new(soc: Soc, devices: u32) -> Self {
        let (link, queue_depth) =
            if soc == Soc::A5 { (Link::Pcie, 2049) } else { (Link::Hccs, 2048) };
        Self {
            soc,
            devices,
            link,
            special_links: BTreeMap::new(),
            queue_depth,
            schedule: Schedule::Free,
            check: false,
            trace: false,
        }
    }

    /// Joins the devices by this.
    pub fn link(self, link: Link) -> Self {
        Self { link, ..self }
    }

    /// Joins two of them by something else.
    pub fn link_between(mut self, a: u32, b: u32, link: Link) -> Self {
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

    /// Keeps every executed task, which takes about 150 bytes each.
    pub fn trace(self, trace: bool) -> Self {
        Self { trace, ..self }
    }

    pub(crate) fn link_of(&self, a: u32, b: u32) -> Link {
        self.special_links.get(&(a.min(b), a.max(b))).copied().unwrap_or(self.link)
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        if !(1..=Self::MAX_DEVICES).contains(&self.devices) {
            return Err(format!(
                "a virtual NPU has 1 to {} devices, not {}",
                Self::MAX_DEVICES,
                self.devices
            ));
        }
        if !(8..=4096).contains(&self.queue_depth) {
            return Err(format!("a queue has 8 to 4096 slots, not {}", self.queue_depth));
        }
        match self.special_links.keys().find(|&&(a, b)| a == b || b >= self.devices) {
            Some((a, b)) => Err(format!("{a} and {b} are not two of the {} devices", self.devices)),
            None => Ok(()),
        }
    }
}
