//! Runs a command so that none of its processes outlives it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Waits for the command, and forwards SIGHUP, SIGINT and SIGTERM to it. When it has ended, kills
/// the processes that it left running.
pub fn run(mut command: Command) -> io::Result<ExitStatus> {
    // As a subreaper, this process adopts the command's orphans. An emulator may lack the call.
    let _ = process::set_child_subreaper(Some(process::getpid()));
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGTERM])?;
    let child = Pid::from_child(&command.spawn()?);
    let ended = loop {
        match process::wait(WaitOptions::NOHANG)? {
            Some((pid, status)) if pid == child => break ExitStatus::from_raw(status.as_raw()),
            Some(_) => {}
            None => {
                let requests = signals.wait().filter(|&signal| signal != SIGCHLD);
                for signal in requests.filter_map(Signal::from_named_raw) {
                    process::kill_process(child, signal)?;
                }
            }
        }
    };
    // Killing an orphan makes its children ours, so the search starts again each time.
    while let Some(orphan) =
        children()?.find(|&pid| process::kill_process(pid, Signal::KILL).is_ok())
    {
        process::waitpid(Some(orphan), WaitOptions::empty())?;
    }
    Ok(ended)
}

fn children() -> io::Result<impl Iterator<Item = Pid>> {
    let own = format!("\nPPid:\t{}\n", std::process::id());
    Ok(std::fs::read_dir("/proc")?.flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = std::fs::read(entry.path().join("status")).ok()?;
        String::from_utf8_lossy(&status).contains(&own).then_some(pid)
    }))
}
