//! The program's CANN, and the calls that tell us what has become of its handles.

use std::env;
use std::ffi::{CString, c_char};

use aicpu_host::{Engine, LoadMode, Runtime};

use super::symbols::{self, Symbol};
use crate::ensure;
use crate::ffi::{HcclComm, Result};

/// Gets an `aclrtStream` and its `aclrtStreamState`.
pub type StreamCallback = extern "C" fn(u64, i32, usize);
/// Gets a communicator and its `HcclCommStatePhase`.
pub type CommCallback = extern "C" fn(HcclComm, i32, usize) -> u32;

type Register<F> = unsafe extern "C" fn(*const c_char, F, usize) -> u32;

pub struct Vendor {
    /// It is never dropped, because finalising CANN is the program's job.
    pub runtime: Runtime,
    /// Names this library's callbacks, and its mark on a communicator.
    name: CString,
    get_context: unsafe extern "C" fn(HcclComm, *const c_char, i32, &mut u64, &mut u64) -> u32,
    create_context: unsafe extern "C" fn(HcclComm, *const c_char, i32, u64, &mut u64) -> u32,
    /// A `libhcomm` without this function has no groups.
    group_status: Option<unsafe extern "C" fn(&mut bool) -> u32>,
}

impl Vendor {
    /// Opens the runtime, and registers the callbacks.
    pub fn open(on_stream: StreamCallback, on_communicator: CommCallback) -> Result<Self> {
        let name = CString::new(symbols::pin_own_library()).expect("the name has no NUL");
        let find = Symbol::of_vendor;
        // SAFETY: these are the functions' types in CANN's headers, and this library stays loaded.
        unsafe {
            let vendor = Self {
                get_context: find(c"HcclEngineCtxGet")?.cast(),
                create_context: find(c"HcclEngineCtxCreate")?.cast(),
                group_status: find(c"HcclGroupStatusGet").ok().map(|found| found.cast()),
                runtime: open_runtime()?,
                name,
            };
            let register: Register<StreamCallback> = find(c"aclrtRegStreamStateCallback")?.cast();
            let status = register(vendor.name.as_ptr(), on_stream, 0);
            ensure!(status == 0, Runtime, "aclrtRegStreamStateCallback returned {status}");
            // We do not depend on this one: see `communicators`.
            if let Ok(register) = find(c"HcclCommRegCommStateCallback") {
                register.cast::<Register<CommCallback>>()(vendor.name.as_ptr(), on_communicator, 0);
            }
            Ok(vendor)
        }
    }

    /// Leaves a mark that lasts as long as the communicator, and returns whether it had one before.
    ///
    /// # Safety
    /// `comm` is a communicator that has not been destroyed.
    pub unsafe fn mark(&self, comm: HcclComm) -> Result<bool> {
        let (tag, engine, mut address) = (self.name.as_ptr(), Engine::CpuTs as i32, 0);
        // SAFETY: the caller guarantees it.
        if unsafe { (self.get_context)(comm, tag, engine, &mut address, &mut 0) } == 0 {
            return Ok(true);
        }
        // SAFETY: as above.
        let status = unsafe { (self.create_context)(comm, tag, engine, 8, &mut address) };
        ensure!(status == 0, Para, "libhcomm refuses the communicator {comm:#x} with {status}");
        Ok(false)
    }

    /// Whether `libhcomm` has a group open for the calling thread.
    pub fn is_in_group(&self) -> bool {
        let mut is_open = false;
        // SAFETY: the function only writes the flag.
        self.group_status.is_some_and(|status| unsafe { status(&mut is_open) } == 0) && is_open
    }
}

/// Restores the calling thread's context when it is dropped. Our calls make their own device
/// current, and a thread may destroy a communicator or a stream of another device.
pub struct SavedContext(Option<u64>);

impl SavedContext {
    pub fn new() -> Self {
        let (get, mut context) = (Symbol::of_vendor(c"aclrtGetCurrentContext"), 0);
        // SAFETY: that is the function's type.
        let status =
            get.map(|get| unsafe { get.cast::<extern "C" fn(&mut u64) -> i32>() }(&mut context));
        Self(matches!(status, Ok(0)).then_some(context))
    }
}

impl Drop for SavedContext {
    fn drop(&mut self) {
        if let (Some(context), Ok(set)) = (self.0, Symbol::of_vendor(c"aclrtSetCurrentContext")) {
            // SAFETY: that is the function's type, and the runtime checks the handle.
            unsafe { set.cast::<unsafe extern "C" fn(u64) -> i32>()(context) };
        }
    }
}

/// Opens the CANN that the program has loaded. `ASCEND_HOME_PATH` may name another, as it does
/// under `aicpu launch`, and a second copy of the runtime would know none of the program's handles.
fn open_runtime() -> Result<Runtime> {
    let file = Symbol::of_vendor(c"aclrtGetDevice")?.file();
    let folder = file.as_deref().and_then(|file| file.parent());
    let root = folder.filter(|folder| folder.ends_with("lib64")).and_then(|lib64| lib64.parent());
    let mode = match env::var_os("AICPU_LOAD_MODE").unwrap_or_default().to_str() {
        Some("" | "0") => Some(LoadMode::Installed),
        Some("1") => Some(LoadMode::File),
        Some("2") => Some(LoadMode::Memory),
        _ => None,
    };
    Ok(match root.zip(mode) {
        // SAFETY: these libraries already run in this process.
        Some((root, mode)) => unsafe { Runtime::cann_at(root, mode) }?,
        // This also reports a bad mode.
        None => Runtime::cann()?,
    })
}
