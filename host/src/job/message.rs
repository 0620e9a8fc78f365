//! What passes between a rank and the hub.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::Event;
use crate::Diagnosis;
use crate::transport::PeerInfo;

/// The most ranks in a communicator.
pub const MAX_RANKS: u32 = 1024;
/// The most that is read from a connection that has not shown the token.
pub const MAX_GREETING_BYTES: u64 = 4 << 10;
pub const MAX_MESSAGE_BYTES: u64 = 16 << 20;
/// Ranks of different versions do not join.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Tells this process from every other, on any machine.
pub static THIS_PROCESS: LazyLock<String> = LazyLock::new(crate::runtime::wire::secret);

/// The first line from a rank, whose form every version keeps.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub token: String,
    pub version: String,
}

/// The second.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub rank: u32,
    pub ranks: u32,
    pub member: PeerInfo,
    pub process: String,
    /// How much longer it waits for the others, and its whole connect timeout.
    pub patience: Duration,
    pub timeout: Duration,
}

/// The hub's answer.
#[derive(Serialize, Deserialize)]
pub enum Admission {
    /// With the ranks that are in the hub's process.
    Welcome {
        members: Vec<PeerInfo>,
        hosts: Vec<u32>,
    },
    Refused(String),
    Failed(Box<Diagnosis>),
}

/// From an admitted rank.
#[derive(Serialize, Deserialize)]
pub struct Up {
    /// One rank, or all.
    pub to: Option<u32>,
    pub body: Body,
}

#[derive(Serialize, Deserialize)]
pub enum Down {
    From(u32, Body),
    /// That rank's connection has ended.
    Gone(u32),
}

/// Each with the ticket of the rank that waits for it.
#[derive(Serialize, Deserialize)]
pub enum Body {
    Event(u64, Event),
    Question(u64, Question),
    Answer(u64, Result<Value, String>),
}

/// What only another rank's process can do.
#[derive(Serialize, Deserialize)]
pub enum Question {
    Alive,
    /// Make your end of this channel to me.
    Channel {
        lane: u32,
    },
    Snapshot,
    LinkIsDown {
        peer: u32,
    },
    LinkTarget,
}
