//! What a transport must provide.

use aicpu_shared::control::CHANNEL_NOTIFIES;

use crate::queue::writer::Queue;
use crate::{LinkType, NotifyId, Primitive, Remote, Result};

/// The part of a channel's state that is the same for every transport.
///
/// The last two fields say which calls are a single SQE. `Channel` writes those inline, and passes
/// all others to the [`Transport`]. A call needs that one comparison anyway, so a further transport
/// sets 0 and `false` and makes mapped channels no slower.
pub struct Endpoint {
    pub peer: u32,
    pub link: LinkType,
    /// The peer's staging buffers.
    pub inbox: Remote<'static>,
    pub outbox: Remote<'static>,
    /// The notifies that the peer records and this end waits for.
    pub local_notifies: [NotifyId; CHANNEL_NOTIFIES],
    /// The addresses through which this end records the peer's notifies.
    pub remote_notifies: [u64; CHANNEL_NOTIFIES],
    /// A write or read of up to so many bytes is one SDMA entry.
    pub max_sqe_bytes: u64,
    /// Whether a record is one write-value entry.
    pub record_is_sqe: bool,
}

/// A way to move data and signals to a peer, in order with the other tasks of a queue.
///
/// Several threads may use one channel, but only the holder of the communicator's lock calls these.
pub trait Transport {
    /// Queues `steps` in order. They are valid, and may be of any length, including none. A whole
    /// list comes in one call, so that a transport with a doorbell of its own rings it once.
    #[cfg_attr(feature = "traced", track_caller)]
    fn submit(&self, queue: Queue, end: &Endpoint, steps: &[Primitive]) -> Result;

    /// Makes the transfers that `queue` has submitted complete before its later ones start.
    fn fence(&self, queue: Queue) -> Result;

    /// Makes `queue` wait for the transfers that a NIC is still working on.
    fn drain(&self, queue: Queue) -> Result;
}
