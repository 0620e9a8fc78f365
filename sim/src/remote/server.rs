//! Answering other processes' runtime calls.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use aicpu_runtime::Error;
use aicpu_runtime::calls::{Calls, KernelImage, ProcessId, Result, RuntimeError, code};
use aicpu_runtime::wire::{self, Address, Socket};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use super::{Greeting, MAX_LINE_BYTES, MAX_PAYLOAD_BYTES, Reply, Request, VARIABLE};
use crate::calls::Npu;

/// Serves a virtual NPU to other processes. Dropping it admits no more of them, and gives those
/// that have ended a moment to be cleared away.
pub struct Server {
    address: Address,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    npu: Arc<Npu>,
    stopping: AtomicBool,
    processes: Mutex<HashMap<ProcessId, Weak<Npu>>>,
    ended: Condvar,
}

impl Server {
    pub(crate) fn start(npu: Arc<Npu>) -> aicpu_runtime::Result<Self> {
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
                    // If it cannot start, the client finds its connection closed.
                    let _ = thread.name("aicpu-client".into()).spawn(move || own.serve(&socket));
                }
            }
        };
        let acceptor = std::thread::Builder::new().name("aicpu-server".into()).spawn(accept);
        Ok(Self { address, shared, acceptor: Some(acceptor.map_err(failed)?) })
    }

    /// What [`connect`](super::connect) takes.
    pub fn address(&self) -> String {
        self.address.to_string()
    }

    /// The environment variable through which [`launched`](super::launched) finds it.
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
                let npu = Arc::new(self.npu.for_another_process(rank));
                self.processes.lock().insert(npu.process(), Arc::downgrade(&npu));
                Ok(npu)
            }
        };
        let greeted = wire::send(socket, &npu.as_ref().map(|npu| npu.process()));
        let Ok(npu) = npu else { return greeted };
        let served = greeted.and_then(|()| answer_all(&npu, reader));
        if process.is_none() {
            npu.end_process();
            self.processes.lock().remove(&npu.process());
            self.ended.notify_all();
        }
        served
    }
}

fn answer_all(npu: &Npu, reader: &mut BufReader<&Socket>) -> io::Result<()> {
    loop {
        let (request, len): (Request, usize) = wire::receive(reader, MAX_LINE_BYTES)?;
        let wanted = if let Request::Download(.., wanted) = request { wanted } else { 0 };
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

fn answer(npu: &Npu, request: Request, payload: &[u8], output: &mut [u8]) -> Result<Value> {
    match request {
        Request::Plain(call) => return call.answer(npu),
        Request::Link(device, peer) => return npu.link(device, peer).map(|link| json!(link as u8)),
        Request::Load(device, file_name) => {
            let image = KernelImage { file_name: &file_name, bytes: payload, entry_points: &[] };
            return npu.load_binary(device, image).map(|binary| json!(binary));
        }
        Request::Upload(device, address) => npu.upload(device, address, payload),
        Request::Download(device, address, _) => npu.download(device, address, output),
        Request::Enqueue(device, stream, task) => {
            let unknown =
                || RuntimeError::new("aclrtReduceAsync", code::BAD_PARAMETER, "no such reduction");
            npu.enqueue(device, stream, task.with(payload).ok_or_else(unknown)?)
        }
    }
    .map(|()| Value::Null)
}
