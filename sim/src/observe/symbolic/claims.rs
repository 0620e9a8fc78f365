//! Proves the calls that a program has described with [`Claim`]s.
//!
//! When a stream reaches the start of a call, the rank's input becomes a new symbolic input. What an
//! earlier call has left in any buffer therefore cannot pass for this call's result.

use std::collections::BTreeMap;
use std::ops::Range;

use aicpu_runtime::claim::{Block, Claim, Note, Place};
use aicpu_shared::{DataType, ReduceOp};

use super::formula::{WrongRange, compare};
use super::report::{Proof, Refutation};
use super::tracker::Tracker;
use super::value::{Term, Value, numbered};
use crate::engine::Time;
use crate::hw::Memory;

/// Claimed inputs have numbers below this.
pub const CLAIMED_INPUTS: u32 = 1 << 31;
const MAX_RANKS: u32 = 1 << 16;

/// A rank's input to a call.
struct Input {
    addresses: Range<u64>,
    /// The symbolic input that it is, and from which offset.
    first: Term,
    /// See [`Claim::offsets`].
    offsets: Vec<u64>,
}

/// A call that some stream has reached, and that not all parties have finished.
#[derive(Default)]
struct Call {
    /// The number of rank 0's input, which the other ranks' follow.
    first_input: u32,
    inputs: BTreeMap<u32, Input>,
    /// When each unfinished party began, by its rank and by whether it has an input. A rank that
    /// sends to itself is two parties.
    began: BTreeMap<(u32, bool), Time>,
    finished: u32,
    longest: Time,
    has_output: bool,
    is_wrong: bool,
}

#[derive(Default)]
pub struct Claims {
    calls: BTreeMap<String, Call>,
    next_input: u32,
    /// For each call that a host has begun to queue: its operator, and the number of its parties
    /// that have not finished.
    open: BTreeMap<String, (String, u32)>,
    /// Each with the total time of its calls.
    proved: Vec<(Proof, Time)>,
    pub refuted: Option<Refutation>,
}

impl Claims {
    /// Whether some stream is between the start and the end of a call.
    pub fn is_in_call(&self) -> bool {
        self.calls.values().any(|call| !call.began.is_empty())
    }

    pub fn proved(&self) -> Vec<Proof> {
        let with_mean = |(proof, total): &(Proof, Time)| Proof {
            model_time_us: (total / proof.calls) as f64 / 1e3,
            ..proof.clone()
        };
        self.proved.iter().map(with_mean).collect()
    }

    pub fn unfinished(&self) -> Option<String> {
        self.open.values().next().map(|(operator, _)| operator.clone())
    }

    pub fn note_queued(&mut self, Note { place, claim }: &Note) {
        if *place == Place::Before {
            self.open.entry(claim.call.clone()).or_insert((claim.operator.clone(), 0)).1 += 1;
        }
    }

    /// Acts on a note that a stream has reached at `time`.
    pub fn reach(&mut self, tracker: &mut Tracker, memory: &Memory, note: &Note, time: Time) {
        let claim = &note.claim;
        let party = (claim.rank, !claim.input.is_empty());
        if note.place == Place::Before {
            let input = self.make_input(tracker, memory, claim);
            let call = self.calls.entry(claim.call.clone()).or_default();
            call.began.insert(party, time);
            return call.inputs.extend(input.map(|input| (claim.rank, input)));
        }
        let Some(call) = self.calls.get_mut(&claim.call) else { return };
        let Some(began) = call.began.remove(&party) else { return };
        if note.place == Place::After {
            call.finished += 1;
            call.longest = call.longest.max(time - began);
            call.has_output |= claim.blocks.iter().any(|block| !block.addresses.is_empty());
            let wrong = claim.blocks.iter().find_map(|block| call.refute(tracker, claim, block));
            call.is_wrong |= wrong.is_some();
            self.refuted = self.refuted.take().or(wrong);
        }
        let Some((_, queued)) = self.open.get_mut(&claim.call) else { return };
        *queued = queued.saturating_sub(1);
        let is_complete = call.finished >= claim.parties;
        if is_complete || *queued == 0 && call.finished == 0 {
            // Another job may have queued a call of the same name already.
            if *queued == 0 {
                self.open.remove(&claim.call);
            }
            let call = self.calls.remove(&claim.call).filter(|it| it.has_output && !it.is_wrong);
            call.inspect(|call| self.add_proof(claim, call));
        }
    }

