//! The virtual NPU's C libraries, laid out as a CANN installation.

use std::ffi::{CString, c_char};
use std::sync::{Mutex, MutexGuard};

use aicpu::runtime::Runtime;
use aicpu::{Communicator, Error, LoadMode, Options};
use libloading::Library;

/// A started installation. The libraries hold one virtual NPU for the whole process, so it also
/// holds a lock that keeps other tests waiting.
pub struct Installation {
    library: &'static Library,
    root: tempfile::TempDir,
    _lock: MutexGuard<'static, ()>,
}

impl Installation {
    pub fn start(spec: &serde_json::Value) -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        let lock = LOCK.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (path, root) = (
            std::env::current_exe().unwrap().with_file_name("libaicpu_capi.so"),
            tempfile::tempdir().unwrap(),
        );
        aicpu_capi::link_as_cann(&path, root.path()).unwrap();
        let spec = CString::new(spec.to_string()).unwrap();
        // SAFETY: the library is ours, and the function takes a string.
        let library = unsafe {
            let library = Box::leak(Box::new(Library::new(&path).unwrap()));
            assert_eq!(
                library.get::<unsafe extern "C" fn(*const c_char) -> i32>("aicpuSimInit").unwrap()(
                    spec.as_ptr()
                ),
                0
            );
            library
        };
        Self { library, root, _lock: lock }
    }

    /// Opens the CANN back end in load mode 2, which needs no installed package. Mode 0 reads the
    /// process's environment, so the command line's tests cover it.
    pub fn runtime(&self) -> Runtime {
        Runtime::cann_with(Some(self.root.path()), LoadMode::Memory).unwrap()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        // SAFETY: it takes nothing.
        unsafe { self.library.get::<extern "C" fn() -> i32>("aclFinalize").unwrap()() };
    }
}

#[test]
fn links_that_need_a_nic_are_refused_by_name() {
    for (soc, link, name) in [("a5", "hccs", "UB"), ("a2", "roce", "RoCE")] {
        let installation = Installation::start(&serde_json::json!({"soc": soc, "link": link}));
        let refused = Communicator::create(
            &installation.runtime(),
            2,
            &aicpu::standard_kernel(),
            &Options::default(),
        );
        assert!(
            matches!(&refused, Err(Error::Unsupported(reason)) if reason.contains(name)),
            "{refused:?}"
        );
    }
}

#[test]
fn the_old_library_name_is_tried_second_and_a_missing_one_is_named() {
    let installation = Installation::start(&serde_json::json!({"devices": 3}));
    let library = |name| installation.root.path().join("lib64").join(name);
    std::fs::remove_file(library("libacl_rt.so")).unwrap();
    assert_eq!(installation.runtime().device_count().unwrap(), 3);

    let elsewhere = tempfile::tempdir().unwrap();
    let error =
        Runtime::cann_with(Some(elsewhere.path()), LoadMode::Installed).err().unwrap().to_string();
    assert!(
        error.contains(elsewhere.path().join("lib64/libascendcl.so").to_str().unwrap()),
        "{error}"
    );
}
