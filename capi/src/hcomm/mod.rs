//! The part of `libhcomm` that custom operators use: their resources, and the primitives for host
//! threads. The same primitives for kernels are in `libccl_kernel`, which this loads.

mod channels;
mod contexts;
mod endpoints;
mod memories;
mod naming;
mod primitives;
mod rank_graph;
mod resources;
mod threads;
mod unsupported;

use aicpu_host::Engine;
use aicpu_host::runtime::{self, Calls, DeviceId, KernelImage};
use aicpu_shared::hcomm::LIBRARY;

use crate::hccl::{Code, Failure, Result, present};

/// Of a context or of registered memory.
const MAX_TAG_BYTES: usize = 255;
const DEVICE_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libccl_kernel.so"));

/// A device has `libccl_kernel` before any kernel comes, and keeps it.
pub fn load_device_library(runtime: &dyn Calls, device: DeviceId) -> runtime::Result {
    let image = KernelImage { file_name: LIBRARY, bytes: DEVICE_LIBRARY, entry_points: &[] };
    runtime.unload_binary(device, runtime.load_binary(device, image)?)
}

fn engine(number: i32) -> Result<Engine> {
    use Engine::{Aicpu, AicpuTs, Aiv, Ccu, Cpu, CpuTs};
    let known =
        [Cpu, CpuTs, Aicpu, AicpuTs, Aiv, Ccu].into_iter().find(|&known| known as i32 == number);
    match known {
        Some(Aiv) => Err(out_of_scope("COMM_ENGINE_AIV")),
        Some(Ccu) => Err(out_of_scope("COMM_ENGINE_CCU")),
        _ => known.ok_or_else(|| Code::Para.because(format!("{number} is no CommEngine"))),
    }
}

pub fn out_of_scope(what: &str) -> Failure {
    Code::NotSupport.because(format!(
        "{what} is not supported: aicpu runs AICPU kernels, and no AIV or CCU kernels"
    ))
}

/// `CommAbiHeader`, which begins each struct that may grow.
#[derive(Clone, Copy)]
#[repr(C)]
struct AbiHeader {
    version: u32,
    magic: u32,
    size: u32,
    reserved: u32,
}

impl AbiHeader {
    fn require(self, magic: u32, initialiser: &str) -> Result {
        if self.magic == magic {
            return Ok(());
        }
        Err(Code::Para.because(format!("a description was not prepared with {initialiser}")))
    }
}

/// Fills an output array, and leaves it alone on failure.
///
/// # Safety
/// `first` is null, or has room for all that `values` gives.
unsafe fn give_all<T>(first: *mut T, values: impl FnOnce() -> Result<Vec<T>>) -> Result {
    present("the output array", (!first.is_null()).then_some(()))?;
    for (index, value) in values()?.into_iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe { first.add(index).write(value) };
    }
    Ok(())
}

/// Fills a buffer's address and size.
fn give_range(
    address: Option<&mut u64>,
    size: Option<&mut u64>,
    range: impl FnOnce() -> Result<aicpu_shared::launch::Range>,
) -> Result {
    let (address, size) =
        (present("the address's output", address)?, present("the size's output", size)?);
    range().map(|range| (*address, *size) = (range.address, range.len))
}
