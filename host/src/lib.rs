//! The host side of `aicpu`: it loads the kernel, creates threads, connects ranks, launches
//! operations and waits for them, on any [`Runtime`].
//!
//! Programs use it through the `aicpu` crate, which adds the kernel and the virtual NPU.
//!
//! The source has these parts, and each uses only those above it in the table.
//!
//! | Part | Job |
//! |---|---|
//! | `options` | a rank's settings |
//! | `device` | one device's buffers, notifies, streams and loaded kernels, and the watchdog |
//! | `control` | the kernel's state on a device, and the launches that set it up |
//! | `transport` | how channels and memory reach a peer |
//! | `diagnosis` | from snapshots of the ranks' queues to the cause of a failure |
//! | `job` | the rendezvous, rank tables, and the state that all ranks share |
//! | `planner` | the choice of a collective's algorithm, and what that needs |
//! | `comm` | communicators, the launch of an operation, and failure handling |
//! | `tasks` | tasks that the host queues itself |
//! | `ops` | Send and Recv, the collectives, dispatch and combine, MC2, windows, and calls of a user's kernel |
//! | `interop` | resources that others own, and what the C libraries need |

#[macro_use]
mod examples;

mod comm;
mod control;
mod device;
mod diagnosis;
#[allow(unsafe_code)]
mod interop;
mod job;
mod ops;
mod options;
mod planner;
#[doc(hidden)]
pub mod runtime;
mod tasks;
mod transport;

use aicpu_runtime::require;
pub use aicpu_runtime::{
    Cause, CauseKind, Diagnosis, Error, Figures, Kernel, KernelLog, LoadMode, RankTableFault,
    Result, Runtime, RuntimeError, Soc, Wait,
};
pub use aicpu_shared::{
    Algorithm, Arguments, Collective, DataType, Element, Fault, LaunchMode, LinkType, NotifyIndex,
    Protocol, ReduceOp, ThreadId, Timeout,
};
pub use comm::{Communicator, Threads, run_ranks};
pub use control::{Engine, StreamType};
pub use device::{Buffer, Core, CountNotify, Device, Stream, TaskInfo, TaskKind};
pub use half::{bf16, f16};
#[doc(hidden)]
pub use interop::{custom, foreign};
pub use job::{Join, Layout, RankTable, RootInfo};
pub use ops::{
    Blocks, Command, Executor, Group, KernelCall, Mc2, Mc2Client, Mc2Context, Mc2Handle, Mc2Server,
    Moe, Resources, StagedAllToAll, TransferOptions, Window,
};
pub use options::{Options, Transport};
pub use tasks::{LaunchContext, LoaderTask, TaskLoader};

/// Implements `Debug` with only the type's name, for handles whose state is on the device.
macro_rules! debug_by_name {
    ($($name:ident $(<$($parameter:tt),*>)?),*) => {$(
        impl $(<$($parameter),*>)? std::fmt::Debug for $name $(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
debug_by_name!(Core, Stream, Group<'a>, KernelCall<'a, A>, LaunchContext<'a>, Mc2<'a>);
debug_by_name!(Mc2Client<'a>, Mc2Server<'a>, Window<'a, T>);
debug_by_name!(StagedAllToAll<'a>, TaskLoader<'a>, Threads<'a>);
