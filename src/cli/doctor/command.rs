//! The flags of `aicpu doctor`, and its steps.

use std::path::PathBuf;

use aicpu::LoadMode;

use super::child::{self, ProbeFlags};
use super::order::{self, ProbeName, Status};
use super::report::Report;
use super::requirements;
use crate::machine::Backend;
use crate::outcome::{Failure, Outcome};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flags: ProbeFlags,
    /// Run only this probe, as the child process of another `aicpu doctor`
    #[arg(long, hide = true, value_enum, requires_all = ["backend", "journal"])]
    child: Option<ProbeName>,
    /// The file in which that child process records its observations
    #[arg(long, hide = true, requires = "child")]
    journal: Option<PathBuf>,
}

pub fn run(Arguments { flags, child, journal }: &Arguments) -> Outcome {
    let sim_only = [(flags.soc.is_some(), "--soc"), (!flags.inject.is_empty(), "--inject")];
    flags.backend.map_or(Ok(()), |backend| backend.refuse_sim_flags(&sim_only))?;
    if flags.limit.is_zero() {
        return Err(Failure::refused("--limit must be more than 0 seconds"));
    }
    if let (Some(probe), Some(journal)) = (child, journal) {
        return child::run_here(flags, *probe, journal);
    }

    // These two always run: they show whether the virtual NPU works, and whether CANN loads.
    let plain = |backend| ProbeFlags { backend, soc: None, inject: Vec::new(), limit: flags.limit };
    let sim = child::spawn(&plain(Some(Backend::Sim)), ProbeName::Sqe);
    let cann = child::spawn(&plain(Some(Backend::Cann)), ProbeName::Runtime);
    let probes = flags.backend.map(|_| order::run_in_order(|probe| child::spawn(flags, probe)));
    let failure = match &probes {
        Some(probes) => {
            let failed = probes.iter().filter(|probe| probe.status == Status::Failed);
            // A device may refuse the unproven load modes, and that does not fail the command.
            let failed = failed.filter(|probe| probe.name.load_mode() == LoadMode::Installed);
            let names = Vec::from_iter(failed.map(|probe| probe.name.to_string()));
            (!names.is_empty()).then(|| format!("failed probes: {}", names.join(", ")))
        }
        None => sim.reason.as_ref().map(|why| format!("the virtual NPU does not run here: {why}")),
    };
    Report::new(requirements::survey(&sim, &cann), probes).finish(failure)
}
