//! The ranks of one communicator, as one process knows them.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::job::{Question, Session};
use crate::link::Endpoint;
use crate::rank::Rank;
use crate::runtime::{DeviceId, PhysicalId, Pod, ProcessId, Runtime};
use crate::state::{Event, Receipt, State};
use crate::sync::{Lock, Monitor};
use crate::{Device, Diagnosis, Error, Figures, Layout, LinkType, Options, Result};
use aicpu_runtime::require;

/// The most ranks in a communicator.
pub const MAX_RANKS: u32 = 1024;

pub fn require_size(ranks: usize) -> Result {
    require!(
        ranks <= MAX_RANKS as usize,
        "a communicator cannot have {ranks} ranks: the limit is {MAX_RANKS}"
    );
    Ok(())
}

/// Either every rank is here, or one is and a session leads to the others.
pub struct World {
    members: Vec<Member>,
    endpoints: Vec<Option<Endpoint>>,
    pub session: Option<Session>,
    pub runtime: Runtime,
    pub ranks: OnceLock<Vec<Weak<Rank>>>,
    pub state: Monitor<State>,
    /// Held while the ranks' queues are read, so that one failure gets one diagnosis.
    pub inquiry: Lock<()>,
    pub splits: Lock<crate::split::Splits>,
    pub smallest_staging: u64,
    pub layout: Layout,
    /// The same on every rank.
    pub figures: Figures,
}

/// What never changes about a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub machine: u64,
    pub pod: Option<Pod>,
    figures: Option<Figures>,
    pub process: ProcessId,
    /// As its own process numbers it.
    pub device: DeviceId,
    pub physical_id: PhysicalId,
    pub staging_bytes: u64,
}

impl Member {
    pub fn new(device: &Device, options: &Options) -> Result<Self> {
        Ok(Self {
            machine: device.info().machine,
            pod: device.info().pod,
            figures: device.info().figures,
            process: device.call(|runtime, id| runtime.process_id(id))?,
            device: device.id(),
            physical_id: device.physical_id(),
            staging_bytes: options.staging_bytes,
        })
    }

    pub fn shares_process(&self, other: &Self) -> bool {
        (self.machine, self.process) == (other.machine, other.process)
    }
}

impl World {
    /// `here` has the number, device and options of each rank of this process; at least one.
    pub fn new(
        members: Vec<Member>,
        here: &[(u32, &Device, &Options)],
        session: Option<Session>,
    ) -> Result<Self> {
        for (rank, member) in members.iter().enumerate() {
            require!(member.staging_bytes > 0, "rank {rank} has a staging buffer of 0 bytes");
            let pod = |member: &Member| member.pod.map(|pod| pod.id);
            if member.machine != members[0].machine
                && (member.pod.is_none() || pod(member) != pod(&members[0]))
            {
                return Err(Error::Unsupported(format!(
                    "ranks 0 and {rank} are on servers that only RoCE or UB joins, which need a NIC's \
                     queues; or on two virtual NPUs, since processes share one only under `aicpu launch`"
                )));
            }
            let same_device = |other: &Member| {
                (other.machine, other.physical_id) == (member.machine, member.physical_id)
            };
            if let Some(other) = members[..rank].iter().position(same_device) {
                let device = member.device.0;
                return Err(Error::Invalid(format!(
                    "ranks {other} and {rank} are both on device {device}"
                )));
            }
        }
        let mut endpoints = Vec::from_iter(members.iter().map(|_| None));
        for &(rank, device, options) in here {
            endpoints[rank as usize] = Some(Endpoint::new(device, &members, options)?);
        }
        let runtime = here[0].1.runtime();
        Ok(Self {
            layout: Layout::new(&members),
            figures: members[0].figures.unwrap_or(Figures::new(here[0].1.soc(), LinkType::Hccs)),
            endpoints,
            session,
            runtime: runtime.clone(),
            splits: Lock::new(runtime, Default::default()),
            smallest_staging: members.iter().map(|member| member.staging_bytes).min().unwrap_or(0),
            ranks: OnceLock::new(),
            state: Monitor::new(runtime, State::new(members.len())),
            inquiry: Lock::new(runtime, ()),
            members,
        })
    }

    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    pub fn member(&self, rank: u32) -> &Member {
        &self.members[rank as usize]
    }

