//! The flags that `run` and `bench` share.

use std::path::PathBuf;

use aicpu::{Algorithm, DataType, Protocol, ReduceOp};
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::user::UserOperator;
use super::{Operation, Workload};
use crate::machine::MachineFlags;
use crate::outcome::Failure;

#[derive(clap::Args)]
pub struct WorkloadFlags {
    #[arg(value_enum, ignore_case = true, value_name = "OP")]
    pub operation: Operation,
    /// Move the data through the staging buffer (opbase), or between registered buffers (offload)
    #[arg(long, value_enum, ignore_case = true, default_value_t = Mode::Opbase)]
    mode: Mode,
    #[arg(long, value_name = "NAME", help = algorithm_help())]
    algorithm: Option<String>,
    /// Run the operator for OP of this project, as `aicpu new` makes it, and show the built-in one's
    /// time beside it
    #[arg(long, value_name = "PATH", conflicts_with = "algorithm")]
    kernel: Option<PathBuf>,
    /// Move no data, and prove the result by tracking where each byte range comes from
    #[arg(long)]
    pub symbolic: bool,
    #[command(flatten)]
    pub machine: MachineFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Mode {
    Opbase,
    Offload,
}

impl WorkloadFlags {
    /// Builds a workload of size 0 from these flags and from those that the commands spell
    /// differently.
    pub fn build(
        &self,
        ranks: u32,
        data_type: DataType,
        op: ReduceOp,
        root: u32,
    ) -> Result<Workload> {
        let Self { operation, symbolic, .. } = *self;
        let (protocol, algorithm) = self.protocol_and_algorithm()?;
        let (repeats, step_size, bytes) = (1, 1, 0);
        Ok(Workload {
            operation,
            ranks,
            data_type,
            op,
            root,
            protocol,
            algorithm,
            repeats,
            step_size,
            layer: None,
            bytes,
            symbolic,
            user: None,
        })
    }

    /// Builds the operator of `--kernel`. That takes a while, so check the other flags first.
    pub fn user_operator(&self) -> Result<Option<UserOperator>, Failure> {
        let Some(folder) = &self.kernel else { return Ok(None) };
        self.machine.backend.refuse_sim_flags(&[(true, "--kernel")])?;
        let refuse = |reason| Err(Failure::refused(format!("--kernel {reason}")));
        match self.operation {
            Operation::Mc2 => refuse("cannot run mc2, which the host paces"),
            Operation::Barrier => refuse("cannot run barrier, which has no result to verify"),
            Operation::Dispatch | Operation::Combine => refuse("cannot run dispatch or combine"),
            _ if self.mode == Mode::Offload => {
                refuse("has no --mode offload: only a built-in operator gets its peers' buffers")
            }
            operation => UserOperator::build(folder, operation.collective()).map(Some),
        }
    }

    /// Interprets `--mode` and `--algorithm`. Hyphens in an algorithm's name are optional.
    fn protocol_and_algorithm(&self) -> Result<(Protocol, Option<Algorithm>)> {
        let Self { operation, mode, .. } = *self;
        let protocol = if mode == Mode::Offload { Protocol::Offload } else { Protocol::OpBase };
        let Some(name) = &self.algorithm else { return Ok((protocol, None)) };
        let bare = name.replace(['-', '_'], "");
        let is = |known: &str| known.replace('-', "").eq_ignore_ascii_case(&bare);
        if operation == Operation::Send {
            let allowed = is("pipelined") && mode == Mode::Opbase;
            ensure!(allowed, "the only --algorithm of send is pipelined, with --mode opbase");
            return Ok((Protocol::Pipelined, None));
        }
        let no_choice = || format!("{operation} has no choice of --algorithm");
        let known = operation.collective().with_context(no_choice)?.algorithms();
        let found = known.iter().copied().find(|algorithm| is(algorithm.name()));
        ensure!(found.is_some(), "{operation} has no algorithm {name:?}, only {}", names(known));
        Ok((protocol, found))
    }
}

fn algorithm_help() -> String {
    format!("One of {}; for send, pipelined [default: automatic]", names(Algorithm::ALL))
}

fn names(algorithms: &[Algorithm]) -> String {
    Vec::from_iter(algorithms.iter().map(|algorithm| algorithm.name())).join(", ")
}
