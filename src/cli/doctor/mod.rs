//! `aicpu doctor`: what a machine lacks, and what its devices really do.

mod arithmetic;
mod child;
mod inject;
mod ladder;
mod needs;
mod probes;
mod questions;
mod report;

use std::path::PathBuf;
use std::time::Duration;

use aicpu::{LoadMode, Soc};

use self::ladder::{Rung, Status};
use self::report::Report;
use crate::machine::Backend;
use crate::outcome::{Failure, Outcome};
use crate::values;

#[derive(clap::Args, Clone)]
pub struct Arguments {
    /// Also run the probes: on real devices through CANN, or on the virtual NPU
    #[arg(long, value_enum, ignore_case = true)]
    backend: Option<Backend>,
    /// The virtual NPU's chip: a2, a3 or a5 [default: a3]
    #[arg(long, value_parser = values::soc, requires = "backend")]
    soc: Option<Soc>,
    /// The time after which a probe's process is killed
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, default_value = "180")]
    limit: Duration,
    /// PROBE:FAULT, to see a probe fail on the virtual NPU
    #[arg(long, hide = true, requires = "backend")]
    inject: Vec<inject::Injection>,
    /// Be the process of this probe
    #[arg(long, hide = true, value_enum, requires_all = ["backend", "journal"])]
    child: Option<Rung>,
    /// Where that process writes what it sees
    #[arg(long, hide = true, requires = "child")]
    journal: Option<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let for_sim = arguments.soc.map(|_| "--soc").or(arguments.inject.first().map(|_| "--inject"));
    if let (Some(Backend::Cann), Some(flag)) = (arguments.backend, for_sim) {
        return Err(Failure::refused(format!(
            "{flag} is for the virtual NPU, not for --backend cann"
        )));
    }
    if arguments.limit.is_zero() {
        return Err(Failure::refused("--limit must be more than 0 seconds"));
    }
    if let (Some(rung), Some(journal)) = (arguments.child, &arguments.journal) {
        return child::serve(arguments, rung, journal);
    }

    let alone = |backend, rung| {
        let plain = Arguments {
            backend: Some(backend),
            soc: None,
            inject: Vec::new(),
            ..arguments.clone()
        };
        child::run(&plain, rung)
    };
    let (sim, cann) = (alone(Backend::Sim, Rung::Sqe), alone(Backend::Cann, Rung::Runtime));
    let probes = arguments.backend.map(|_| ladder::climb(|rung| child::run(arguments, rung)));
    let failure = match &probes {
        Some(probes) => {
            let failed = probes.iter().filter(|probe| probe.status == Status::Failed);
            // A device may well refuse the unproven modes.
            let failed = failed.filter(|probe| probe.name.load_mode() == LoadMode::Installed);
            let names = Vec::from_iter(failed.map(|probe| probe.name.to_string()));
            (!names.is_empty()).then(|| format!("failed probes: {}", names.join(", ")))
        }
        None => sim.reason.as_ref().map(|why| format!("the virtual NPU does not run here: {why}")),
    };
    Report::new(needs::survey(&sim, &cann), probes).finish(failure)
}
