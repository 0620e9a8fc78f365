//! Long runs that must give no wrong byte, never hang and not grow. They are short unless
//! `AICPU_SOAK` is `full`.

mod faults;
mod operations;

use std::alloc::System;
use std::io::{self, BufRead, BufReader};
use std::process::Command;
use std::{env, fs};

use cap::Cap;

use crate::rig::scaled;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

fn is_full() -> bool {
    let value = env::var("AICPU_SOAK").unwrap_or_default();
    assert!(
        ["", "full"].contains(&&*value),
        "AICPU_SOAK is {value:?}, but must be `full` or unset"
    );
    value == "full"
}

fn size(quick: u32, full: u32) -> u32 {
    if is_full() { full } else { scaled(quick) }
}

/// Runs the calling test again, alone in a new process, so that the memory measured is its own.
fn in_own_process(body: impl FnOnce()) {
    const MARK: &str = "AICPU_SOAK_CHILD";
    if env::var_os(MARK).is_some() {
        return body();
    }
    let runner = env::var("AICPU_TEST_RUNNER").unwrap_or_default();
    let program = env::current_exe().unwrap();
    let mut words = runner.split_whitespace().chain(program.to_str());
    let (printed, sink) = io::pipe().unwrap();
    let mut child = Command::new(words.next().unwrap())
        .args(words)
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        // Without this, glibc keeps more freed memory after each large block, which looks like a
        // leak.
        .envs([(MARK, "1"), ("MALLOC_TRIM_THRESHOLD_", "131072")])
        .stdout(sink.try_clone().unwrap())
        .stderr(sink)
        .spawn()
        .unwrap();
    // Print line by line, so that a long run shows its progress.
    let lines = BufReader::new(printed).lines().map(Result::unwrap);
    let text = String::from_iter(lines.inspect(|line| println!("{line}")));
    let status = child.wait().unwrap();
    assert!(status.success() && text.contains("1 passed"), "{status}");
}

#[derive(Clone, Copy, Debug)]
struct Footprint {
    /// The heap memory that is allocated and not yet freed.
    heap_kib: u64,
    resident_kib: u64,
    threads: u64,
    descriptors: usize,
}

impl Footprint {
    fn now() -> Self {
        // A thread that has been joined is still listed for a moment.
        std::thread::sleep(std::time::Duration::from_millis(100));
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.trim_end_matches("kB").trim().parse().unwrap()
        };
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        let heap_kib = HEAP.allocated() as u64 >> 10;
        Self { heap_kib, resident_kib: field("VmRSS:"), threads: field("Threads:"), descriptors }
    }

    #[track_caller]
    fn assert_no_leak(self, earlier: Self, extra_threads: u64) {
        println!("{earlier:?} -> {self:?}");
        assert!(self.heap_kib <= earlier.heap_kib + allowed_growth_kib());
        assert!(self.threads <= earlier.threads + extra_threads);
        assert!(self.descriptors <= earlier.descriptors);
    }

    /// This also covers what is not on the heap: device memory, kernels and stacks.
    #[track_caller]
    fn assert_no_more_resident(self, earlier: Self) {
        // An emulator's own memory grows with the code that it has seen.
        let emulated = env::var_os("AICPU_TEST_RUNNER").is_some();
        assert!(emulated || self.resident_kib <= earlier.resident_kib + allowed_growth_kib());
    }
}

/// How much memory may grow after the warm-up. A short run gets more, because its warm-up ends
/// before all channels exist.
fn allowed_growth_kib() -> u64 {
    if is_full() { 4 << 10 } else { 32 << 10 }
}
