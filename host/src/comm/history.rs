//! A rank's recent operations, kept so that a diagnosis can name them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::Algorithm;
use crate::runtime::StreamHandle;

/// How many operations are kept, which is more than a stream holds at once.
const KEPT: usize = 1024;

#[derive(Default)]
pub struct History {
    /// The sequence number of the last operation. The first is 1.
    pub issued: u64,
    /// The sequence number of the last operation that goes through the kernel.
    pub launched: u64,
    /// Whether any operation has been a launch of a user's kernel.
    pub has_user_kernels: bool,
    /// The algorithm of the last built-in collective.
    pub last_algorithm: Option<Algorithm>,
    recent: VecDeque<Issued>,
    /// By sequence number. A replay may bring any of them back.
    captured: BTreeMap<u64, Issued>,
}

/// An operation that has been queued.
#[derive(Clone, Copy)]
pub struct Issued {
    /// Ends in "to" or "from" if there is a `peer`.
    pub name: &'static str,
    pub peer: Option<u32>,
    pub at: Duration,
    pub stream: StreamHandle,
    pub is_user_kernel: bool,
    /// Whether it went into a graph. `at` and `stream` then say nothing about when and where it runs.
    pub is_captured: bool,
    /// The rank's epoch, once the stream has got our launch and the wait for its end.
    pub launched_in: Option<u64>,
}

impl History {
    pub fn push(&mut self, operation: Issued) {
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.has_user_kernels |= operation.is_user_kernel;
        self.recent.push_back(operation);
        self.issued += 1;
        self.captured.extend(operation.is_captured.then_some((self.issued, operation)));
    }

    /// Notes that the last operation has been launched in `epoch`, unless it was captured.
    pub fn mark_launched(&mut self, epoch: u64) {
        if self.is_captured(self.issued) {
            return;
        }
        self.launched = self.issued;
        self.recent.back_mut().into_iter().for_each(|last| last.launched_in = Some(epoch));
    }

    pub fn is_captured(&self, sequence: u64) -> bool {
        self.get(sequence).is_some_and(|operation| operation.is_captured)
    }

    pub fn get(&self, sequence: u64) -> Option<Issued> {
        let Some(age) = self.issued.checked_sub(sequence) else {
            // A C kernel is not given its number, and counts each replay as one more operation.
            return self.captured.values().rfind(|operation| operation.is_user_kernel).copied();
        };
        self.captured.get(&sequence).or(self.recent.iter().rev().nth(age as usize)).copied()
    }
}

impl Issued {
    /// Its name in a diagnosis, such as "Send to rank 1".
    pub fn describe(self) -> String {
        let peer = self.peer.map(|peer| format!(" rank {peer}")).unwrap_or_default();
        format!("{}{peer}{}", self.name, if self.is_captured { " in a graph" } else { "" })
    }
}
