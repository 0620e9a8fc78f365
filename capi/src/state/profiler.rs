//! The process's profiler: whether it is on, who wants to know that, and where its reports go.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aicpu_host::runtime::profiler::Detail;
use aicpu_host::runtime::{Calls, Result, code};
use aicpu_sim::Recorder;
use parking_lot::Mutex;
use serde_json::json;

use crate::abi::{self, Command, CommandHandler};
use crate::ffi::{ensure, failure, invalid};

const FILE_NAME: &str = "aicpu-profile.json";

struct Session {
    /// The folder that `aclprofInit` has named.
    folder: Option<PathBuf>,
    /// What is being collected, between `aclprofStart` and `aclprofStop`.
    switches: Option<u64>,
    handlers: Vec<CommandHandler>,
}

static SESSION: Mutex<Session> =
    Mutex::new(Session { folder: None, switches: None, handlers: Vec::new() });
/// Reports name things by a hash. These are the names behind the hashes.
static NAMES: Mutex<BTreeMap<u64, String>> = Mutex::new(BTreeMap::new());

pub fn recorder(runtime: &dyn Calls) -> Result<&Recorder> {
    Recorder::of(runtime).ok_or_else(|| failure(code::INTERNAL, "the runtime is no virtual NPU"))
}

pub fn hash_of(name: &[u8]) -> u64 {
    let hash = aicpu_shared::launch::hash(name);
    NAMES.lock().entry(hash).or_insert_with(|| String::from_utf8_lossy(name).into());
    hash
}

pub fn name_of(hash: u64) -> Result<String> {
    NAMES
        .lock()
        .get(&hash)
        .cloned()
        .ok_or_else(|| invalid(format!("{hash:#x} is not from MsprofGetHashId")))
}

/// Calls the handlers. No lock may be held, since they may call us in turn.
fn tell(handlers: &[CommandHandler], kind: u32, switch: u64) {
    for handler in handlers {
        // SAFETY: a command is made of integers.
        let mut command: Command = unsafe { std::mem::zeroed() };
        (command.kind, command.switch) = (kind, switch);
        // SAFETY: the caller of `subscribe` guarantees it.
        unsafe { handler(abi::CONTROL_SWITCH, &mut command, size_of::<Command>() as u32) };
    }
}

/// Tells `handler` whenever profiling starts or stops, and at once if it is on already.
///
/// # Safety
/// `handler` can be called with a command, from any thread, for the rest of the process's life.
pub unsafe fn subscribe(handler: CommandHandler) {
    let mut session = SESSION.lock();
    session.handlers.retain(|&known| !std::ptr::fn_addr_eq(known, handler));
    session.handlers.push(handler);
    let switches = session.switches;
    drop(session);
    switches.into_iter().for_each(|switches| tell(&[handler], abi::COMMAND_START, switches));
}

pub fn initialise(folder: &Path) -> Result {
    let mut session = SESSION.lock();
    ensure!(session.folder.is_none(), "aclprofInit has been called already");
    std::fs::create_dir_all(folder)
        .map_err(|error| invalid(format!("{}: {error}", folder.display())))?;
    session.folder = Some(folder.into());
    Ok(())
}

pub fn start(runtime: &dyn Calls, switches: u64) -> Result {
    let (recorder, mut session) = (recorder(runtime)?, SESSION.lock());
    ensure!(session.folder.is_some(), "aclprofInit has not been called");
    ensure!(session.switches.is_none(), "profiling has been started already");
    session.switches = Some(switches);
    let handlers = session.handlers.clone();
    drop(session);
    // Our own HCCL library is inside this one, and asks the recorder instead of subscribing.
    recorder.set_detail(match switches {
        _ if switches & (abi::PROFILE_TASK_TIME | abi::PROFILE_HCCL_TRACE) != 0 => Detail::Tasks,
        _ if switches & abi::PROFILE_TASK_TIME_L0 != 0 => Detail::Workers,
        _ => Detail::Off,
    });
    tell(&handlers, abi::COMMAND_START, switches);
    Ok(())
}

pub fn stop(runtime: &dyn Calls) -> Result {
    let (recorder, mut session) = (recorder(runtime)?, SESSION.lock());
    let switches =
        session.switches.take().ok_or_else(|| invalid("profiling has not been started"))?;
    let handlers = session.handlers.clone();
    drop(session);
    recorder.set_detail(Detail::Off);
    tell(&handlers, abi::COMMAND_STOP, switches);
    Ok(())
}

/// Stops profiling if it is on, and writes the reports.
pub fn finalise(runtime: &dyn Calls) -> Result {
    _ = stop(runtime);
    let folder =
        SESSION.lock().folder.take().ok_or_else(|| invalid("aclprofInit has not been called"))?;
    let reports = recorder(runtime)?.take().into_iter().map(|(os_thread, report)| {
        let mut object = json!(report);
        object["os_thread"] = os_thread.into();
        object
    });
    let (path, text) =
        (folder.join(FILE_NAME), json!({"reports": Vec::from_iter(reports)}).to_string());
    std::fs::write(&path, text).map_err(|error| invalid(format!("{}: {error}", path.display())))
}

/// Ends a session that the program has left open, and writes nothing.
pub fn clear(runtime: &dyn Calls) {
    _ = stop(runtime);
    SESSION.lock().folder = None;
}
