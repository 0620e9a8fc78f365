//! What tasks cost in the model of time. `docs/model.md` gives each default's source.

use aicpu_shared::LinkType;
use serde::{Deserialize, Serialize};

use crate::Soc;

/// Latencies in microseconds, and bandwidths in 10^9 bytes a second in one direction. The virtual
/// NPU keeps time by them, and ranks on several servers choose their algorithms by them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Figures {
    /// From a launch's turn on its stream until its kernel runs.
    pub launch_us: f64,
    /// For the AICPU to write one entry.
    pub issue_us: f64,
    /// A task that moves no data, such as a record or a wait.
    pub task_us: f64,
    /// Before a copy inside a device.
    pub copy_us: f64,
    /// What a device's copies share.
    pub copy_gbps: f64,
    /// The same for reductions.
    pub reduce_gbps: f64,
    /// What the AICPU writes when it reduces by itself.
    pub aicpu_gbps: f64,
    /// Before a transfer inside a server.
    pub mesh_us: f64,
    /// From each device to each other in its server; over PCIe, to all of them together.
    pub mesh_gbps: f64,
    /// Before a transfer between servers.
    pub network_us: f64,
    /// Each device's port on the switched network, out and in.
    pub network_gbps: f64,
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
            aicpu_gbps: 4.0,
            mesh_us: 2.0,
            mesh_gbps: if link == LinkType::Pcie { pcie_gbps } else { mesh_gbps },
            network_us: 2.0,
            network_gbps,
        }
    }
}
