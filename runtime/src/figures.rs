//! The latencies and bandwidths of the model of time. `docs/model.md` gives each default's source.

use aicpu_shared::LinkType;
use serde::{Deserialize, Serialize};

use crate::Soc;

/// The parameters of the model of time: latencies in microseconds, and bandwidths in 10^9 bytes a
/// second in one direction.
///
/// The virtual NPU computes its modelled times from them, and communicators use them to choose
/// algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Figures {
    /// The time from a launch reaching the head of its stream until its kernel runs.
    pub launch_us: f64,
    /// The time that the AICPU takes to write one queue entry.
    pub issue_us: f64,
    /// The duration of a task that moves no data, such as a record or a wait.
    pub task_us: f64,
    /// The latency of a copy inside a device.
    pub copy_us: f64,
    /// The bandwidth that all copies inside a device share.
    pub copy_gbps: f64,
    /// The bandwidth that all reductions inside a device share.
    pub reduce_gbps: f64,
    /// The latency of one load or store by the AICPU, with its cache maintenance.
    #[serde(default = "default_access_us")]
    pub access_us: f64,
    /// The rate at which the AICPU reads operands and writes results itself.
    pub aicpu_gbps: f64,
    /// The latency of a transfer between two devices of one server.
    pub mesh_us: f64,
    /// The bandwidth from a device to each other one in its server. Over PCIe, all of a device's
    /// transfers share it.
    pub mesh_gbps: f64,
    /// The latency of a transfer between servers.
    pub network_us: f64,
    /// The bandwidth of each device's port on the network between servers, in each direction.
    pub network_gbps: f64,
}

/// Figures that were saved without `access_us` get this too.
fn default_access_us() -> f64 {
    0.1
}

impl Figures {
    /// The defaults for servers of this chip whose devices are joined by `link`.
    pub fn new(soc: Soc, link: LinkType) -> Self {
        let (copy_gbps, reduce_gbps, mesh_gbps, pcie_gbps, network_gbps) = match soc {
            Soc::A2 => (585.0, 585.0, 18.3, 27.2, 20.0),
            Soc::A3 => (585.0, 585.0, 18.3, 27.2, 196.0),
            Soc::A5 => (750.0, 483.0, 56.0, 54.4, 191.0),
        };
        Self {
            launch_us: 5.0,
            issue_us: 0.04,
            task_us: 1.0,
            copy_us: 2.0,
            copy_gbps,
            reduce_gbps,
            access_us: default_access_us(),
            aicpu_gbps: 4.0,
            mesh_us: 2.0,
            mesh_gbps: if link == LinkType::Pcie { pcie_gbps } else { mesh_gbps },
            network_us: 2.0,
            network_gbps,
        }
    }
}
