//! The host side of `aicpu`: it loads the kernel, creates threads, connects ranks, launches
//! operations and waits for them, on any [`runtime::Runtime`].
//!
//! Programs use it through the `aicpu` crate, which adds the kernel and the virtual NPU.

mod buffer;
#[allow(unsafe_code)]
mod cann;
mod communicator;
mod context;
#[doc(hidden)]
pub mod custom;
mod device;
mod diagnosis;
mod error;
mod figures;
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
pub mod runtime;
mod sharing;
mod split;
mod state;
mod stream;
mod sync;
mod thread;
mod world;

pub use aicpu_shared::arguments::Arguments;
pub use aicpu_shared::control::ThreadId;
pub use aicpu_shared::operator::Protocol;
pub use aicpu_shared::{
    Algorithm, Collective, DataType, Element, Fault, LinkType, ReduceOp, Timeout,
};
pub use buffer::Buffer;
pub use cann::{Cann, LoadMode};
pub use communicator::{Communicator, run_ranks};
pub use device::{Device, Soc};
pub use diagnosis::{Cause, CauseKind, Diagnosis, Wait};
pub use error::{Error, Result};
pub use figures::Figures;
pub use half::{bf16, f16};
pub use issue::{LaunchContext, LaunchMode, LoaderTask, TaskInfo, TaskKind, TaskLoader};
pub use job::{Join, RootInfo};
pub use kernel::Kernel;
pub use layout::Layout;
pub use log::KernelLog;
pub use notify::CountNotify;
pub use ops::{
    Blocks, Command, Executor, Group, KernelCall, Mc2, Resources, StagedAllToAll, TransferOptions,
};
pub use options::Options;
pub use rank_table::RankTable;
pub use stream::Stream;
pub use thread::{Engine, NotifyIndex, StreamType, Threads};
