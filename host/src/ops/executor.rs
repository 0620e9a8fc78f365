//! Describes each point-to-point command's executor, and the resources that it needs.

use std::fmt;

use aicpu_shared::operator::{batch_lane, send_lane};

use crate::comm::Rank;
use crate::transport::ChannelKey;
use crate::{Communicator, Result};

/// A point-to-point operation, numbered as `HcclCMDType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Command {
    /// [`Communicator::send`]
    Send = 4,
    /// [`Communicator::recv`]
    Recv = 5,
    /// [`Communicator::batch`]
    BatchSendRecv = 13,
}

/// The code that carries out a [`Command`]. `Display` gives its name and what it does.
#[derive(Debug, PartialEq, Eq)]
pub struct Executor {
    command: Command,
    name: &'static str,
    description: &'static str,
}

/// What an executor needs for one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resources {
    /// The ranks at each level of the hierarchy. There is always one flat level.
    pub levels: Vec<Vec<u32>>,
    /// How many threads it needs besides the main one.
    pub helper_threads: usize,
    /// How many channels it needs to the peer.
    pub channels: usize,
}

impl Executor {
    /// The executor for `command`.
    pub fn of(command: Command) -> &'static Self {
        match command {
            Command::Send => &Self {
                command: Command::Send,
                name: "InsSend",
                description: "sends to one peer, by writing to it or, over PCIe, by letting it read",
            },
            Command::Recv => &Self {
                command: Command::Recv,
                name: "InsRecv",
                description: "receives from one peer, by letting it write or, over PCIe, by reading from it",
            },
            Command::BatchSendRecv => &Self {
                command: Command::BatchSendRecv,
                name: "InsBatchSendRecv",
                description: "sends on one thread and receives on another, always by reading",
            },
        }
    }

    /// The name that the executor is registered under.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Returns the resources that a call with `peer` needs, inside a group or alone.
    pub fn resources(&self, comm: &Communicator, peer: u32, grouped: bool) -> Result<Resources> {
        comm.rank.require_other(peer)?;
        let (helper_threads, channels) = self.needs(&comm.rank, peer, grouped);
        let levels = vec![(0..comm.ranks()).collect()];
        Ok(Resources { levels, helper_threads, channels: channels.len() })
    }

    /// Creates the resources that a group with `peers` needs, unless they exist.
    pub(super) fn ensure_resources(&self, rank: &Rank, peers: impl Iterator<Item = u32>) -> Result {
        let channels = peers.flat_map(|peer| self.needs(rank, peer, true).1);
        rank.ensure_resources(self.needs(rank, rank.number(), true).0, channels)
    }

    /// The number of helper threads, and the channels to `peer`. Each direction runs on its own
    /// thread.
    fn needs(&self, rank: &Rank, peer: u32, grouped: bool) -> (usize, Vec<ChannelKey>) {
        let own = rank.number();
        let lanes = match self.command {
            Command::BatchSendRecv => vec![batch_lane(own, peer), batch_lane(peer, own)],
            _ if grouped => vec![send_lane(own, peer), send_lane(peer, own)],
            Command::Send => vec![send_lane(own, peer)],
            Command::Recv => vec![send_lane(peer, own)],
        };
        (lanes.len() - 1, lanes.into_iter().map(|lane| (peer, lane)).collect())
    }
}

impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.description)
    }
}
