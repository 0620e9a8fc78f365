//! Counts instructions by running this program again under callgrind.

use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Runs this program with `arguments`. Returns the instructions of `function` and of what it calls,
/// and the number that the program prints.
pub fn count(function: &str, arguments: &[&str]) -> Result<(u64, u64)> {
    let profile = tempfile::NamedTempFile::new()?;
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--quiet", &format!("--toggle-collect={function}")])
        .arg(format!("--callgrind-out-file={}", profile.path().display()))
        .arg(std::env::current_exe()?)
        .args(arguments)
        // Callgrind would count a `rep movsb` once for each byte.
        .env("GLIBC_TUNABLES", "glibc.cpu.x86_rep_movsb_threshold=0x7fffffff:glibc.cpu.x86_rep_stosb_threshold=0x7fffffff")
        .output()
        .context("cannot run valgrind")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{arguments:?} failed: {errors}");
    let profile = std::fs::read_to_string(profile.path())?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    let total = total.context("callgrind gave no total")?.trim().parse()?;
    Ok((total, String::from_utf8(output.stdout)?.trim().parse()?))
}
