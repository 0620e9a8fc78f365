//! The host side of `aicpu`: it loads the kernel, creates threads, connects ranks, launches
//! operations and waits for them, on any [`Runtime`].
//!
//! Programs use it through the `aicpu` crate, which adds the kernel and the virtual NPU.

#[macro_use]
mod examples;

mod buffer;
mod communicator;
mod context;
#[doc(hidden)]
pub mod custom;
mod device;
mod diagnosis;
#[doc(hidden)]
pub mod foreign;
mod issue;
mod job;
mod kernel;
mod layout;
mod ledger;
mod link;
mod log;
mod notify;
mod ops;
mod options;
mod rank;
mod rank_table;
mod recovery;
mod registered;
#[doc(hidden)]
pub mod runtime;
mod sharing;
mod split;
mod state;
mod stream;
mod sync;
mod thread;
mod world;

pub use aicpu_runtime::{
    Cause, CauseKind, Diagnosis, Error, Figures, Kernel, KernelLog, LoadMode, RankTableFault,
    Result, Runtime, RuntimeError, Soc, Wait,
};
pub use aicpu_shared::{
    Algorithm, Arguments, Collective, DataType, Element, Fault, LaunchMode, LinkType, NotifyIndex,
    Protocol, ReduceOp, ThreadId, Timeout,
};
pub use buffer::Buffer;
pub use communicator::{Communicator, run_ranks};
pub use device::Device;
pub use half::{bf16, f16};
pub use issue::{LaunchContext, LoaderTask, TaskInfo, TaskKind, TaskLoader};
pub use job::{Join, RootInfo};
pub use layout::Layout;
pub use notify::CountNotify;
pub use ops::{
    Blocks, Command, Executor, Group, KernelCall, Mc2, Resources, StagedAllToAll, TransferOptions,
};
pub use options::Options;
pub use rank_table::RankTable;
pub use stream::Stream;
pub use thread::{Engine, StreamType, Threads};

/// Gives handles a `Debug` that shows their name, since their state is the device's.
macro_rules! debug_by_name {
    ($($name:ident $(<$($parameter:tt),*>)?),*) => {$(
        impl $(<$($parameter),*>)? std::fmt::Debug for $name $(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
debug_by_name!(Stream, Group<'a>, KernelCall<'a, A>, LaunchContext<'a>, Mc2<'a>);
debug_by_name!(StagedAllToAll<'a>, TaskLoader<'a>, Threads<'a>);
