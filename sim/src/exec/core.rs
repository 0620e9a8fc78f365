//! Takes turns with the host code of a timed compute task, which stands in for an AI core.
//!
//! The whole machine stands still while such code runs, so its real speed never reaches the model.

use crate::engine::QueueKey;
use crate::hw::Machine;

/// Lets the code of a stream's active task run, and holds the machine until it [`stop`]s.
pub fn resume(machine: &mut Machine, key: QueueKey) {
    set_running(machine, key, true);
    wake(machine, key);
}

/// Lets the machine go on without that code.
pub fn stop(machine: &mut Machine, key: QueueKey) {
    set_running(machine, key, false);
    machine.engine.workers.wake();
}

/// Wakes the thread that runs a stream's compute tasks, if it is waiting.
pub fn wake(machine: &mut Machine, key: QueueKey) {
    let waiter = machine.host_stream(key).and_then(|host| host.core.waiter.take());
    waiter.into_iter().for_each(|waiter| machine.engine.wake(waiter));
}

fn set_running(machine: &mut Machine, key: QueueKey, is_running: bool) {
    let Some(host) = machine.host_stream(key) else { return };
    let was_running = std::mem::replace(&mut host.core.is_running, is_running);
    let running = &mut machine.engine.running_cores;
    *running = *running + usize::from(is_running) - usize::from(was_running);
}
