//! A rank's handle on a group of devices.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use crate::diagnosis;
use crate::rank::Rank;
use crate::runtime::Runtime;
use crate::state::Event;
use crate::sync::{Monitor, Participant};
use crate::world::{Member, World, require_size};
use crate::{Device, Error, Kernel, KernelLog, LinkType, Options, Result, Threads};
use aicpu_runtime::require;

/// One rank of a group of devices that exchange data.
///
/// Operations only queue work on a [`Stream`](crate::Stream), and run in the order of the calls
/// whichever streams they are on. If one fails on any rank, the communicator has failed for good
/// on all of them, and every later call gives the same [`Diagnosis`](crate::Diagnosis).
///
#[doc = example!(4 ranks)]
/// let data = device.upload(&[comm.rank(), 10])?;
/// comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
/// stream.synchronize()?;
/// assert_eq!(data.to_vec()?, [0 + 1 + 2 + 3, 40]);
#[doc = example!(end)]
pub struct Communicator {
    pub(crate) rank: Arc<Rank>,
}

impl Communicator {
    /// Every rank of a communicator over devices `0..ranks`. See [`run_ranks`].
    pub fn create(
        runtime: &Runtime,
        ranks: u32,
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Vec<Self>> {
        require_size(ranks as usize)?;
        let members =
            (0..ranks).map(|ordinal| Ok((Device::open(runtime, ordinal)?, options.clone())));
        Self::create_on(&members.collect::<Result<Vec<_>>>()?, kernel)
    }

    /// Every rank of a communicator, each on its own device and with its own options.
    pub fn create_on(members: &[(Device, Options)], kernel: &Kernel) -> Result<Vec<Self>> {
        require_size(members.len())?;
        let here = (0..).zip(members).map(|(rank, (device, options))| (rank, device, options));
        let here = Vec::from_iter(here);
        require!(!here.is_empty(), "a communicator needs at least one rank");
        for (rank, device, _) in &here {
            require!(
                device.shares_runtime(here[0].1),
                "the devices of ranks 0 and {rank} belong to different runtimes"
            );
        }
        let described = members.iter().map(|(device, options)| Member::new(device, options));
        let world = Arc::new(World::new(described.collect::<Result<_>>()?, &here, None)?);
        let ranks = (0..)
            .zip(members)
            .map(|(number, (_, options))| Rank::new(&world, number, kernel, options));
        let ranks = ranks.collect::<Result<Vec<_>>>()?;
        world.ranks.get_or_init(|| ranks.iter().map(Arc::downgrade).collect());
        Ok(ranks.into_iter().map(|rank| Self { rank }).collect())
    }

    /// This rank, from 0.
    pub fn rank(&self) -> u32 {
        self.rank.number()
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> u32 {
        self.rank.world.size()
    }

    /// This rank's device.
    pub fn device(&self) -> &Device {
        self.rank.device()
    }

    /// What joins this rank to `peer`.
    pub fn link(&self, peer: u32) -> Result<LinkType> {
        self.rank.require_peer("peer", peer)?;
        Ok(self.rank.world.endpoint(self.rank()).links[peer as usize])
    }

    /// This rank's threads.
    pub fn threads(&self) -> Threads<'_> {
        Threads::new(&self.rank)
    }

    /// The error that the next operation would get: the communicator's failure, as far as any
    /// rank has noticed it, or this rank's suspension.
    pub fn status(&self) -> Result {
        self.rank.ensure_ready()
    }

    /// What the kernel has logged since the last call, as of the last wait for a stream.
    pub fn take_logs(&self) -> Vec<KernelLog> {
        self.rank.context.take_logs()
    }

    /// Stops this rank's work and fails the communicator, telling the other ranks `reason`.
    pub fn abort(&self, reason: impl Display) {
        self.rank.fail(diagnosis::explain_crash(&self.rank, &reason));
    }

    /// Discards this rank's queued work, and refuses more until [`resume`](Self::resume).
    pub fn suspend(&self) {
        self.rank.suspend();
    }

    /// Clears the notifies and renews the queues. It blocks until every rank has suspended and
    /// called this. Thread handles stay valid; the kernel's task cache is emptied.
    pub fn resume(&self) -> Result {
        self.rank.resume()
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let _ = self.rank.world.announce(self.rank(), Event::Leave);
        crate::split::drop_unclaimed(&self.rank.world);
        // A host thread's stream holds the rank that holds it, for as long as it has work.
        self.rank.drain_host_threads();
        crate::job::leave(&self.rank);
    }
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {} on {:?}", self.rank(), self.ranks(), self.device())
    }
}

/// Runs `body` for each rank on an OS thread of its own, and gives the results in rank order, or
/// the earliest error. A rank that fails or panics aborts the communicator, so no other hangs.
///
/// Work that fails while its stream is being dropped counts as an error too.
///
/// The virtual NPU knows these threads, and skips ahead in time whenever all of them wait.
pub fn run_ranks<T: Send, E: Display + From<Error> + Send>(
    ranks: Vec<Communicator>,
    body: impl Fn(&Communicator) -> std::result::Result<T, E> + Sync,
) -> std::result::Result<Vec<T>, E> {
    let Some(runtime) = ranks.first().map(|rank| rank.device().runtime().clone()) else {
        return Ok(Vec::new());
    };
    let count = ranks.len();
    let outcomes = Monitor::new(&runtime, Vec::new());
    let finished = Monitor::new(&runtime, 0);
    let run = |index: usize, comm: Communicator| {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            let result = body(&comm).inspect(|_| comm.rank.drain_host_threads());
            let unheard = comm.rank.take_unheard();
            result.and_then(|value| unheard.map_or(Ok(value), |error| Err(error.into())))
        }));
        let reason = match &outcome {
            Ok(result) => result.as_ref().err().map(E::to_string),
            Err(_) => Some("its thread panicked".into()),
        };
        outcomes.with(|outcomes| outcomes.push((index, outcome)));
        reason.inspect(|reason| comm.abort(reason));
        drop(comm);
        finished.update(|finished| *finished += 1);
    };
    // All are enrolled before any starts, or the clock could jump past a rank that is yet to come.
    let participants = Vec::from_iter(ranks.iter().map(|_| Participant::enrol(&runtime)));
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
    Ok(results
        .collect::<std::result::Result<std::collections::BTreeMap<_, _>, E>>()?
        .into_values()
        .collect())
}
