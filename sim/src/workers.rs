//! The OS threads that run the scheduler and the kernels.
//!
//! One worker at a time holds the baton: it runs events, and a kernel when one is due. A kernel
//! that spins keeps its worker, which runs events meanwhile and passes the baton on when another
//! kernel needs a stack.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::agenda::{Event, MICROSECOND, Time, Timer};
use crate::config::Schedule;
use crate::driver;
use crate::library::Entry;
use crate::machine::Machine;
use crate::queue::QueueKey;

/// A real device runs each launch on any of its workers, so kernels are moved this often.
const LAUNCHES_PER_WORKER: u32 = 16;
/// A spinning kernel sees a change this much later, so that it finds room for more than one entry.
const SPIN_LATENCY: Time = 50 * MICROSECOND;

pub type SharedMachine = Arc<Mutex<Machine>>;

/// A kernel that has a core.
pub struct Job {
    pub device: usize,
    pub process: aicpu_runtime::calls::ProcessId,
    pub stream: QueueKey,
    pub epoch: u64,
    pub entry: Entry,
    pub block: Vec<u8>,
}

#[derive(Default)]
struct Worker {
    waker: Arc<Condvar>,
    /// While its kernel spins, the end of the spin.
    timer: Option<Timer>,
    /// How often its kernels have been resumed.
    resumes: u64,
}

#[derive(Default)]
pub struct Workers {
    all: Vec<Worker>,
    threads: Vec<JoinHandle<()>>,
    /// Those with no kernel, but for the baton's holder.
    idle: VecDeque<usize>,
    baton: usize,
    /// For the baton's holder to run.
    pub job: Option<Job>,
    launches: u32,
    pub stopping: bool,
}

impl Workers {
    /// Tells the scheduler that there may be something to do.
    pub fn kick(&self) {
        self.all[self.baton].waker.notify_one();
    }

    fn pass_baton(&mut self, worker: usize) {
        self.baton = worker;
        self.kick();
    }

    /// Passes the baton to a worker with no kernel.
    pub fn pass_to_free(&mut self, machine: &SharedMachine) {
        let worker = self.idle.pop_front().unwrap_or_else(|| {
            let (worker, machine) = (self.all.len(), machine.clone());
            let thread = std::thread::Builder::new()
                .name("aicpu-core".into())
                .spawn(move || work(&machine, worker));
            self.threads.push(thread.expect("the system starts a thread"));
            self.all.push(Worker::default());
            worker
        });
        self.pass_baton(worker);
    }
}

pub fn stop(machine: &SharedMachine) {
    let workers = &mut machine.lock();
    workers.workers.stopping = true;
    workers.workers.all.iter().for_each(|worker| _ = worker.waker.notify_one());
    let threads = std::mem::take(&mut workers.workers.threads);
    MutexGuard::unlocked(workers, || threads.into_iter().for_each(|thread| drop(thread.join())));
}

fn work(shared: &SharedMachine, me: usize) {
    let mut machine = shared.lock();
    while await_baton(&mut machine, me) {
        let next = match schedule(&mut machine, me) {
            Next::Resume(worker) => worker,
            Next::Stop => return,
            Next::Job => {
                machine.workers.launches += 1;
                if machine.workers.launches.is_multiple_of(LAUNCHES_PER_WORKER) {
                    machine.workers.pass_to_free(shared);
                    machine.workers.idle.push_back(me);
                } else if let Some(job) = machine.workers.job.take() {
                    let status =
                        MutexGuard::unlocked(&mut machine, || driver::run_kernel(shared, me, &job));
                    machine.kernel_returned(&job, status);
                }
                continue;
            }
        };
        machine.workers.pass_baton(next);
        machine.workers.idle.push_back(me);
    }
}

/// `false` if the machine is stopping.
fn await_baton(machine: &mut MutexGuard<Machine>, me: usize) -> bool {
    let waker = machine.workers.all[me].waker.clone();
    waker.wait_while(machine, |machine| machine.workers.baton != me && !machine.workers.stopping);
    !machine.workers.stopping
}

enum Next {
    Job,
    Resume(usize),
    Stop,
}

