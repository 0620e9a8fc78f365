//! What a diagnosis may ask about a communicator.

use super::graph::Graph;
use super::snapshot::ChainedQueue;
use crate::Diagnosis;

/// The queues that a search for a deadlock has passed so far, in order.
pub type Chain = Vec<ChainedQueue>;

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
    /// Continues `chain` at the operation of another communicator that keeps `rank` from calling
    /// or starting its operation `sequence`. It returns `None` unless that is stuck for good.
    fn follow_stream(&self, rank: u32, sequence: u64, chain: Chain) -> Option<Chain>;
}
