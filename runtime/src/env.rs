//! Reading environment variables, including those that a job launcher sets.

use crate::{Error, Result};

/// Each launcher's variables for the rank, the number of ranks and the local rank. When launchers
/// are nested, as with `torchrun` under `srun`, the inner one comes first.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"],
];

/// Parses a variable, or returns `None` if it is unset or empty. An error says what was `expected`.
pub fn variable<T>(
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else {
        return Ok(None);
    };
    let parsed = value.to_str().and_then(|text| parse(text.trim()));
    parsed
        .map(Some)
        .ok_or_else(|| Error::Invalid(format!("{name} is {value:?}, but must be {expected}")))
}

/// Returns the rank, the number of ranks and the local rank that `torchrun`, `mpirun` or `srun` set.
pub fn launcher_ranks() -> Result<[u32; 3]> {
    let number = |name| variable(name, "a whole number", |text| text.parse::<u32>().ok());
    for [rank, ranks, local_rank] in LAUNCHERS {
        if let (Some(rank), Some(ranks)) = (number(rank)?, number(ranks)?) {
            return Ok([rank, ranks, number(local_rank)?.unwrap_or(rank)]);
        }
    }
    let advice = "start this with mpirun or torchrun, or set RANK and WORLD_SIZE";
    Err(Error::Invalid(format!("no rank is in the environment: {advice}")))
}
