//! Checks what the host asks for against the machine's state.

use aicpu_runtime::calls::{EventHandle, PhysicalId, Side, StreamTask, code};
use aicpu_shared::launch::MAX_BLOCK_BYTES;
use parking_lot::MutexGuard;

use crate::checker::{Actor, Touch};

use crate::execute::Op;
use crate::machine::{Machine, Refusal};
use crate::notify::SignalKind;
use crate::queue::QueueKey;

pub type Answer<T = ()> = Result<T, Refusal>;

pub fn invalid<T>(reason: impl Into<String>) -> Answer<T> {
    Err((code::BAD_PARAMETER, reason.into()))
}

impl Machine {
    pub fn peer(&self, device: usize, peer: PhysicalId) -> Answer<usize> {
        self.topology
            .neighbour(device, peer)
            .ok_or((code::BAD_DEVICE, format!("no device has the physical id {}", peer.0)))
    }

    /// Checks a range that the host copies to or from.
    pub fn host_access(&mut self, device: usize, address: u64, len: usize, touch: Touch) -> Answer {
        let (actor, len) = (Actor::Host(device), len as u64);
        self.note_caller();
        let Some(start) = self
            .memory
            .find(address, len)
            .filter(|found| found.is_of(device, self.sharing.caller))
            .map(|found| found.address())
        else {
            self.note_stray(actor, address, len);
            return invalid(format!(
                "{len} bytes at {address:#x} are not inside an allocation of this device"
            ));
        };
        self.check(|checker| checker.touch(actor, start, address, len, touch));
        Ok(())
    }

    pub fn host_op(&mut self, device: usize, task: StreamTask) -> Answer<Op> {
        let mut event = |EventHandle(event), more| {
            let key = self.own_signal(device, event, "event")?;
            let SignalKind::Event { records_queued, .. } = &mut self.signals[key].kind else {
                return invalid("the handle names no event");
            };
            *records_queued += more;
            Ok((key, *records_queued))
        };
        Ok(match task {
            StreamTask::RecordEvent(handle) => {
                let (key, number) = event(handle, 1)?;
                self.stopwatches.queue(key);
                Op::RecordEvent(key, number)
            }
            StreamTask::WaitEvent(handle) => {
                event(handle, 0).map(|(key, number)| Op::WaitEvent(key, number))?
            }
            StreamTask::Copy { destination, source, bytes, reduce } => {
                let reduce = reduce
                    .map(|opcode| {
                        opcode
                            .op()
                            .reduce_op()
                            .map(|op| (opcode.data_type(), op))
                            .map_or_else(|| invalid("no such reduction"), Ok)
                    })
                    .transpose()?;
                if reduce.is_some_and(|(data_type, _)| {
                    !(destination | source | bytes).is_multiple_of(data_type.size())
                }) {
                    return invalid("a reduce needs whole, aligned elements");
                }
                Op::Copy { destination, source, len: bytes, reduce }
            }
            StreamTask::Record(notify) => {
                self.own_signal(device, notify.0, "notify")?;
                Op::Record(self.resolve_notify(notify.0)?.0)
            }
            StreamTask::Wait(notify, timeout) => {
                let key = self.own_signal(device, notify.0, "notify")?;
                if !matches!(self.signals[key].kind, SignalKind::Notify { side: Side::Host, .. }) {
                    return invalid(
                        "a host stream waits only on its own device's notifies for host use",
                    );
                }
                Op::Wait(key, timeout)
            }
            StreamTask::Launch { block, .. } if !(1..=MAX_BLOCK_BYTES).contains(&block.len()) => {
                return invalid("a launch has 1 byte to 64 KiB of arguments");
            }
            StreamTask::Launch { function, block, limit } => Op::Launch {
                entry: self.libraries.entry(device, function.0)?,
                block: block.to_vec(),
                limit,
            },
            _ => return Err((code::UNSUPPORTED, "the virtual NPU does not know this task".into())),
        })
    }

    /// Blocks until something happens to a host stream. It is an error if that was an abort.
    pub fn await_stream(
        machine: &mut MutexGuard<Self>,
        key: QueueKey,
        limit: Option<u64>,
    ) -> Answer {
        let aborts = machine.host_feed(key).map(|host| host.aborts);
        let mut own = None;
        Self::block(machine, limit, |machine, waiter| {
            own = Some(waiter);
            machine.host_feed(key).into_iter().for_each(|host| host.waiters.push(waiter));
        });
        let host = machine.host_feed(key).filter(|host| Some(host.aborts) == aborts);
        host.ok_or((code::STREAM_ABORTED, "the stream was aborted".into()))
            .map(|host| host.waiters.retain(|&waiter| Some(waiter) != own))
    }
}
