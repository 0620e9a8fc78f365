//! What the ranks of one communicator share on the host.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use crate::error::require;
use crate::ledger::Ledger;
use crate::link::Endpoint;
use crate::rank::Rank;
use crate::sync::{Lock, Monitor};
use crate::{Device, Diagnosis, Error, Options, Result, Wait};

pub struct World {
    endpoints: Vec<Endpoint>,
    pub ranks: OnceLock<Vec<Weak<Rank>>>,
    pub state: Monitor<State>,
    /// Held while the ranks' queues are read, so that one failure gets one diagnosis.
    pub inquiry: Lock<()>,
    pub splits: Lock<crate::split::Splits>,
    pub smallest_staging: u64,
}

#[derive(Default)]
pub struct State {
    pub ledger: Ledger,
    failure: Option<Arc<Diagnosis>>,
    /// By rank: whether its `Communicator` has been dropped.
    pub left: Vec<bool>,
    /// The ranks whose host thread is waiting for another rank's call.
    pub host_waits: HashMap<u32, Wait>,
    /// Arrivals at all barriers so far.
    arrivals: u64,
    /// When a long wait is next examined for a hang.
    pub next_inquiry: Duration,
}

impl State {
    pub fn ensure_healthy(&self) -> Result {
        self.failure.clone().map_or(Ok(()), |diagnosis| Err(Error::Failed(diagnosis)))
    }
}

impl World {
    pub fn new(members: &[(Device, Options)]) -> Result<Self> {
        let devices: Vec<&Device> = members.iter().map(|(device, _)| device).collect();
        let Some(first) = devices.first() else {
            return Err(Error::Invalid("a communicator needs at least one rank".into()));
        };
        for (rank, (device, options)) in members.iter().enumerate() {
            require!(
                device.shares_runtime(first),
                "the devices of ranks 0 and {rank} belong to different runtimes"
            );
            require!(options.staging_bytes > 0, "rank {rank} has a staging buffer of 0 bytes");
            if let Some(other) = devices[..rank].iter().position(|other| other.id() == device.id())
            {
                return Err(Error::Invalid(format!(
                    "ranks {other} and {rank} are both on device {}",
                    device.ordinal()
                )));
            }
        }
        let endpoints =
            members.iter().map(|(device, options)| Endpoint::new(device, &devices, options));
        Ok(Self {
            endpoints: endpoints.collect::<Result<_>>()?,
            splits: Lock::new(first.runtime(), Default::default()),
            smallest_staging: members
                .iter()
                .map(|(_, options)| options.staging_bytes)
                .min()
                .unwrap_or(0),
            ranks: OnceLock::new(),
            state: Monitor::new(
                first.runtime(),
                State { left: vec![false; members.len()], ..State::default() },
            ),
            inquiry: Lock::new(first.runtime(), ()),
        })
    }

    pub fn size(&self) -> u32 {
        self.endpoints.len() as u32
    }

    pub fn endpoint(&self, rank: u32) -> &Endpoint {
        &self.endpoints[rank as usize]
    }

    /// A rank that still exists.
    pub fn rank(&self, rank: u32) -> Option<Arc<Rank>> {
        self.ranks.get()?[rank as usize].upgrade()
    }

    pub fn ensure_healthy(&self) -> Result {
        self.state.with(|state| state.ensure_healthy())
    }

    /// Fails every rank, and gives the first failure.
    pub fn fail(&self, diagnosis: Diagnosis) -> Error {
        Error::Failed(
            self.state
                .update(|state| state.failure.get_or_insert_with(|| Arc::new(diagnosis)).clone()),
        )
    }

    /// Blocks until every rank has come here; the last one runs `last` first. `false` if a rank
    /// has left, or `limit` has run out.
    pub fn barrier(&self, limit: Option<Duration>, last: impl FnOnce(&mut State)) -> Result<bool> {
        let size = u64::from(self.size());
        let everyone = self.state.update(|state| {
            state.arrivals += 1;
            if state.arrivals.is_multiple_of(size) {
                last(state);
            }
            state.arrivals.next_multiple_of(size)
        });
        let ended = self.state.wait_for(limit, |state| match state.ensure_healthy() {
            Ok(()) if state.arrivals >= everyone => Some(Ok(true)),
            Ok(()) => state.left.contains(&true).then_some(Ok(false)),
            Err(error) => Some(Err(error)),
        });
        ended.unwrap_or(Ok(false))
    }
}
