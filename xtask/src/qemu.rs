//! Counts aarch64 instructions by running an aarch64 build of this program under qemu.
//!
//! Debian's qemu has no plugins, so the count comes from its log. That lists the instructions of
//! each block when it is translated, and has a line for each time that a block runs.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const INSTRUCTION_BYTES: u64 = 4;

/// This program, built for aarch64.
pub struct Program(PathBuf);

impl Program {
    /// Needs the aarch64 standard library and `aarch64-linux-gnu-gcc`.
    pub fn build() -> Result<Self> {
        let output = Command::new(env!("CARGO"))
            .args(["build", "--quiet", "--package", "xtask", "--example", "xtask"])
            .args([
                "--target=aarch64-unknown-linux-gnu",
                "--message-format=json-render-diagnostics",
            ])
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "the build for aarch64 failed");
        let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        let path = messages.flatten().find_map(|it| it["executable"].as_str().map(PathBuf::from));
        path.map(Self).context("cargo named no executable")
    }

    /// As [`callgrind::count`](crate::callgrind::count).
    pub fn count(&self, function: &str, arguments: &[&str]) -> Result<(u64, u64)> {
        let log = tempfile::NamedTempFile::new()?;
        let output = Command::new("qemu-aarch64")
            // Without `nochain`, a block that another one jumps to would run unlogged.
            .args(["-L", "/usr/aarch64-linux-gnu", "-d", "in_asm,exec,nochain", "-D"])
            .args([log.path(), &self.0])
            .args(["--locate", function])
            .args(arguments)
            .output()
            .context("cannot run qemu-aarch64")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{arguments:?} failed: {errors}");
        let printed = String::from_utf8(output.stdout)?;
        let (number, address) =
            printed.trim().split_once('\n').context("no address was printed")?;
        Ok((count_in_log(BufReader::new(log), address.parse()?)?, number.parse()?))
    }
}

/// Adds up the blocks that run between each call of the address `function` and its return.
fn count_in_log(log: impl BufRead, function: u64) -> Result<u64> {
    let mut block_lengths = HashMap::new();
    let (mut just_listed, mut previous_end, mut return_address, mut total) = (0, 0, None, 0);
    for line in log.lines() {
        let line = line?;
        if line.starts_with("0x") {
            just_listed += 1;
        } else if line.starts_with("Trace ") {
            let address = line.split('/').nth(1).context("a block has no address")?;
            let address = u64::from_str_radix(address, 16)?;
            // A block runs as soon as it has been translated.
            if just_listed != 0 {
                block_lengths.insert(address, std::mem::take(&mut just_listed));
            }
            let length = *block_lengths.get(&address).context("qemu did not list a block")?;
            match return_address {
                // A call is the last instruction of its block.
                None if address == function => return_address = Some(previous_end),
                Some(awaited) if address == awaited => return_address = None,
                _ => {}
            }
            total += return_address.map_or(0, |_| length);
            previous_end = address + length * INSTRUCTION_BYTES;
        }
    }
    ensure!(return_address.is_none(), "the function did not return to its caller");
    Ok(total)
}

#[cfg(test)]
mod tests {
    use super::count_in_log;

    /// The log of blocks that run in this order. Each is its address and its length.
    fn log(blocks: &[(u64, u64)]) -> String {
        let mut text = String::new();
        for (index, block @ &(address, length)) in blocks.iter().enumerate() {
            if !blocks[..index].contains(block) {
                text += "----------------\nIN: \n";
                text.extend(
                    (0..length).map(|n| format!("{:#x}:  d503201f  nop\n", address + 4 * n)),
                );
            }
            text += &format!("\nTrace 0: 0x7f00 [00000000/{address:016x}/00000001/00000200] \n");
        }
        text
    }

    #[test]
    fn each_call_counts_with_its_callees_and_without_its_caller() {
        let (caller, function, callee) = ((0x100, 2), (0x200, 3), (0x300, 5));
        let call = [caller, function, callee, (0x20C, 1), (0x108, 7)];
        let blocks = [&[callee][..], &call, &call].concat();
        assert_eq!(count_in_log(log(&blocks).as_bytes(), 0x200).unwrap(), 2 * (3 + 5 + 1));
    }

    #[test]
    fn a_log_that_ends_inside_the_function_is_refused() {
        assert!(count_in_log(log(&[(0x100, 2), (0x200, 3)]).as_bytes(), 0x200).is_err());
    }
}
