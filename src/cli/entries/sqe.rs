//! The named arguments of submission queue entries (SQEs), and their readable lines.

use aicpu::sqe::{CountOp, Generation, Opcode, Sqe, Task};
use anyhow::{Result, bail};
use zerocopy::IntoBytes;

use super::encode::Fields;

pub fn encode(kind: &str, generation: Generation, args: &mut Fields) -> Result<Vec<u8>> {
    let task = task(kind, generation, args)?;
    let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let id = match (generation, task) {
        (Generation::A3, _) => halves(args.number("stream_id")?, args.number("task_id")?),
        // The vendor's A5 code writes a doorbell's id in the A3 layout.
        (Generation::A5, Task::RdmaDoorbell { .. }) => {
            halves(args.number("stream_id")?, args.number::<u32>("sqe_id")? as u16)
        }
        _ => args.number("sqe_id")?,
    };
    Ok(task.encode(generation, id)?.as_bytes().into())
}

/// Takes a number that only the entries of A2 and A3 have. On A5 it is 0.
fn a3_only<T: TryFrom<u64> + Default>(args: &mut Fields, name: &str, of: Generation) -> Result<T> {
    if of == Generation::A3 { args.number(name) } else { Ok(T::default()) }
}

fn task(kind: &str, generation: Generation, args: &mut Fields) -> Result<Task> {
    let count = |op, args: &mut Fields| {
        Ok(Task::Count { op, notify_id: args.number("notify_id")?, value: args.number("value")? })
    };
    Ok(match kind {
        "notify_record" => Task::NotifyRecord { notify_id: args.number("notify_id")? },
        "notify_wait" => Task::NotifyWait {
            notify_id: args.number("notify_id")?,
            timeout: args.number("timeout")?,
        },
        "notify_record_remote" => Task::NotifyRecordRemote { addr: args.number("addr")? },
        "write_value" => {
            Task::WriteValue { addr: args.number("addr")?, value: args.number("value")? }
        }
        "count_record_store" => return count(CountOp::Store, args),
        "count_record_or" => return count(CountOp::Or, args),
        "count_wait_bits" => return count(CountOp::WaitBits, args),
        "count_wait_equal" => return count(CountOp::WaitEqual, args),
        "rdma_doorbell" => Task::RdmaDoorbell {
            addr: args.number("addr")?,
            value: args.number("value")?,
            wr_len: a3_only(args, "wr_len", generation)?,
            rdma_type: a3_only(args, "rdma_type", generation)?,
        },
        "ub_doorbell" => Task::UbDoorbell {
            jetty_id: args.number("jetty_id")?,
            func_id: args.number("func_id")?,
            die_id: args.number("die_id")?,
            pi: args.number("pi")?,
        },
        "sdma_copy" | "sdma_reduce" => Task::Sdma {
            src: args.number("src")?,
            dst: args.number("dst")?,
            len: args.number("len")?,
            reduce: (kind == "sdma_reduce")
                .then(|| args.reduction("the copy engine", Opcode::new))
                .transpose()?,
            link_type: a3_only(args, "link_type", generation)?,
            qos: a3_only(args, "qos", generation)?,
        },
        "flip" => Task::Flip { flip_num: args.number("flip_num")? },
        "placeholder" => Task::Placeholder,
        "cond_wait" => Task::CondWait {
            wait_addr: args.number("wait_addr")?,
            value_addr: args.number("value_addr")?,
            last: args.boolean("last")?,
        },
        "cond_write" => Task::CondWrite {
            write_addr: args.number("write_addr")?,
            value_addr: args.number("value_addr")?,
        },
        _ => bail!("there is no kind {kind:?}"),
    })
}

pub fn describe(sqe: Sqe, generation: Generation) -> Result<String> {
    let decoded = sqe.decode(generation)?;
    let id = match generation {
        Generation::A3 => format!("stream_id={} task_id={}", sqe.id() & 0xFFFF, sqe.id() >> 16),
        _ => format!("sqe_id={}", sqe.id()),
    };
    let note = decoded
        .unusual_byte
        .map(|byte| format!(" (byte {byte} is not as {generation} AICPU code writes it)"));
    Ok(format!("{} {id}{}", decoded.task.display(generation), note.unwrap_or_default()))
}
