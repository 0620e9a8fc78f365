//! From an entry's bytes to the task that they name on one device.

use aicpu_runtime::calls::Side;
use aicpu_shared::Timeout;
use aicpu_shared::completion::ErrorType;
use aicpu_shared::sqe::{Generation, Sqe, Task};

use crate::execute::Op;
use crate::machine::Machine;
use crate::notify::{self, Claim, SignalKey, SignalKind};
use crate::program::Program;
use crate::queue::QueueKey;

impl Machine {
    pub fn decode(&self, key: QueueKey, sqe: &Sqe) -> Op {
        let (device, generation) = (self.queues[key].device, self.generation());
        let malformed = |reason: String| Op::Invalid(ErrorType::BAD_SQE, reason);
        let task = match sqe.decode(generation) {
            Ok(decoded) if decoded.unusual_byte.is_none() => decoded.task,
            Ok(decoded) => {
                return malformed(format!("byte {:?} has unexpected bits", decoded.unusual_byte));
            }
            Err(error) => return malformed(error.to_string()),
        };
        if generation == Generation::A3 && sqe.id() & 0xFFFF != self.queues[key].ids().stream {
            return malformed("it has another stream's id".into());
        }
        let notify = |id| self.devices[device].notifies.get(id).filter(|&key| self.is_claimed(key));
        let op = match task {
            Task::Flip { .. } | Task::Placeholder => Some(Op::Nothing),
            Task::NotifyRecord { notify_id } => notify(notify_id).map(Op::Record),
            Task::NotifyWait { notify_id, timeout } => {
                notify(notify_id).map(|key| Op::Wait(key, Timeout::from_wire(timeout)))
            }
            Task::Count { op, notify_id, value } => self.devices[device]
                .count_notifies
                .get(notify_id)
                .map(|key| Op::Count(key, op, value)),
            // An A2/A3's address is physical, and only notify registers have one here.
            Task::NotifyRecordRemote { addr }
                if notify::is_register(addr) || generation == Generation::A3 =>
            {
                self.notify_at(device, addr).map(Op::Record)
            }
            Task::NotifyRecordRemote { addr } => Some(Op::Write { address: addr, value: 1 }),
            Task::WriteValue { addr, value } => Some(Op::Write { address: addr, value }),
            Task::Sdma { src, dst, len, reduce: None, .. } if notify::is_register(dst) => {
                self.record_by_copy(device, dst, src, len)
            }
            Task::Sdma { src, dst, len, reduce, .. } => match reduce
                .map(|opcode| (opcode.data_type(), opcode.op().reduce_op()))
            {
                Some((_, None)) => return malformed("what `equal` computes is not known".into()),
                reduce => {
                    let reduce = reduce.and_then(|(data_type, op)| Some((data_type, op?)));
                    Some(Op::Copy { destination: dst, source: src, len: len.into(), reduce })
                }
            },
            Task::CondWait { .. } | Task::CondWrite { .. } | Task::Program { .. } => {
                Some(Op::Program(Box::new(Program::new(sqe, generation))))
            }
            _ => return malformed("there is no NIC".into()),
        };
        op.unwrap_or_else(|| {
            Op::Invalid(ErrorType::EXCEPTION, "it names no notify that this device can use".into())
        })
    }

    fn is_claimed(&self, key: SignalKey) -> bool {
        self.is_a5()
            || !matches!(
                self.signals[key].kind,
                SignalKind::Notify { side: Side::Device, claim: Claim::None, .. }
            )
    }

    /// A copy of the value 1 to a notify that is mapped from another server.
    fn record_by_copy(&self, device: usize, destination: u64, source: u64, len: u32) -> Option<Op> {
        self.memory.find(source, 4).filter(|found| found.device == device && len == 4)?;
        let (mut value, notify) = ([0; 4], self.notify_at(device, destination)?);
        self.memory.read(source, &mut value);
        let owner = self.signals[notify].device;
        if self.link_is_broken(device, owner) {
            return Some(Op::Invalid(ErrorType::EXCEPTION, "the link is down".into()));
        }
        (u32::from_le_bytes(value) == 1 && !self.is_a5() && self.are_apart(device, owner))
            .then_some(Op::Record(notify))
    }
}
