//! `aicpu sqe`.

mod decode;
mod encode;

use std::io::Read;

use aicpu::Soc;
use anyhow::{Context, ensure};
use serde_json::json;

use crate::outcome::{Outcome, Success};
use crate::values;

const MAX_INPUT_BYTES: u64 = 256 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn JSON Lines of `gen`, `kind` and `args` on standard input into one line of hex each
    Encode,
    /// Turn hex entries on standard input, plain or as the vendor's logs print them, into words
    Decode {
        /// The chip that wrote them: a2, a3 or a5
        #[arg(long, value_parser = values::soc)]
        soc: Soc,
    },
}

pub fn run(command: &Command) -> Outcome {
    let text = read_input()?;
    let lines = match command {
        Command::Encode => encode::lines(&text)?,
        Command::Decode { soc } => decode::lines(&text, soc.generation())?,
    };
    Ok(Success { json: json!({ "entries": lines }), lines })
}

fn read_input() -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_INPUT_BYTES + 1)
        .read_to_end(&mut bytes)
        .context("cannot read standard input")?;
    ensure!(
        bytes.len() as u64 <= MAX_INPUT_BYTES,
        "the input is over the limit of {} MiB",
        MAX_INPUT_BYTES >> 20
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The lines that are not blank, numbered from 1.
fn numbered(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}
