//! A rank's recent operations, kept so that a diagnosis can name them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::runtime::StreamHandle;

/// How many operations are kept, which is more than a stream holds at once.
const KEPT: usize = 1024;

#[derive(Default)]
pub struct History {
    /// The sequence number of the last operation. The first is 1.
    pub issued: u64,
    /// The sequence number of the last operation that goes through the kernel.
    pub launched: u64,
    recent: VecDeque<Issued>,
}

/// An operation that has been queued.
#[derive(Clone, Copy)]
pub struct Issued {
    /// Ends in "to" or "from" if there is a `peer`.
    pub name: &'static str,
    pub peer: Option<u32>,
    pub at: Duration,
    pub stream: StreamHandle,
}

impl History {
    pub fn push(&mut self, operation: Issued) {
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(operation);
        self.issued += 1;
    }

    pub fn get(&self, sequence: u64) -> Option<Issued> {
        self.recent.iter().rev().nth(self.issued.checked_sub(sequence)? as usize).copied()
    }
}

impl Issued {
    /// Its name in a diagnosis, such as "Send to rank 1".
    pub fn describe(self) -> String {
        self.peer.map_or_else(|| self.name.into(), |peer| format!("{} rank {peer}", self.name))
    }
}
