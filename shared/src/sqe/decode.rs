//! Decodes an entry's bytes into a [`Task`].

use zerocopy::IntoBytes;

use super::encoder::{A3_FIRMWARE_FIRST, A3_QOS_SHIFT};
use super::program::{self, Instruction};
use super::{ADDRESS_BITS, CountOp, EncodeError, Generation, Opcode, Sqe, Task, kind};

/// The result of decoding an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decoded {
    /// The task that the entry describes.
    pub task: Task,
    /// The offset of the first byte that differs from the encoding of `task`. It shows a flag that
    /// AICPU code never sets, or that the entry is for the other generation.
    pub unusual_byte: Option<usize>,
}

/// Why an entry cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DecodeError {
    #[error("SQE type {0} is not one that AICPU code writes")]
    UnknownType(u8),
    #[error("SDMA opcode {0:#04x} is not a known reduction")]
    UnknownOpcode(u8),
    #[error("count notify mode {0:#04x} is not one that AICPU code writes")]
    UnknownCountMode(u8),
    #[error(transparent)]
    Invalid(#[from] EncodeError),
}

impl Sqe {
    /// Decodes the entry in the encoding of `generation`.
    pub fn decode(&self, generation: Generation) -> Result<Decoded, DecodeError> {
        let task = self.task(generation)?;
        let usual = task.encode(generation, self.id())?;
        // The vendor's cache keeps private notes in a placeholder's body.
        let compared = if task == Task::Placeholder { 16 } else { 64 };
        let bytes = self.as_bytes().iter().zip(usual.as_bytes());
        let first_difference = || bytes.take(compared).position(|(a, b)| a != b);
        let unusual_byte = (usual != *self).then(first_difference).flatten();
        Ok(Decoded { task, unusual_byte })
    }

    /// The program in a conditional entry.
    #[doc(hidden)]
    pub fn program(&self) -> program::Words {
        let [_, _, body @ ..] = self.0;
        zerocopy::transmute!(body)
    }

    fn task(&self, generation: Generation) -> Result<Task, DecodeError> {
        let [w0, w1, w2, w3, w4, w5, w6, _] = self.0;
        let a3 = generation == Generation::A3;
        let notify_id = w1 as u32 & ((1 << generation.notify_id_bits()) - 1);
        let addr = w2 & ((1 << ADDRESS_BITS) - 1);
        Ok(match self.kind() {
            kind::RECORD | kind::WAIT if !a3 && w1 & super::entry::A5_COUNT_NOTIFY != 0 => {
                let mode = (w2 >> 32) as u8;
                let matches = |op: &CountOp| op.kind_and_mode() == (self.kind(), mode);
                let op = CountOp::ALL.into_iter().find(matches);
                let op = op.ok_or(DecodeError::UnknownCountMode(mode))?;
                Task::Count { op, notify_id, value: w2 as u32 }
            }
            kind::RECORD => Task::NotifyRecord { notify_id },
            kind::WAIT => Task::NotifyWait { notify_id, timeout: if a3 { w2 } else { w3 } as u32 },
            kind::WRITE_VALUE if w2 >> 52 & 7 == 3 => Task::RdmaDoorbell {
                addr,
                value: w4,
                wr_len: w5 as u32,
                rdma_type: (w5 >> 32) as u8,
            },
            kind::WRITE_VALUE if a3 || w4 == 1 => Task::NotifyRecordRemote { addr },
            kind::WRITE_VALUE => Task::WriteValue { addr, value: w4 as u32 },
            kind::UB => Task::UbDoorbell {
                jetty_id: w2 as u16,
                func_id: (w2 >> 25) as u8 & 0x7F,
                die_id: (w2 >> 63) as u8,
                pi: (w2 >> 32) as u16,
            },
            kind::SDMA => {
                let reduce = match w2 as u8 {
                    0 => None,
                    byte => Some(Opcode::from_byte(byte).ok_or(DecodeError::UnknownOpcode(byte))?),
                };
                let (link_type, qos) =
                    if a3 { (w6 as u8, (w2 >> A3_QOS_SHIFT) as u8 & 0xF) } else { (0, 0) };
                let len = self.sdma_len(generation) as u32;
                Task::Sdma { src: w4, dst: w5, len, reduce, link_type, qos }
            }
            kind::PLACEHOLDER if w0 & A3_FIRMWARE_FIRST != 0 => Task::Flip { flip_num: w2 as u16 },
            kind::PLACEHOLDER => Task::Placeholder,
            kind::CONDITION => {
                let words = self.program();
                known_program(&words).unwrap_or(Task::Program { words })
            }
            other => return Err(DecodeError::UnknownType(other)),
        })
    }
}

/// The MC2 wait or write that `words` is, if it is exactly one.
fn known_program(words: &program::Words) -> Option<Task> {
    let at = |word| Instruction::decode(words, word).map(|(instruction, _)| instruction);
    let Instruction::Load { address: value_addr, .. } = at(0)? else { return None };
    match (at(2)?, at(4)?) {
        (Instruction::Load { address: wait_addr, .. }, _) => {
            let last = at(5)? != Instruction::Nop;
            let task = Task::CondWait { wait_addr, value_addr, last };
            (*words == program::wait(wait_addr, value_addr, last)).then_some(task)
        }
        (Instruction::SetLow { value: low, .. }, Instruction::SetHigh { value: high, .. }) => {
            let write_addr = high << ADDRESS_BITS | low;
            (*words == program::write(write_addr, value_addr))
                .then_some(Task::CondWrite { write_addr, value_addr })
        }
        _ => None,
    }
}
