//! The links' bound: a modelled time that no algorithm can beat.
//!
//! Some bytes must enter or leave each device, and each server, and its links carry only so many in
//! a microsecond. The bound is the longest time that any of them needs for that.

use aicpu::{Communicator, Figures, LinkType};

use super::{Operation, Workload};

/// A device or a server.
struct Part {
    ranks: usize,
    has_root: bool,
    /// What its links to the other parts carry, in each direction.
    bytes_per_us: f64,
}

/// A time as a multiple of the bound.
pub fn bound_ratio(micros: f64, bound_us: Option<f64>) -> Option<f64> {
    bound_us.filter(|&bound| bound > 0.0).map(|bound| micros / bound)
}

impl Workload {
    /// The bound on these `ranks`. Only a collective that moves data between ranks has one.
    pub fn bound_us(&self, ranks: &[Communicator]) -> Option<f64> {
        let Figures { mesh_gbps, network_gbps, .. } = aicpu::foreign::figures(&ranks[0]);
        let servers = ranks[0].layout().groups(0);
        let port_gbps = if servers.len() > 1 { network_gbps } else { 0.0 };
        let part = |members: &[u32], gbps: f64| Part {
            ranks: members.len(),
            has_root: members.contains(&self.root),
            bytes_per_us: 1000.0 * gbps,
        };
        let device = |rank: u32, server| {
            part(&[rank], mesh_links(&ranks[rank as usize], server) as f64 * mesh_gbps + port_gbps)
        };
        let devices = servers.iter().flat_map(|all| all.iter().map(move |&rank| device(rank, all)));
        let by_device = self.time_between(&Vec::from_iter(devices))?;
        let servers = servers.iter().map(|all| part(all, all.len() as f64 * port_gbps));
        Some(by_device.max(self.time_between(&Vec::from_iter(servers)).unwrap_or(0.0)))
    }

    /// The least time in which `parts`, which together hold all ranks, can exchange what they must.
    fn time_between(&self, parts: &[Part]) -> Option<f64> {
        if parts.len() < 2 {
            return None;
        }
        let mut us_per_byte = 0.0;
        for part in parts {
            us_per_byte = f64::max(us_per_byte, self.share_crossing(part)? / part.bytes_per_us);
        }
        if self.operation == Operation::AllReduce {
            // An element crosses to or from all parts but one to be reduced, and as often to spread.
            let all_links: f64 = parts.iter().map(|part| part.bytes_per_us).sum();
            us_per_byte = us_per_byte.max(2.0 * (parts.len() - 1) as f64 / all_links);
        }
        Some(us_per_byte * self.bytes.max(self.result_bytes(0)) as f64)
    }

    /// The share of the whole vector that must enter `part`, or that must leave it if that is more.
    fn share_crossing(&self, part: &Part) -> Option<f64> {
        let own = part.ranks as f64 / f64::from(self.ranks);
        Some(match self.operation {
            Operation::Send | Operation::Mc2 | Operation::Barrier => return None,
            Operation::Dispatch | Operation::Combine => return None,
            Operation::AllReduce | Operation::Reduce | Operation::Broadcast => 1.0,
            Operation::AllGather | Operation::ReduceScatter => own.max(1.0 - own),
            Operation::Scatter if part.has_root => 1.0 - own,
            Operation::Scatter => own,
            Operation::AllToAll => part.ranks as f64 * (1.0 - own),
        })
    }
}

/// How many links a rank has inside its `server`. All of its peers over PCIe share one.
fn mesh_links(comm: &Communicator, server: &[u32]) -> usize {
    let over_pcie = |&&peer: &&u32| matches!(comm.link(peer), Ok(LinkType::Pcie));
    let sharing = server.iter().filter(|&&peer| peer != comm.rank()).filter(over_pcie).count();
    server.len() - 1 - sharing + sharing.min(1)
}
