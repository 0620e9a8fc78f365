//! Serves the hooks through which a kernel reports what hardware would not show: its spin loops,
//! its own accesses to memory, and the names of its resources.

use aicpu_shared::Timeout;
use aicpu_shared::hooks::{self, Access, Label, Subject, Text};
use parking_lot::MutexGuard;

use super::load_loop::{Load, LoadLoop};
use crate::engine::{QueueKey, Time, nanos};
use crate::exec::access::{transfer, wake_pollers};
use crate::exec::event_loop;
use crate::hw::{
    AccessKind, Actor, Event, KernelRun, KernelWait, Labelled, Machine, Transfer, from_micros,
};

/// A kernel that a worker is running.
pub struct Kernel {
    pub worker: usize,
    pub device: usize,
    /// The stream that launched it, and that stream's epoch at the time.
    pub stream: QueueKey,
    epoch: u64,
    /// The launch's notify timeout.
    timeout: Timeout,
    /// The queue whose head it has read since it last polled memory.
    pub last_queried: Option<QueueKey>,
    loads: LoadLoop,
}

impl Kernel {
    pub fn new(worker: usize, run: &KernelRun, timeout: Timeout) -> Self {
        let KernelRun { owner, stream, epoch, .. } = *run;
        let loads = LoadLoop::default();
        Self { worker, device: owner.device, stream, epoch, timeout, last_queried: None, loads }
    }
}

/// One call that a kernel makes to the driver or to a hook.
pub struct Driver<'a> {
    pub machine: MutexGuard<'a, Machine>,
    pub kernel: &'a mut Kernel,
}

/// Time.
impl Driver<'_> {
    /// Adds modelled time to the kernel's own clock, since its code runs in no virtual time.
    /// Returns that clock, and the start time of the launch.
    pub fn charge(&mut self, time: Time) -> (Time, Time) {
        let now = self.machine.engine.agenda.model_time();
        self.machine.active_task(self.kernel.stream).map_or((now, now), |launch| {
            launch.busy_until = launch.busy_until.max(now) + time;
            (launch.busy_until, launch.start)
        })
    }

    /// Serves one iteration of a kernel's spin loop, by sleeping until its device or the memory that
    /// it polls changes, or until `deadline`.
    pub fn spin(&mut self, deadline: Time) {
        let Kernel { worker, device, stream, last_queried: queue, .. } = *self.kernel;
        let (start, launch) = self.charge(0);
        if !self.machine.engine.was_written(worker) {
            self.machine.engine.begin_spin(worker, device, deadline);
            event_loop::suspend_kernel(&mut self.machine, worker);
            self.machine.engine.end_spin(worker, device);
        }
        self.machine.engine.unwatch(worker);
        let end = self.machine.engine.agenda.model_time();
        if end > start {
            self.machine
                .emit(Event::KernelWaited((stream, launch), KernelWait { queue, start, end }));
        }
    }
}

