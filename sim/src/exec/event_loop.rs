//! The event loop. The active worker runs it between kernels, and while its own kernel is
//! suspended.

use parking_lot::MutexGuard;

use super::executor;
use crate::engine::{Action, Placement};
use crate::hw::Machine;

/// Why the event loop has returned.
pub enum Next {
    /// [`Machine::next_kernel`] is ready to run.
    StartKernel,
    /// The suspended kernel on this worker must continue.
    ResumeKernel(usize),
    Stop,
}

/// Runs scheduled actions on the worker `me` until a kernel has to run.
pub fn run(guard: &mut MutexGuard<Machine>, me: usize) -> Next {
    let waker = guard.engine.workers.all[me].waker.clone();
    loop {
        let machine = &mut **guard;
        if machine.engine.workers.stopping {
            return Next::Stop;
        }
        if machine.next_kernel.is_some() {
            return Next::StartKernel;
        }
        if machine.engine.running_cores > 0 {
            waker.wait(guard);
            continue;
        }
        if !skip_stale_work(machine) && executor::work_the_gate(machine) {
            continue;
        }
        let engine = &mut machine.engine;
        match engine.next_action() {
            Some(Action::Attempt(queue, epoch)) => executor::attempt(machine, queue, epoch),
            Some(Action::FinishFlow(resource)) => {
                let queue = machine.links.end_next(&mut engine.agenda, resource);
                executor::attempt(machine, queue, machine.queues[queue].epoch);
            }
            Some(Action::GateTimer) => {
                let (gate, _, hosts) = machine.gate_and_hosts();
                gate.tick(hosts);
            }
            Some(Action::TimeOut(queue)) => executor::time_out(machine, queue),
            Some(Action::Wake(waiter)) => engine.wake(waiter),
            Some(Action::Resume(worker, _)) => {
                engine.workers.all[worker].resumes += 1;
                return Next::ResumeKernel(worker);
            }
            None => match engine.agenda.real_wait().filter(|_| engine.devices_may_run()) {
                Some(wait) => _ = waker.wait_for(guard, wait),
                None => waker.wait(guard),
            },
        }
    }
}

/// Discards the next actions while they are out of date, because the clock must not advance to
/// them. Returns whether any work is left.
fn skip_stale_work(Machine { engine, links, .. }: &mut Machine) -> bool {
    while let Some((turn, action)) = engine.agenda.next_work() {
        let applies = match action {
            Action::Resume(worker, resumes) => engine.workers.all[worker].resumes == resumes,
            Action::FinishFlow(resource) => links.confirm_end(&mut engine.agenda, resource, turn),
            _ => true,
        };
        if applies {
            return true;
        }
        engine.agenda.skip_work();
    }
    false
}

/// Blocks until the worker `me` is the active one. Returns `false` if the machine is stopping.
pub fn wait_until_active(machine: &mut MutexGuard<Machine>, me: usize) -> bool {
    let waker = machine.engine.workers.all[me].waker.clone();
    while machine.engine.workers.active != me && !machine.engine.workers.stopping {
        waker.wait(machine);
    }
    machine.engine.workers.all[me].placement.iter_mut().for_each(Placement::release);
    !machine.engine.workers.stopping
}

/// Suspends the kernel on the worker `me`, and lets everything else run until it is resumed.
pub fn suspend_kernel(machine: &mut MutexGuard<Machine>, me: usize) {
    match run(machine, me) {
        Next::StartKernel => machine.engine.workers.switch_to_idle(),
        Next::ResumeKernel(worker) => machine.engine.workers.switch_to(worker),
        Next::Stop => {}
    }
    wait_until_active(machine, me);
}
