//! Entries as values, and their checked encoding.

use core::fmt;

use super::encoder::{A3_DEFAULT_QOS, A3_QOS_SHIFT};
use super::{ADDRESS_BITS, CountOp, Encoder, Generation, Opcode, Sqe, UbDoorbell, program};
use crate::LinkType;

/// The meaning of an entry, independent of its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum Task {
    /// Sets notify `notify_id` of this device.
    NotifyRecord { notify_id: u32 },
    /// Waits up to `timeout` seconds (0 is for ever) for notify `notify_id`, and clears it.
    NotifyWait { notify_id: u32, timeout: u32 },
    /// Sets the peer's notify whose register is at `addr`.
    NotifyRecordRemote { addr: u64 },
    /// A5: writes `value` to `addr`. A value of 1 decodes as a remote record.
    WriteValue { addr: u64, value: u32 },
    /// A5: applies `op` with `value` to count notify `notify_id`.
    Count { op: CountOp, notify_id: u32, value: u32 },
    /// Writes `value` to a NIC at `addr`. `wr_len` and `rdma_type` are notes that A5 lacks.
    RdmaDoorbell { addr: u64, value: u64, wr_len: u32, rdma_type: u8 },
    /// A5: tells a UB jetty that its producer index is `pi`.
    UbDoorbell { jetty_id: u16, func_id: u8, die_id: u8, pi: u16 },
    /// Copies `len` bytes from `src` to `dst`, or reduces them into it. A5 lacks `link_type` and
    /// `qos`, and A2/A3 use QoS 6 inside a chip whatever is asked.
    Sdma { src: u64, dst: u64, len: u32, reduce: Option<Opcode>, link_type: u8, qos: u8 },
    /// A2/A3: the task id has wrapped `flip_num` times.
    Flip { flip_num: u16 },
    /// A2/A3: nothing.
    Placeholder,
    /// Waits until the `u16` at `wait_addr` reaches the one at `value_addr`; `last` then zeroes it.
    CondWait { wait_addr: u64, value_addr: u64, last: bool },
    /// Copies the `u16` at `value_addr` to `write_addr`.
    CondWrite { write_addr: u64, value_addr: u64 },
    /// Runs any other program.
    Program { words: [u32; 12] },
}

