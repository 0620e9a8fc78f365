//! What a program tells the virtual NPU about an operator's call, so that the call can be proved.

#![allow(missing_docs, reason = "fields are named for what they hold")]

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// One rank's part in one call: where its input is, and what its output must be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Claim {
    /// Identifies the call. Every party to it has the same value.
    pub call: String,
    /// The number of claims that make up the call.
    pub parties: u32,
    pub operator: String,
    pub rank: u32,
    pub ranks: u32,
    pub element_bytes: u64,
    /// The codes of the data type and the operator, if the call reduces.
    pub reduction: Option<(u8, u8)>,
    pub input: Range<u64>,
    /// For each rank, the offset in the input of the block that it gets. If this is empty, every
    /// rank gets the input from its start.
    pub offsets: Vec<u64>,
    /// The address from which the output's elements are counted.
    pub output: u64,
    pub blocks: Vec<Block>,
}

/// A part of an output, which must be the copy or the reduction of the blocks that `senders` have
/// for this rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    pub addresses: Range<u64>,
    pub senders: Range<u32>,
}

/// A mark in a stream's work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub place: Place,
    pub claim: Claim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// Before the call's work.
    Before,
    /// After the call's work.
    After,
    /// After a call that returned an error, and so claims nothing.
    AfterRefusal,
}
