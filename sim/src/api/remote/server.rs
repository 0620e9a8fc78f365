//! Serves the runtime calls of other processes.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use aicpu_runtime::Error;
use aicpu_runtime::calls::ProcessId;
use aicpu_runtime::wire::{self, Address, Socket};
use parking_lot::{Condvar, Mutex};
use serde::Deserialize;

use super::calls::{Request, answer};
use super::connection::{Greeting, MAX_LINE_BYTES, Reply, VARIABLE};
use crate::api::process::Process;
use crate::engine::Caller;

/// The largest payload, which limits the size of a kernel library.
const MAX_PAYLOAD_BYTES: usize = 256 << 20;

/// Serves a virtual NPU to other processes. Dropping it stops accepting connections, and waits up
/// to five seconds for the resources of processes that have ended to be freed.
pub struct Server {
    address: Address,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    npu: Arc<Process>,
    stopping: AtomicBool,
    processes: Mutex<HashMap<ProcessId, Weak<Process>>>,
    ended: Condvar,
}

impl Server {
    pub(crate) fn start(npu: Arc<Process>) -> aicpu_runtime::Result<Self> {
        let failed =
            |error| Error::Rendezvous(format!("the virtual NPU cannot be served: {error}"));
        let (listener, address) = Address::new_local().listen().map_err(failed)?;
        let (stopping, processes, ended) = Default::default();
        let shared = Arc::new(Shared { npu, stopping, processes, ended });
        let own = shared.clone();
        let accept = move || {
            while !own.stopping.load(Ordering::Relaxed) {
                if let Some(socket) = listener.accept(Duration::from_millis(100)) {
                    let (thread, own) = (std::thread::Builder::new(), own.clone());
                    // If the thread cannot start, the client finds its connection closed.
                    let _ = thread.name("aicpu-client".into()).spawn(move || own.serve(&socket));
                }
            }
        };
        let acceptor = std::thread::Builder::new().name("aicpu-server".into()).spawn(accept);
        Ok(Self { address, shared, acceptor: Some(acceptor.map_err(failed)?) })
    }

    /// Returns the address to pass to [`connect`](crate::connect).
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// Returns the name and the value of the variable that [`launched`](crate::launched) reads.
    pub fn variable(&self) -> (&'static str, String) {
        (VARIABLE, self.address())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        let _ = self.address.connect(Duration::MAX);
        self.acceptor.take().map(JoinHandle::join);
        let (processes, limit) = (&mut self.shared.processes.lock(), Duration::from_secs(5));
        self.shared.ended.wait_while_for(processes, |processes| !processes.is_empty(), limit);
    }
}

impl Shared {
    fn serve(&self, socket: &Socket) -> io::Result<()> {
        let reader = &mut BufReader::new(socket);
        let Greeting { version, process, rank } = wire::receive(reader, MAX_LINE_BYTES)?;
        let npu = match process {
            _ if version != env!("CARGO_PKG_VERSION") => {
                Err(format!("it is aicpu {}, not {version}", env!("CARGO_PKG_VERSION")))
            }
            Some(process) => {
                let known = self.processes.lock().get(&process).and_then(Weak::upgrade);
                known.ok_or_else(|| "this process has been cleared away".into())
            }
            None => {
                let npu = Arc::new(self.npu.add_process(rank));
                self.processes.lock().insert(npu.id, Arc::downgrade(&npu));
                Ok(npu)
            }
        };
        let greeted = wire::send(socket, &npu.as_ref().map(|npu| npu.id));
        let Ok(npu) = npu else { return greeted };
        let served = greeted.and_then(|()| answer_all(&npu, reader));
        if process.is_none() {
            npu.end();
            self.processes.lock().remove(&npu.id);
            self.ended.notify_all();
        }
        served
    }
}

/// A request, the length of its payload, and the client's thread that makes it.
#[derive(Deserialize)]
struct Line(Request, usize, #[serde(default)] u64);

fn answer_all(npu: &Process, reader: &mut BufReader<&Socket>) -> io::Result<()> {
    loop {
        let Line(request, len, thread) = wire::receive(reader, MAX_LINE_BYTES)?;
        // A client's threads share their connections.
        Caller { process: Some(npu.id.0), thread }.impersonate();
        let wanted = request.output_bytes();
        if len.max(wanted) > MAX_PAYLOAD_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (mut payload, mut output) = (vec![0; len], vec![0; wanted]);
        reader.read_exact(&mut payload)?;
        let reply: Reply = answer(npu, request, &payload, &mut output)
            .map_err(|error| (error.call.into(), error.code, error.detail));
        wire::send(*reader.get_ref(), &reply)?;
        if reply.is_ok() {
            reader.get_mut().write_all(&output)?;
        }
    }
}
