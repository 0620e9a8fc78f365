//! The virtual NPU's C libraries, laid out as a CANN installation.

use std::ffi::{CString, c_char};
use std::sync::{Mutex, MutexGuard};

use aicpu::runtime::Runtime;
use aicpu::sim::Usage;
use aicpu::{Communicator, Error, LoadMode, Options};
use libloading::Library;
use serde_json::json;

const REPORT: &str = "report.json";

/// A started installation. The libraries hold one virtual NPU for the whole process, so it also
/// holds a lock that keeps other tests waiting. Dropping it asserts that the checker has found
/// nothing, and that every resource has been released.
pub struct Installation {
    library: &'static Library,
    pub root: tempfile::TempDir,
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
        let mut spec = spec.clone();
        (spec["check"], spec["report"]) = (true.into(), json!(root.path().join(REPORT)));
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
        // SAFETY: the libraries there are ours.
        unsafe { Runtime::cann_at(self.root.path(), LoadMode::Memory) }.unwrap()
    }

    /// Adds the `libhcomm.so` of `aicpu sysroot`, which forwards to the library that is loaded.
    pub fn add_hcomm(&self) {
        let (sysroot, own) = (self.root.path().join("sysroot"), self.root.path().join("lib64"));
        let runner = std::env::var("AICPU_TEST_RUNNER").unwrap_or_default();
        let mut words = runner.split_whitespace().chain([env!("CARGO_BIN_EXE_aicpu"), "sysroot"]);
        let mut command = std::process::Command::new(words.next().unwrap());
        assert!(command.args(words).arg(&sysroot).output().unwrap().status.success());
        for name in ["libhcomm.so", "libc_sec.so"] {
            std::fs::copy(sysroot.join("lib64").join(name), own.join(name)).unwrap();
        }
        std::os::unix::fs::symlink("libacl_rt.so", own.join("libaicpu_capi.so")).unwrap();
    }

    /// Calls a function that takes at most three integers or pointers, and must succeed.
    #[track_caller]
    pub fn must(&self, name: &str, [a, b, c]: [u64; 3]) {
        // SAFETY: the test passes what the function takes, and it ignores the other registers.
        let function = unsafe { self.library.get::<extern "C" fn(u64, u64, u64) -> i32>(name) };
        assert_eq!(function.unwrap()(a, b, c), 0, "{name}");
    }

    /// Profiles `body` with these `ACL_PROF_*` switches, and returns the reports.
    pub fn profile(&self, switches: u64, body: impl FnOnce()) -> serde_json::Value {
        type Create = extern "C" fn(*const u32, u32, u32, *const u8, u64) -> usize;
        let (folder, library) = (self.root.path().join("profile"), self.library);
        let name = folder.to_str().unwrap();
        // SAFETY: the types are those of `acl_prof.h`.
        unsafe {
            let initialise = library.get::<extern "C" fn(*const u8, usize) -> i32>("aclprofInit");
            assert_eq!(initialise.unwrap()(name.as_ptr(), name.len()), 0);
            let create = library.get::<Create>("aclprofCreateConfig").unwrap();
            let config = create(&0, 1, 0xFF, std::ptr::null(), switches);
            let call = |name| library.get::<extern "C" fn(usize) -> i32>(name).unwrap()(config);
            assert_eq!(call("aclprofStart"), 0);
            body();
            assert_eq!(["aclprofStop", "aclprofDestroyConfig"].map(call), [0; 2]);
            assert_eq!(library.get::<extern "C" fn() -> i32>("aclprofFinalize").unwrap()(), 0);
        }
        let file = std::fs::read(folder.join("aicpu-profile.json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&file).unwrap()["reports"].take()
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        // SAFETY: it takes nothing.
        unsafe { self.library.get::<extern "C" fn() -> i32>("aclFinalize").unwrap()() };
        if !std::thread::panicking() {
            let report = std::fs::read(self.root.path().join(REPORT)).unwrap();
            let clean = json!({"findings": [], "in_use": Usage::default()});
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&report).unwrap(), clean);
        }
    }
}

#[test]
fn links_that_need_a_nic_are_refused_by_name() {
    for (soc, link, name) in [("a5", "hccs", "UB"), ("a2", "roce", "RoCE")] {
        let installation = Installation::start(&json!({"soc": soc, "link": link}));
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
    let installation = Installation::start(&json!({"devices": 3}));
    let library = |name| installation.root.path().join("lib64").join(name);
    std::fs::remove_file(library("libacl_rt.so")).unwrap();
    assert_eq!(installation.runtime().device_count().unwrap(), 3);

    let elsewhere = tempfile::tempdir().unwrap();
    // SAFETY: there is nothing to load.
    let refused = unsafe { Runtime::cann_at(elsewhere.path(), LoadMode::Installed) };
    let error = refused.unwrap_err().to_string();
    assert!(
        error.contains(elsewhere.path().join("lib64/libascendcl.so").to_str().unwrap()),
        "{error}"
    );
}
