//! Starts and stops CANN, and keeps track of the open devices.

use std::collections::HashMap;
use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::api::{Api, Msprof};
use super::builds::Builds;
use super::{LoadMode, allow_list, hccp};
use crate::calls::{self as runtime, DeviceId, RealClock, RuntimeError, code};
use crate::{Error, Result, Runtime, Soc};

const DEFAULT_ROOTS: [&str; 2] =
    ["/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest"];

/// The loaded CANN libraries, and what this process has opened through them.
pub struct Cann {
    pub api: Api,
    pub mode: LoadMode,
    pub builds: Builds,
    pub real_clock: RealClock,
    /// Whether our `aclInit` was the first in this process, so that we must call `aclFinalize`.
    initialised_here: bool,
    pub devices: Mutex<HashMap<DeviceId, OpenDevice>>,
    /// Whether the user has allowed native UB.
    pub may_start_hccp: bool,
    pub hccp: hccp::Services,
    /// The temporary folder that holds each loaded binary's description.
    pub binaries: Mutex<HashMap<u64, tempfile::TempDir>>,
}

#[derive(Clone, Copy)]
pub struct OpenDevice {
    /// How many of our opens have not had their close.
    pub opens: u32,
    pub context: u64,
    pub soc: Option<Soc>,
    pub physical_id: runtime::PhysicalId,
}

impl Runtime {
    /// Opens the Ascend devices through the CANN libraries in `$ASCEND_HOME_PATH`. If that is not
    /// set, it looks in the usual places and on the library path. `$AICPU_LOAD_MODE` chooses the
    /// [`LoadMode`], and `AICPU_NATIVE_UB=1` allows the native transport over UB.
    ///
    /// This has never run on a device.
    pub fn cann() -> Result<Self> {
        Self::cann_with_mode(LoadMode::from_env()?)
    }

    /// Like [`cann`](Self::cann), but with the given load mode.
    pub fn cann_with_mode(mode: LoadMode) -> Result<Self> {
        Cann::start(None, mode)
    }

    /// Like [`cann_with_mode`](Self::cann_with_mode), but with the libraries in `root/lib64`. CANN
    /// still takes installed packages from `$ASCEND_HOME_PATH`.
    ///
    /// # Safety
    /// Those libraries run in this process. They must be CANN's, or those of `aicpu sysroot`.
    pub unsafe fn cann_at(root: &Path, mode: LoadMode) -> Result<Self> {
        Cann::start(Some(root), mode)
    }

    /// Does what [`cann_at`](Self::cann_at) does if `root` is given, and has the same conditions.
    /// Otherwise it does what [`cann_with_mode`](Self::cann_with_mode) does.
    #[deprecated = "it takes native code on trust; use `cann_with_mode` or `cann_at`"]
    pub fn cann_with(root: Option<&Path>, mode: LoadMode) -> Result<Self> {
        Cann::start(root, mode)
    }
}

impl Cann {
    fn start(root: Option<&Path>, mode: LoadMode) -> Result<Runtime> {
        let api = match root.map(PathBuf::from).or_else(allow_list::root_from_env) {
            Some(root) => std::path::absolute(&root)
                .map_err(|error| format!("{}: {error}", root.display()))
                .and_then(|root| Api::load(&[root.join("lib64")])),
            None => {
                let [new, old] = DEFAULT_ROOTS.map(|root| Path::new(root).join("lib64"));
                Api::load(&[new, old, PathBuf::new()])
                    .map_err(|attempts| format!("ASCEND_HOME_PATH is not set, so {attempts}"))
            }
        };
        let (api, may_start_hccp) = (api.map_err(Error::NoCann)?, hccp::is_allowed()?);
        if mode != LoadMode::Installed {
            let risk = "a device may not let such a kernel drive queues";
            tracing::warn!(target: "aicpu_host", "load mode {} is unproven: {risk}", mode as u32);
        }
        // Only the virtual NPU exports a clock, and it runs kernels on this machine's processor.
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
            may_start_hccp,
            hccp: hccp::Services::default(),
            binaries: Mutex::default(),
        };
        if status != code::ALREADY_INITIALISED {
            cann.check("aclInit", status).map_err(|error| Error::NoCann(error.to_string()))?;
        }
        cann.api.profiler.iter().for_each(Msprof::subscribe);
        Ok(Runtime::over(Arc::new(cann)))
    }

    /// Turns the status code of `call` into a result, with CANN's own message.
    pub fn check(&self, call: &'static str, code: i32) -> runtime::Result {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: it gives null, or a string that lasts until this thread's next call.
        let detail = unsafe { text((self.api.acl.aclGetRecentErrMsg)()) };
        Err(RuntimeError::new(call, code, detail.as_deref().unwrap_or("CANN gives no reason")))
    }

    /// Makes `device` current on this OS thread.
    pub fn bind(&self, device: DeviceId) -> runtime::Result<OpenDevice> {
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

/// Copies a C string.
///
/// # Safety
/// `pointer` is null or a C string.
pub unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!pointer.is_null())
        .then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned())
}
