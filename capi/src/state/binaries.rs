//! Loads kernel libraries, in each of CANN's three CPU kernel modes.

use std::collections::BTreeMap;
use std::path::Path;

use aicpu_host::LoadMode;
use aicpu_host::runtime::{BinaryHandle, Calls, DeviceId, KernelImage, Result, package};
use aicpu_shared::{hcomm, launch};
use parking_lot::Mutex;
use serde::Deserialize;

use super::packages;
use crate::abi::{self, LoadOption};
use crate::embedded::CCL_KERNEL;
use crate::ffi::{ensure, invalid};

/// For each binary that was loaded from a JSON description, the symbol of each kernel name.
static SYMBOLS: Mutex<BTreeMap<BinaryHandle, BTreeMap<String, String>>> =
    Mutex::new(BTreeMap::new());

/// One kernel's entry in a JSON description.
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

fn cpu_kernel_mode(options: &[LoadOption]) -> Result<i32> {
    let option = options.iter().find(|option| option.kind == abi::LOAD_CPU_KERNEL_MODE);
    option.map(|option| option.cpu_kernel_mode).ok_or_else(|| {
        invalid("without a CPU kernel mode it is an AIV or AI Core kernel, and aicpu runs only AICPU kernels")
    })
}

/// Loads a library under `file_name`. One that is not installed is named after its contents.
fn load(
    runtime: &dyn Calls,
    device: DeviceId,
    file_name: Option<&str>,
    bytes: &[u8],
) -> Result<BinaryHandle> {
    let file_name =
        file_name.map_or_else(|| format!("{:016x}.so", launch::hash(bytes)), From::from);
    let image = |file_name, bytes| KernelImage { file_name, bytes, entry_points: &[] };
    // A real device always has `libccl_kernel`. A virtual one keeps a library once it is loaded.
    runtime
        .unload_binary(device, runtime.load_binary(device, image(hcomm::LIBRARY, CCL_KERNEL))?)?;
    runtime.load_binary(device, image(&file_name, bytes))
}

/// Loads a library from memory, which is mode 2.
pub fn load_data(
    runtime: &dyn Calls,
    device: DeviceId,
    bytes: &[u8],
    options: &[LoadOption],
) -> Result<BinaryHandle> {
    let mode = cpu_kernel_mode(options)?;
    ensure!(mode == 2, "a kernel in memory needs CPU kernel mode 2");
    load(runtime, device, None, bytes)
}

/// Loads the library that a JSON description names. Mode 0 takes it from the installed packages,
/// and mode 1 from the `.so` file beside the description.
pub fn load_file(
    runtime: &dyn Calls,
    device: DeviceId,
    path: &Path,
    options: &[LoadOption],
) -> Result<BinaryHandle> {
    let mode = match cpu_kernel_mode(options)? {
        0 => LoadMode::Installed,
        1 => LoadMode::File,
        _ => return Err(invalid("a description needs CPU kernel mode 0 or 1")),
    };
    let read = |path: &Path| {
        std::fs::read(path).map_err(|error| invalid(format!("{}: {error}", path.display())))
    };
    let kernels: BTreeMap<String, Description> = serde_json::from_slice(&read(path)?)
        .map_err(|error| invalid(format!("{}: {error}", path.display())))?;
    let infos = || kernels.values().map(|kernel| &kernel.op_info);
    let first = infos().next().ok_or_else(|| invalid("the description names no kernel"))?;
    let (file_name, kind) = (&first.kernel_so, package::library_kind(mode));
    let one_file = infos().all(|info| info.kernel_so == *file_name) && !file_name.contains('/');
    ensure!(one_file, "every kernelSo of a description must be the same plain file name");
    let one_kind = infos().all(|info| info.op_kernel_lib == kind);
    ensure!(one_kind, "in this mode every opKernelLib must be {kind}");

    let binary = if mode == LoadMode::File {
        load(runtime, device, None, &read(&path.with_extension("so"))?)?
    } else {
        let libraries = packages::libraries()?;
        let absent = || invalid(format!("no archive on the allow-list has {file_name}"));
        load(runtime, device, Some(file_name), libraries.get(file_name).ok_or_else(absent)?)?
    };
    let symbols = kernels.into_iter().map(|(name, kernel)| (name, kernel.op_info.function_name));
    SYMBOLS.lock().insert(binary, symbols.collect());
    Ok(binary)
}

pub fn unload(runtime: &dyn Calls, device: DeviceId, binary: BinaryHandle) -> Result {
    SYMBOLS.lock().remove(&binary);
    runtime.unload_binary(device, binary)
}

/// Returns the symbol that the binary's description gives for a kernel name.
pub fn symbol_of(binary: BinaryHandle, name: &str) -> Result<String> {
    let symbol = SYMBOLS.lock().get(&binary).and_then(|symbols| symbols.get(name).cloned());
    symbol.ok_or_else(|| invalid(format!("the description has no kernel {name}")))
}

/// Whether the binary was loaded from a description, which is so in modes 0 and 1.
pub fn has_description(binary: BinaryHandle) -> bool {
    SYMBOLS.lock().contains_key(&binary)
}
