//! Finding a kernel from its JSON description.

use std::collections::BTreeMap;
use std::path::Path;

use aicpu_host::runtime::{BinaryHandle, DeviceId, FunctionHandle, KernelImage, Result, Runtime};
use parking_lot::Mutex;
use serde::Deserialize;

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
    kernel_so: String,
    function_name: String,
}

/// The library lies beside its description, where a device would have it installed.
pub fn load(runtime: &dyn Runtime, device: DeviceId, path: &Path) -> Result<BinaryHandle> {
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
    let binary = runtime.load_binary(
        device,
        KernelImage {
            file_name,
            bytes: &read(&path.with_file_name(file_name))?,
            entry_points: &[],
        },
    )?;
    SYMBOLS.lock().insert(
        binary,
        kernels.into_iter().map(|(name, kernel)| (name, kernel.op_info.function_name)).collect(),
    );
    Ok(binary)
}

pub fn unload(runtime: &dyn Runtime, device: DeviceId, binary: BinaryHandle) -> Result {
    SYMBOLS.lock().remove(&binary);
    runtime.unload_binary(device, binary)
}

pub fn function(
    runtime: &dyn Runtime,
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
