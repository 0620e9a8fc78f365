//! What a communicator keeps on the device for its launches.

use super::cache::TaskCache;
use crate::queue::health::Health;
use crate::raw::thread_table::ThreadTable;
use crate::transport::channel::PeerChannels;
use crate::{Generation, NotifyId};

/// The state that an operation shares with the control launches that run beside it.
pub struct Context {
    pub health: Health,
    /// The rank, the staging buffers and the topology, as the host gave them.
    pub config: aicpu_shared::control::Init,
    pub generation: Generation,
    /// The host's stream records this notify before each operation.
    pub go: NotifyId,
    /// The main thread records this notify after each operation.
    pub done: NotifyId,
    pub channels: &'static [PeerChannels],
    pub threads: ThreadTable,
    pub cache: TaskCache,
}
