//! Values as text: parsers for flags, whose names are case-insensitive, and counts for messages.

use std::time::Duration;

use aicpu::{DataType, ReduceOp, Soc, Timeout};

/// Looks `text` up among `choices`. The error lists their names.
fn named<T: Copy>(text: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T, String> {
    let found = choices.iter().copied().find(|&choice| name(choice).eq_ignore_ascii_case(text));
    let names = Vec::from_iter(choices.iter().copied().map(name));
    found.ok_or(format!("expected one of {}", names.join(", ")))
}

pub fn soc(text: &str) -> Result<Soc, String> {
    let chips = [("a2", Soc::A2), ("a3", Soc::A3), ("a5", Soc::A5)];
    named(text, &chips, |(name, _)| name).map(|(_, soc)| soc)
}

/// Accepts our names (`f16`, `i32`) and those of `hccl_test` (`fp16`, `int32`).
pub fn data_type(text: &str) -> Result<DataType, String> {
    let ours =
        text.to_ascii_lowercase().replace("uint", "u").replace("int", "i").replace("fp", "f");
    named(&ours, DataType::ALL, DataType::name)
}

pub fn reduce_op(text: &str) -> Result<ReduceOp, String> {
    named(text, ReduceOp::ALL, ReduceOp::name)
}

/// K, M and G are powers of 1024.
pub fn size(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|error| format!("{error}; a size looks like 4096, 4K or 64MiB"))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let most = f64::from(Timeout::MAX_SECONDS);
    let seconds = text.parse().ok().filter(|seconds| (0.0..=most).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(format!("expected seconds, from 0 to {most}"))
}

pub fn timeout(text: &str) -> Result<Timeout, String> {
    if text.eq_ignore_ascii_case("never") {
        return Ok(Timeout::Never);
    }
    match seconds(text) {
        // In HCCL a timeout of 0 means never, but elsewhere it means at once.
        Ok(Duration::ZERO) => Err("0 is ambiguous: say `never`, or at least 1".into()),
        limit => limit.map(Timeout::after).map_err(|error| format!("{error}, or `never`")),
    }
}

/// "1 rank", or "2 ranks".
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Runs `$body` with `$element` as the Rust type of a [`DataType`].
macro_rules! with_element {
    ($data_type:expr, $element:ident => $body:expr) => {
        $crate::values::with_element!(@ $data_type, $element, $body; I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32,
            I64 i64, U64 u64, F16 aicpu::f16, Bf16 aicpu::bf16, F32 f32, F64 f64)
    };
    (@ $data_type:expr, $element:ident, $body:expr; $($name:ident $type:ty),*) => {
        match $data_type {
            $(aicpu::DataType::$name => { type $element = $type; $body })*
            other => unreachable!("the command line has no type {other}"),
        }
    };
}
pub(crate) use with_element;
