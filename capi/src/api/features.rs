//! The calls through which libraries find out what this runtime is.

use std::ffi::c_char;

use aicpu_host::runtime::Result;

use super::export::export;
use crate::ffi::{c_str, ensure, write_out};

/// The version of CANN whose interfaces we follow, as a number and as text.
const VERSION: (i32, &std::ffi::CStr) = (90_200_000, c"9.2.0");
const PACKAGES: [&str; 3] = ["hccl", "hcomm", "runtime"];

fn require_package(name: &str) -> Result {
    ensure!(PACKAGES.contains(&name), "there is no package {name}, only {}", PACKAGES.join(", "));
    Ok(())
}

export! {
    fn aclsysGetVersionNum(package: *const c_char, number: Option<&mut i32>) => write_out(number, || require_package(c_str(package)?).map(|()| VERSION.0));
    fn aclsysGetVersionStr(package: *const c_char, text: Option<&mut [u8; 6]>) => {
        let version = VERSION.1.to_bytes_with_nul().try_into().expect("it has five characters");
        write_out(text, || require_package(c_str(package)?).map(|()| version))
    };
    // It counts the cube cores (0) or the vector cores (1), and the virtual NPU has neither.
    fn aclrtGetResInCurrentThread(kind: u32, cores: Option<&mut u32>) with _, _ => {
        ensure!(kind <= 1, "{kind} is not an aclrtDevResLimitType");
        write_out(cores, || Ok(0))
    };
}