/// Why a [`Task`] has no encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum EncodeError {
    #[error("{field} {value:#x} does not fit in {bits} bits")]
    TooWide { field: &'static str, value: u64, bits: u32 },
    #[error("{field} must not be 0")]
    Zero { field: &'static str },
    #[error("{generation} has no {kind} entry")]
    WrongGeneration { kind: &'static str, generation: Generation },
    #[error("a reduce needs whole, aligned elements of {element} bytes")]
    Misaligned { element: u64 },
    #[error("{field} cannot be {value}")]
    Reserved { field: &'static str, value: u64 },
}

pub(crate) fn fits(
    field: &'static str,
    value: impl Into<u64>,
    bits: u32,
) -> Result<(), EncodeError> {
    let value = value.into();
    if value >> bits == 0 { Ok(()) } else { Err(EncodeError::TooWide { field, value, bits }) }
}

impl Task {
    /// Checks this task's fields, and encodes it as an entry with this `id` (see [`Sqe::id`]).
    pub fn encode(&self, generation: Generation, id: u32) -> Result<Sqe, EncodeError> {
        self.check(generation)?;
        Ok(self.build(generation).with_id(id))
    }

    /// The kind's name in `aicpu sqe`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NotifyRecord { .. } => "notify_record",
            Self::NotifyWait { .. } => "notify_wait",
            Self::NotifyRecordRemote { .. } => "notify_record_remote",
            Self::WriteValue { .. } => "write_value",
            Self::Count { op: CountOp::Store, .. } => "count_record_store",
            Self::Count { op: CountOp::Or, .. } => "count_record_or",
            Self::Count { op: CountOp::WaitBits, .. } => "count_wait_bits",
            Self::Count { op: CountOp::WaitEqual, .. } => "count_wait_equal",
            Self::RdmaDoorbell { .. } => "rdma_doorbell",
            Self::UbDoorbell { .. } => "ub_doorbell",
            Self::Sdma { reduce: None, .. } => "sdma_copy",
            Self::Sdma { .. } => "sdma_reduce",
            Self::Flip { .. } => "flip",
            Self::Placeholder => "placeholder",
            Self::CondWait { .. } => "cond_wait",
            Self::CondWrite { .. } => "cond_write",
            Self::Program { .. } => "cond_program",
        }
    }

    fn check(&self, generation: Generation) -> Result<(), EncodeError> {
        let only_on = match self {
            Self::WriteValue { .. } | Self::Count { .. } | Self::UbDoorbell { .. } => {
                Generation::A5
            }
            Self::Flip { .. } | Self::Placeholder => Generation::A3,
            _ => generation,
        };
        if only_on != generation {
            return Err(EncodeError::WrongGeneration { kind: self.kind(), generation });
        }
        match *self {
            Self::NotifyRecord { notify_id }
            | Self::NotifyWait { notify_id, .. }
            | Self::Count { notify_id, .. } => {
                fits("notify_id", notify_id, generation.notify_id_bits())
            }
            Self::RdmaDoorbell { addr: 0, .. } if generation == Generation::A3 => {
                Err(EncodeError::Zero { field: "addr" })
            }
            Self::NotifyRecordRemote { addr }
            | Self::WriteValue { addr, .. }
            | Self::RdmaDoorbell { addr, .. } => fits("addr", addr, ADDRESS_BITS),
            Self::UbDoorbell { func_id, die_id, .. } => {
                fits("func_id", func_id, 7).and(fits("die_id", die_id, 1))
            }
            // Nobody knows whether hardware reads a length of 0 as nothing or as 4 GiB.
            Self::Sdma { len: 0, .. } => Err(EncodeError::Zero { field: "len" }),
            Self::Sdma { src, dst, len, reduce, qos, .. } => {
                let element = reduce.map_or(1, |opcode| opcode.data_type().size());
                if (src | dst | u64::from(len)) & (element - 1) != 0 {
                    return Err(EncodeError::Misaligned { element });
                }
                fits("qos", qos, 4)
            }
            Self::CondWait { wait_addr, value_addr, .. } => {
                fits("wait_addr", wait_addr, ADDRESS_BITS)?;
                fits("value_addr", value_addr, ADDRESS_BITS)
            }
            Self::CondWrite { value_addr, .. } => fits("value_addr", value_addr, ADDRESS_BITS),
            Self::Flip { .. } | Self::Placeholder | Self::Program { .. } => Ok(()),
        }
    }

    fn build(&self, generation: Generation) -> Sqe {
        let encoder = Encoder::new(generation);
        match *self {
            Self::NotifyRecord { notify_id } => encoder.record(notify_id),
            Self::NotifyWait { notify_id, timeout } => {
                encoder.wait(notify_id, encoder.timeout(timeout))
            }
            Self::NotifyRecordRemote { addr } => encoder.write_value(addr, 1),
            Self::WriteValue { addr, value } => encoder.write_value(addr, value),
            Self::Count { op, notify_id, value } => Encoder::count(op, notify_id, value),
            Self::RdmaDoorbell { addr, value, wr_len, rdma_type } => {
                encoder.rdma_doorbell(addr, value, wr_len, rdma_type)
            }
            Self::UbDoorbell { jetty_id, func_id, die_id, pi } => {
                UbDoorbell::new(jetty_id, func_id, die_id).at(pi).sqe()
            }
            Self::Sdma { src, dst, len, reduce, link_type, qos } => {
                let mut sqe =
                    encoder.sdma(dst, src, len, reduce.map_or(0, Opcode::byte), link_type);
                let inside_chip =
                    link_type == LinkType::OnChip as u8 || link_type == LinkType::Sio as u8;
                if generation == Generation::A3 && !inside_chip {
                    sqe.0[2] ^= u64::from(qos ^ A3_DEFAULT_QOS) << A3_QOS_SHIFT;
                }
                sqe
            }
            Self::Flip { flip_num } => Encoder::flip(flip_num),
            Self::Placeholder => Encoder::placeholder(),
            Self::CondWait { wait_addr, value_addr, last } => {
                encoder.condition(program::wait(wait_addr, value_addr, last))
            }
            Self::CondWrite { write_addr, value_addr } => {
                encoder.condition(program::write(write_addr, value_addr))
            }
            Self::Program { words } => encoder.condition(words),
        }
    }

    /// The kind and its fields as `name=value`, without those that `generation` lacks.
    pub fn display(&self, generation: Generation) -> impl fmt::Display {
        let (task, a3) = (*self, generation == Generation::A3);
        fmt::from_fn(move |f| {
            f.write_str(task.kind())?;
            match task {
                Self::NotifyRecord { notify_id } => write!(f, " notify_id={notify_id}"),
                Self::NotifyWait { notify_id, timeout } => {
                    write!(f, " notify_id={notify_id} timeout={timeout}")
                }
                Self::NotifyRecordRemote { addr } => write!(f, " addr={addr:#x}"),
                Self::WriteValue { addr, value } => write!(f, " addr={addr:#x} value={value}"),
                Self::Count { notify_id, value, .. } => {
                    write!(f, " notify_id={notify_id} value={value}")
                }
                Self::RdmaDoorbell { addr, value, wr_len, rdma_type } => {
                    write!(f, " addr={addr:#x} value={value:#x}")?;
                    if a3 { write!(f, " wr_len={wr_len} rdma_type={rdma_type}") } else { Ok(()) }
                }
                Self::UbDoorbell { jetty_id, func_id, die_id, pi } => {
                    write!(f, " jetty_id={jetty_id} func_id={func_id} die_id={die_id} pi={pi}")
                }
                Self::Sdma { src, dst, len, reduce, link_type, qos } => {
                    write!(f, " src={src:#x} dst={dst:#x} len={len}")?;
                    if let Some(opcode) = reduce {
                        write!(f, " op={} dtype={}", opcode.op().name(), opcode.data_type())?;
                    }
                    if a3 { write!(f, " link_type={link_type} qos={qos}") } else { Ok(()) }
                }
                Self::Flip { flip_num } => write!(f, " flip_num={flip_num}"),
                Self::Placeholder => Ok(()),
                Self::CondWait { wait_addr, value_addr, last } => {
                    write!(f, " wait_addr={wait_addr:#x} value_addr={value_addr:#x} last={last}")
                }
                Self::CondWrite { write_addr, value_addr } => {
                    write!(f, " write_addr={write_addr:#x} value_addr={value_addr:#x}")
                }
                Self::Program { words } => write!(f, " words={words:08x?}"),
            }
        })
    }
}
