//! The back end for Huawei's CANN runtime.

pub mod abi;
pub mod allow_list;
mod api;
mod calls;
mod clock;
mod loading;
pub mod package;

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use self::api::Api;
use self::loading::Builds;
pub use self::loading::LoadMode;
use crate::calls::{self as runtime, DeviceId, RealClock, RuntimeError, code};
use crate::{Error, Result, Runtime, Soc};

const DEFAULT_ROOTS: [&str; 2] =
    ["/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest"];

struct Cann {
    api: Api,
    mode: LoadMode,
    builds: Builds,
    real_clock: RealClock,
    /// Whether this is who must call `aclFinalize`.
    initialised_here: bool,
    devices: Mutex<HashMap<DeviceId, OpenDevice>>,
    /// The folder with each loaded binary's description.
    binaries: Mutex<HashMap<u64, tempfile::TempDir>>,
}

#[derive(Clone, Copy)]
struct OpenDevice {
    context: u64,
    soc: Option<Soc>,
    physical_id: runtime::PhysicalId,
}

impl Runtime {
    /// Ascend devices, through the CANN libraries in `$ASCEND_HOME_PATH`; if that is not set, in the
    /// usual places or on the library path. `$AICPU_LOAD_MODE` chooses the [`LoadMode`].
    ///
    /// This has never run on a device.
    pub fn cann() -> Result<Self> {
        Self::cann_with(None, LoadMode::from_env()?)
    }

    /// As [`cann`](Self::cann) in this mode, with the libraries in `root/lib64` if there is a root.
    /// CANN takes installed packages from `$ASCEND_HOME_PATH` all the same.
    pub fn cann_with(root: Option<&Path>, mode: LoadMode) -> Result<Self> {
        Ok(Self(Arc::new(Cann::start(root, mode)?)))
    }
}

impl Cann {
    fn start(root: Option<&Path>, mode: LoadMode) -> Result<Self> {
        let api = match root.map(PathBuf::from).or_else(allow_list::root_from_env) {
            Some(root) => std::path::absolute(&root)
                .map_err(|error| format!("{}: {error}", root.display()))
                .and_then(|root| Api::load(&[root.join("lib64")])),
            None => {
                let folders = DEFAULT_ROOTS
                    .iter()
                    .map(|root| Path::new(root).join("lib64"))
                    .chain([PathBuf::new()]);
                Api::load(&Vec::from_iter(folders))
                    .map_err(|attempts| format!("ASCEND_HOME_PATH is not set, so {attempts}"))
            }
        };
        let api = api.map_err(Error::NoCann)?;
        if mode != LoadMode::Installed {
            tracing::warn!(
                "load mode {} is unproven: a device may not let such a kernel drive queues",
                mode as u32
            );
        }
        // Only the virtual NPU has the clock, and it runs kernels in this process.
        let architecture = if api.clock.is_some() { std::env::consts::ARCH } else { "aarch64" };
        // SAFETY: a null configuration is allowed.
        let status = unsafe { (api.acl.aclInit)(std::ptr::null()) };
        let cann = Self {
            api,
            mode,
            builds: Builds::new(mode, architecture),
            real_clock: RealClock::default(),
            initialised_here: status == 0,
            devices: Mutex::default(),
            binaries: Mutex::default(),
        };
        if status != code::ALREADY_INITIALISED {
            cann.check("aclInit", status).map_err(|error| Error::NoCann(error.to_string()))?;
        }
        Ok(cann)
    }

    fn check(&self, call: &'static str, code: i32) -> runtime::Result {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it gives null, or a string that lasts until this thread's next call.
        let detail = unsafe { text((self.api.acl.aclGetRecentErrMsg)()) };
        Err(RuntimeError::new(call, code, detail.as_deref().unwrap_or("CANN gives no reason")))
    }

    /// Makes `device` current on this OS thread.
    fn bind(&self, device: DeviceId) -> runtime::Result<OpenDevice> {
        let call = "aclrtSetCurrentContext";
        let closed = || {
            RuntimeError::new(call, code::NO_CONTEXT, format!("device {} is not open", device.0))
        };
        let open = self.devices.lock().get(&device).copied().ok_or_else(closed)?;
        // SAFETY: the runtime checks the handle, which it gave out itself.
        self.check(call, unsafe { (self.api.acl.aclrtSetCurrentContext)(open.context as _) })
            .map(|()| open)
    }
}

impl Drop for Cann {
    fn drop(&mut self) {
        if self.initialised_here {
            // SAFETY: every device holds this runtime, so none is open any more.
            unsafe { (self.api.acl.aclFinalize)() };
        }
    }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null())
        .then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned())
}
