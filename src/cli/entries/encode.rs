//! Reads lines of JSON, each with an entry's generation, its kind and its named arguments.

use std::fmt;

use aicpu::DataType;
use aicpu::sqe::{EngineOp, Generation};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Map, Value, json};

use crate::outcome::{Outcome, Success};
use crate::values;

/// Builds the bytes of one kind from its arguments.
pub type Encode = fn(&str, Generation, &mut Fields) -> Result<Vec<u8>>;

/// Encodes each numbered line as one line of hex.
pub fn run<'a>(input: impl Iterator<Item = (u32, &'a str)>, encode: Encode) -> Outcome {
    let hex = |(number, line)| hex_of(line, encode).with_context(|| format!("line {number}"));
    let lines = input.map(hex).collect::<Result<Vec<_>>>()?;
    Ok(Success { json: json!({ "entries": lines }), lines })
}

fn hex_of(line: &str, encode: Encode) -> Result<String> {
    ensure!(line.starts_with('{'), "not a JSON object");
    // The parser sees one line at a time, so its own line number would mislead.
    let Entry { r#gen, kind, mut args } = serde_json::from_str(line)
        .map_err(|error| anyhow!(error.to_string().replace(" at line 1 column", " at column")))?;
    let generation = values::soc(&r#gen).map_err(|error| anyhow!("`gen`: {error}"))?.generation();
    let kind = kind.to_ascii_lowercase();
    let bytes = encode(&kind, generation, &mut args)?;
    if let Some(extra) = args.0.keys().next() {
        bail!("an {generation} {kind} has no argument `{extra}`");
    }
    Ok(hex::encode(bytes))
}

#[derive(serde::Deserialize)]
struct Entry {
    r#gen: String,
    kind: String,
    args: Fields,
}

/// An entry's arguments. Each is removed when it is used, so any that remain are unknown.
pub struct Fields(Map<String, Value>);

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

    pub fn name(&mut self, name: &str) -> Result<String> {
        let text = self.take(name)?.as_str().map(str::to_ascii_lowercase);
        text.with_context(|| format!("`{name}` must be a string"))
    }

    /// Takes a number, written as a JSON integer or as a decimal or `0x` string.
    pub fn number<T: TryFrom<u64>>(&mut self, name: &str) -> Result<T> {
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

    pub fn boolean(&mut self, name: &str) -> Result<bool> {
        self.take(name)?.as_bool().with_context(|| format!("`{name}` must be true or false"))
    }

    /// Takes `op` and `dtype`, and has `code` find the code that `engine` has for them.
    pub fn reduction<T>(
        &mut self,
        engine: &str,
        code: fn(DataType, EngineOp) -> Option<T>,
    ) -> Result<T> {
        let (op, data_type) = (self.name("op")?, self.name("dtype")?);
        let known_op = EngineOp::ALL.into_iter().find(|known| known.name() == op);
        let known = values::data_type(&data_type).ok().zip(known_op);
        let code = known.and_then(|(data_type, op)| code(data_type, op));
        code.with_context(|| format!("{engine} has no op {op:?} for dtype {data_type:?}"))
    }
}
