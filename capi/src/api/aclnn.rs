//! The one prebuilt operator that `torch_npu` calls without PyTorch's dispatcher: its process group
//! pads the input of an all-gather. This appends zeros to one row, as stand-in compute.

use aicpu_host::runtime::{Compute, ComputeCommand, Result};

use super::export::export;
use crate::abi;
use crate::ffi::{c_slice, ensure, invalid, write_out};
use crate::state::mappings::on_host;
use crate::state::streams::{AclStream, resolve};

/// An `aclTensor` whose elements lie in one row, at equal distances.
#[derive(Clone, Copy)]
struct Row {
    address: u64,
    element_bytes: u64,
    len: u64,
    stride: u64,
}

/// An `aclIntArray`.
struct Integers(Vec<i64>);

/// An `aclOpExecutor`.
struct Padding {
    input: Row,
    output: Row,
}

impl Row {
    /// The bytes from the first element to the end of the last.
    fn extent(&self) -> std::ops::Range<u64> {
        let elements = self.len.checked_sub(1).map_or(0, |last| last * self.stride + 1);
        self.address..self.address + elements * self.element_bytes
    }

    /// # Safety
    /// Nothing else uses the memory for `'a`.
    unsafe fn bytes<'a>(&self) -> Result<&'a mut [u8]> {
        let len = self.extent().end - self.address;
        // SAFETY: the range is mapped, and the caller guarantees the rest.
        Ok(unsafe { std::slice::from_raw_parts_mut(on_host(self.address, len)?, len as usize) })
    }
}

fn pad(stream: AclStream, Padding { input, output }: Padding) -> Result {
    stream.await_idle(None)?;
    // SAFETY: it is the stream's turn, and the output is a tensor of its own.
    let (from, to) = unsafe { (input.bytes()?, output.bytes()?) };
    to.fill(0);
    let (size, step) = (input.element_bytes as usize, input.stride * input.element_bytes);
    for (index, element) in to.chunks_mut(size).take(input.len as usize).enumerate() {
        element.copy_from_slice(&from[index * step as usize..][..size]);
    }
    let (reads, writes) = (vec![input.extent()], vec![output.extent()]);
    let task = Compute { name: "aclnnConstantPadNd".into(), reads, writes, ..Compute::default() };
    stream.submit(|| stream.compute(ComputeCommand::Queue(task)).map(drop))
}

/// Returns null for a tensor that is not one row.
///
/// # Safety
/// `shape` and `strides` have `dimensions` items.
#[unsafe(no_mangle)]
unsafe extern "C" fn aclCreateTensor(
    shape: *const u64,
    dimensions: usize,
    data_type: u32,
    strides: *const u64,
    offset: u64,
    _format: u32,
    _storage_shape: *const u64,
    _storage_dimensions: usize,
    storage: u64,
) -> Option<Box<Row>> {
    // SAFETY: the caller guarantees it.
    let (shape, strides) = unsafe { (c_slice(shape, dimensions), c_slice(strides, dimensions)) };
    let ((&len, outer), &stride) = (shape.ok()?.split_last()?, strides.ok()?.last()?);
    let element_bytes = abi::element_bytes(data_type)?;
    let row = Row { address: storage + offset * element_bytes, element_bytes, len, stride };
    outer.iter().all(|&size| size == 1).then(|| row.into())
}

/// # Safety
/// `values` has `count` items.
#[unsafe(no_mangle)]
unsafe extern "C" fn aclCreateIntArray(values: *const i64, count: usize) -> Option<Box<Integers>> {
    // SAFETY: the caller guarantees it.
    Some(Box::new(Integers(unsafe { c_slice(values, count) }.ok()?.to_vec())))
}

/// An `aclScalar` keeps only whether it is zero.
///
/// # Safety
/// `value` points to a value of `data_type`.
#[unsafe(no_mangle)]
unsafe extern "C" fn aclCreateScalar(value: *const u8, data_type: u32) -> Option<Box<bool>> {
    // SAFETY: the caller guarantees it.
    let bytes = unsafe { c_slice(value, abi::element_bytes(data_type)? as usize) }.ok()?;
    Some(Box::new(bytes.iter().all(|&byte| byte == 0)))
}

export! {
    fn aclDestroyTensor(_tensor: Option<Box<Row>>) => Ok(());
    fn aclDestroyIntArray(_array: Option<Box<Integers>>) => Ok(());
    fn aclDestroyScalar(_scalar: Option<Box<bool>>) => Ok(());

    fn aclnnConstantPadNdGetWorkspaceSize(input: Option<&Row>, padding: Option<&Integers>, is_zero: Option<&bool>, output: Option<&Row>, workspace_bytes: Option<&mut u64>, executor: Option<&mut *mut Padding>) => {
        let refused = || invalid("the virtual NPU only appends zeros to a tensor of one row");
        let (&input, &output) = input.zip(output).ok_or_else(refused)?;
        let (Some(&[0, added]), Some(true)) = (padding.map(|widths| &*widths.0), is_zero) else { return Err(refused()) };
        let fits = (output.stride, output.element_bytes) == (1, input.element_bytes) && output.len.checked_sub(input.len) == Some(added as u64);
        ensure!(fits, "the output does not suit the input");
        write_out(workspace_bytes, || Ok(0))?;
        write_out(executor, || Ok(Box::into_raw(Box::new(Padding { input, output }))))
    };
    fn aclnnConstantPadNd(_workspace: u64, _bytes: u64, executor: Option<Box<Padding>>, stream: u64) with runtime, device => {
        pad(resolve(runtime, device, stream)?, *executor.ok_or_else(|| invalid("the executor is null"))?)
    };
}
