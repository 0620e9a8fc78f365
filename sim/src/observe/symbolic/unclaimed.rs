//! Describes the data that a program moves outside the calls that it has claimed anything of.
//!
//! Nobody has said what the inputs are, so the real bytes that an operator's task reads become one.
//! Nobody has said what the outputs should be either, so they are only described.

use std::collections::BTreeMap;
use std::ops::Range;

use super::claims::CLAIMED_INPUTS;
use super::report::ReadBack;
use super::tracker::Tracker;
use super::value::{Value, numbered};
use crate::config::Config;
use crate::hw::{Memory, Queue, QueueKind, Transfer};

/// A shorter transfer may carry a flag or a count that a kernel reads, so it makes no new input.
const SMALLEST_INPUT: u64 = 128;
/// At most this many ranges are described for each device.
const MAX_RANGES: usize = 256;

/// A range that a host has read: its allocation, its offsets there, and its value.
type Read = (u64, Range<u64>, Value);

#[derive(Default)]
pub struct Unclaimed {
    /// The input that each allocation is, by its address.
    inputs: BTreeMap<u64, u32>,
    /// For each device, how many of its allocations have become inputs.
    counts: BTreeMap<usize, u32>,
    reads: BTreeMap<usize, Vec<Read>>,
}

impl Unclaimed {
    /// Makes the real bytes that a transfer is about to read inputs, if it is an operator's: one that
    /// a kernel has queued, or one between devices.
    pub fn before(&mut self, tracker: &mut Tracker, memory: &Memory, queue: &Queue, it: Transfer) {
        let Transfer { destination, source, len, reduce } = it;
        let device_of = |address| memory.find(address, len).map(|found| found.owner.device);
        if matches!(queue.kind, QueueKind::Host(_)) && device_of(source) == device_of(destination) {
            return;
        }
        for address in [source].into_iter().chain(reduce.map(|_| destination)) {
            let Some(found) = memory.find(address, len) else { continue };
            if len < SMALLEST_INPUT && !self.inputs.contains_key(&found.address()) {
                continue;
            }
            for (real, _) in
                tracker.runs(address..address + len).into_iter().filter(|it| it.1.is_none())
            {
                let input = self.input_of(found.address(), found.owner.device);
                let real = address + real.start..address + real.end;
                tracker.set_input(memory, real.clone(), input, real.start - found.address());
            }
        }
    }

    /// The first buffers of all devices have consecutive numbers, so that a reduction of them has a
    /// short description.
    fn input_of(&mut self, allocation: u64, device: usize) -> u32 {
        *self.inputs.entry(allocation).or_insert_with(|| {
            let count = self.counts.entry(device).or_default();
            *count += 1;
            CLAIMED_INPUTS | ((*count - 1).wrapping_mul(Config::MAX_DEVICES) + device as u32)
        })
    }

    pub fn forget(&mut self, allocation: u64) {
        self.inputs.remove(&allocation);
    }

    /// Notes what a range that a host reads is made of.
    pub fn note_read(&mut self, tracker: &Tracker, memory: &Memory, address: u64, len: u64) {
        let Some(found) = memory.find(address, len).filter(|_| !self.counts.is_empty()) else {
            return;
        };
        let (allocation, offset) = (found.address(), address - found.address());
        let reads = self.reads.entry(found.owner.device).or_default();
        for (run, value) in tracker.runs(address..address + len) {
            let is_unclaimed = |value: &Value| match value {
                Value::Terms(_, runs) => runs.iter().all(|run| run.first >= CLAIMED_INPUTS),
                Value::Other(_) => true,
            };
            let Some(value) = value.filter(is_unclaimed) else { continue };
            let run = offset + run.start..offset + run.end;
            // A long read arrives in pieces, and a loop reads the same again.
            let continues = |(at, known, before): &&mut Read| {
                *at == allocation
                    && (known.start..=known.end).contains(&run.start)
                    && before.shifted(run.start - known.start) == value
            };
            if let Some((_, known, _)) = reads.iter_mut().rev().find(continues) {
                known.end = known.end.max(run.end);
            } else if reads.len() < MAX_RANGES {
                reads.push((allocation, run, value));
            }
        }
    }

    pub fn read_back(&self) -> Vec<ReadBack> {
        let name = |first: u32, last: u32| {
            let [first, last] = [first, last].map(|input| input & !CLAIMED_INPUTS);
            let devices =
                numbered("device", first % Config::MAX_DEVICES, last % Config::MAX_DEVICES);
            format!("buffer {} of {devices}", first / Config::MAX_DEVICES)
        };
        let describe = |device, (_, bytes, value): &Read| {
            let size = match value {
                Value::Terms(Some((data_type, _)), _) => data_type.size(),
                _ => 0,
            };
            ReadBack { device, bytes: bytes.clone(), made_of: value.describe(size, name) }
        };
        let reads = self.reads.iter();
        reads
            .flat_map(|(&device, reads)| reads.iter().map(move |read| describe(device, read)))
            .collect()
    }
}
