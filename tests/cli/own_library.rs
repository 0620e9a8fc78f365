//! Builds and launches `tests/c/own_library`: a user's own `libhccl.so`, and a test program for it.

use std::fs;

use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

/// The members of `enum Fault` there.
#[derive(Clone, Copy)]
pub enum Fault {
    None,
    WrongBlock,
    StaleData,
    Race,
}

#[derive(Clone, Copy, Debug)]
pub enum Ranks {
    Threads,
    Processes,
}

/// Starts the program once for each of the ranks that its first argument counts.
const PROCESSES: &str = r#"
for rank in $(seq 0 $(($1 - 1))); do
    RANK=$rank WORLD_SIZE=$1 $AICPU_TEST_RUNNER ./program "$@" & all="$all $!"
done
for process in $all; do wait $process || exit; done
"#;

pub struct OwnLibrary(CProject);

impl OwnLibrary {
    pub fn build() -> Self {
        let project = CProject::new();
        let path = |name| project.0.path().join(name);
        let description = include_str!("../c/own_library/libsums.json");
        fs::write(path("libsums.json"), description).unwrap();
        fs::write(path("ranks.sh"), PROCESSES).unwrap();
        fs::create_dir(path("own")).unwrap();
        project.compile("own_library/kernel.c", "-shared -fPIC -lccl_kernel -o libsums.so");
        project.compile(
            "own_library/hccl.c",
            "-shared -fPIC -lhcomm -lascendcl -Wl,-soname,libhccl.so -o own/libhccl.so",
        );
        project.compile("own_library/program.c", "-O2 own/libhccl.so -lhcomm -lascendcl");
        Self(project)
    }

    /// The staging buffers have 2 MiB, unless the flags have a topology.
    pub fn launch(&self, flags: &str, ranks: Ranks, arguments: &str, fault: Fault) -> RunResult {
        let program = match ranks {
            Ranks::Threads => format!("{} ./program", runner()),
            Ranks::Processes => "sh ranks.sh".into(),
        };
        let fault = (fault as u32).to_string();
        let buffer = if flags.contains("--topology") { "200" } else { "1" };
        let variables = [("LD_LIBRARY_PATH", "own"), ("FAULT", &fault), ("HCCL_BUFFSIZE", buffer)];
        let command = format!("launch {flags} -- {program} {arguments}");
        aicpu_in(self.0.0.path(), &command, &variables, b"")
    }
}

/// The lines that the ranks have printed, in an order that does not depend on which came first.
pub fn lines_of_ranks(output: &str) -> Vec<String> {
    let lines = output.lines().filter(|line| line.starts_with("rank "));
    let mut lines = Vec::from_iter(lines.map(String::from));
    lines.sort();
    lines
}
