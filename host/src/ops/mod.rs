//! The operations of a communicator. Each checks its arguments and fills one launch block.
//!
//! Lowest first:
//! - `blocks` has the buffer arguments and their checks.
//! - `message` is Send and Recv, `executor` describes them, and `group` runs many at once.
//! - `collective_request` plans and launches a collective, and `collective` has the calls.
//! - `mc2` is communication that a compute kernel paces, and `call` launches a user's kernel.
//! - `staged` is an all-to-all with no kernel, and `probe` serves `aicpu doctor`.

mod blocks;
mod call;
mod collective;
mod collective_request;
mod executor;
mod group;
mod mc2;
mod message;
mod probe;
mod staged;

pub use blocks::Blocks;
pub use call::KernelCall;
pub use executor::{Command, Executor, Resources};
pub use group::Group;
pub use mc2::Mc2;
pub use message::TransferOptions;
pub use staged::StagedAllToAll;
