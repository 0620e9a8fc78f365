//! The user's operator: the entry point that `--kernel` looks for, and how it is launched.

use std::path::Path;

use aicpu::{
    Arguments, Buffer, Collective, Communicator, DataType, Error, Kernel, ReduceOp, Stream,
};
use aicpu_shared::control::OPERATOR_THREADS;

use super::project::{self, Resources};
use crate::outcome::Failure;

/// The fields of every operator's entry point, as an error shows them.
const FIELDS: &str = "        pub input: Buffer<'a, u8>,
        pub output: Buffer<'a, u8>,
        pub data_type: DataType,
        pub op: ReduceOp,
        pub root: u32,";

/// One rank's arguments.
pub struct Call<'a> {
    pub input: &'a Buffer<u8>,
    pub output: &'a Buffer<u8>,
    pub data_type: DataType,
    pub op: ReduceOp,
    pub root: u32,
}

/// The host's side of an entry point.
#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    symbol: &'static str,
    /// Identifies the struct's name and fields.
    stamp: u64,
    launch: fn(&UserOperator, &Communicator, Call, &Stream) -> aicpu::Result,
}

/// Declares the same struct as the user's kernel does, and describes it.
macro_rules! entry {
    ($name:ident) => {{
        aicpu_kernel::entry! {
            struct $name<'a> {
                input: aicpu_kernel::Buffer<'a, u8>,
                output: aicpu_kernel::Buffer<'a, u8>,
                data_type: DataType,
                op: ReduceOp,
                root: u32,
            } => runs_only_in_the_users_kernel
        }
        Entry {
            name: $name::NAME,
            symbol: $name::ENTRY,
            stamp: $name::STAMP.0,
            launch: |user, comm, Call { input, output, data_type, op, root }, stream| {
                let args = $name { input: input.arg(), output: output.arg(), data_type, op, root };
                user.launch(comm, args, stream)
            },
        }
    }};
}

fn runs_only_in_the_users_kernel<A>(_: &aicpu_kernel::Launch, _: &A) -> aicpu_kernel::Result {
    Ok(())
}

impl Entry {
    fn of(collective: Option<Collective>) -> Self {
        match collective {
            None => entry!(Send),
            Some(Collective::AllReduce) => entry!(AllReduce),
            Some(Collective::Reduce) => entry!(Reduce),
            Some(Collective::ReduceScatter) => entry!(ReduceScatter),
            Some(Collective::AllGather) => entry!(AllGather),
            Some(Collective::Broadcast) => entry!(Broadcast),
            Some(Collective::Scatter) => entry!(Scatter),
            Some(Collective::AllToAll) => entry!(AllToAll),
            Some(other) => unreachable!("--kernel refuses {other}"),
        }
    }

    /// What the user's kernel must have.
    fn declaration(&self) -> String {
        let name = self.name;
        format!(
            "aicpu_kernel::entry! {{\n    pub struct {name}<'a> {{\n{FIELDS}\n    }} => your_function\n}}"
        )
    }
}

#[derive(Clone)]
pub struct UserOperator {
    kernel: Kernel,
    resources: Resources,
    entry: Entry,
    is_send: bool,
}

impl UserOperator {
    /// Builds the project in `folder`, and finds its operator for `collective`, or without one for
    /// `send`.
    pub fn build(folder: &Path, collective: Option<Collective>) -> Result<Self, Failure> {
        let ((kernel, resources), entry) = (project::build(folder)?, Entry::of(collective));
        if !kernel.exports(entry.symbol) {
            let (folder, name, declaration) = (folder.display(), entry.name, entry.declaration());
            return Err(Failure::refused(format!(
                "the kernel of {folder} has no entry point {name}. Declare it like this:\n{declaration}"
            )));
        }
        Ok(Self { kernel, resources, entry, is_send: collective.is_none() })
    }

    pub fn kernel(&self) -> Kernel {
        self.kernel.clone()
    }

    /// Queues this rank's part on `stream`.
    pub fn queue(&self, comm: &Communicator, call: Call, stream: &Stream) -> aicpu::Result {
        (self.entry.launch)(self, comm, call, stream)
    }

    fn launch(&self, comm: &Communicator, args: impl Arguments, stream: &Stream) -> aicpu::Result {
        let (rank, Resources { helpers, notifies, channel_notifies, scratch }) =
            (comm.rank(), self.resources);
        let peers = (0..comm.ranks()).filter(|&peer| peer != rank);
        let helpers = helpers.unwrap_or(peers.clone().count().min(OPERATOR_THREADS - 1));
        let call = comm.call(args).collective().peers(peers).helpers(helpers);
        let call = call.notifies(notifies).channel_notifies(channel_notifies).scratch(scratch);
        let other_end = (self.is_send && rank < 2).then(|| 1 - rank);
        call.messages(other_end).launch(stream)
    }

    /// Recognises the kernel's refusal of our arguments, which says only that their stamp differs.
    pub fn explain(&self, error: &Error) -> Option<Failure> {
        let Entry { name, stamp, .. } = self.entry;
        error.diagnosis()?.cause.message.contains(&format!("{stamp:#018x}")).then(|| {
            Failure::refused(format!(
                "the fields of {name} must have these names and types, in this order:\n{}",
                self.entry.declaration()
            ))
        })
    }
}

/// Takes the built-in operator's result, to show beside the user's. Its failure is only a warning,
/// since it may need more than the user's does, such as a larger staging buffer.
pub fn beside<T>(builtin: Result<T, Failure>) -> Option<T> {
    let warn = |failure: &Failure| say!("the built-in operator failed: {}", failure.message());
    builtin.inspect_err(warn).ok()
}
