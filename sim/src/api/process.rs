//! One process's view of a machine, and the clean-up after the process ends.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aicpu_runtime::calls::{DeviceId, ProcessId, Result, RuntimeError, code};
use parking_lot::MutexGuard;

use super::call::{Call, handle};
use super::loader::Libraries;
use super::running::RunningMachine;
use crate::exec::executor;
use crate::hw::{CallResult, FIRST_PROCESS, Machine, Owner};
use crate::recorder::Recorder;

/// One process's handle on a machine. It implements the runtime's calls.
pub struct Process {
    running: Arc<RunningMachine>,
    pub id: ProcessId,
    /// The devices that the process sees, which it numbers from 0.
    pub devices: Range<usize>,
    /// Refuses the calls that a killed process had in flight, since nobody would free what they
    /// create.
    ended: AtomicBool,
    pub recorder: Recorder,
}

impl Process {
    /// Starts a machine, and returns its first process.
    pub fn start(machine: Machine) -> Self {
        let (devices, running) = (0..machine.devices.len(), RunningMachine::start(machine).into());
        Self {
            running,
            id: FIRST_PROCESS,
            devices,
            ended: false.into(),
            recorder: Recorder::default(),
        }
    }

    /// Adds another process to the same machine. With a rank, it runs on the server that has the
    /// device of that number, and sees only that server's devices.
    pub fn add_process(&self, rank: Option<u32>) -> Self {
        let Machine { topology, devices, ipc, .. } = &mut *self.machine();
        let server = rank.map(|rank| topology.server_of(rank as usize % devices.len()));
        let devices = server.map_or(0..devices.len(), |server| topology.devices_of(server));
        Self {
            running: self.running.clone(),
            id: ipc.add_process(),
            devices,
            ended: false.into(),
            recorder: Recorder::default(),
        }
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
        DeviceId(device): DeviceId,
        body: impl FnOnce(&mut Call) -> CallResult<T>,
    ) -> Result<T> {
        let mut machine = self.machine();
        let injected = machine.failing_call.take_if(|(failing, after)| {
            *failing == name && std::mem::replace(after, after.saturating_sub(1)) == 0
        });
        let result = match self.devices.clone().nth(device as usize) {
            _ if injected.is_some() => Err((code::INTERNAL, "an injected failure".into())),
            _ if self.ended.load(Ordering::Relaxed) => {
                Err((code::NO_CONTEXT, "this process has been cleared away".into()))
            }
            None => Err((code::BAD_DEVICE, format!("there is no device {device}"))),
            Some(index) if !machine.devices[index].is_open() && name != "aclrtSetDevice" => {
                Err((code::NO_CONTEXT, format!("device {device} is not open")))
            }
            Some(device) => body(&mut Call { machine, owner: Owner { device, process: self.id } }),
        };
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
            let _ = call.destroy_signal(handle(key), "notify");
        }
        if kernels_have_returned {
            call.machine.memory.of_process(process).into_iter().for_each(|at| call.free(None, at));
        }
        call.machine.ipc.imports.retain(|_, import| import.importer.process != process);
        self.libraries().unload_all(process);
        for device in &mut call.machine.devices {
            for users in device.peers.values_mut().chain([&mut device.opened_by]) {
                users.retain(|&user| user != process);
            }
            device.peers.retain(|_, users| !users.is_empty());
        }
    }
}
