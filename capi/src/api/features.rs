//! The calls through which libraries find out what this runtime is.

use std::ffi::c_char;

use aicpu_host::runtime::{DeviceId, Result, code};

use super::export::export;
use crate::ffi::{c_str, ensure, failure, write_out};

/// The version of CANN whose interfaces we follow, as a number and as text.
const VERSION: (i32, &std::ffi::CStr) = (90_200_000, c"9.2.0");
const PACKAGES: [&str; 3] = ["hccl", "hcomm", "runtime"];

/// The last `aclCANNPackageName`, which is the only one that is no part of CANN itself.
const DRIVER: u32 = 7;

/// An `aclCANNPackageVersion`.
#[repr(C)]
struct PackageVersion {
    whole: [u8; 128],
    /// The major, minor, release and patch numbers.
    parts: [[u8; 64]; 4],
    reserved: [u8; 128],
}

fn package_version(package: u32) -> Result<PackageVersion> {
    if package >= DRIVER {
        return Err(failure(code::UNSUPPORTED, "the virtual NPU has no such package"));
    }
    let mut version = PackageVersion { whole: [0; _], parts: [[0; _]; _], reserved: [0; _] };
    let text = VERSION.1.to_bytes();
    version.whole[..text.len()].copy_from_slice(text);
    for (part, number) in version.parts.iter_mut().zip(text.split(|&byte| byte == b'.')) {
        part[..number.len()].copy_from_slice(number);
    }
    Ok(version)
}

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
    fn aclsysGetCANNVersion(package: u32, version: Option<&mut PackageVersion>) => write_out(version, || package_version(package));
    // The virtual NPU has infinities (0) and bf16 (1), and compiles no operators (2).
    fn aclGetCannAttribute(attribute: u32, value: Option<&mut i32>) => {
        ensure!(attribute <= 2, "{attribute} is not an aclCannAttr");
        write_out(value, || Ok((attribute < 2).into()))
    };
    // It has no cube cores (0), no vector cores (1) and no L2 cache (2).
    fn aclGetDeviceCapability(device: u32, kind: u32, value: Option<&mut i64>) with runtime => {
        ensure!(kind <= 2, "{kind} is not an aclDeviceInfo");
        write_out(value, || runtime.physical_id(DeviceId(device)).map(|_| 0))
    };
    // It counts the cube cores (0) or the vector cores (1), and the virtual NPU has neither.
    fn aclrtGetResInCurrentThread(kind: u32, cores: Option<&mut u32>) with _, _ => {
        ensure!(kind <= 1, "{kind} is not an aclrtDevResLimitType");
        write_out(cores, || Ok(0))
    };
}
