//! Calls a kernel, and serves its driver calls.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;

use aicpu_runtime::calls::PhysicalId;
use aicpu_shared::Timeout;
use aicpu_shared::completion::Completion;
use aicpu_shared::control::NotifyDescriptor;
use aicpu_shared::driver::{
    BAD_VALUE, MapRequest, OK, QueueInfo, ReportRequest, ResourceKey, TIMED_OUT, UNSUPPORTED,
    property,
};
use aicpu_shared::hooks::{Access, Label};
use aicpu_shared::launch::Header;
use aicpu_shared::status::SourceLine;
use parking_lot::Mutex;
use zerocopy::FromBytes;

use super::hooks::{Driver, Kernel};
use super::loader;
use crate::engine::{MICROSECOND, QueueKey, Time};
use crate::exec::{event_loop, executor, ub};
use crate::hw::{
    Actor, Batch, Claim, Event, KernelRun, Machine, NotifySlot, SignalKind, from_micros,
    mapped_address, register_address,
};

pub type SharedMachine = Arc<Mutex<Machine>>;

thread_local! {
    /// The kernel that this thread is running, and its machine.
    static RUNNING: RefCell<Option<(SharedMachine, Kernel)>> = const { RefCell::new(None) };
}

/// Calls a kernel on this thread, and returns its status. The machine must be unlocked.
pub fn run_kernel(machine: &SharedMachine, worker: usize, kernel: &KernelRun) -> u32 {
    let header = Header::read_from_prefix(&kernel.block).ok().map(|(header, _)| header);
    let header = header.filter(|header| header.stamp == Header::STAMP);
    let timeout = header.map_or(Timeout::Never, |header| Timeout::from_wire(header.notify_timeout));
    RUNNING.set(Some((machine.clone(), Kernel::new(worker, kernel, timeout))));
    // A device promises no alignment, so our own launch blocks are misaligned on purpose. The
    // vendor's C++ kernels dereference theirs, so other blocks get `malloc`'s alignment.
    let ours = header.is_some();
    let block = [&[0; 16][usize::from(ours)..], &kernel.block[..]].concat();
    let arguments = block[16 - usize::from(ours)..].as_ptr();
    // Our own kernels cannot crash, so a program that has no others keeps its signal handlers.
    let culprit = (!ours).then(|| format!("aicpu: a kernel crashed in {kernel}\0"));
    let name = culprit.as_ref().map_or(std::ptr::null(), |name| name.as_ptr());
    let run = loader::shim().expect("loaded before any kernel");
    // SAFETY: an entry point takes a pointer to its launch block, and the name ends with a NUL.
    let status = unsafe { run(serve, kernel.entry.function, arguments, name) };
    if status != 0 && !ours {
        // A library may launch on a stream of its own, whose error nobody ever waits for.
        _ = io::stderr()
            .write_all(format!("aicpu: a kernel returned {status} from {kernel}\n").as_bytes());
    }
    RUNNING.set(None);
    machine.lock().engine.unwatch(worker);
    status
}

/// Receives every driver call and hook from `shim.c`.
///
/// # Safety
/// The arguments are those of the function that has the number `call` there.
unsafe extern "C" fn serve(call: u32, a: u64, b: u64, c: u64) -> u64 {
    RUNNING.with_borrow_mut(|running| {
        let Some((shared, kernel)) = running else { return BAD_VALUE as u64 };
        let mut driver = Driver { machine: shared.lock(), kernel };
        // SAFETY: the caller's promise.
        unsafe { driver.dispatch(call, a, b, c) }.unwrap_or(BAD_VALUE as u64)
    })
}

