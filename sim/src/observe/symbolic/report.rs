//! What has come of a whole program that ran symbolically.

#![allow(
    missing_docs,
    reason = "the types are hidden, and their fields are named for what they hold"
)]

use std::fmt;
use std::ops::Range;

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Proofs {
    /// In the order in which the first call of each ended.
    pub proved: Vec<Proof>,
    /// The first wrong output.
    pub refuted: Option<Refutation>,
    /// The operator of a call that some rank has begun, and that not all have finished.
    pub unfinished: Option<String>,
    /// The results of no known call that hosts have read, by device.
    pub read_back: Vec<ReadBack>,
    pub kernel_read_symbolic_memory: bool,
}

/// Calls of one operator and size, whose every output was right on every rank.
#[derive(Clone, Debug, Serialize)]
pub struct Proof {
    pub op: String,
    pub ranks: u32,
    /// The size of the largest input of any rank.
    pub bytes: u64,
    pub calls: u64,
    /// The slowest rank's modelled time, as a mean over the calls.
    pub model_time_us: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Refutation {
    pub op: String,
    pub rank: u32,
    /// Counted from the start of the rank's output.
    pub elements: Range<usize>,
    pub expected: String,
    pub found: String,
}

/// A range of an allocation that a host has read, and what it was made of.
#[derive(Clone, Debug, Serialize)]
pub struct ReadBack {
    pub device: usize,
    /// Counted from the start of the allocation.
    pub bytes: Range<u64>,
    pub made_of: String,
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, ranks, bytes, calls, model_time_us } = self;
        write!(f, "{op}: {ranks} ranks, {bytes} bytes, proved; ")?;
        if *calls > 1 {
            write!(f, "{calls} calls, with a mean of ")?;
        }
        write!(f, "{model_time_us:.1} us of modelled time")
    }
}

impl fmt::Display for Refutation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { op, rank, elements, expected, found } = self;
        write!(f, "{op} is wrong on rank {rank}: ")?;
        write!(f, "elements {elements:?} should be {expected}, but are {found}")
    }
}

impl fmt::Display for ReadBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, bytes, made_of } = self;
        write!(f, "device {device} read bytes {bytes:?} of a buffer, which are {made_of}")
    }
}
