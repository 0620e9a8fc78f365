//! The pool of OS threads that run the event loop and the kernels.
//!
//! Only one worker is active at a time. It runs the event loop, and calls a kernel when one is due.
//! A kernel that spins keeps its worker's stack, so the next kernel needs another worker.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

use parking_lot::Condvar;

use super::action::{Action, Time};
use super::agenda::Agenda;
use super::placement::Placement;
use super::timers::Timer;

#[derive(Default)]
pub struct Worker {
    pub waker: Arc<Condvar>,
    /// The deadline of its kernel's spin.
    pub timer: Option<Timer>,
    /// How many times its kernels have been resumed.
    pub resumes: u64,
    /// Set once its thread has started.
    pub placement: Option<Placement>,
}

#[derive(Default)]
pub struct Workers {
    /// What a new worker's thread runs, given the worker's number.
    pub main: Option<Arc<dyn Fn(usize) + Send + Sync>>,
    pub all: Vec<Worker>,
    threads: Vec<JoinHandle<()>>,
    /// The workers that have no kernel and are not active.
    pub idle: VecDeque<usize>,
    pub active: usize,
    /// How many times a kernel has been due to start.
    pub launches: usize,
    pub stopping: bool,
}

impl Workers {
    /// Tells the event loop that it may have something to do.
    pub fn wake(&self) {
        self.all[self.active].waker.notify_one();
    }

    pub fn switch_to(&mut self, worker: usize) {
        if std::mem::replace(&mut self.active, worker) != worker {
            self.all[worker].placement.iter_mut().for_each(Placement::tie_to_this_core);
        }
        self.wake();
    }

    /// Activates a worker that has no kernel, and starts one if none is idle.
    pub fn switch_to_idle(&mut self) {
        let worker = self.idle.pop_front().unwrap_or_else(|| {
            let (worker, main) = (self.all.len(), self.main.clone().expect("set at the start"));
            let thread = Builder::new().name("aicpu-core".into()).spawn(move || main(worker));
            self.threads.push(thread.expect("the system starts a thread"));
            self.all.push(Worker::default());
            worker
        });
        self.switch_to(worker);
    }

    /// Schedules the suspended kernel on `worker` to continue after `delay`.
    pub fn resume(&self, agenda: &mut Agenda, worker: usize, delay: Time) {
        agenda.add_work(delay, Action::Resume(worker, self.all[worker].resumes));
    }

    /// Tells every worker to exit, and returns their threads for the caller to join.
    pub fn stop(&mut self) -> Vec<JoinHandle<()>> {
        self.stopping = true;
        self.all.iter().for_each(|worker| _ = worker.waker.notify_one());
        std::mem::take(&mut self.threads)
    }
}
