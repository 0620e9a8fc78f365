//! How long a collective's schedule takes in the model of time.

use aicpu_shared::Fault;
use aicpu_shared::algorithms::{Call, Schedule};

use super::plan::{Plan, Transfer};
use crate::{Figures, Layout};

/// The microseconds that `schedule` takes. It does not depend on `call.rank`, so all ranks agree.
///
/// The slowest rank sets the pace. Only the ranks at the ends of the first server and of the
/// smallest one are followed, since those have the most different neighbours.
pub fn micros(
    schedule: Schedule,
    call: &Call,
    layout: &Layout,
    figures: &Figures,
) -> Result<f64, Fault> {
    let servers = layout.groups(0);
    let sampled = servers.first().into_iter().chain(servers.iter().min_by_key(|ranks| ranks.len()));
    let mut slowest = 0.0;
    for &rank in sampled.flat_map(|ranks| [&ranks[0], &ranks[ranks.len() - 1]]) {
        let mut total = 0.0;
        Plan::derive(schedule, &Call { rank, ..*call }, &[], &mut |transfer| {
            let is_near = |&&peer: &&u32| layout.server(peer) == layout.server(rank);
            let near = transfer.peers.iter().filter(is_near).count();
            let once = transfer_micros(&transfer, near, call.partial_bytes, figures);
            total += transfer.repeats as f64 * once;
        })?;
        slowest = f64::max(slowest, total);
    }
    Ok(slowest)
}

/// The time of one exchange, of whose peers `near` are on this rank's server.
fn transfer_micros(transfer: &Transfer, near: usize, part_bytes: u64, figures: &Figures) -> f64 {
    if transfer.peers.is_empty() {
        return 0.0;
    }
    let [peers, near, staged, threads] =
        [transfer.peers.len(), near, transfer.offered_blocks, transfer.threads].map(|n| n as f64);
    let (far, bytes, reduces) = (peers - near, transfer.bytes as f64, transfer.reduces);
    let over = |gbps: f64| bytes / gbps / 1e3;
    let slots = if staged > 1.0 { staged + 1.0 } else { 1.0 };
    let rounds = (bytes * slots / part_bytes as f64).ceil().max(1.0);

    // Each thread of a reduction reads its stripe of every peer. Those of a copy share the peers.
    let share_of_peers = if reduces { 1.0 } else { (peers / threads).ceil() / peers };
    let notifies = 4.0 * peers + 2.0 * (threads - 1.0);
    // Blocks that fit in one round are staged by two copies, one on each side of the rank's own.
    let staging_copies = if rounds > 1.0 { staged } else { staged.min(2.0) };
    let latency = notifies * figures.task_us
        + (staging_copies + f64::from(reduces)) * figures.copy_us
        + share_of_peers * (near * figures.mesh_us + far * figures.network_us);

    let in_sequence = if reduces { near / threads } else { (share_of_peers * peers).min(near) };
    let (mesh, network) = (in_sequence * over(figures.mesh_gbps), far * over(figures.network_gbps));
    // With one thread the two layers take turns. With many, most of their work overlaps.
    let overlap = (1.0 - 1.0 / threads) * if reduces { 0.6 } else { 1.0 };
    let links = mesh + network - overlap * mesh.min(network);
    rounds * latency + links + (staged + f64::from(reduces)) * over(figures.copy_gbps)
}
