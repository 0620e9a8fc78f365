//! The messages between a rank and the hub. Each is one line of JSON.

use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::state::Event;
use crate::Diagnosis;
use crate::diagnosis::Chain;
use crate::transport::{ConnectRequest, PeerInfo};

/// The most ranks in a communicator.
pub const MAX_RANKS: u32 = aicpu_shared::operator::MAX_RANKS as u32;
/// The most bytes read from a connection that has not presented the token.
pub const MAX_GREETING_BYTES: u64 = 16 << 10;
pub const MAX_MESSAGE_BYTES: u64 = 16 << 20;
/// Ranks of different versions do not join.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Ends every message that says that the connect timeout has run out.
pub const LIMIT_HINT: &str =
    "HCCL_CONNECT_TIMEOUT sets this limit, or Options::connect_timeout in Rust";

/// Returns an id that tells this process from every other, on any machine.
pub fn this_process() -> String {
    static RANDOM: LazyLock<String> = LazyLock::new(crate::runtime::wire::secret);
    // A forked child has the same random part.
    format!("{}-{}", *RANDOM, std::process::id())
}

/// The first message from a rank. Its form is the same in every version.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub token: String,
    pub version: String,
}

/// The second message from a rank, which says who it is.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub rank: u32,
    pub ranks: u32,
    pub member: PeerInfo,
    pub process: String,
    /// How much longer the rank will wait for the others.
    pub patience: Duration,
    /// The rank's whole connect timeout.
    pub timeout: Duration,
}

/// The hub's answer to an [`Arrival`].
#[derive(Serialize, Deserialize)]
pub enum Admission {
    /// All ranks have joined. `hosts` are those in the hub's process.
    Welcome {
        members: Vec<PeerInfo>,
        hosts: Vec<u32>,
    },
    Refused(String),
    Failed(Box<Diagnosis>),
}

/// A message from an admitted rank to the hub.
#[derive(Serialize, Deserialize)]
pub struct Up {
    /// The rank to forward it to, or `None` for all ranks.
    pub to: Option<u32>,
    pub body: Body,
}

/// A message from the hub to a rank.
#[derive(Serialize, Deserialize)]
pub enum Down {
    From(u32, Body),
    /// That rank's connection has ended.
    Gone(u32),
}

/// The content of a forwarded message. The number is a request id, which the reply repeats.
#[derive(Serialize, Deserialize)]
pub enum Body {
    Event(u64, Event),
    Question(u64, Question),
    Answer(u64, Result<Value, String>),
}

/// A request for something that only another rank's process can do.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answer, to show that your process is running.
    Alive,
    /// Create your end of the channel to me on this lane, and describe it.
    Channel { lane: u32, request: ConnectRequest },
    /// Read your queues.
    Snapshot,
    /// Test your link to `peer`.
    LinkIsDown { peer: u32 },
    /// Export some memory that I can write to, to test our link.
    LinkTarget,
    /// Continue a search for a deadlock at whatever holds up your operation `sequence`.
    FollowStream { sequence: u64, chain: Chain },
}
