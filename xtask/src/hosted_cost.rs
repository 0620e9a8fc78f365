//! Counts what the hosted transport adds to each primitive: a Rust loop over it, less a C loop.

use aicpu_shared::LinkType;
use aicpu_shared::arguments::Arguments;
use anyhow::{Result, ensure};
use cost_kernel::Primitives;
use zerocopy::IntoBytes;

use crate::bench_rig::{Rig, operands};
use crate::counter::Counter;

const LIMIT: u64 = 25;
/// A reduction also checks and counts its elements, and a write over RoCE checks its source.
const FURTHER_CHECK: u64 = 11;
const ITERATIONS: u32 = 10_000;

/// Calls one primitive for `subject` (`c`, `hccs` or `roce`), and prints how many calls there were.
pub fn run_workload(kind: u32, subject: &str) -> Result<()> {
    let rig = Rig::hosted(if subject == "roce" { LinkType::Roce } else { LinkType::Hccs })?;
    if subject == "c" {
        rig.primitive_loop(kind, ITERATIONS)?;
    } else {
        let (entry, fields) =
            ((Primitives::ENTRY, Primitives::STAMP), [kind, ITERATIONS].map(u64::from));
        rig.call(entry, fields.as_bytes(), (&operands(0), &[]), 1)?;
    }
    println!("{}", rig.primitive_calls()?);
    Ok(())
}

fn per_call(counter: &Counter, kind: usize, subject: &str) -> Result<u64> {
    let function = if subject == "c" { "primitive_loop" } else { Primitives::ENTRY };
    let (total, calls) = counter.count(function, &["primitive", &kind.to_string(), subject])?;
    ensure!(calls >= ITERATIONS.into() && total > calls, "primitive {kind} was not called");
    Ok(total / u64::from(ITERATIONS))
}

/// The instructions that one primitive costs more than in C.
pub struct Added {
    pub name: String,
    pub instructions: u64,
    pub limit: u64,
}

pub fn measure(counter: &Counter) -> Result<Vec<Added>> {
    let mut all = Vec::new();
    for (kind, name) in Primitives::NAMES.into_iter().enumerate() {
        let bare = per_call(counter, kind, "c")?;
        let limit = if name.ends_with("reduce") { LIMIT + FURTHER_CHECK } else { LIMIT };
        let mut add = |name, subject, limit| {
            let instructions = per_call(counter, kind, subject)?.saturating_sub(bare);
            all.push(Added { name, instructions, limit });
            anyhow::Ok(())
        };
        add(name.into(), "hccs", limit)?;
        if name.starts_with("write") {
            add(format!("{name}_over_roce"), "roce", limit + FURTHER_CHECK)?;
        }
    }
    Ok(all)
}
