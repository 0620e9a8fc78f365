//! The ranks of one communicator and their shared state, in one process or across several.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::message::Question;
use super::session::Session;
use super::state::{Event, Receipt, State};
use crate::device::Monitor;
use crate::transport::PeerInfo;
use crate::{Diagnosis, Error, Result, Runtime};

/// The ranks of one communicator, as one process knows them. Either all were created together here,
/// or one is here and a session leads to the others.
pub struct Job {
    pub members: Arc<[PeerInfo]>,
    pub session: Option<Session>,
    pub runtime: Runtime,
    pub state: Monitor<State>,
}

impl Job {
    pub fn new(runtime: &Runtime, members: Vec<PeerInfo>, session: Option<Session>) -> Self {
        let state = Monitor::new(runtime, State::new(members.len()));
        Self { members: members.into(), session, runtime: runtime.clone(), state }
    }

    pub fn size(&self) -> u32 {
        self.members.len() as u32
    }

    /// Tells every rank of an event, and returns once it has been applied here. It fails only if
    /// the hub is lost, which fails the communicator.
    pub fn announce(&self, from: u32, event: Event) -> Result<Receipt> {
        self.session.iter().try_for_each(Session::require_own_process)?;
        match &self.session {
            Some(session) => session.announce(event).map_err(|loss| self.fail_locally(*loss)),
            None => Ok(self.apply(from, event, from)),
        }
    }

    pub(super) fn apply(&self, from: u32, event: Event, own: u32) -> Receipt {
        let now = || self.runtime.clock().now();
        let receipt = self.state.with(|state| state.apply(from, event, own, now));
        // Nobody waits for a call that leaves its operation incomplete, so that wakes no thread.
        if !matches!(&receipt, Receipt::Posted(matched, _) if !matched.lock().is_complete()) {
            self.state.update(|_| ());
        }
        receipt
    }

    /// Asks a rank that the session leads to, and waits for its answer.
    pub fn ask<T: DeserializeOwned>(&self, rank: u32, question: Question) -> Result<T> {
        self.session.as_ref().expect("a session leads to every remote rank").ask(rank, question)
    }

    /// Returns the communicator's failure, if it has failed.
    pub fn ensure_healthy(&self) -> Result {
        self.state.with(|state| state.ensure_healthy())
    }

    /// As [`ensure_healthy`](Self::ensure_healthy), for a caller that still needs the other ranks:
    /// if a process has been lost, this fails the communicator.
    pub fn ensure_peers_alive(&self) -> Result {
        self.session.iter().try_for_each(Session::require_own_process)?;
        let check = |state: &mut State| state.ensure_healthy().map(|()| state.lost_process.clone());
        self.state.with(check)?.map_or(Ok(()), |loss| Err(self.fail(loss)))
    }

    /// Fails the communicator on every rank, and returns its first failure.
    pub fn fail(&self, diagnosis: Diagnosis) -> Error {
        // If a process has been lost, any other symptom follows from that.
        let diagnosis = self.state.with(|state| state.lost_process.clone()).unwrap_or(diagnosis);
        if self.ensure_healthy().is_ok() {
            let _ = self.announce(0, Event::Fail(diagnosis.clone().into()));
        }
        self.fail_locally(diagnosis)
    }

    fn fail_locally(&self, diagnosis: Diagnosis) -> Error {
        let first = |state: &mut State| state.failure.get_or_insert(diagnosis.into()).clone();
        Error::Failed(self.state.update(first))
    }

    /// Blocks until every rank has reached this barrier. It returns the ranks that left without
    /// reaching it, or that have not reached it when `limit` runs out. See [`Event::Arrive`] for
    /// `clear`.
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