/// Memory.
impl Driver<'_> {
    /// Makes an access for the AICPU, while the machine's lock keeps host copies away. Returns
    /// whether the kernel should give up the loop of loads that it is in.
    ///
    /// # Safety
    /// `access.perform` can be called with `access.context`.
    pub unsafe fn access(&mut self, access: &Access) -> bool {
        let Access { kind, address, len, line, .. } = *access;
        let stream = self.kernel.stream;
        line.inspect(|line| self.machine.emit(Event::KernelReached { stream, line }));
        // SAFETY: the caller's promise.
        let perform = || unsafe { (access.perform)(access.context) };
        match kind {
            hooks::AccessKind::Load => {
                perform();
                return self.load(address, len);
            }
            hooks::AccessKind::Poll => {
                perform();
                self.watch(address..address + len);
                self.report(Actor::Kernel(stream), AccessKind::Poll, address, len);
            }
            hooks::AccessKind::Store | hooks::AccessKind::Publish => {
                perform();
                let is_published = kind == hooks::AccessKind::Publish;
                let kind = if is_published { AccessKind::Publish } else { AccessKind::Write };
                self.report(Actor::Kernel(stream), kind, address, len);
            }
            hooks::AccessKind::Reduce { source, data_type, op } => {
                let reduce = Some((data_type, op));
                self.reduce(Transfer { destination: address, source, len, reduce }, perform);
            }
        }
        false
    }

    /// Reports one access, and charges its time.
    fn report(&mut self, actor: Actor, kind: AccessKind, address: u64, len: u64) {
        self.machine.emit(Event::Accessed { actor, kind, address, len });
        self.charge(self.access_time(len));
        if kind == AccessKind::Write && !self.machine.is_a5() {
            self.machine.emit(Event::WroteBack { stream: self.kernel.stream, address, len });
        }
        if matches!(kind, AccessKind::Write | AccessKind::Publish) {
            self.kernel.loads.note_store(address);
            wake_pollers(&mut self.machine, address, len);
        }
    }

    fn access_time(&self, len: u64) -> Time {
        let figures = &self.machine.figures;
        from_micros(figures.access_us) + (len as f64 / figures.aicpu_gbps) as Time
    }

    fn watch(&mut self, range: std::ops::Range<u64>) {
        self.kernel.last_queried = None;
        self.machine.engine.watch(self.kernel.worker, self.kernel.device, range);
    }

    /// Reports a plain load, and pauses a kernel that is using it to wait. Returns whether that
    /// wait is in vain.
    fn load(&mut self, address: u64, len: u64) -> bool {
        let (mut value, actor) = ([0; 8], Actor::Kernel(self.kernel.stream));
        if self.machine.memory.find(address, len).is_some() {
            self.machine.memory.read(address, &mut value[..len.min(8) as usize]);
        }
        match self.kernel.loads.note_load(address..address + len, u64::from_le_bytes(value)) {
            Load::Plain => self.report(actor, AccessKind::Read, address, len),
            Load::Poll => self.report(actor, AccessKind::Poll, address, len),
            // The pauses stand for the time of these.
            Load::Unchanged => {}
        }
        let (load_time, agenda) = (self.access_time(len), &mut self.machine.engine.agenda);
        let Some(pause) = self.kernel.loads.pause(load_time, || agenda.now()) else { return false };
        let now = agenda.now();
        self.watch(self.kernel.loads.watched.clone());
        self.spin(now.saturating_add(pause));

        let Kernel { stream, epoch, timeout, ref loads, .. } = *self.kernel;
        let is_aborted = self.machine.queues.get(stream).is_none_or(|queue| queue.epoch != epoch);
        let timed_out = loads
            .endless_for(now)
            .zip(timeout.duration())
            .is_some_and(|(waited, limit)| waited >= nanos(limit));
        timed_out || is_aborted || self.machine.engine.workers.stopping
    }

    /// Has the AICPU `perform` a reduction, unless an operand's bytes are elided.
    fn reduce(&mut self, reduction: Transfer, perform: impl FnOnce()) {
        let (Transfer { destination, source, len, .. }, stream) = (reduction, self.kernel.stream);
        let is_elided = [destination, source]
            .iter()
            .any(|&at| self.machine.observers.elided(at, len).is_some());
        // The kernel's code never sees elided bytes, so those accesses count as its stream's.
        let actor = if is_elided { Actor::Queue(stream) } else { Actor::Kernel(stream) };
        self.report(actor, AccessKind::Read, source, len);
        self.report(actor, AccessKind::Read, destination, len);
        self.report(actor, AccessKind::Write, destination, len);
        if is_elided {
            transfer(&mut self.machine, Actor::Kernel(stream), reduction)
        } else {
            perform()
        }
    }
}

/// Names.
impl Driver<'_> {
    /// Passes a label to the observers. Returns `None` if its subject does not exist.
    ///
    /// # Safety
    /// Each [`Text`] of the label was made from a string that is still borrowed.
    pub unsafe fn label(&mut self, label: &Label) -> Option<()> {
        self.machine.devices[self.kernel.device].rank = Some(label.rank);
        if self.machine.observers.is_empty() {
            return Some(());
        }
        let device = &self.machine.devices[self.kernel.device];
        let subject = match label.subject {
            Subject::Memory { address, len } => Labelled::Memory { address, len },
            Subject::Queue(id) => Labelled::Queue(device.queue(id, |ids| ids.sq)?),
            Subject::Notify(id) => Labelled::Notify(device.notifies.get(id)?.key),
        };
        // SAFETY: the caller's promise.
        let text = |text: Text| unsafe {
            str::from_utf8_unchecked(std::slice::from_raw_parts(text.bytes, text.len))
        };
        let name = &fill(text(label.pattern), text(label.name), label.numbers);
        self.machine.emit(Event::Labelled {
            stream: self.kernel.stream,
            rank: label.rank,
            subject,
            name,
        });
        Some(())
    }
}

/// Fills in the [pattern](Label::pattern) of a label.
fn fill(pattern: &str, name: &str, numbers: [u64; 2]) -> String {
    let (mut numbers, mut filled) = (numbers.into_iter(), String::new());
    for piece in pattern.split_inclusive('}') {
        let (text, placeholder) = piece.split_once('{').unwrap_or((piece, ""));
        filled += text;
        match placeholder {
            "name}" => filled += name,
            "}" => filled.extend(numbers.next().map(|number| number.to_string())),
            "x}" => filled.extend(numbers.next().map(|number| format!("{number:#x}"))),
            _ => {}
        }
    }
    filled
}
