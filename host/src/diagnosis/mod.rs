//! Why a communicator failed: the first cause, then who waited on whom.
//!
//! It is worked out from the ranks' queues and their lists of operations, through the runtime
//! and the kernel alone, so it works on any back end.

mod crossing;
mod disagreement;
mod fault;
mod graph;
mod inquiry;
mod links;
mod snapshot;

pub use aicpu_runtime::{Cause, CauseKind, Diagnosis, Wait};
pub(crate) use disagreement::{count_conflict, garbled, mismatch, never_called};
pub(crate) use inquiry::{explain_crash, explain_failure, explain_host_task, look_for_hang};
pub(crate) use links::{link_is_down, link_target};
pub(crate) use snapshot::Snapshot;

/// "rank 1", "ranks 1, 2", or the first few of many.
pub(crate) fn rank_list(ranks: &[u32]) -> String {
    let shown = Vec::from_iter(ranks.iter().take(8).map(u32::to_string)).join(", ");
    match ranks.len() {
        1 => format!("rank {shown}"),
        ..=8 => format!("ranks {shown}"),
        all => format!("ranks {shown} and {} more", all - 8),
    }
}
