//! `aicpu ranktable`: checks a rank table.

use std::path::PathBuf;

use aicpu::{Error, RankTable, Soc};
use serde_json::{Value, json};

use crate::outcome::{Failure, Outcome, Success};
use crate::values::{self, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every fault of a table, each with its JSON path
    Check {
        /// A table of version 1.0, 1.2 or 2.0, of at most 256 MiB
        file: PathBuf,
        /// Also check that the table's version suits this chip: a2, a3 or a5
        #[arg(long, value_parser = values::soc)]
        soc: Option<Soc>,
    },
}

pub fn run(Command::Check { file, soc }: &Command) -> Outcome {
    let (failure, faults) = match RankTable::read_for(file, *soc) {
        Ok(table) => {
            let ranks = table.ranks();
            let servers = (0..ranks).filter_map(|rank| table.server(rank)).max().unwrap_or(0) + 1;
            let line = format!("{} on {}", counted(ranks, "rank"), counted(servers, "server"));
            return Ok(Success { lines: vec![line], json: json!({"ranks": ranks, "errors": []}) });
        }
        Err(Error::RankTable { faults, .. }) => {
            let count = counted(faults.len() as u32, "fault");
            (Failure::failed("ranktable", &[], format!("{} has {count}", file.display())), faults)
        }
        Err(error) => (error.into(), Vec::new()),
    };
    let lines = faults.iter().map(|fault| format!("{}: {}", fault.path, fault.message));
    let errors = faults.iter().map(|fault| json!({"path": fault.path, "message": fault.message}));
    let json = json!({"ranks": null, "errors": Value::from_iter(errors)});
    Success { lines: lines.collect(), json }.unless(Some(failure))
}
