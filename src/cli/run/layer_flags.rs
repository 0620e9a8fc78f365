//! The flags of `dispatch` and `combine`.

use std::path::PathBuf;

use aicpu_shared::experts::MAX_EXPERTS;
use anyhow::{Result, ensure};
use clap::value_parser;

use super::rank_files;
use crate::workload::{Layer, MAX_IDS, Operation, Shape};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Options of dispatch and combine")]
pub struct LayerFlags {
    /// The elements in a token's row [default: 1024]
    #[arg(long, value_name = "H", value_parser = value_parser!(u32).range(1..))]
    hidden: Option<u32>,
    /// The experts of all ranks, a multiple of the ranks [default: one for each rank]
    #[arg(long, value_name = "E", value_parser = value_parser!(u32).range(1..=MAX_EXPERTS as i64))]
    experts: Option<u32>,
    /// The experts of each token [default: 1]
    #[arg(long, value_name = "K", value_parser = value_parser!(u32).range(1..))]
    top_k: Option<u32>,
    /// The tokens of each rank, with a uniform routing [default: 128]
    #[arg(long, value_name = "T", conflicts_with = "routing")]
    tokens: Option<u32>,
    /// Read K little-endian i32 expert ids for each token from this file, in which -1 sends nothing;
    /// {rank} stands for the rank
    #[arg(long, value_name = "PATH")]
    pub routing: Option<PathBuf>,
}

impl LayerFlags {
    /// The layer of `operation`, if it has one.
    pub fn build(&self, operation: Operation, ranks: u32) -> Result<Option<Layer>> {
        if !operation.is_routed() {
            let flags = "--hidden, --experts, --top-k, --tokens and --routing";
            ensure!(*self == Self::default(), "{flags} are for dispatch and combine");
            return Ok(None);
        }
        let shape = Shape {
            hidden: self.hidden.unwrap_or(1024),
            experts: self.experts.unwrap_or(ranks),
            top_k: self.top_k.unwrap_or(1),
        };
        shape.check(ranks)?;
        let routings = match &self.routing {
            Some(pattern) => rank_files::read_routings(pattern, ranks, shape.top_k)?,
            None => {
                let tokens = self.tokens.unwrap_or(128);
                let ids = (u64::from(tokens) * u64::from(shape.top_k)).saturating_mul(ranks.into());
                ensure!(
                    ids <= MAX_IDS,
                    "the ranks would have {ids} expert ids, and the limit is {MAX_IDS}"
                );
                (0..ranks).map(|rank| shape.uniform_routing(rank, tokens)).collect()
            }
        };
        Ok(Some(Layer::new(shape, operation == Operation::Combine, routings)))
    }
}
