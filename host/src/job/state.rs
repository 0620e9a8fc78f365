//! What all ranks of a communicator know. It changes only through events, so ranks in several
//! processes can each keep a copy and apply the same events in the same order.

use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::call::{MatchScope, PostedCall};
use super::matching::{CallMatcher, MatchHandle};
use crate::transport::ExportedMemory;
use crate::{Diagnosis, Error, Result};

#[derive(Default)]
pub struct State {
    pub calls: CallMatcher,
    /// The communicator's first failure.
    pub failure: Option<Arc<Diagnosis>>,
    /// Set when a process has ended without closing the communicator. It fails only later calls and
    /// waits, since work that has completed is still valid.
    pub lost_process: Option<Diagnosis>,
    /// For each rank, whether its `Communicator` has been dropped.
    pub left: Vec<bool>,
    /// For each rank, whether it has left and its queued work has run.
    pub finished: Vec<bool>,
    /// For each rank, how many host barriers it has reached.
    pub arrivals: Vec<u64>,
    /// The earliest time at which a rank may next check for a hang.
    pub next_hang_check: Duration,
    /// The root info of each forming sub-communicator, by its members and the request's number.
    pub splits: HashMap<(Vec<u32>, u64), String>,
    /// The memory that C operators have offered, by owner, peer and lane.
    offers: BTreeMap<(u32, u32, u32), Offered>,
}

/// Something that a rank tells all the others.
#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The rank has called an operation.
    Post(MatchScope, Box<PostedCall>),
    /// Changes nothing, but makes the hub deliver the events that it has buffered.
    Flush,
    Fail(Box<Diagnosis>),
    Leave,
    Finish,
    /// The rank has reached a host barrier. With `true`, the last to arrive clears the matcher.
    Arrive(bool),
    /// The rank asks to be the only one to check for a hang during the given time.
    #[serde(rename = "Inquire")] // Processes of earlier releases send these names.
    ClaimHangCheck(Duration),
    /// The rank has started the rendezvous of a sub-communicator.
    Split {
        members: Vec<u32>,
        number: u64,
        root_info: String,
    },
    /// The rank has acquired these channels for a C operator.
    Offer(Vec<Offer>),
}

/// The result of an event, for the rank that announced it.
pub enum Receipt {
    Nothing,
    /// The call's operation, and whether its calls disagreed when this one was added.
    Posted(MatchHandle, bool),
    HangCheckGranted,
}

/// The tagged memory and the note that a rank offers to `peer` as it acquires one channel.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    #[serde(rename = "taker")]
    pub peer: u32,
    pub lane: u32,
    pub memories: Vec<(CString, ExportedMemory)>,
    pub note: Vec<u8>,
}

/// All that one rank has offered on one channel.
#[derive(Default)]
struct Offered {
    acquisitions: u64,
    /// The notes that the peer may still ask for, by the number of their acquisition.
    notes: BTreeMap<u64, Vec<u8>>,
    /// Each memory, with the number of the acquisition that first offered it.
    memories: Vec<(u64, CString, ExportedMemory)>,
}

impl Event {
    /// Whether other ranks may be waiting for this event. If not, the hub may buffer it.
    pub fn is_urgent(&self) -> bool {
        !matches!(self, Self::Post(_, call) if call.buffers.is_empty())
    }
}

impl State {
    pub fn new(ranks: usize) -> Self {
        let no = vec![false; ranks];
        Self { left: no.clone(), finished: no, arrivals: vec![0; ranks], ..Self::default() }
    }

    pub fn ensure_healthy(&self) -> Result {
        self.failure.clone().map_or(Ok(()), |diagnosis| Err(Error::Failed(diagnosis)))
    }

    /// Applies an event of rank `from`. `own` is the rank that keeps this copy of the state.
    pub fn apply(
        &mut self,
        from: u32,
        event: Event,
        own: u32,
        now: impl Fn() -> Duration,
    ) -> Receipt {
        let (index, ranks) = (from as usize, self.left.len() as u32);
        match event {
            Event::Post(scope, call) => {
                let (matched, mismatched) = self.calls.add(scope, from, *call, ranks);
                return Receipt::Posted(matched, mismatched);
            }
            Event::Offer(offers) => offers.into_iter().for_each(|new| self.add_offer(from, new)),
            Event::Fail(diagnosis) => _ = self.failure.get_or_insert_with(|| diagnosis.into()),
            Event::Leave => self.left[index] = true,
            Event::Finish => self.finished[index] = true,
            Event::Arrive(clear) => {
                self.arrivals[index] += 1;
                if clear && self.arrivals.iter().all(|&count| count >= self.arrivals[index]) {
                    self.calls = CallMatcher::default();
                }
            }
            Event::ClaimHangCheck(interval) if now() >= self.next_hang_check => {
                self.next_hang_check = now().saturating_add(interval);
                return Receipt::HangCheckGranted;
            }
            Event::Split { members, number, root_info } if members.contains(&own) => {
                self.splits.insert((members, number), root_info);
            }
            Event::Flush | Event::ClaimHangCheck(_) | Event::Split { .. } => {}
        }
        Receipt::Nothing
    }

    fn add_offer(&mut self, owner: u32, Offer { peer, lane, memories, note }: Offer) {
        let offered = self.offers.entry((owner, peer, lane)).or_default();
        offered.acquisitions += 1;
        let number = offered.acquisitions;
        offered.notes.extend((!note.is_empty()).then_some((number, note)));
        for (tag, memory) in memories {
            if offered.memories.iter().all(|(_, known, _)| *known != tag) {
                offered.memories.push((number, tag, memory));
            }
        }
        if let Some(theirs) = self.offers.get_mut(&(peer, owner, lane)) {
            theirs.notes.retain(|&earlier, _| earlier >= number);
        }
    }

    /// What `owner` has offered to `peer`, once it has acquired their channel as often as `peer`.
    pub fn offered(&self, owner: u32, peer: u32, lane: u32) -> Option<Offer> {
        let asked = self.offers.get(&(peer, owner, lane))?.acquisitions;
        let offered = self.offers.get(&(owner, peer, lane))?;
        let due = offered.memories.iter().filter(|(number, ..)| *number <= asked);
        let due = due.map(|(_, tag, memory)| (tag.clone(), memory.clone()));
        let note = offered.notes.get(&asked).cloned().unwrap_or_default();
        (offered.acquisitions >= asked).then(|| Offer { peer, lane, memories: due.collect(), note })
    }
}
