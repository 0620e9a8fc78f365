//! The subcommands of `aicpu sqe` and `aicpu wqe`, which convert standard input line by line.

use aicpu::Soc;
use aicpu::sqe::Sqe;
use anyhow::{Context, Result};

use super::{decode, encode, sqe, wqe};
use crate::files::read_at_most;
use crate::outcome::Outcome;
use crate::values;

#[derive(clap::Subcommand)]
pub enum SqeCommand {
    /// Turn JSON Lines of `gen`, `kind` and `args` on standard input into one line of hex each
    Encode,
    /// Turn hex entries on standard input, plain or as the vendor's logs print them, into readable lines
    Decode {
        /// The chip that wrote them: a2, a3 or a5
        #[arg(long, value_parser = values::soc)]
        soc: Soc,
    },
}

#[derive(clap::Subcommand)]
pub enum WqeCommand {
    /// Turn JSON Lines of `gen`, `kind` and `args` on standard input into one line of hex each
    Encode,
    /// Turn hex blocks of a jetty on standard input into one readable line for each entry
    Decode {
        /// The chip that wrote them, which can only be a5
        #[arg(long, value_parser = values::soc, default_value = "a5")]
        soc: Soc,
    },
}

impl SqeCommand {
    pub fn run(&self) -> Outcome {
        let input = read_input()?;
        match *self {
            Self::Encode => encode::run(numbered(&input), sqe::encode),
            Self::Decode { soc } => decode::run(numbered(&input), |words, _| {
                sqe::describe(Sqe(words), soc.generation())
            }),
        }
    }
}

impl WqeCommand {
    pub fn run(&self) -> Outcome {
        match *self {
            Self::Encode => encode::run(numbered(&read_input()?), wqe::encode),
            Self::Decode { soc } => {
                wqe::require_a5(soc.generation())?;
                decode::run(numbered(&read_input()?), wqe::describe)
            }
        }
    }
}

fn read_input() -> Result<String> {
    let bytes = read_at_most(std::io::stdin(), 256 << 20).context("cannot read standard input")?;
    let bytes = bytes.context("the input is over the limit of 256 MiB")?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The lines that are not blank, each with its number.
fn numbered(text: &str) -> impl Iterator<Item = (u32, &str)> + Clone {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}