    /// The endpoint of a rank, unless the session leads to it.
    pub fn local(&self, rank: u32) -> Option<&Endpoint> {
        self.endpoints.get(rank as usize)?.as_ref()
    }

    /// The endpoint of a rank that is here.
    pub fn endpoint(&self, rank: u32) -> &Endpoint {
        self.local(rank).expect("a rank knows its own endpoint")
    }

    /// A rank that is here and still exists.
    pub fn rank(&self, rank: u32) -> Option<Arc<Rank>> {
        self.ranks.get()?[rank as usize].upgrade()
    }

    /// Tells every rank, and returns once the state here has changed. It fails only if the session
    /// has, and then the communicator has failed.
    pub fn announce(&self, from: u32, event: Event) -> Result<Receipt> {
        match &self.session {
            Some(session) => session.announce(event).map_err(|loss| self.fail_here(*loss)),
            None => Ok(self.apply(from, event, from)),
        }
    }

    pub fn apply(&self, from: u32, event: Event, own: u32) -> Receipt {
        let now = || self.runtime.clock().now();
        let receipt = self.state.with(|state| state.apply(from, event, own, now));
        if !matches!(&receipt, Receipt::Seat(seat) if !seat.complete) {
            self.state.update(|_| ());
        }
        receipt
    }

    /// Puts a question to a rank that is not here.
    pub fn ask<T: DeserializeOwned>(&self, rank: u32, question: Question) -> Result<T> {
        let session =
            self.session.as_ref().expect("a session leads to the ranks that are not here");
        session.ask(rank, question)
    }

    /// Whatever goes wrong in reaching a rank, the cause may be that its process has just ended.
    pub fn unless_lost(&self, rank: u32, error: Error) -> Error {
        if self.local(rank).is_none() {
            let _ = self.ask::<()>(rank, Question::Alive);
        }
        self.ensure_whole().err().unwrap_or(error)
    }

    pub fn ensure_healthy(&self) -> Result {
        self.state.with(|state| state.ensure_healthy())
    }

    /// As `ensure_healthy`, for a rank that still needs the others.
    pub fn ensure_whole(&self) -> Result {
        let loss = self.state.with(|state| state.ensure_healthy().map(|()| state.loss.clone()))?;
        loss.map_or(Ok(()), |loss| Err(self.fail(loss)))
    }

    /// Fails every rank, and gives the first failure.
    pub fn fail(&self, diagnosis: Diagnosis) -> Error {
        // Whatever else has been seen follows from a process that has ended.
        let diagnosis = self.state.with(|state| state.loss.clone()).unwrap_or(diagnosis);
        if self.ensure_healthy().is_ok() {
            let _ = self.announce(0, Event::Fail(diagnosis.clone().into()));
        }
        self.fail_here(diagnosis)
    }

    fn fail_here(&self, diagnosis: Diagnosis) -> Error {
        let first =
            |state: &mut State| state.failure.get_or_insert_with(|| diagnosis.into()).clone();
        Error::Failed(self.state.update(first))
    }

    /// Blocks until every rank has come here, and gives those that have left without coming, or
    /// that have not come when `limit` runs out.
    pub fn barrier(&self, rank: u32, limit: Option<Duration>, clear: bool) -> Result<Vec<u32>> {
        self.announce(rank, Event::Arrive(clear))?;
        let missing = |state: &mut State| {
            let own = state.arrivals[rank as usize];
            Vec::from_iter((0..self.size()).filter(|&other| state.arrivals[other as usize] < own))
        };
        let ended = self.state.wait_for(limit, |state| {
            let mut missing = missing(state);
            let all_came = missing.is_empty();
            missing.retain(|&other| state.left[other as usize]);
            (all_came || !missing.is_empty() || state.failure.is_some()).then_some(missing)
        });
        self.ensure_healthy().map(|()| ended.unwrap_or_else(|| self.state.with(missing)))
    }
}