/// Runs events until a kernel is due.
fn schedule(machine: &mut MutexGuard<Machine>, me: usize) -> Next {
    let waker = machine.workers.all[me].waker.clone();
    loop {
        if machine.workers.stopping {
            return Next::Stop;
        }
        if machine.workers.job.is_some() {
            return Next::Job;
        }
        while machine.agenda.next_work().is_some_and(|event| machine.is_stale(event)) {
            machine.agenda.skip_work();
        }
        let all_blocked = machine.hosts.all_blocked();
        let may_run = all_blocked || machine.config.schedule == Schedule::Free;
        match may_run.then(|| machine.agenda.pop(all_blocked)).flatten() {
            Some(Event::Attempt(queue, epoch)) => machine.attempt(queue, epoch),
            Some(Event::Flow(queue, _)) => machine.finish_flow(queue),
            Some(Event::Release) => machine.quiet_has_passed(),
            Some(Event::Expire(queue)) => machine.expire(queue),
            Some(Event::Wake(waiter)) => machine.wake(waiter),
            Some(Event::Resume(worker, _)) => {
                machine.workers.all[worker].resumes += 1;
                return Next::Resume(worker);
            }
            None => match machine.agenda.real_wait().filter(|_| may_run) {
                Some(wait) => _ = waker.wait_for(machine, wait),
                None => waker.wait(machine),
            },
        }
    }
}

/// Lets everything else run until the kernel on worker `me` is resumed.
fn suspend_kernel(shared: &SharedMachine, machine: &mut MutexGuard<Machine>, me: usize) {
    match schedule(machine, me) {
        Next::Job => machine.workers.pass_to_free(shared),
        Next::Resume(worker) => machine.workers.pass_baton(worker),
        Next::Stop => {}
    }
    await_baton(machine, me);
}

/// One turn of a kernel's spin: sleeps until something changes on its device, or until `deadline`.
pub fn relax(shared: &SharedMachine, me: usize, device: usize, deadline: Time) {
    let machine = &mut shared.lock();
    let delay = deadline.saturating_sub(machine.agenda.now());
    let resume = Event::Resume(me, machine.workers.all[me].resumes);
    machine.workers.all[me].timer =
        (deadline != Time::MAX).then(|| machine.agenda.add_timer(delay, resume));
    machine.devices[device].spinning.push(me);
    suspend_kernel(shared, machine, me);
    machine.devices[device].spinning.retain(|&worker| worker != me);
    machine.devices[device].stirred.retain(|&worker| worker != me);
}

/// Lets the devices run for a while in the middle of a kernel.
pub fn pause(shared: &SharedMachine, machine: &mut MutexGuard<Machine>, me: usize, duration: Time) {
    machine.resume(me, duration);
    suspend_kernel(shared, machine, me);
}

impl Machine {
    /// Something that a kernel may be spinning on has changed.
    pub fn stir(&mut self, device: usize) {
        self.stir_after(device, SPIN_LATENCY);
    }

    /// A queue has drained, so nothing is gained by letting a kernel see that later.
    pub fn stir_now(&mut self, device: usize) {
        self.stir_after(device, 0);
        // One that an earlier change has stirred would sleep on through this one.
        for worker in std::mem::take(&mut self.devices[device].stirred) {
            self.resume(worker, 0);
        }
    }

    fn stir_after(&mut self, device: usize, latency: Time) {
        while let Some(worker) = self.devices[device].spinning.pop() {
            let timer = self.workers.all[worker].timer.take();
            if timer.is_none() || self.agenda.cancel(timer) {
                self.devices[device].stirred.push(worker);
                self.resume(worker, latency);
            }
        }
    }

    fn resume(&mut self, worker: usize, latency: Time) {
        self.agenda.add_work(latency, Event::Resume(worker, self.workers.all[worker].resumes));
    }

    /// Whether something that came earlier has made this event void.
    fn is_stale(&self, event: Event) -> bool {
        match event {
            Event::Resume(worker, resumes) => self.workers.all[worker].resumes != resumes,
            other => self.flow_is_stale(other),
        }
    }
}
