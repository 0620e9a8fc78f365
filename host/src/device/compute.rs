//! Compute tasks: host code that takes the place of an AI core's kernel on a virtual NPU's stream.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::core::Core;
use super::stream::{KeepAlive, Stream};
use super::watchdog::Participant;
use crate::Result;
use crate::runtime::{Compute, ComputeCommand, CoreCall};

/// The Python package counts its own tasks from 1.
static NEXT_TICKET: AtomicU64 = AtomicU64::new(1 << 63);

impl Stream {
    /// Queues `code` as a compute task, which stands in for a kernel on the AI cores. Findings and
    /// traces call it `name`. Only a virtual NPU has such tasks, and a graph cannot capture them.
    ///
    /// The code runs on another OS thread when the stream reaches it, and the whole virtual NPU
    /// stands still meanwhile. So it must use the device, and wait, only through its [`Core`], and must
    /// own no stream or communicator, since dropping one waits. If it returns an error or panics,
    /// the stream's next wait fails.
    ///
    #[doc = example!(1 ranks)]
    /// let data = device.upload(&[1, 2, 3])?;
    /// let own = data.clone();
    /// stream.compute("double", move |core| {
    ///     let doubled = Vec::from_iter(core.read(&own)?.iter().map(|value| 2 * value));
    ///     core.spend(std::time::Duration::from_micros(20))?;
    ///     core.write(&own, &doubled)
    /// })?;
    /// stream.synchronize()?;
    /// assert_eq!(data.to_vec()?, [2, 4, 6]);
    #[doc = example!(end)]
    pub fn compute(
        &self,
        name: &str,
        code: impl FnOnce(&Core) -> Result + Send + 'static,
    ) -> Result {
        self.queue_compute(name, Box::new(code))
    }

    fn queue_compute(&self, name: &str, code: Box<dyn FnOnce(&Core) -> Result + Send>) -> Result {
        let (stream, device) = (&self.inner, self.device().clone());
        stream.refuse_capture("a compute task")?;
        stream.make_room(1)?;
        stream.note_own_work();
        let (handle, ticket) = (stream.raw.handle, NEXT_TICKET.fetch_add(1, Relaxed));
        let core =
            Core { device, task: (handle, ticket), used: Arc::default(), loads: Cell::new(0) };
        let used = core.used.clone() as KeepAlive;
        let name = name.to_owned();
        let queue = || {
            // Registering a thread starts a virtual clock. The call after it stops that clock again
            // if the program's own threads are not registered.
            let participant = Participant::enrol(core.device.runtime());
            let task = Compute { name, ticket: Some(ticket), is_timed: true, ..Compute::default() };
            let command = ComputeCommand::Queue(task.clone());
            core.device.call(|runtime, id| runtime.compute_command(id, handle, command))?;
            let queued = stream.backlog.push(participant, move || run(core, &task.name, code));
            queued.inspect_err(|_| stream.raw.abort())
        };
        stream.enqueue_with(queue, [used])
    }
}

/// Runs `code` once its turn has come, and ends its task.
fn run(core: Core, name: &str, code: Box<dyn FnOnce(&Core) -> Result + Send>) {
    if core.call(CoreCall::Start, &[], &mut []).is_err() {
        return;
    }
    let failure = match catch_unwind(AssertUnwindSafe(|| code(&core))) {
        Ok(Ok(())) => None,
        Ok(Err(error)) => Some(format!("the compute task {name:?} failed: {error}")),
        Err(_) => Some(format!("the compute task {name:?} panicked")),
    };
    // The stream must be the last to hold the memory, since only its host knows that the task has ended.
    let Core { device, task: (stream, ticket), used, .. } = core;
    drop(used);
    // This fails only if the stream has gone.
    let command = ComputeCommand::Finish(ticket, failure);
    _ = device.call(|runtime, id| runtime.compute_command(id, stream, command));
}