    /// Makes the claim's input symbolic, if it has one.
    fn make_input(
        &mut self,
        tracker: &mut Tracker,
        memory: &Memory,
        claim: &Claim,
    ) -> Option<Input> {
        let call = self.calls.entry(claim.call.clone()).or_insert_with(|| {
            let first_input = self.next_input;
            self.next_input = (first_input + claim.ranks.min(MAX_RANKS)) % (CLAIMED_INPUTS / 2);
            Call { first_input, ..Call::default() }
        });
        let input = call.first_input + claim.rank.min(MAX_RANKS);
        let addresses = claim.input.clone();
        let allocation = memory.find(
            addresses.start,
            addresses.end.checked_sub(addresses.start).filter(|&it| it > 0)?,
        )?;
        // Calls that run at once may share parts of an input, and a new name would refute the earlier
        // one. So all running inputs in one allocation are ranges of the same symbolic input.
        let running = self.calls.values().flat_map(|call| {
            call.inputs.iter().filter(|(rank, _)| call.began.contains_key(&(**rank, true)))
        });
        let is_beside = |other: &&Input| {
            memory
                .find(other.addresses.start, 1)
                .is_some_and(|it| it.address() == allocation.address())
        };
        let first = match running.map(|(_, other)| other).find(is_beside) {
            Some(Input { addresses: other, first, .. }) => {
                let distance = addresses.start.wrapping_sub(other.start);
                Term { offset: first.offset.wrapping_add(distance), ..*first }
            }
            None => Term { input, offset: 0, times: 1 },
        };
        tracker.set_input(memory, addresses.clone(), first.input, first.offset);
        Some(Input { addresses, first, offsets: claim.offsets.clone() })
    }

    fn add_proof(&mut self, claim: &Claim, call: &Call) {
        let sizes = call.inputs.values().map(|input| input.addresses.end - input.addresses.start);
        let (op, ranks, bytes) = (&claim.operator, claim.parties, sizes.max().unwrap_or(0));
        let is_same =
            |(it, _): &&mut (Proof, _)| (&it.op, it.ranks, it.bytes) == (op, ranks, bytes);
        match self.proved.iter_mut().find(is_same) {
            Some((proof, total)) => {
                (proof.calls, *total) = (proof.calls + 1, *total + call.longest)
            }
            None => {
                let proof = Proof { op: op.clone(), ranks, bytes, calls: 1, model_time_us: 0.0 };
                self.proved.push((proof, call.longest));
            }
        }
    }
}

impl Call {
    /// Returns the first wrong range of one block of a rank's output.
    fn refute(&self, tracker: &Tracker, claim: &Claim, block: &Block) -> Option<Refutation> {
        let Block { addresses, senders } = block.clone();
        let term = |sender| match self.inputs.get(&sender) {
            Some(Input { first, offsets, .. }) => {
                let offset = offsets.get(claim.rank as usize).copied().unwrap_or(0);
                Term { offset: first.offset.wrapping_add(offset), ..*first }
            }
            // No memory holds this input, since the sender has not begun or has no such buffer.
            None => Term { input: self.first_input + sender, offset: 0, times: 1 },
        };
        let reduction = claim.reduction.and_then(|(data_type, op)| {
            DataType::from_code(data_type).zip(ReduceOp::from_code(op))
        });
        let expected = Value::new(reduction, (senders.start..senders.end.min(MAX_RANKS)).map(term));
        let rank_of = |input: u32| {
            let shared = self.inputs.iter().find(|(_, it)| it.first.input == input);
            let own = input.checked_sub(self.first_input).filter(|&rank| rank < claim.ranks);
            own.or(shared.map(|(&rank, _)| rank))
        };
        let name = |first, last| match (rank_of(first), rank_of(last)) {
            (Some(first), Some(last)) => format!("the input of {}", numbered("rank", first, last)),
            _ => "data from outside this call".into(),
        };
        let size = claim.element_bytes.max(1);
        let before = (addresses.start.wrapping_sub(claim.output) / size) as usize;
        let addresses = Some(addresses).filter(|addresses| !addresses.is_empty())?;
        let WrongRange { elements, expected, found } =
            compare(tracker, addresses, &expected, size, name).err()?;
        let elements = before.wrapping_add(elements.start)..before.wrapping_add(elements.end);
        Some(Refutation { op: claim.operator.clone(), rank: claim.rank, elements, expected, found })
    }
}
