//! A temporary folder with a mock CANN installation in `cann`, whose libraries are the virtual
//! NPU's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::c_programs::{FINDING, checked_machine};
use crate::{RunResult, aicpu_in};

pub const LIST: &str = "cann/conf/ascend_package_load.ini";
pub const ARCHIVES: &str = "cann/opp/vendors/aicpu_rs/aicpu/kernel";

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    /// Creates the folder, with `list` as the content of CANN's allow-list.
    pub fn new(list: impl AsRef<[u8]>) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        let library = std::env::current_exe().unwrap().with_file_name("libaicpu_capi.so");
        aicpu_capi::link_as_cann(&library, &sandbox.path("cann")).unwrap();
        fs::create_dir_all(sandbox.path("cann/opp/vendors")).unwrap();
        sandbox.write(LIST, list);
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn aicpu(&self, arguments: &str) -> RunResult {
        self.aicpu_with(arguments, &[])
    }

    /// Runs the command. If it uses the libraries, their checker must find nothing.
    pub fn aicpu_with(&self, arguments: &str, variables: &[(&str, &str)]) -> RunResult {
        let (root, machine) = (self.path("cann"), checked_machine(variables));
        let root = ("ASCEND_HOME_PATH", root.to_str().unwrap());
        let variables = [&[root], variables, &[("AICPU_SIM", &machine)]].concat();
        let ran = aicpu_in(self.0.path(), arguments, &variables, b"");
        assert!(!ran.stderr.contains(FINDING), "{arguments}: {}", ran.stderr);
        ran
    }

    /// Runs a shell script that must succeed, and returns its output.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Packs a library into the folder `name` with the system's tools. `tamper` is a script that
    /// runs once the manifest is written.
    pub fn pack(&self, name: &str, library: &[u8], tamper: &str) {
        let file = crate::kernel_from(name, library.to_vec()).file_name().to_owned();
        self.write(&format!("{name}/aicpu_kernels_device/{file}"), library);
        self.shell(&format!(
            r#"cd {name}
            (cd aicpu_kernels_device; echo "{file}=$(sha256sum {file} | cut -c-64)" >bin_hash.cfg; {tamper})
            tar czf aicpu_rs_{name}.tar.gz aicpu_kernels_device
            rm -r aicpu_kernels_device
            printf '{{"format": 1, "name": "{name}", "sha256": "%s"}}' $(sha256sum *.gz | cut -c-64) >aicpu-package.json"#
        ));
    }

    /// Lists every folder and file of the installation, with its content.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let names = self.shell("find cann ! -path 'cann/lib64/*'");
        names.lines().map(|name| (Path::new(name).into(), fs::read(self.path(name)).ok())).collect()
    }
}
