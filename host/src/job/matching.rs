//! Pairs each call with its counterparts on other ranks. That catches ranks that disagree before
//! any task runs, and passes buffer addresses in offload mode.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::call::{MatchScope, PostedCall};
use super::mismatch::{count_conflict, mismatch, never_called};
use crate::transport::ExportedMemory;
use crate::{Diagnosis, Timeout, Wait};

/// The calls that ranks have made so far for one operation.
pub struct Match {
    /// The ranks that must call.
    pub members: Vec<u32>,
    calls: BTreeMap<u32, PostedCall>,
    /// Whether any two of the calls disagree.
    mismatched: bool,
}

/// A caller's reference to its operation's [`Match`], which later calls go on filling.
pub type MatchHandle = Arc<Mutex<Match>>;

impl Match {
    /// Whether every member has called.
    pub fn is_complete(&self) -> bool {
        self.calls.len() == self.members.len()
    }

    /// The members that have not called yet.
    pub fn missing(&self) -> Vec<u32> {
        self.members.iter().copied().filter(|member| !self.calls.contains_key(member)).collect()
    }

    /// Each member's buffers, once all have called and agree.
    pub fn buffers(&self) -> Option<BTreeMap<u32, Vec<ExportedMemory>>> {
        let buffers = self.calls.iter().map(|(&rank, call)| (rank, call.buffers.clone()));
        (self.is_complete() && !self.mismatched).then(|| buffers.collect())
    }

    /// The operation's number on `rank`, once that has called.
    pub fn sequence_of(&self, rank: u32) -> Option<u64> {
        self.calls.get(&rank).map(|call| call.sequence)
    }

    /// Says how the calls disagree.
    pub fn mismatch(&self) -> Diagnosis {
        mismatch(&self.calls)
    }

    /// Says which members keep `rank` waiting, if any do.
    pub fn absence(&self, rank: u32, timed_out: Option<Timeout>) -> Option<Diagnosis> {
        let missing = Some(self.missing()).filter(|missing| !missing.is_empty())?;
        Some(never_called(rank, self.calls.get(&rank)?, missing, timed_out))
    }
}

/// The operations of a communicator that are still being matched.
#[derive(Default)]
pub struct CallMatcher {
    /// How many calls each rank has made in each scope.
    called: HashMap<(MatchScope, u32), u64>,
    /// The number and the name of each rank's last call.
    latest: HashMap<u32, (u64, Cow<'static, str>)>,
    /// By scope and position, the operations that are incomplete or mismatched.
    open: HashMap<(MatchScope, u64), MatchHandle>,
}

impl CallMatcher {
    /// Adds the next call in `scope` of `rank`, which is one of `ranks`. It also returns whether
    /// the operation's calls so far disagree.
    pub fn add(
        &mut self,
        scope: MatchScope,
        rank: u32,
        call: PostedCall,
        ranks: u32,
    ) -> (MatchHandle, bool) {
        let called = self.called.entry((scope, rank)).or_default();
        let key = (scope, *called);
        *called += 1;
        self.latest.insert(rank, (call.sequence, call.call.operation.clone()));
        let new =
            || Match { members: scope.members(ranks), calls: BTreeMap::new(), mismatched: false };
        let handle = self.open.entry(key).or_insert_with(|| Arc::new(new().into())).clone();
        let mut matched = handle.lock();
        let conflicts = |other| count_conflict((&rank, &call), other).is_some();
        matched.mismatched |=
            matched.calls.values().next().is_some_and(|first| first.call != call.call)
                || call.counts.is_some() && matched.calls.iter().any(conflicts);
        matched.calls.insert(rank, call);
        if matched.is_complete() && !matched.mismatched {
            self.open.remove(&key);
        }
        (handle.clone(), matched.mismatched)
    }

    /// Names the last call that `rank` has made, if any.
    pub fn last_call(&self, rank: u32) -> Option<String> {
        self.latest.get(&rank).map(|(sequence, name)| format!("operation {sequence} ({name})"))
    }

    /// For each rank that has any, its earliest call which `absent` has yet to match.
    pub fn waits_for(&self, absent: u32) -> Vec<Wait> {
        let mut waits = Vec::new();
        for matched in self.open.values().map(|matched| matched.lock()) {
            if matched.missing().contains(&absent) {
                let wait = |(&rank, call)| never_called(rank, call, vec![absent], None).waits;
                waits.extend(matched.calls.iter().flat_map(wait));
            }
        }
        waits.sort_by_key(|wait| (wait.rank, wait.sequence));
        waits.dedup_by_key(|wait| wait.rank);
        waits
    }

    /// A disagreement that some rank has found, if there is one.
    pub fn mismatch(&self) -> Option<Diagnosis> {
        let mut open = self.open.values().map(|matched| matched.lock());
        open.find(|matched| matched.mismatched).map(|matched| matched.mismatch())
    }

    /// Says which ranks have not called the earliest collective that `rank` is waiting in, if any.
    pub fn absence(&self, rank: u32) -> Option<Diagnosis> {
        let waiting = self.open.iter().filter(|((scope, _), matched)| {
            *scope == MatchScope::Collective && matched.lock().calls.contains_key(&rank)
        });
        waiting.min_by_key(|((_, index), _)| *index)?.1.lock().absence(rank, None)
    }
}
