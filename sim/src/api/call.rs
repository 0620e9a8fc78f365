//! One runtime call: checking its arguments, and finding or creating what its handles name.

use std::time::Duration;

use aicpu_runtime::calls::{Importer, PhysicalId, Pointee, Reach, code};
use parking_lot::MutexGuard;
use slotmap::{Key, KeyData};

use crate::engine::{Engine, QueueKey, Time, nanos};
use crate::exec::executor;
use crate::hw::{
    AccessKind, Actor, Awaited, CallError, CallResult, Device, Event, GraphKey, Machine, Op, Owner,
    Signal, SignalKey, SignalKind, invalid,
};

/// The locked machine, and the device and the process on whose behalf a call is made.
pub struct Call<'a> {
    pub machine: MutexGuard<'a, Machine>,
    pub owner: Owner,
}

/// A notify as its owner's device has it, even if the caller holds an import of it.
pub struct Notify {
    pub key: SignalKey,
    pub device: usize,
    pub id: u32,
    pub exported: bool,
}

pub fn handle(key: impl Key) -> u64 {
    key.data().as_ffi()
}

fn bad_handle(what: &str) -> CallError {
    (code::BAD_HANDLE, format!("the handle names no {what} of this device"))
}

impl Call<'_> {
    pub fn host(&self) -> Actor {
        Actor::Host(self.owner.device)
    }

    pub fn device(&mut self) -> &mut Device {
        &mut self.machine.devices[self.owner.device]
    }

    pub fn peer(&self, peer: PhysicalId) -> CallResult<usize> {
        let found = self.machine.topology.neighbour(self.owner.device, peer);
        found.ok_or((code::BAD_DEVICE, format!("no device has the physical id {}", peer.0)))
    }

    /// Finds a peer to which the driver can enable access.
    pub fn pairable_peer(&self, id: PhysicalId) -> CallResult<usize> {
        let (peer, id) = (self.peer(id)?, id.0);
        if self.machine.same_chip(self.owner.device, peer) {
            return invalid(format!("physical device {id} is on the same chip as this one"));
        }
        self.check_can_map(peer).map(|()| peer)
    }

    fn check_can_map(&self, peer: usize) -> CallResult {
        let (Machine { config, topology, .. }, own) = (&*self.machine, self.owner.device);
        if topology.same_server(own, peer) && !config.can_pair(topology, own, peer) {
            let id = topology.physical_id(peer).0;
            return invalid(format!("physical device {id} is in another slot of the other board"));
        }
        Ok(())
    }

    /// Whether a range is inside one of the caller's allocations.
    pub fn owns(&self, address: u64, len: u64) -> bool {
        self.machine.memory.find(address, len).is_some_and(|found| found.owner == self.owner)
    }

    pub fn check_owns(&self, address: u64, len: u64) -> CallResult {
        if self.owns(address, len) {
            return Ok(());
        }
        invalid(format!("{len} bytes at {address:#x} are not inside an allocation of this device"))
    }

    /// Finds what a task of the caller would meet at an address.
    pub fn pointee(&self, address: u64) -> Pointee {
        let (machine, device) = (&*self.machine, self.owner.device);
        let real = machine.ipc.translate(&machine.memory, self.owner, address, 1);
        let Some((real, found)) = real.and_then(|at| Some((at, machine.memory.find(at, 1)?)))
        else {
            return if machine.memory.was_freed(address) {
                Pointee::Freed
            } else {
                Pointee::Nothing
            };
        };
        let owner = found.owner.device;
        let needs_mapping = machine.is_a5() || !machine.topology.same_server(device, owner);
        let reach = if owner != device && needs_mapping && !found.mapped_for.contains(device) {
            Reach::NeedsMapping
        } else if owner != device && !machine.may_access(device, owner) {
            Reach::NeedsPeerAccess
        } else {
            Reach::Accessible
        };
        let (offset, owner) = (real - found.address(), machine.topology.physical_id(owner));
        Pointee::Allocation { offset, bytes: found.bytes(), owner, reach }
    }

    /// Checks a range that the host copies to or from, and reports the access.
    pub fn check_copy(&mut self, kind: AccessKind, address: u64, len: u64) -> CallResult {
        self.machine.engine.detect_unregistered_caller();
        let (actor, checked) = (self.host(), self.check_owns(address, len));
        self.machine.emit(match checked {
            Ok(()) => Event::Accessed { actor, kind, address, len },
            Err(_) => Event::Faulted { actor, address, len },
        });
        checked
    }

    /// Allocates memory for the caller, in `file` if there is one.
    pub fn allocate(&mut self, bytes: u64, file: Option<&str>) -> CallResult<u64> {
        let free = self.device().free_bytes;
        if bytes == 0 {
            return invalid("the size is 0");
        }
        if bytes > free {
            let reason = format!("{bytes} bytes were asked for, and {free} are free");
            return Err((code::OUT_OF_MEMORY, reason));
        }
        let address = self.machine.memory.allocate(self.owner, bytes, file).map_err(|error| {
            (code::OUT_OF_MEMORY, format!("the host cannot map {bytes} bytes: {error}"))
        })?;
        self.device().free_bytes -= bytes;
        Ok(address)
    }

    /// Frees an allocation. `device` is `None` if its process has ended.
    pub fn free(&mut self, device: Option<usize>, address: u64) {
        let Some((owner, len)) = self.machine.memory.free(address) else { return };
        self.machine.devices[owner.device].free_bytes += len;
        self.machine.ipc.withdraw_memory(address, len);
        self.machine.emit(Event::Freed { device, address, len });
    }

    /// Returns the target and the size of an export, if the caller may import it.
    pub fn importable(&self, key: &str) -> CallResult<(u64, u64)> {
        let (Owner { device, process }, topology) = (self.owner, &self.machine.topology);
        let Some(export) = self.machine.ipc.exported(key) else {
            return invalid(format!("nothing is exported under {key:?} on this virtual NPU"));
        };
        self.check_can_map(export.owner.device)?;
        let is_local = topology.same_server(device, export.owner.device);
        let importer =
            Importer { process, pod_device: (!is_local).then(|| topology.pod_id(device)) };
        if is_local && process == export.owner.process || export.allowed.contains(&importer) {
            return Ok((export.target, export.bytes));
        }
        invalid(format!("this process is not on the allow-list of {key:?}"))
    }

    /// Adds an importer to the allow-list of one of the caller's exports.
    pub fn allow(&mut self, key: &str, importer: Importer) -> CallResult {
        self.machine.ipc.own_export(self.owner.process, key)?.allowed.insert(importer);
        Ok(())
    }

    pub fn queue(&self, handle: u64) -> CallResult<QueueKey> {
        let key = KeyData::from_ffi(handle).into();
        match self.machine.queues.get(key).map(|queue| queue.owner == self.owner) {
            Some(true) => Ok(key),
            Some(false) => {
                Err((code::WRONG_CONTEXT, "the stream belongs to another device or process".into()))
            }
            None => Err((code::BAD_HANDLE, "the handle names no stream".into())),
        }
    }

    /// Tells the clock and the timing gate that the host is about to wait, for at most `limit`.
    pub fn announce_wait(&mut self, awaited: Awaited, limit: Option<Time>) {
        let machine = &mut *self.machine;
        machine.engine.detect_unregistered_caller();
        machine.gate.note_host_wait(self.owner.device, awaited, limit);
    }

    /// Blocks until a host stream drains, fails or has room, or for `limit`. An abort is an error.
    pub fn wait_for_stream(&mut self, key: QueueKey, limit: Option<Time>) -> CallResult {
        let waiter = self.machine.engine.add_waiter(limit);
        let aborts = self.machine.host_stream(key).map(|host| {
            host.waiters.push(waiter);
            host.aborts
        });
        Engine::block(&mut self.machine, waiter);
        let host = self.machine.host_stream(key).filter(|host| Some(host.aborts) == aborts);
        let host = host.ok_or((code::STREAM_ABORTED, "the stream was aborted".into()))?;
        host.waiters.retain(|&other| other != waiter);
        Ok(())
    }

    /// Waits until a stream has run its work or a task has failed, and returns which. It returns
    /// `None` if `limit` ran out first. As on hardware, it does not wait for a device-only stream.
    pub fn wait_until_idle(
        &mut self,
        key: QueueKey,
        limit: Option<Duration>,
    ) -> CallResult<Option<CallResult>> {
        self.announce_wait(Awaited::Stream(key), limit.map(nanos));
        let deadline =
            limit.map(|limit| self.machine.engine.agenda.now().saturating_add(nanos(limit)));
        while let Some(host) = self.machine.host_stream(key) {
            if let Some(error) = host.error.take() {
                return Ok(Some(Err(error)));
            }
            if host.tasks.is_empty() && self.machine.active_task(key).is_none() {
                break;
            }
            match deadline.map(|end| end.saturating_sub(self.machine.engine.agenda.now())) {
                Some(0) => return Ok(None),
                left => self.wait_for_stream(key, left)?,
            }
        }
        Ok(Some(Ok(())))
    }

    /// Follows the events that a stream waits for, to the stream that holds them all up.
    pub fn blocking_queue(&self, key: QueueKey) -> QueueKey {
        let (queues, own) =
            (&self.machine.queues, &self.machine.devices[self.owner.device].streams);
        let recorder = |&waiter: &QueueKey| {
            let Op::WaitEvent(event, number) = queues[waiter].active.as_ref()?.op else {
                return None;
            };
            let is_record =
                |op: &Op| matches!(*op, Op::RecordEvent(e, n) if (e, n) == (event, number));
            own.values().find(|&other| queues[other].unfinished().any(is_record))
        };
        // A wait refers to a record that was queued before it, so the chain has no cycle.
        std::iter::successors(Some(key), recorder).last().unwrap_or(key)
    }

    pub fn add_signal(&mut self, kind: SignalKind) -> SignalKey {
        self.machine.signals.insert(Signal {
            owner: self.owner,
            kind,
            value: 0,
            waiters: Default::default(),
        })
    }

    pub fn add_event(&mut self) -> SignalKey {
        self.add_signal(SignalKind::Event { records_queued: 0, host_waiters: Vec::new() })
    }

    /// Finds one of the caller's signals. An error calls it a `what`.
    pub fn signal(&self, handle: u64, what: &str) -> CallResult<SignalKey> {
        let key = KeyData::from_ffi(handle).into();
        let found = self.machine.signals.get(key).filter(|signal| signal.owner == self.owner);
        let is_retired = self.machine.devices[self.owner.device].retired_events.contains(&key);
        found.filter(|_| !is_retired).map(|_| key).ok_or_else(|| bad_handle(what))
    }

    /// Finds one of the caller's events, and adds `records` to the number of its queued records.
    /// Returns the new number.
    pub fn event(&mut self, handle: u64, records: u32) -> CallResult<(SignalKey, u32)> {
        let key = self.signal(handle, "event")?;
        let SignalKind::Event { records_queued, .. } = &mut self.machine.signals[key].kind else {
            return invalid("the handle names no event");
        };
        *records_queued += records;
        Ok((key, *records_queued))
    }

    /// Returns the modelled time at which a timing event's last record ran.
    pub fn timestamp(&self, handle: u64) -> CallResult<Time> {
        let key = self.signal(handle, "event")?;
        let completed = self.machine.signals[key].value;
        match self.machine.gate.events.get(key) {
            Some(event) if (1..=completed).contains(&event.queued) => Ok(event.timestamp),
            Some(_) => invalid("the event has not been recorded, or not been reached"),
            None => invalid("the event was not created to keep time"),
        }
    }

    /// Finds the notify behind a handle of any device.
    pub fn notify(&self, notify: u64) -> CallResult<Notify> {
        let key = KeyData::from_ffi(notify).into();
        match self.machine.signals.get(key).map(|signal| (signal.owner.device, &signal.kind)) {
            Some((device, &SignalKind::Notify { id, exported, .. })) => {
                Ok(Notify { key, device, id, exported })
            }
            Some((_, &SignalKind::Imported(target))) => self.notify(handle(target)),
            _ => Err(bad_handle("notify")),
        }
    }

    /// Ends the program's use of an event. The event itself lasts while queued tasks use it.
    pub fn retire_event(&mut self, handle: u64) -> CallResult {
        let (key, _) = self.event(handle, 0)?;
        self.device().retired_events.insert(key);
        self.free_retired_events();
        Ok(())
    }

    /// Frees the device's retired events that no queued task records or waits for any more.
    pub fn free_retired_events(&mut self) {
        let (device, queues) = (&self.machine.devices[self.owner.device], &self.machine.queues);
        if device.retired_events.is_empty() {
            return;
        }
        let mut unused = device.retired_events.clone();
        for queue in device.streams.values().map(|key| &queues[key]) {
            for op in queue.unfinished() {
                if let Op::RecordEvent(event, _) | Op::WaitEvent(event, _) = op {
                    unused.remove(event);
                }
            }
        }
        unused.into_iter().for_each(|key| self.remove_signal(key));
    }

    /// Destroys one of the caller's streams, with whatever work it has left.
    pub fn destroy_stream(&mut self, handle: u64) -> CallResult {
        let key = self.queue(handle)?;
        executor::destroy(&mut self.machine, key);
        self.free_retired_events();
        Ok(())
    }

    /// Removes a graph that no stream is replaying, with its lanes and its events.
    pub fn remove_graph(&mut self, key: GraphKey) {
        self.machine.captures.remove(key);
        let Some(graph) = self.machine.graphs.remove(key) else { return };
        graph.lanes.iter().for_each(|lane| executor::destroy(&mut self.machine, lane.queue));
        graph.events.into_iter().for_each(|event| self.remove_signal(event));
    }

    pub fn destroy_signal(&mut self, handle: u64, what: &str) -> CallResult {
        self.signal(handle, what).map(|key| self.remove_signal(key))
    }

    /// Removes a signal of the caller's device at once.
    pub fn remove_signal(&mut self, key: SignalKey) {
        let machine = &mut *self.machine;
        let device = &mut machine.devices[self.owner.device];
        device.retired_events.remove(&key);
        match machine.signals.remove(key).map(|signal| signal.kind) {
            Some(SignalKind::Notify { id, .. }) => {
                device.notifies.remove(id);
                machine.ipc.withdraw_notify(key);
            }
            Some(SignalKind::Count { id }) => _ = device.count_notifies.remove(id),
            Some(SignalKind::Event { host_waiters, .. }) => {
                host_waiters.into_iter().for_each(|waiter| machine.engine.wake(waiter))
            }
            _ => {}
        }
        machine.gate.events.remove(key);
        machine.emit(Event::SignalDestroyed(key));
    }
}
