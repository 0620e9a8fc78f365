//! The operators that HCCL does not have: dispatch, combine, and the MC2 server. `aicpu/operators.h`
//! declares them.

use std::ffi::c_void;

use aicpu_host::{DataType, Error, Moe, foreign};

use super::arguments::Role::Named;
use super::arguments::{UserBuffer, copy_type, with_type};
use super::collectives::begin;
use super::handles::Handles;
use super::operators::operators;
use crate::ffi::{HcclComm, Result, c_slice, non_null};

/// Borrows a C array, whose pointer may be null if it is empty.
///
/// # Safety
/// As for [`c_slice`].
unsafe fn list<'a, T>(what: &str, first: *const T, count: u64) -> Result<&'a [T]> {
    // SAFETY: the caller guarantees it.
    if count == 0 { Ok(&[]) } else { unsafe { c_slice(what, first, count as usize) } }
}

fn rows(name: &'static str, address: u64, shape: [u64; 2], of: DataType) -> Result<UserBuffer> {
    UserBuffer::aligned(Named(name), address, shape[0].saturating_mul(shape[1]), of)
}

operators! { export_extensions in extensions, handles:
    fn AicpuDispatch(
        tokens: u64, routing: u64, token_count: u64, expert_rows: u64, max_rows: u64, counts: u64,
        hidden: u64, data_type: u32, experts: u32, top_k: u32, comm: u64, stream: u64,
    ) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, copy_type(data_type)?);
        let moe = Moe::new(experts, top_k, hidden as usize);
        let tokens = rows("tokens", tokens, [token_count, hidden], data_type)?;
        let routing = rows("routing", routing, [token_count, top_k.into()], DataType::I32)?.on(&comm)?;
        let expert_rows = rows("rows", expert_rows, [max_rows, hidden], data_type)?;
        let counts = rows("counts", counts, [(experts / comm.ranks()).into(), 1], DataType::I32)?.on(&comm)?;
        with_type!(data_type, |T| {
            comm.dispatch::<T>(moe, &tokens.on(&comm)?, &routing, &expert_rows.on(&comm)?, &counts, &stream)
        })
    }

    fn AicpuCombine(
        expert_rows: u64, max_rows: u64, routing: u64, token_count: u64, output: u64,
        hidden: u64, data_type: u32, experts: u32, top_k: u32, comm: u64, stream: u64,
    ) {
        let ((comm, stream), data_type) = (begin(handles, comm, stream)?, copy_type(data_type)?);
        let moe = Moe::new(experts, top_k, hidden as usize);
        let expert_rows = rows("rows", expert_rows, [max_rows, hidden], data_type)?;
        let routing = rows("routing", routing, [token_count, top_k.into()], DataType::I32)?.on(&comm)?;
        let output = rows("output", output, [routing.len() as u64, hidden], data_type)?;
        with_type!(data_type, |T| {
            comm.combine::<T>(moe, &expert_rows.on(&comm)?, &routing, &output.on(&comm)?, &stream)
        })
    }

    fn AicpuMc2GetContext(window_bytes: u64, context: Option<&mut u64>, comm: u64, stream: u64) {
        let context = non_null("the output for the context", context)?;
        *context = begin(handles, comm, stream)?.0.mc2_context(window_bytes as usize)?.address();
        Ok(())
    }

    fn AicpuMc2Launch(
        groups: *const u64, group_count: u32, tiling: *const u8, tiling_bytes: u64,
        buffers: *const [u64; 2], buffer_count: u32,
        queue_kernel: Option<unsafe extern "C" fn(u64, *mut ::std::ffi::c_void) -> i32>,
        argument: *mut ::std::ffi::c_void, stream: u64,
    ) {
        let groups = list("the list of groups", groups, group_count.into())?;
        let tiling = list("the tiling", tiling, tiling_bytes)?;
        let buffers = list("the list of buffers", buffers, buffer_count.into())?;
        let kernel = (non_null("the function that queues the kernel", queue_kernel)?, argument);
        launch_server(handles, groups, (tiling, buffers), kernel, stream)
    }
}

/// # Safety
/// The arguments are valid for `AicpuMc2Launch`.
unsafe fn launch_server(
    handles: &dyn Handles,
    groups: &[HcclComm],
    (tiling, buffers): (&[u8], &[[u64; 2]]),
    (queue_kernel, argument): (unsafe extern "C" fn(u64, *mut c_void) -> i32, *mut c_void),
    handle: u64,
) -> Result {
    // SAFETY: the caller guarantees the handles.
    let groups = groups.iter().map(|&comm| unsafe { begin(handles, comm, handle) });
    let groups = groups.collect::<Result<Vec<_>>>()?;
    let ((first, stream), others) = non_null("the list of groups", groups.split_first())?;
    let mut server = first.mc2_server().tiling(tiling);
    server = others.iter().fold(server, |server, (comm, _)| server.group(comm));
    for (index, &[address, bytes]) in buffers.iter().enumerate() {
        foreign::check_buffer(first, format_args!("buffer {index}"), address, bytes)?;
        // SAFETY: the program keeps its buffers until the kernel has run.
        server = server.buffer(&unsafe { foreign::buffer::<u8>(first.device(), address, bytes) });
    }
    // SAFETY: the caller guarantees the function and its argument.
    Ok(server.beside(stream, || match unsafe { queue_kernel(handle, argument) } {
        0 => Ok(()),
        status => {
            Err(Error::Invalid(format!("the function that queues the kernel returned {status}")))
        }
    })?)
}
