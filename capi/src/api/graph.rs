//! Captures and replays graphs, which CANN calls model runtime instances.

use aicpu_host::runtime::{GraphHandle, StreamHandle};

use super::export::export;
use crate::ffi::{ensure, invalid, write_out};
use crate::state::captures::{Mode, THREAD_MODE};
use crate::state::graphs::{self, Callback};
use crate::state::streams::resolve;

/// The values of `aclmdlRICaptureStatus`.
const NOT_CAPTURING: u32 = 0;
const CAPTURING: u32 = 1;
const INVALIDATED: u32 = 2;

export! {
    fn aclmdlRICaptureBegin(stream: u64, mode: u32) with runtime, device => {
        ensure!(stream != 0, "the default stream cannot be captured");
        graphs::begin(resolve(runtime, device, stream)?, Mode::from_c(mode)?)
    };
    fn aclmdlRICaptureEnd(stream: u64, graph: Option<&mut u64>) with runtime, device => {
        ensure!(stream != 0, "the default stream cannot be captured");
        let graph = graph.ok_or_else(|| invalid("an output pointer is null"))?;
        *graph = 0;
        write_out(Some(graph), || Ok(graphs::end(resolve(runtime, device, stream)?)?.0))
    };
    fn aclmdlRICaptureGetInfo(stream: u64, status: Option<&mut u32>, graph: Option<&mut u64>) with runtime, device => {
        ensure!(status.is_some() || graph.is_some(), "both outputs are null");
        let capture = if stream == 0 { None } else { runtime.capture_of(device, StreamHandle(stream))? };
        let found = capture.map_or(NOT_CAPTURING, |it| if it.is_valid { CAPTURING } else { INVALIDATED });
        status.into_iter().for_each(|status| *status = found);
        graph.into_iter().for_each(|graph| *graph = capture.map_or(0, |it| it.graph.0));
        Ok(())
    };
    fn aclmdlRICaptureThreadExchangeMode(mode: Option<&mut u32>) with _, _ => {
        let mode = mode.ok_or_else(|| invalid("the mode is null"))?;
        Mode::from_c(*mode).map(|new| *mode = THREAD_MODE.replace(new) as u32)
    };
    fn rtStreamAddToModel(stream: u64, graph: u64) with runtime, device => {
        runtime.add_to_capture(device, StreamHandle(stream), GraphHandle(graph))
    };

    fn aclmdlRIExecuteAsync(graph: u64, stream: u64) with runtime, device => graphs::replay(resolve(runtime, device, stream)?, GraphHandle(graph));
    // CANN has this call only for models that were built task by task, which the virtual NPU lacks.
    fn aclmdlRIExecute(_graph: u64, _millis: i32) with _, _ => Err(invalid("a captured graph runs only through aclmdlRIExecuteAsync"));
    fn aclmdlRIAbort(graph: u64) with runtime, device => runtime.abort_graph(device, GraphHandle(graph));
    fn aclmdlRIDestroy(graph: u64) with runtime, device => graphs::destroy(runtime, device, GraphHandle(graph));
    fn aclmdlRIDestroyRegisterCallback(graph: u64, callback: Option<Callback>, argument: u64) => {
        graphs::register(GraphHandle(graph), callback.ok_or_else(|| invalid("the callback is null"))?, argument)
    };
    fn aclmdlRIDestroyUnregisterCallback(graph: u64, callback: Option<Callback>) => {
        graphs::unregister(GraphHandle(graph), callback.ok_or_else(|| invalid("the callback is null"))?)
    };
}
