//! Loading a kernel in each of the three CPU kernel modes.

use std::collections::BTreeMap;
use std::path::Path;

use aicpu_host::LoadMode;
use aicpu_host::runtime::abi::Attribute;
use aicpu_host::runtime::{
    BinaryHandle, Calls, DeviceId, FunctionHandle, KernelImage, Result, package,
};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::installed;
use crate::process::invalid;

/// By binary, the symbol of each name in its description.
static SYMBOLS: Mutex<BTreeMap<BinaryHandle, BTreeMap<String, String>>> =
    Mutex::new(BTreeMap::new());

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    op_info: Info,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    op_kernel_lib: String,
    kernel_so: String,
    function_name: String,
}

fn mode(options: &[Attribute]) -> Result<u32> {
    let option = options.iter().find(|option| option.id == Attribute::CPU_KERNEL_MODE);
    option.map(|option| option.value[0]).ok_or_else(|| {
        invalid("without a CPU kernel mode it is an AIV or AI Core kernel, and aicpu runs only AICPU kernels")
    })
}

/// Mode 2.
pub fn load_data(
    runtime: &dyn Calls,
    device: DeviceId,
    bytes: &[u8],
    options: &[Attribute],
) -> Result<BinaryHandle> {
    if mode(options)? != LoadMode::Memory as u32 {
        return Err(invalid("a kernel in memory needs CPU kernel mode 2"));
    }
    upload(runtime, device, bytes)
}

fn upload(runtime: &dyn Calls, device: DeviceId, bytes: &[u8]) -> Result<BinaryHandle> {
    let file_name = &format!("{:016x}.so", aicpu_shared::launch::hash(bytes));
    load(runtime, device, file_name, bytes)
}

fn load(
    runtime: &dyn Calls,
    device: DeviceId,
    file_name: &str,
    bytes: &[u8],
) -> Result<BinaryHandle> {
    crate::hcomm::load_device_library(runtime, device)?;
    runtime.load_binary(device, KernelImage { file_name, bytes, entry_points: &[] })
}

/// Mode 0 takes the library from the installed archives, and mode 1 from beside the description.
pub fn load_file(
    runtime: &dyn Calls,
    device: DeviceId,
    path: &Path,
    options: &[Attribute],
) -> Result<BinaryHandle> {
    let mode = match mode(options)? {
        0 => LoadMode::Installed,
        1 => LoadMode::File,
        _ => return Err(invalid("a description needs CPU kernel mode 0 or 1")),
    };
    let read = |path: &Path| {
        std::fs::read(path).map_err(|error| invalid(format!("{}: {error}", path.display())))
    };
    let kernels: BTreeMap<String, Description> = serde_json::from_slice(&read(path)?)
        .map_err(|error| invalid(format!("{}: {error}", path.display())))?;
    let file_name = &kernels
        .values()
        .next()
        .ok_or_else(|| invalid("the description names no kernel"))?
        .op_info
        .kernel_so;
    if kernels.values().any(|kernel| kernel.op_info.kernel_so != *file_name)
        || file_name.contains('/')
    {
        return Err(invalid("every kernelSo of a description must be the same plain file name"));
    }
    let kind = package::library_kind(mode);
    if kernels.values().any(|kernel| kernel.op_info.op_kernel_lib != kind) {
        return Err(invalid(format!("in this mode every opKernelLib must be {kind}")));
    }
    let binary = if mode == LoadMode::File {
        upload(runtime, device, &read(&path.with_extension("so"))?)?
    } else {
        let libraries = installed::libraries()?;
        let absent = || invalid(format!("no archive on the allow-list has {file_name}"));
        let bytes = libraries.get(file_name).ok_or_else(absent)?;
        load(runtime, device, file_name, bytes)?
    };
    SYMBOLS.lock().insert(
        binary,
        kernels.into_iter().map(|(name, kernel)| (name, kernel.op_info.function_name)).collect(),
    );
    Ok(binary)
}

pub fn unload(runtime: &dyn Calls, device: DeviceId, binary: BinaryHandle) -> Result {
    SYMBOLS.lock().remove(&binary);
    runtime.unload_binary(device, binary)
}

pub fn function(
    runtime: &dyn Calls,
    device: DeviceId,
    binary: BinaryHandle,
    name: &str,
) -> Result<FunctionHandle> {
    let symbol = SYMBOLS.lock().get(&binary).and_then(|symbols| symbols.get(name).cloned());
    runtime.function(
        device,
        binary,
        &symbol.ok_or_else(|| invalid(format!("the description has no kernel {name}")))?,
    )
}

/// Mode 2 has no description, so its functions are named by their symbols.
pub fn register(
    runtime: &dyn Calls,
    device: DeviceId,
    binary: BinaryHandle,
    symbol: &str,
) -> Result<FunctionHandle> {
    if SYMBOLS.lock().contains_key(&binary) {
        return Err(invalid("only a kernel that was loaded in mode 2 can register functions"));
    }
    runtime.function(device, binary, symbol)
}