/// The driver's calls. These methods return `None` for its `BAD_VALUE`.
impl Driver<'_> {
    /// # Safety
    /// As for [`serve`].
    unsafe fn dispatch(&mut self, call: u32, a: u64, b: u64, c: u64) -> Option<u64> {
        let local_id = self.machine.topology.local_id(self.kernel.device);
        let own_device = a == u64::from(local_id);
        let mut status = OK;
        // SAFETY: by the caller's promise, each pointer is null or points to the type used here.
        unsafe {
            match call {
                // drvGetLocalDevIDByHostDevID
                0 if a == u64::from(self.machine.topology.physical_id(self.kernel.device).0) => {
                    *(b as *mut u32).as_mut()? = local_id
                }
                // halResourceIdRestore, halResourceIdCheck and halResourceIdInfoGet
                1..=3 if self.machine.is_a5() => status = UNSUPPORTED,
                1 => self.restore((a as *const ResourceKey).as_ref()?, local_id)?,
                2 => {
                    _ = self.claim(
                        (a as *const ResourceKey).as_ref()?,
                        Claim::Restored,
                        Claim::Checked,
                    )?
                }
                3 => {
                    let (key, out) =
                        ((a as *const ResourceKey).as_ref()?, (c as *mut u64).as_mut()?);
                    *out = self.claim(key, Claim::Checked, Claim::Checked)?;
                }
                // halSqCqQuery
                4 if own_device => status = self.query((b as *mut QueueInfo).as_mut()?)?,
                // halSqCqConfig
                5 => {
                    let info = (b as *const QueueInfo).as_ref().filter(|_| own_device);
                    let accepted = info.and_then(|info| self.ring_doorbell(info));
                    self.pause_at_random();
                    accepted?
                }
                // halCqReportRecv
                6 if own_device => {
                    let request = (b as *mut ReportRequest).as_mut().filter(|it| it.buffer != 0)?;
                    let (buffer, len) =
                        (request.buffer as *mut Completion, request.capacity as usize);
                    status = self
                        .poll_completions(request, std::slice::from_raw_parts_mut(buffer, len))?;
                }
                // aicpuHookClock. Every deadline has passed once the machine is stopping.
                7 if self.machine.engine.workers.stopping => return Some(Time::MAX),
                7 => return Some(self.machine.engine.agenda.now()),
                // aicpuHookRelax
                8 => self.spin(a),
                // aicpuHookMemory
                9 => status = self.access((a as *const Access).as_ref()?).into(),
                // aicpuHookSource
                10 => self
                    .machine
                    .emit(Event::SourceNamed { slot: a, line: (b as *const SourceLine).as_ref()? }),
                // aicpuHookLabel
                11 => self.label((a as *const Label).as_ref()?)?,
                // halResAddrMap
                12 if own_device => {
                    *(c as *mut u64).as_mut()? =
                        self.map_notify((b as *const MapRequest).as_ref()?)?
                }
                _ => return None,
            }
        }
        Some(status as u64)
    }

    /// Moves a submission queue's tail, which submits the entries up to it.
    fn ring_doorbell(&mut self, info: &QueueInfo) -> Option<()> {
        let key = self.usable_queue(info).filter(|_| info.property == property::TAIL)?;
        let ring = self.machine.ring(key)?;
        let tail = Some(info.value[0]).filter(|&tail| tail < ring.depth)?;
        let entries = (tail + ring.depth - std::mem::replace(&mut ring.tail, tail)) % ring.depth;
        let written = entries + ub::submitted_blocks(&mut self.machine, key, entries);
        let (ready, start) =
            self.charge(from_micros(self.machine.figures.issue_us * f64::from(written)));
        let (machine, stream) = (&mut *self.machine, self.kernel.stream);
        machine.first_launch.get_or_insert(start);
        machine.ring(key)?.add_batch(Batch { entries, ready, launch: (stream, start) });
        machine.emit(Event::Submitted { actor: Actor::Kernel(stream), queue: key, tasks: entries });
        executor::advance(machine, key);
        Some(())
    }

    /// Under a seeded schedule, sometimes lets the devices run in the middle of a kernel, because a
    /// real queue starts while the kernel is still writing.
    fn pause_at_random(&mut self) {
        let engine = &mut self.machine.engine;
        if let Some(random) = &mut engine.random
            && random.bool()
        {
            engine.workers.resume(
                &mut engine.agenda,
                self.kernel.worker,
                random.u64(..20 * MICROSECOND),
            );
            event_loop::suspend_kernel(&mut self.machine, self.kernel.worker);
        }
    }

    fn usable_queue(&mut self, info: &QueueInfo) -> Option<QueueKey> {
        let key = self.machine.devices[self.kernel.device].queue(info.sq_id, |ids| ids.sq)?;
        let restored = self.machine.ring(key)?.restored || self.machine.is_a5();
        (restored && (info.kind, info.ts_id) == (0, 0)).then_some(key)
    }

    fn query(&mut self, info: &mut QueueInfo) -> Option<i32> {
        let key = self.usable_queue(info)?;
        let ring = self.machine.ring(key)?;
        let value = match info.property {
            property::HEAD => ring.head.into(),
            property::TAIL => ring.tail.into(),
            property::DEPTH => ring.depth.into(),
            property::BASE => ring.pages.address(),
            _ => return Some(UNSUPPORTED),
        };
        (info.value[0], info.value[1]) = (value as u32, (value >> 32) as u32);
        if info.property == property::HEAD {
            self.kernel.last_queried = Some(key);
            self.machine.emit(Event::ProgressSeen(Actor::Kernel(self.kernel.stream), key));
        }
        Some(OK)
    }

    fn poll_completions(
        &mut self,
        request: &mut ReportRequest,
        buffer: &mut [Completion],
    ) -> Option<i32> {
        let well_formed = request.kind == ReportRequest::LOGICAL && request.spare[0] == 1;
        let device = &mut self.machine.devices[self.kernel.device];
        device.polls += 1;
        // A real driver reports an empty queue in either of two ways, so this one alternates.
        let when_empty = if device.polls.is_multiple_of(2) { TIMED_OUT } else { OK };
        let key = device.queue(request.cq_id, |ids| ids.logical_cq).filter(|_| well_formed)?;
        let completions = &mut self.machine.ring(key)?.completions;
        let count = completions.len().min(buffer.len());
        buffer[..count].copy_from_slice(completions.drain(..count).as_slice());
        request.count = count as u32;
        Some(if count == 0 { when_empty } else { OK })
    }

    fn restore(&mut self, key: &ResourceKey, local_id: u32) -> Option<()> {
        if key.kind != ResourceKey::STREAM {
            return self.claim(key, Claim::None, Claim::Restored).map(drop);
        }
        let queue = self.machine.devices[self.kernel.device].queue(key.id, |ids| ids.stream);
        self.machine.ring(queue.filter(|_| key.device == local_id)?)?.restored = true;
        Some(())
    }

    /// Raises a notify's claim to `to` if it has reached `from`, and returns its register's
    /// address.
    fn claim(&mut self, key: &ResourceKey, from: Claim, to: Claim) -> Option<u64> {
        let (machine, device) = (&mut *self.machine, self.kernel.device);
        let owner = match key.flag & NotifyDescriptor::OTHER_SERVER {
            0 => machine.topology.neighbour(device, PhysicalId(key.device)),
            _ => machine.topology.remote_device(device, key.device),
        };
        let owner = owner.filter(|_| key.kind == ResourceKey::NOTIFY && key.spare == [0; 3])?;
        let may_access = machine.may_access(device, owner);
        let NotifySlot { key: notify, claim, .. } =
            machine.devices[owner].notifies.get_mut(key.id).filter(|_| may_access)?;
        let exported =
            matches!(machine.signals[*notify].kind, SignalKind::Notify { exported: true, .. });
        let allowed = *claim >= from && (exported || owner == device);
        allowed.then(|| *claim = to.max(*claim)).map(|()| register_address(device, owner, key.id))
    }

    /// Maps a notify, which the driver does only for an exported one on another server.
    fn map_notify(&self, request: &MapRequest) -> Option<u64> {
        let MapRequest { process, kind, id, flag, owner, spare, .. } = *request;
        let well_formed =
            (process, kind, flag, spare) == (0, 0, NotifyDescriptor::OTHER_SERVER, [0; 2]);
        let owner = self
            .machine
            .topology
            .remote_device(self.kernel.device, owner)
            .filter(|_| well_formed)?;
        let notify = &self.machine.signals[self.machine.devices[owner].notifies.get(id)?.key];
        let exported = matches!(notify.kind, SignalKind::Notify { exported: true, .. });
        exported.then(|| mapped_address(self.kernel.device, owner, id))
    }
}
