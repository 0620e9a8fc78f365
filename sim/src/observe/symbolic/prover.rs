//! The observer of a whole program that runs symbolically.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::claims::Claims;
use super::report::Proofs;
use super::tracker::Tracker;
use super::unclaimed::Unclaimed;
use crate::hw::{AccessKind, Event, Memory, Observer};

pub struct Prover {
    tracker: Tracker,
    claims: Claims,
    unclaimed: Unclaimed,
    /// The addresses of the allocations that anything has written to.
    written: FxHashSet<u64>,
}

impl Prover {
    pub fn new() -> Self {
        let (claims, unclaimed, written) = Default::default();
        Self { tracker: Tracker::readable(), claims, unclaimed, written }
    }

    pub fn has_been_written(&self, allocation: u64) -> bool {
        self.written.contains(&allocation)
    }

    pub fn proofs(&self) -> Proofs {
        Proofs {
            proved: self.claims.proved(),
            refuted: self.claims.refuted.clone(),
            unfinished: self.claims.unfinished(),
            read_back: self.unclaimed.read_back(),
            kernel_read_symbolic_memory: self.tracker.was_read,
        }
    }
}

impl Observer for Prover {
    fn observe(&mut self, event: &Event, memory: &Memory) {
        let Self { tracker, claims, unclaimed, written } = self;
        tracker.observe(event, memory);
        match *event {
            Event::NoteQueued(note) => claims.note_queued(note),
            Event::Noted { note, time } => claims.reach(tracker, memory, note, time),
            Event::Transferring { queue, transfer } if !claims.is_in_call() => {
                unclaimed.before(tracker, memory, queue, transfer)
            }
            Event::Accessed { kind: AccessKind::Write, address, len, .. } => {
                written.extend(memory.find(address, len).map(|found| found.address()))
            }
            Event::Freed { address, .. } => {
                written.remove(&address);
                unclaimed.forget(address);
            }
            _ => {}
        }
    }

    fn elided(&self, address: u64, len: u64) -> Vec<Range<u64>> {
        self.tracker.elided(address, len)
    }

    fn supply(&mut self, memory: &Memory, address: u64, bytes: &mut [u8]) -> bool {
        self.unclaimed.note_read(&self.tracker, memory, address, bytes.len() as u64);
        self.tracker.supply(memory, address, bytes)
    }
}
