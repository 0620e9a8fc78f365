//! One process's view of a machine, and the clean-up after the process ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aicpu_runtime::calls::{
    DeviceId, ProcessId, Result, RuntimeError, Side, VISIBLE_DEVICES, code, visible_devices,
};
use aicpu_runtime::fork::{self, Generation};
use parking_lot::{Mutex, MutexGuard};

use super::call::Call;
use super::loader::Libraries;
use super::running::RunningMachine;
use super::visible;
use crate::engine::QueueKey;
use crate::exec::executor;
use crate::hw::{CallResult, Event, FIRST_PROCESS, Machine, Owner, Queue};
use crate::recorder::Recorder;

/// One process's handle on a machine. It implements the runtime's calls.
pub struct Process {
    running: Arc<RunningMachine>,
    /// A forked child has a copy of the machine, but not the threads that run it.
    generation: Generation,
    /// The rank of each of the machine's processes that a launcher has given one.
    ranks: Arc<Mutex<BTreeMap<ProcessId, u32>>>,
    pub id: ProcessId,
    /// The devices of the process's server, or all if it is on none.
    devices: Range<usize>,
    /// If the process has a list of visible devices: that list, and those that it leaves.
    visible: OnceLock<(String, std::result::Result<Vec<usize>, String>)>,
    /// Refuses the calls that a killed process had in flight, since nobody would free what they
    /// create.
    ended: AtomicBool,
    pub recorder: Recorder,
}

impl Process {
    /// Starts a machine, and returns its first process.
    pub fn start(machine: Machine) -> Self {
        let devices = 0..machine.devices.len();
        Self::new(RunningMachine::start(machine).into(), Arc::default(), FIRST_PROCESS, devices)
    }

    /// Adds another process to the same machine. With a rank, it runs on that rank's server, and
    /// sees only that server's devices.
    pub fn add_process(&self, rank: Option<u32>) -> Self {
        // This is the launcher's own value, which all of its job's processes inherit.
        let list = visible_devices();
        let Machine { topology, devices, ipc, .. } = &mut *self.machine();
        let server =
            rank.map(|rank| visible::server_of_rank(topology, rank as usize, list.as_deref()));
        let devices = server.map_or(0..devices.len(), |server| topology.devices_of(server));
        let id = ipc.add_process();
        self.ranks.lock().extend(rank.map(|rank| (id, rank)));
        Self::new(self.running.clone(), self.ranks.clone(), id, devices)
    }

    fn new(
        running: Arc<RunningMachine>,
        ranks: Arc<Mutex<BTreeMap<ProcessId, u32>>>,
        id: ProcessId,
        devices: Range<usize>,
    ) -> Self {
        let (generation, (visible, ended, recorder)) = (Generation::current(), Default::default());
        Self { running, generation, ranks, id, devices, visible, ended, recorder }
    }

    /// Hides the devices that `list` leaves out. Only the first list counts.
    pub fn show_only(&self, list: &str) {
        self.visible.get_or_init(|| (list.into(), visible::select(list, self.devices.clone())));
    }

    /// Counts the devices that the process sees, which it numbers from 0.
    pub fn count_devices(&self) -> CallResult<usize> {
        if self.generation.is_inherited() {
            return Err((code::UNSUPPORTED, fork::CALL_IN_CHILD.into()));
        }
        match self.visible.get() {
            None => Ok(self.devices.len()),
            Some((_, Ok(devices))) => Ok(devices.len()),
            Some((_, Err(reason))) => Err((code::NO_DEVICE, reason.clone())),
        }
    }

    /// Translates the process's number of a device into the machine's.
    pub fn find_device(&self, DeviceId(device): DeviceId) -> CallResult<usize> {
        let count = self.count_devices()?;
        let (found, cause) = match self.visible.get() {
            Some((list, Ok(devices))) => (devices.get(device as usize).copied(), Some(list)),
            _ => (self.devices.clone().nth(device as usize), None),
        };
        found.ok_or_else(|| {
            let cause = cause.map(|list| format!(", because {VISIBLE_DEVICES} is {list:?}"));
            let seen = format!("this process sees {count}, numbered from 0");
            let reason = format!("there is no device {}: {seen}", device as i32);
            (code::BAD_DEVICE, reason + &cause.unwrap_or_default())
        })
    }

