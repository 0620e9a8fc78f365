//! The framing of messages, and a client's pool of connections.
//!
//! A call is one line of JSON on a local socket, which a payload of bytes may follow. So is its
//! reply.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, BufReader, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use aicpu_runtime::calls::{ProcessId, RealClock, Result, RuntimeError, StreamHandle, code};
use aicpu_runtime::fork::{self, Generation};
use aicpu_runtime::wire::{self, Address, Socket};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::engine::Caller;
use crate::recorder::Recorder;

/// The environment variable that gives the server's address to the processes under `aicpu launch`.
pub const VARIABLE: &str = "AICPU_NPU";
pub const MAX_LINE_BYTES: u64 = 1 << 20;
/// Stands for the call in an error that arises on the client's side.
const NAME: &str = "the shared virtual NPU";

/// The first line of a connection. Every version keeps this form.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
    /// `None` begins a new process, which ends when this connection closes.
    pub process: Option<ProcessId>,
    /// The new process's rank, which decides the server that it runs on.
    pub rank: Option<u32>,
}

/// A call's result, or the name, the code and the detail of its failure.
pub type Reply = std::result::Result<serde_json::Value, (String, i32, String)>;

type Connection = BufReader<Socket>;

/// The runtime of a process whose virtual NPU is in another process.
pub struct Client {
    address: Address,
    /// A forked child calls as this process too, since it holds copies of its handles.
    process: ProcessId,
    generation: Generation,
    /// When this closes, the server frees all that the process holds.
    _first: Connection,
    /// A call may block, so each takes a connection of its own from here.
    idle: Mutex<Vec<(Connection, Generation)>>,
    /// How many calls have returned.
    calls: AtomicU64,
    /// The last stream that was found idle, and the value of `calls` just after that.
    idle_stream: Mutex<Option<(StreamHandle, u64)>>,
    pub clock: RealClock,
    pub recorder: Recorder,
}

fn open(
    address: &Address,
    process: Option<ProcessId>,
    rank: Option<u32>,
) -> io::Result<(Connection, ProcessId)> {
    let mut connection = BufReader::new(address.connect(Duration::MAX)?);
    let greeting = Greeting { version: env!("CARGO_PKG_VERSION").into(), process, rank };
    wire::send(connection.get_ref(), &greeting)?;
    let answer: std::result::Result<_, String> = wire::receive(&mut connection, MAX_LINE_BYTES)?;
    Ok((connection, answer.map_err(io::Error::other)?))
}

pub fn connection_error(reason: impl Display) -> RuntimeError {
    RuntimeError::new(NAME, code::INTERNAL, reason)
}

/// Leaks each distinct name once, which is bounded because there are few calls.
fn intern(call: String) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock();
    let call = known.get(&*call).copied().unwrap_or_else(|| call.leak());
    known.insert(call);
    call
}

impl Client {
    pub fn connect(address: Address, rank: Option<u32>) -> io::Result<Self> {
        let (_first, process) = open(&address, None, rank)?;
        Ok(Self {
            address,
            process,
            generation: Generation::current(),
            _first,
            idle: Mutex::default(),
            calls: AtomicU64::default(),
            idle_stream: Mutex::default(),
            clock: RealClock::default(),
            recorder: Recorder::default(),
        })
    }

    /// Waits for an idle stream through `ask`, unless the process has made no call since it found
    /// the stream idle. A run of compute tasks then costs one round trip, and not one each.
    pub fn await_idle(
        &self,
        stream: StreamHandle,
        ask: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let calls = self.calls.load(SeqCst);
        if *self.idle_stream.lock() == Some((stream, calls)) {
            return Ok(true);
        }
        ask().inspect(|is_idle| *self.idle_stream.lock() = is_idle.then_some((stream, calls + 1)))
    }

    /// Sends a request and its payload. The bytes that follow a successful reply fill `output`.
    pub fn call<T: DeserializeOwned>(
        &self,
        request: impl Serialize,
        payload: &[u8],
        output: &mut [u8],
    ) -> Result<T> {
        if self.generation.is_inherited() {
            aicpu_runtime::tolerate(fork::CALL_IN_CHILD)
                .map_err(|refusal| RuntimeError::new(NAME, code::UNSUPPORTED, refusal))?;
        }
        let mut exchange = || -> io::Result<Reply> {
            let idle = self.idle.lock().pop().filter(|(_, opened)| !opened.is_inherited());
            let mut connection = match idle {
                Some((connection, _)) => connection,
                None => open(&self.address, Some(self.process), None)?.0,
            };
            wire::send(connection.get_ref(), &(&request, payload.len(), Caller::current().thread))?;
            connection.get_ref().write_all(payload)?;
            let reply: Reply = wire::receive(&mut connection, MAX_LINE_BYTES)?;
            if reply.is_ok() {
                connection.read_exact(output)?;
            }
            self.idle.lock().push((connection, Generation::current()));
            Ok(reply)
        };
        let reply =
            exchange().map_err(|error| connection_error(format!("it has gone: {error}")))?;
        self.calls.fetch_add(1, SeqCst);
        let value =
            reply.map_err(|(call, code, detail)| RuntimeError::new(intern(call), code, detail))?;
        serde_json::from_value(value).map_err(connection_error)
    }
}
