//! Runs every rank of a communicator on an OS thread of its own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use super::Communicator;
use crate::Error;
use crate::device::{Monitor, Watchdog};

/// Runs `body` for each rank on an OS thread of its own, and returns the results in rank order, or
/// the earliest error. A rank that fails or panics aborts the communicator, so that no other rank
/// hangs.
///
/// Work that fails while its stream is being dropped counts as an error too.
///
/// The virtual NPU knows these threads, and skips ahead in time whenever all of them wait.
pub fn run_ranks<T: Send, E: Display + From<Error> + Send>(
    ranks: Vec<Communicator>,
    body: impl Fn(&Communicator) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let Some(runtime) = ranks.first().map(|rank| rank.device().runtime().clone()) else {
        return Ok(Vec::new());
    };
    let count = ranks.len();
    let outcomes = Monitor::new(&runtime, Vec::new());
    let finished = Monitor::new(&runtime, 0);
    let (watchdog, participants) = Watchdog::with_participants(&runtime, count)?;
    let run = |index: usize, comm: Communicator| {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let result = body(&comm).inspect(|_| comm.rank.drain_host_threads());
            let deferred = comm.rank.take_deferred_failure();
            result.and_then(|value| deferred.map_or(Ok(value), |error| Err(error.into())))
        }));
        let reason = match &outcome {
            Ok(result) => result.as_ref().err().map(E::to_string),
            Err(_) => Some("its thread panicked".into()),
        };
        outcomes.with(|outcomes| outcomes.push((index, outcome)));
        reason.inspect(|reason| comm.abort(reason));
        drop(comm);
        // The watchdog's timer must not make the clock jump once the last rank has gone.
        finished.update(|finished| {
            *finished += 1;
            if *finished == count {
                watchdog.stop();
            }
        });
    };
    std::thread::scope(|scope| {
        for (index, (comm, participant)) in ranks.into_iter().zip(participants).enumerate() {
            let thread = std::thread::Builder::new().name(format!("rank {}", comm.rank()));
            thread
                .spawn_scoped(scope, move || participant.run(|| run(index, comm)))
                .expect("the system starts a thread");
        }
        finished.wait(|finished| (*finished == count).then_some(()));
    });

    let results = outcomes.with(std::mem::take).into_iter().map(|(index, outcome)| {
        (index, outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
    });
    let results = Vec::from_iter(results).into_iter().map(|(index, result)| Ok((index, result?)));
    Ok(results.collect::<Result<BTreeMap<_, _>, E>>()?.into_values().collect())
}
