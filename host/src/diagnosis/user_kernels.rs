//! The mistakes that only a user's kernel can make: ranks that launch different entry points, and a
//! record on the wrong channel or notify.
//!
//! Both are allowed as long as every wait ends. So they are looked for only among waits that are
//! known to be stuck, where they say more than that a rank is absent or that there is a cycle.

use std::collections::BTreeMap;

use super::graph::{Graph, Node};
use super::snapshot::{Awaits, Coverage, Signal, Snapshot, notify_role, odd_ranks};
use crate::{CauseKind, Diagnosis};

/// A stuck wait for a record from another rank.
#[derive(Clone, Copy)]
struct PeerWait<'a> {
    graph: &'a Graph,
    node: Node,
    peer: u32,
}

/// Explains the stuck waits `nodes` by a mistake in a user's kernel, if there is one.
pub fn explain_user_kernels(graph: &Graph, nodes: &[Node]) -> Option<Diagnosis> {
    let waits = nodes.iter().filter_map(|&node| match graph.queue(node).awaits {
        Awaits::Peer(peer) => Some(PeerWait { graph, node, peer }),
        _ => None,
    });
    let waits = Vec::from_iter(waits);
    let stray = waits.iter().find_map(PeerWait::stray_record);
    let mut differing = waits.iter().filter(|wait| wait.entry_points_differ());
    if let Some(wait) = differing.clone().find(|wait| wait.is_in_step()) {
        let mut diagnosis = wait.different_entry_points();
        diagnosis.cause.message.extend(stray.map(|stray| format!("; {}", stray.cause.message)));
        return Some(diagnosis);
    }
    stray
        .or_else(|| {
            Some(differing.find(|wait| wait.both_are_in_user_kernels())?.different_entry_points())
        })
        .or_else(|| waits.iter().find_map(PeerWait::missing_record))
}

impl PeerWait<'_> {
    /// The snapshots of the rank that waits, and of its peer.
    fn ranks(&self) -> (&Snapshot, &Snapshot) {
        (&self.graph.0[self.node.0 as usize], &self.graph.0[self.peer as usize])
    }

    /// Whether the two ranks have started equally many operations.
    fn is_in_step(&self) -> bool {
        let (own, peer) = self.ranks();
        own.started == peer.started
    }

    fn entry_points_differ(&self) -> bool {
        let (own, peer) = self.ranks();
        let peer_waits = !peer.queues.is_empty();
        own.operation != peer.operation && (peer.is_user_kernel || own.is_user_kernel && peer_waits)
    }

    fn both_are_in_user_kernels(&self) -> bool {
        let (own, peer) = self.ranks();
        own.is_user_kernel && peer.is_user_kernel && !peer.queues.is_empty()
    }

    fn different_entry_points(&self) -> Diagnosis {
        let (own, sequence) = (self.node.0, self.ranks().0.started);
        let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for (rank, snapshot) in (0..).zip(&self.graph.0) {
            if snapshot.started == sequence || rank == self.peer {
                groups.entry(snapshot.operation.clone()).or_default().push(rank);
            }
        }
        let (odd, claims) = odd_ranks(groups);
        let message = format!(
            "rank {own} waits for rank {} in operation {sequence}, and the ranks have launched different entry points: {claims}",
            self.peer
        );
        let mut diagnosis = Diagnosis::plain(CauseKind::Mismatch, odd, message);
        diagnosis.cause.field = Some("operation".into());
        diagnosis
    }

    /// Describes the wait, if the peer has finished queueing and has no record for it in any ring.
    fn without_record(&self) -> Option<String> {
        let (queue, signals) = (self.graph.queue(self.node), self.ranks().1.signals.as_ref()?);
        let far_end = queue.channel.map(|(lane, index)| (self.node.0, lane, index))?;
        let is_queued = signals.find(far_end).is_some_and(|signal| signal.pending_records > 0);
        let wait = &queue.wait;
        (signals.is_final && !is_queued).then(|| {
            let (place, operation) = (at(wait.location.as_ref()), &wait.operation);
            format!(
                "rank {} {} waits in {operation} for {}{place}",
                wait.rank, wait.thread, wait.awaits
            )
        })
    }

    /// Looks for a record of the peer that no rank waits for.
    fn stray_record(&self) -> Option<Diagnosis> {
        let ((own, sender), wait) = (self.ranks(), self.without_record()?);
        // A record left over from the previous launch does not make up for a launch that is missing.
        if sender.started < own.started && sender.operation == own.operation {
            return None;
        }
        let stray = sender.signals.as_ref()?.all.iter().find(|signal| self.is_stray(signal))?;
        let (rank, role, place) =
            (self.peer, notify_role(stray.index), at(stray.location.as_ref()));
        let message = format!(
            "{wait}, which rank {rank} does not record; instead rank {rank} {} records notify index {} ({role}) on a channel to rank {}{place}, and nothing waits for that",
            stray.thread, stray.index, stray.peer
        );
        let mut diagnosis = Diagnosis::plain(CauseKind::Mismatch, [rank], message);
        let field = if stray.peer == self.node.0 { "notify" } else { "peer" };
        (diagnosis.cause.field, diagnosis.cause.location) =
            (Some(field.into()), stray.location.clone());
        Some(diagnosis)
    }

    /// Whether the peer has recorded `signal` more often than its receiver waits for it. A ring
    /// forgets old entries, so this compares only what both ranks' rings still show.
    fn is_stray(&self, signal: &Signal) -> bool {
        let (sender, receiver) = (self.ranks().1, &self.graph.0[signal.peer as usize]);
        let latest = if sender.started == 1 { signal.records } else { signal.recent_records };
        let Some(theirs) = &receiver.signals else {
            // The receiver has never launched a user's kernel.
            return sender.is_user_kernel
                && latest > 0
                && receiver.queues.is_empty()
                && !receiver.behind;
        };
        let far_end = theirs.find((self.peer, signal.lane, signal.index));
        let (waits, recent_waits) = far_end.map_or((0, 0), |end| (end.waits, end.recent_waits));
        match theirs.coverage {
            _ if !theirs.is_final => false,
            Coverage::Everything => signal.records > waits,
            Coverage::LastOperation => sender.started == receiver.started && latest > recent_waits,
            Coverage::Less => false,
        }
    }

    /// Says that the peer has run the same launch to its end, if it has.
    fn missing_record(&self) -> Option<Diagnosis> {
        let ((own, peer), wait) = (self.ranks(), self.without_record()?);
        let has_run_it =
            self.is_in_step() && own.operation == peer.operation && peer.queues.is_empty();
        let (rank, sequence) = (self.peer, peer.started);
        let message = format!(
            "{wait}, but rank {rank} has finished its operation {sequence} without recording it"
        );
        (has_run_it && peer.is_user_kernel)
            .then(|| Diagnosis::plain(CauseKind::Absent, [rank], message))
    }
}

fn at(location: Option<&String>) -> String {
    location.map_or_else(String::new, |location| format!(" at {location}"))
}
