//! Builds an entry from a line of JSON that has its generation, its kind and its named arguments.

use std::fmt;

use aicpu::sqe::{CountOp, EngineOp, Generation, Opcode, Sqe, Task};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value};
use zerocopy::IntoBytes;

use crate::values;

/// Encodes each numbered line as one line of hex.
pub fn lines<'a>(input: impl Iterator<Item = (u32, &'a str)>) -> Result<Vec<String>> {
    let hex = |line| encode(line).map(|sqe| hex::encode(sqe.as_bytes()));
    input.map(|(number, line)| hex(line).with_context(|| format!("line {number}"))).collect()
}

#[derive(serde::Deserialize)]
struct Entry {
    r#gen: String,
    kind: String,
    args: Fields,
}

/// An entry's arguments. Each is removed when it is used, so any that remain are unknown.
struct Fields(Map<String, Value>);

impl<'a> Deserialize<'a> for Fields {
    fn deserialize<D: Deserializer<'a>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Self(Map::new()))
    }
}

/// Refuses a repeated argument, of which a plain `Map` would silently keep the last.
impl<'a> Visitor<'a> for Fields {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of arguments")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = object.next_entry::<String, _>()? {
            if self.0.insert(name.clone(), value).is_some() {
                return Err(de::Error::custom(format!("{name:?} is given twice")));
            }
        }
        Ok(self)
    }
}

impl Fields {
    fn take(&mut self, name: &str) -> Result<Value> {
        self.0.remove(name).with_context(|| format!("`{name}` is missing"))
    }

    fn name(&mut self, name: &str) -> Result<String> {
        let text = self.take(name)?.as_str().map(str::to_ascii_lowercase);
        text.with_context(|| format!("`{name}` must be a string"))
    }

    /// Takes a number, written as a JSON integer or as a decimal or `0x` string.
    fn number<T: TryFrom<u64>>(&mut self, name: &str) -> Result<T> {
        let value = self.take(name)?;
        let number = match value.as_str().map(str::to_ascii_lowercase) {
            Some(text) if text.starts_with("0x") => u64::from_str_radix(&text[2..], 16).ok(),
            Some(text) => text.parse().ok(),
            None => value.as_u64(),
        };
        number.and_then(|number| T::try_from(number).ok()).with_context(|| {
            format!("{name} {value} is not a whole number that fits in {} bits", 8 * size_of::<T>())
        })
    }

    /// Takes a number that only the entries of A2 and A3 have. On A5 it is 0.
    fn a3_only<T: TryFrom<u64> + Default>(&mut self, name: &str, of: Generation) -> Result<T> {
        if of == Generation::A3 { self.number(name) } else { Ok(T::default()) }
    }

    fn opcode(&mut self) -> Result<Opcode> {
        let (op, data_type) = (self.name("op")?, self.name("dtype")?);
        let known_op = EngineOp::ALL.into_iter().find(|known| known.name() == op);
        let known = values::data_type(&data_type).ok().zip(known_op);
        let opcode = known.and_then(|(data_type, op)| Opcode::new(data_type, op));
        opcode.with_context(|| format!("the copy engine has no op {op:?} for dtype {data_type:?}"))
    }
}

fn encode(line: &str) -> Result<Sqe> {
    ensure!(line.starts_with('{'), "not a JSON object");
    // The parser sees one line at a time, so its own line number would mislead.
    let Entry { r#gen, kind, mut args } = serde_json::from_str(line)
        .map_err(|error| anyhow!(error.to_string().replace(" at line 1 column", " at column")))?;
    let generation = values::soc(&r#gen).map_err(|error| anyhow!("`gen`: {error}"))?.generation();
    let kind = kind.to_ascii_lowercase();

    let task = task(&kind, generation, &mut args)?;
    let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let id = match (generation, task) {
        (Generation::A3, _) => halves(args.number("stream_id")?, args.number("task_id")?),
        // The vendor's A5 code writes a doorbell's id in the A3 layout.
        (Generation::A5, Task::RdmaDoorbell { .. }) => {
            halves(args.number("stream_id")?, args.number::<u32>("sqe_id")? as u16)
        }
        _ => args.number("sqe_id")?,
    };
    let sqe = task.encode(generation, id)?;
    if let Some(extra) = args.0.keys().next() {
        bail!("an {generation} {kind} has no argument `{extra}`");
    }
    Ok(sqe)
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
            wr_len: args.a3_only("wr_len", generation)?,
            rdma_type: args.a3_only("rdma_type", generation)?,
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
            reduce: (kind == "sdma_reduce").then(|| args.opcode()).transpose()?,
            link_type: args.a3_only("link_type", generation)?,
            qos: args.a3_only("qos", generation)?,
        },
        "flip" => Task::Flip { flip_num: args.number("flip_num")? },
        "placeholder" => Task::Placeholder,
        "cond_wait" => Task::CondWait {
            wait_addr: args.number("wait_addr")?,
            value_addr: args.number("value_addr")?,
            last: args.take("last")?.as_bool().context("`last` must be true or false")?,
        },
        "cond_write" => Task::CondWrite {
            write_addr: args.number("write_addr")?,
            value_addr: args.number("value_addr")?,
        },
        _ => bail!("there is no kind {kind:?}"),
    })
}
