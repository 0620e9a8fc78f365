//! C programs that capture graphs and replay them.

use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

fn built(source: &str) -> CProject {
    let project = CProject::new();
    project.compile(source, "-std=c11 -lhccl -lascendcl");
    project
}

/// Runs the program on a virtual NPU in another process, under the checker.
fn launch(project: &CProject, arguments: &str) -> RunResult {
    let command = format!("launch --check --devices 2 -- {} ./program {arguments}", runner());
    aicpu_in(project.0.path(), &command, &[], b"")
}

#[test]
fn the_runtime_captures_and_replays_with_canns_restrictions() {
    let project = built("capture_rules.c");
    let refusal = "aicpu: aclrtSynchronizeStream: the stream is being captured\n";
    project.run("", &[]).expect(0, refusal);
    launch(&project, "").expect(0, refusal);
}
