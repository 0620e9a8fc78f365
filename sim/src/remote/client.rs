//! The runtime of a process whose virtual NPU is in another.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, BufReader, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use aicpu_runtime::Error;
use aicpu_runtime::Runtime;
use aicpu_runtime::calls::{Calls, ProcessId, RealClock, Result, RuntimeError, code};
use aicpu_runtime::wire::{self, Address, Socket};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{Greeting, MAX_LINE_BYTES, Reply, Request, VARIABLE};

type Connection = BufReader<Socket>;

pub struct Client {
    address: Address,
    process: ProcessId,
    _lifeline: Connection,
    /// A call may block, so each has a connection to itself.
    idle: Mutex<Vec<Connection>>,
    pub clock: RealClock,
}

/// The virtual NPU of `aicpu launch`, if this process runs under that.
pub fn launched() -> Option<aicpu_runtime::Result<Runtime>> {
    static SHARED: Mutex<Option<std::sync::Weak<dyn Calls>>> = Mutex::new(None);
    let (address, mut shared) = (std::env::var(VARIABLE).ok()?, SHARED.lock());
    let known = shared.as_ref().and_then(std::sync::Weak::upgrade).map(Runtime);
    Some(
        known
            .map_or_else(
                || {
                    connect(
                        &address,
                        aicpu_runtime::env::launcher_ranks().ok().map(|[rank, ..]| rank),
                    )
                },
                Ok,
            )
            .inspect(|new| *shared = Some(Arc::downgrade(&new.0))),
    )
}

/// The virtual NPU at a [`Server`](super::Server)'s address. To that machine the result is one
/// process, whose resources go when it is dropped. Its timeouts follow the real clock.
///
/// With a `rank`, it is on the server that has the device of that number, and sees only the devices
/// there. Without one it sees all.
pub fn connect(address: &str, rank: Option<u32>) -> aicpu_runtime::Result<Runtime> {
    let unusable = |reason: &dyn Display| {
        Error::Rendezvous(format!("the virtual NPU at {address:?} cannot be used: {reason}"))
    };
    let local = Address::parse(address).filter(|address| matches!(address, Address::Local(_)));
    let address = local.ok_or_else(|| unusable(&"that is no server's address"))?;
    let (_lifeline, process) = open(&address, None, rank).map_err(|error| unusable(&error))?;
    let (idle, clock) = Default::default();
    Ok(Runtime(Arc::new(Client { address, process, _lifeline, idle, clock })))
}

fn open(
    address: &Address,
    process: Option<ProcessId>,
    rank: Option<u32>,
) -> io::Result<(Connection, ProcessId)> {
    let mut connection = BufReader::new(address.connect(Duration::MAX)?);
    wire::send(
        connection.get_ref(),
        &Greeting { version: env!("CARGO_PKG_VERSION").into(), process, rank },
    )?;
    let answer: std::result::Result<_, String> = wire::receive(&mut connection, MAX_LINE_BYTES)?;
    Ok((connection, answer.map_err(io::Error::other)?))
}

pub fn unreachable_npu(reason: impl Display) -> RuntimeError {
    RuntimeError::new("the shared virtual NPU", code::INTERNAL, reason)
}

/// There are only so many names of calls.
fn lasting(call: String) -> &'static str {
    static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock();
    let call = known.get(&*call).copied().unwrap_or_else(|| call.leak());
    known.insert(call);
    call
}

impl Client {
    /// `payload` follows the request, and `output` a successful reply.
    pub(super) fn call<T: DeserializeOwned>(
        &self,
        request: Request,
        payload: &[u8],
        output: &mut [u8],
    ) -> Result<T> {
        let mut exchange = || -> io::Result<Reply> {
            let idle = self.idle.lock().pop();
            let mut connection = match idle {
                Some(connection) => connection,
                None => open(&self.address, Some(self.process), None)?.0,
            };
            wire::send(connection.get_ref(), &(&request, payload.len()))?;
            connection.get_ref().write_all(payload)?;
            let reply: Reply = wire::receive(&mut connection, MAX_LINE_BYTES)?;
            if reply.is_ok() {
                connection.read_exact(output)?;
            }
            self.idle.lock().push(connection);
            Ok(reply)
        };
        let reply = exchange().map_err(|error| unreachable_npu(format!("it has gone: {error}")))?;
        let value =
            reply.map_err(|(call, code, detail)| RuntimeError::new(lasting(call), code, detail))?;
        serde_json::from_value(value).map_err(unreachable_npu)
    }
}
