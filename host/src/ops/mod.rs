//! The operations of a communicator. Each checks its arguments and fills one launch block.
//!
//! Lowest first:
//! - `blocks` has the buffer arguments and their checks.
//! - `message` is Send and Recv, `executor` describes them, and `group` runs many at once.
//! - `plan` plans a collective, `collective_request` launches it, and `collective` has the calls.
//! - `experts` is dispatch and combine, and `window` is memory that peers access directly.
//! - `mc2` is communication that a compute kernel paces, and `call` launches a user's kernel.
//! - `staged` is an all-to-all with no kernel, and `probe` serves `aicpu doctor`.

mod blocks;
mod call;
mod collective;
mod collective_request;
mod executor;
mod experts;
mod group;
mod mc2;
mod message;
mod plan;
mod probe;
mod staged;
mod window;

pub use blocks::Blocks;
pub use call::KernelCall;
pub use executor::{Command, Executor, Resources};
pub use experts::Moe;
pub use group::Group;
pub use mc2::{Mc2, Mc2Client, Mc2Context, Mc2Handle, Mc2Server};
pub use message::TransferOptions;
pub use staged::StagedAllToAll;
pub use window::Window;