    /// Says that no `what` is free, given the owner of each one that is in use.
    pub fn none_free(&self, what: &str, owners: impl Iterator<Item = Owner>) -> String {
        let mut counts = BTreeMap::<_, u32>::new();
        owners.for_each(|owner| *counts.entry(owner.process).or_default() += 1);
        let name = |process: ProcessId| match self.ranks.lock().get(&process) {
            _ if process == self.id => "this process".into(),
            Some(rank) => format!("the process of rank {rank}"),
            None => "another process".into(),
        };
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let held = counts.into_iter().map(|(who, count)| format!("{} holds {count}", name(who)));
        format!("no {what} is free: {}", Vec::from_iter(held).join(", "))
    }

    pub fn add_stream(&self, call: &mut Call, side: Side) -> CallResult<QueueKey> {
        let Machine { devices, queues, config, observers, memory, .. } = &mut *call.machine;
        let ids = &mut devices[call.owner.device].streams;
        let index = ids.next_free().ok_or_else(|| {
            let owners = ids.values().map(|key| queues[key].owner);
            (code::OUT_OF_STREAMS, self.none_free("stream", owners))
        })?;
        let queue = Queue::new(call.owner, index, side, config.queue_depth);
        let key = queues.insert(queue.map_err(|error| (code::OUT_OF_MEMORY, error.to_string()))?);
        ids.insert(index, key);
        observers.emit(Event::QueueCreated(key, &queues[key]), memory);
        Ok(key)
    }

    pub fn machine(&self) -> MutexGuard<'_, Machine> {
        self.running.machine.lock()
    }

    pub fn libraries(&self) -> MutexGuard<'_, Libraries> {
        self.running.libraries.lock()
    }

    /// Runs the body of the CANN call `name`. The device must be open, unless this call opens it.
    pub fn call<T>(
        &self,
        name: &'static str,
        device: DeviceId,
        body: impl FnOnce(&mut Call) -> CallResult<T>,
    ) -> Result<T> {
        // This comes before the lock, which a forked child may find held for ever.
        let result = self.find_device(device).and_then(|index| {
            let mut machine = self.machine();
            let injected = machine.failing_call.take_if(|(failing, after)| {
                *failing == name && std::mem::replace(after, after.saturating_sub(1)) == 0
            });
            if injected.is_some() {
                Err((code::INTERNAL, "an injected failure".into()))
            } else if self.ended.load(Ordering::Relaxed) {
                Err((code::NO_CONTEXT, "this process has been cleared away".into()))
            } else if !machine.devices[index].is_open() && name != "aclrtSetDevice" {
                Err((code::NO_CONTEXT, format!("device {} is not open", device.0)))
            } else {
                body(&mut Call { machine, owner: Owner { device: index, process: self.id } })
            }
        });
        result.map_err(|(code, detail)| RuntimeError::new(name, code, detail))
    }

    /// Releases everything that the process holds, as a driver does when a process dies.
    pub fn end(&self) {
        let (process, mut machine) = (self.id, self.machine());
        self.ended.store(true, Ordering::Relaxed);
        let queues = machine.queues.iter().filter(|(_, queue)| queue.owner.process == process);
        for (key, device) in Vec::from_iter(queues.map(|(key, queue)| (key, queue.owner.device))) {
            machine.engine.wake_spinners(device);
            executor::destroy(&mut machine, key);
        }
        let Machine { graphs, captures, .. } = &mut *machine;
        captures.retain(|graph, _| graphs[graph].owner.process != process);
        graphs.retain(|_, graph| graph.owner.process != process);
        machine.engine.workers.wake();
        // A running kernel finds its queues gone and returns. Until then it may use its memory.
        let kernels_have_returned = (0..5000).any(|_| {
            let running = machine.devices.iter().any(|device| device.kernels.contains(&process));
            if running {
                MutexGuard::unlocked(&mut machine, || std::thread::sleep(Duration::from_millis(1)));
            }
            !running
        });
        let mut call = Call { machine, owner: Owner { device: 0, process } };
        let signals =
            call.machine.signals.iter().filter(|(_, found)| found.owner.process == process);
        for (key, owner) in Vec::from_iter(signals.map(|(key, signal)| (key, signal.owner))) {
            call.owner = owner;
            call.remove_signal(key);
        }
        if kernels_have_returned {
            call.machine.memory.of_process(process).into_iter().for_each(|at| call.free(None, at));
            call.machine
                .ub
                .of_process(process)
                .into_iter()
                .for_each(|it| call.machine.remove_ub(it));
        }
        call.machine.ipc.forget_imports(process);
        self.libraries().unload_all(process, !kernels_have_returned);
        self.ranks.lock().remove(&process);
        for device in &mut call.machine.devices {
            device.opened_by.retain(|&user| user != process);
            device.peers.forget(process);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Stopping the machine would wait for threads that a forked child does not have.
        if self.generation.is_inherited() {
            std::mem::forget(self.running.clone());
        }
    }
}
