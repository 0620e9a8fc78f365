//! The settings of a C program's communicators: variables, configs and a rank table's version.

use serde_json::json;

use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

fn built() -> CProject {
    let project = CProject::new();
    project.compile("settings.c", "-std=c11 -lhccl -lhcomm -lascendcl");
    project
}

fn launch(project: &CProject, flags: &str, way: &str, variables: &[(&str, &str)]) -> RunResult {
    let command = format!("launch {flags} -- {} ./program {way}", runner());
    aicpu_in(project.0.path(), &command, variables, b"")
}

#[test]
fn a_timeout_has_up_to_two_decimals_and_rounds_up() {
    let run = |text, fault| {
        let command = format!("run send --json --inject {fault}");
        aicpu_in(&std::env::temp_dir(), &command, &[("HCCL_EXEC_TIMEOUT", text)], b"")
    };
    for (text, seconds) in [("1800.0", 1800), ("0.05", 1), ("7.00", 7), ("7.01", 8)] {
        assert_eq!(run(text, "absent:1").json()["waits"][0]["timed_out_after"], seconds);
    }
    run("0.0", "late:1:5000").expect(0, "");
    for text in ["1.234", "1.", ".5", "1e3", "1,5", "-1.0", "1.-5", "2147483647.5"] {
        run(text, "absent:1").expect(2, "HCCL_EXEC_TIMEOUT");
    }
}

#[test]
fn values_that_hccl_takes_run_without_a_word() {
    let project = built();
    let usual = [
        ("HCCL_EXEC_TIMEOUT", "1800.0"),
        ("HCCL_CONNECT_TIMEOUT", "120"),
        ("HCCL_IF_BASE_PORT", "60000"),
        ("HCCL_HOST_SOCKET_PORT_RANGE", "60050-60100,60000"),
        ("HCCL_NPU_SOCKET_PORT_RANGE", "auto"),
        ("HCCL_WHITELIST_DISABLE", "1"),
        ("HCCL_DFS_CONFIG", "connection_fault_detection_time:30, Inconsistent_Check:off"),
    ];
    for (soc, mode, algorithms) in [
        ("a2", "HOST_TS", "level0:NA; level1:H-D_R"),
        ("a3", "AI_CPU", "allreduce=level0:NA;level1:ring/others=level0:NA;level1:NHR;level2:NB"),
        ("a5", "AICPU_TS", "allreduce:sole{nhr}"),
    ] {
        let own = [("HCCL_OP_EXPANSION_MODE", mode), ("HCCL_ALGO", algorithms)];
        let flags = format!("--check --soc {soc}");
        let ran = launch(&project, &flags, "", &[&usual[..], &own].concat()).expect(0, "");
        assert!(!ran.stderr.contains("HCCL_"), "{}", ran.stderr);
    }
}

#[test]
fn a_value_that_hccl_refuses_gets_one_warning_and_fails_under_the_checker() {
    let project = built();
    for variables in [
        &[
            ("HCCL_OP_EXPANSION_MODE", "aiv"),
            ("HCCL_ALGO", "nonsense"),
            ("HCCL_IF_BASE_PORT", "80"),
            ("HCCL_HOST_SOCKET_PORT_RANGE", "100-200,150"),
            ("HCCL_NPU_SOCKET_PORT_RANGE", "200-100"),
            ("HCCL_SOCKET_FAMILY", "IPv4"),
            ("HCCL_ENTRY_LOG_ENABLE", "true"),
            ("HCCL_RDMA_TC", "101"),
            ("HCCL_DFS_CONFIG", "task_exception=off"),
        ][..],
        &[("HCCL_OP_EXPANSION_MODE", "CCU_MS"), ("HCCL_ALGO", "level0:NA;level1:nhr")],
        &[("HCCL_OP_EXPANSION_MODE", "AIV\r"), ("HCCL_ALGO", "level1:ring;level1:NB")],
    ] {
        let warnings = launch(&project, "--soc a3", "", variables).expect(0, "").stderr;
        for (name, value) in variables {
            let warning = format!("warning: {name} is {value:?}, but must be ");
            assert_eq!(warnings.matches(&warning).count(), 1, "{name}: {warnings}");
        }
    }
    launch(&project, "--check", "", &[("HCCL_ALGO", "ring")]).expect(1, "HCCL_ALGO is \"ring\"");
}

#[test]
fn a_setting_that_works_differently_here_gets_a_note() {
    let project = built();
    for (name, value, note) in [
        ("HCCL_OP_EXPANSION_MODE", "AIV", "there is no AIV here, so operators run on the AICPU"),
        ("HCCL_OP_EXPANSION_MODE", "CCU_SCHED", "there is no CCU here"),
        ("HCCL_CONNECT_TIMEOUT", "60", "60 s works here, but HCCL on a device needs at least 120"),
    ] {
        launch(&project, "--check --soc a5", "", &[(name, value)])
            .expect(0, &format!("{name}: {note}"));
    }
}

#[test]
fn a_sub_communicator_has_the_settings_of_its_own_config() {
    let project = built();
    for way in ["sub", "sub-of-all"] {
        project.run_failing(way, &[("HCCL_BUFFSIZE", "5")]).expect(0, "timeout after 1 s");
    }
}

#[test]
fn a_rank_table_for_another_chip_gets_one_warning_and_fails_under_the_checker() {
    let project = built();
    let devices = ["0", "1"].map(|id| json!({"rank_id": id, "device_id": id}));
    let table = json!({"version": "1.0", "status": "completed",
        "server_list": [{"server_id": "only", "device": devices}]});
    std::fs::write(project.0.path().join("table.json"), table.to_string()).unwrap();
    let reason = "the rank table has version 1.0, but A5 needs version 2.0";
    let warned = launch(&project, "--soc a5", "table", &[]).expect(0, "warning");
    assert_eq!(warned.stderr.matches(reason).count(), 1);
    launch(&project, "--check --soc a5", "table", &[]).expect(1, reason);
    launch(&project, "--check --soc a2", "table", &[]).expect(0, "");
}
