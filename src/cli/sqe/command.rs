//! The subcommands of `aicpu sqe`, which convert standard input line by line.

use aicpu::Soc;
use anyhow::Context;
use serde_json::json;

use super::{decode, encode};
use crate::files::read_at_most;
use crate::outcome::{Outcome, Success};
use crate::values;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn JSON Lines of `gen`, `kind` and `args` on standard input into one line of hex each
    Encode,
    /// Turn hex entries on standard input, plain or as the vendor's logs print them, into readable lines
    Decode {
        /// The chip that wrote them: a2, a3 or a5
        #[arg(long, value_parser = values::soc)]
        soc: Soc,
    },
}

pub fn run(command: &Command) -> Outcome {
    let bytes = read_at_most(std::io::stdin(), 256 << 20).context("cannot read standard input")?;
    let bytes = bytes.context("the input is over the limit of 256 MiB")?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let numbered = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    match command {
        Command::Encode => {
            let lines = encode::lines(numbered)?;
            Ok(Success { json: json!({ "entries": lines }), lines })
        }
        Command::Decode { soc } => decode::run(numbered, soc.generation()),
    }
}
