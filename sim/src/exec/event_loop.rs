//! The event loop. The active worker runs it between kernels, and while its own kernel is
//! suspended.

use parking_lot::MutexGuard;

use super::executor;
use crate::engine::Action;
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
        while machine.engine.agenda.next_work().is_some_and(|action| is_stale(machine, action)) {
            machine.engine.agenda.skip_work();
        }
        let engine = &mut machine.engine;
        match engine.next_action() {
            Some(Action::Attempt(queue, epoch)) => executor::attempt(machine, queue, epoch),
            Some(Action::FinishFlow(queue, _)) => {
                machine.links.end(&mut engine.agenda, queue);
                executor::attempt(machine, queue, machine.queues[queue].epoch);
            }
            Some(Action::GateTimer) => {
                if machine.gate.timer_expired(engine, &machine.queues, &machine.devices) {
                    executor::open_gate(machine);
                }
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

/// Whether an action is out of date, so that the clock must not advance to it.
fn is_stale(machine: &Machine, action: Action) -> bool {
    match action {
        Action::Resume(worker, resumes) => machine.engine.workers.all[worker].resumes != resumes,
        Action::FinishFlow(queue, serial) => !machine.links.is_current(queue, serial),
        _ => false,
    }
}

/// Blocks until the worker `me` is the active one. Returns `false` if the machine is stopping.
pub fn wait_until_active(machine: &mut MutexGuard<Machine>, me: usize) -> bool {
    let waker = machine.engine.workers.all[me].waker.clone();
    while machine.engine.workers.active != me && !machine.engine.workers.stopping {
        waker.wait(machine);
    }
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
