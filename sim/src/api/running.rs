//! A machine together with the worker threads that run it.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::driver::{SharedMachine, run_kernel};
use super::loader::Libraries;
use crate::engine::Placement;
use crate::exec::event_loop::{self, Next};
use crate::exec::executor;
use crate::hw::Machine;

/// A real device runs each launch on any of its threads, so kernels change threads after this many
/// launches for each device. Every change costs a switch of OS threads, and often of cores.
const LAUNCHES_PER_WORKER: usize = 8;

/// Dropping it stops the workers, and only then unloads the libraries that they run.
pub struct RunningMachine {
    pub machine: SharedMachine,
    /// Whoever needs both locks takes the machine's first.
    pub libraries: Mutex<Libraries>,
}

impl RunningMachine {
    pub fn start(machine: Machine) -> Self {
        let machine = Arc::new(Mutex::new(machine));
        let weak = Arc::downgrade(&machine);
        let main = move |me| weak.upgrade().into_iter().for_each(|shared| work(&shared, me));
        machine.lock().engine.workers.main = Some(Arc::new(main));
        machine.lock().engine.workers.switch_to_idle();
        Self { machine, libraries: Mutex::default() }
    }
}

impl Drop for RunningMachine {
    fn drop(&mut self) {
        let threads = self.machine.lock().engine.workers.stop();
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

/// The main function of the worker `me`.
fn work(shared: &SharedMachine, me: usize) {
    let machine = &mut shared.lock();
    machine.engine.workers.all[me].placement = Placement::of_this_thread();
    while event_loop::wait_until_active(machine, me) {
        match event_loop::run(machine, me) {
            Next::Stop => return,
            Next::ResumeKernel(worker) => machine.engine.workers.switch_to(worker),
            Next::StartKernel => {
                machine.engine.workers.launches += 1;
                let period = LAUNCHES_PER_WORKER * machine.devices.len().max(2);
                if machine.engine.workers.launches.is_multiple_of(period) {
                    machine.engine.workers.switch_to_idle();
                } else if let Some(kernel) = machine.next_kernel.take() {
                    let status = MutexGuard::unlocked(machine, || run_kernel(shared, me, &kernel));
                    executor::kernel_returned(machine, &kernel, status);
                    continue;
                }
            }
        }
        machine.engine.workers.idle.push_back(me);
    }
}
