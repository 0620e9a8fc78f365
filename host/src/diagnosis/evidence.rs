//! What a diagnosis may ask about a communicator.

use std::sync::Arc;

use super::graph::Graph;
use crate::Diagnosis;
use crate::runtime::StreamHandle;

/// A rank's stream, and the other communicators that have work on that rank's streams, each with
/// its own number for the rank.
pub type StreamSharers = (StreamHandle, Vec<(Arc<dyn Evidence>, u32)>);

/// The facts about one communicator that a diagnosis is made from.
pub trait Evidence {
    /// Reads the queues of every rank. The error names a rank that does not answer.
    fn snapshots(&self) -> Result<Graph, Box<Diagnosis>>;
    /// For each rank, whether it has closed the communicator.
    fn left(&self) -> Vec<bool>;
    /// Says which ranks have not called the earliest collective that `rank` is waiting in, if any.
    fn absence(&self, rank: u32) -> Option<Diagnosis>;
    /// Tests the link between two ranks.
    fn link_is_down(&self, from: u32, to: u32) -> bool;
    /// The stream of operation `sequence` of `rank`, and who may be holding it up. It is `None` for
    /// a rank in another process.
    fn stream_sharers(&self, rank: u32, sequence: u64) -> Option<StreamSharers>;
}
