//! What a communicator keeps on the device for its launches.

use core::cell::Cell;

use super::cache::TaskCache;
use crate::queue::health::Health;
use crate::raw::thread_table::ThreadTable;
use crate::transport::channel::PeerChannels;
use crate::{Generation, Local, NotifyId};

/// The state that an operation shares with the control launches that run beside it.
pub struct Context {
    pub health: Health,
    /// The rank, the staging buffers and the topology, as the host gave them.
    pub config: aicpu_shared::control::Init,
    pub generation: Generation,
    /// The ranges of `config`, as slices.
    pub inbox: Local<'static>,
    pub outbox: Local<'static>,
    pub places: Local<'static>,
    /// It is empty on the native transport.
    pub hccl_name: Local<'static>,
    /// Whether a user's kernel has run. Only the holder of the communicator's lock touches it.
    pub has_run_user_kernel: Cell<bool>,
    /// The host's stream records this notify before each operation.
    pub go: NotifyId,
    /// The main thread records this notify after each operation.
    pub done: NotifyId,
    pub channels: &'static [PeerChannels],
    pub threads: ThreadTable,
    pub cache: TaskCache,
}
