//! Operator libraries that are built and loaded as other people's are: a contest's entry in
//! `tests/c/contest`, and the calls of HCCL's own operators in `tests/c/library`.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::json;

use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

const SHARED: &str = "-shared -fPIC -Wl,-z,now";
const TEST_PROGRAM: &str = "../../src/cli/sysroot/collective_test.c";

/// Builds the entry into `build/lib64`, and the sysroot's test program.
fn entry() -> CProject {
    let project = CProject::new();
    fs::create_dir_all(project.0.path().join("build/lib64")).unwrap();
    for (source, library, flags) in [
        ("fallbacks", "fallbacks", "-ldl"),
        ("kernel", "hccl_device", "-Lcann/devlib/device -Lbuild/lib64 -lccl_kernel -lfallbacks"),
        ("host", "hccl", "-Icann/pkg_inc/hccl -lhcomm -lacl_rt"),
    ] {
        let flags = format!("{SHARED} {flags} -o build/lib64/lib{library}.so");
        project.compile(&format!("contest/{source}.c"), &flags);
    }
    project.compile(TEST_PROGRAM, "-lhcomm -lascendcl -ldl");
    project
}

fn launch(project: &CProject, flags: &str, arguments: &str, fault: &str) -> RunResult {
    let command = format!("launch {flags} -- {} ./program {arguments}", runner());
    let variables = [("LD_LIBRARY_PATH", "build/lib64"), ("FAULT", fault)];
    aicpu_in(project.0.path(), &command, &variables, b"")
}

#[track_caller]
fn assert_broadcasts(ran: RunResult, ranks: u32) {
    let right = format!("of build/lib64/libhccl.so: {ranks} ranks, the result is right");
    assert!(ran.status == 0 && ran.stdout.contains(&right), "{}{}", ran.stdout, ran.stderr);
    assert_eq!(ran.stderr, "");
}

#[test]
fn an_entry_runs_from_where_its_build_installs_it() {
    let project = entry();
    for soc in ["a2", "a3", "a5"] {
        let flags = format!("--check --soc {soc} --topology 2+2");
        assert_broadcasts(launch(&project, &flags, "Broadcast 4K+4 --root 2", ""), 4);
    }
    // Here the kernels are in the program's process, beside the host's `Hcomm*` functions.
    let variables = [
        ("LD_LIBRARY_PATH", "build/lib64:cann/lib64"),
        ("ASCEND_HOME_PATH", "cann"),
        ("AICPU_SIM", r#"{"devices": 3}"#),
    ];
    assert_broadcasts(project.run("Broadcast 1K", &variables), 3);
}

#[test]
fn launch_uses_the_libhccl_that_a_program_was_linked_to_find() {
    let project = entry();
    let flags = "-lhcomm -lascendcl -ldl -Wl,--enable-new-dtags,-rpath,$ORIGIN/build/lib64";
    project.compile(TEST_PROGRAM, flags);
    let command = format!("launch --devices 2 -- {} ./program Broadcast 1K", runner());
    let ran = aicpu_in(project.0.path(), &command, &[], b"").expect(0, "");
    assert!(ran.stdout.contains("/build/lib64/libhccl.so: 2 ranks, the result"), "{}", ran.stdout);
}

#[test]
fn the_contest_preset_takes_the_local_copy_out_of_an_entrys_proved_time() {
    let project = entry();
    let micros = |preset: &str| {
        let flags = format!("--symbolic --check --soc a5 --topology 1x2 --preset {preset}");
        let ran = launch(&project, &flags, "Broadcast 256M --no-data", "").expect(0, "");
        assert!(ran.stdout.contains("268435456 bytes, proved"), "{}", ran.stdout);
        let time = ran.stdout.split_once("call 1: ").unwrap().1.split_once(' ').unwrap().0;
        time.parse::<f64>().unwrap()
    };
    // The root stages the data at an A5's 750 GB/s, and the rest is the same.
    let staging = f64::from(256 << 20) / 750e3;
    let saved = micros("physical") - micros("contest");
    assert!((saved - staging).abs() < 3.0, "{saved} and {staging}");
}

#[test]
fn a_neighbours_second_channel_goes_through_the_switch() {
    let flags = "--json --summary --soc a5 --topology 2+1";
    let json = launch(&entry(), flags, "Broadcast 8K --calls 1", "").expect(0, "").json();
    let links = json["summary"]["links"].as_array().unwrap().iter();
    let from_root = links.filter(|link| link["from"] == 0);
    let bytes =
        from_root.map(|link| (link["layer"].as_u64().unwrap(), link["bytes"].as_u64().unwrap()));
    // The neighbour reads one half over the mesh. Its other half and the far rank's data share a port.
    assert_eq!(BTreeMap::from_iter(bytes), [(0, 4096), (1, 4096 + 8192)].into(), "{json}");
}

#[test]
#[ignore = "needs CMake and a C++ compiler"]
fn an_entry_builds_with_cmake_and_the_device_compiler() {
    let project = CProject::new();
    let script = r#"set -e; source cann/set_env.sh
        cmake -S "$0" -B build -DCMAKE_INSTALL_PREFIX="$PWD/build"
        cmake --build build; cmake --install build
        cc cann/tools/collective_test.c -Icann/include -Lcann/lib64 -lhcomm -lascendcl -pthread -o program"#;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/contest");
    let built = Command::new("bash").args(["-c", script, source]).current_dir(&project.0).output();
    RunResult::from(built.unwrap()).expect(0, "");
    assert_broadcasts(launch(&project, "--check --soc a5 --topology 2x8", "broadcast 64K", ""), 16);
}

#[test]
fn a_kernel_that_fails_or_crashes_is_named_with_its_rank() {
    let project = entry();
    let kernel = "HcclAICPUKernel of rank 1 on device 1";
    for (fault, status, message) in [
        ("return", 1, format!("507018: a kernel returned 7 from {kernel}")),
        ("abort", 128 + 6, format!("a kernel crashed in {kernel}, with SIGABRT")),
        ("null", 128 + 11, format!("a kernel crashed in {kernel}, with SIGSEGV")),
        ("recursion", 128 + 6, format!("a kernel crashed in {kernel}, with SIGSEGV")),
        ("exit", 1, format!("a kernel crashed in {kernel}, by calling exit")),
    ] {
        // A shell turns the signal that ends the launcher into a status.
        let script = format!(
            "ulimit -c 0; {0} \"$0\" launch --devices 3 -- {0} ./program Broadcast 1K; exit $?",
            runner()
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_aicpu")]).current_dir(&project.0);
        shell.envs([("LD_LIBRARY_PATH", "build/lib64"), ("FAULT", fault)]);
        shell.env_remove("ASCEND_HOME_PATH").env("TMPDIR", project.0.path());
        RunResult::from(shell.output().unwrap()).expect(status, &message);
    }
}

#[test]
fn each_program_of_a_launch_runs_its_own_kernel() {
    let project = entry();
    let flags = format!("{SHARED} -DNAME=HcclAICPUKernel -DSTATUS=9 -o idle.so");
    project.compile("idle.c", &flags);
    let script = r#""$@" && mv idle.so build/lib64/libhccl_device.so && "$@""#;
    fs::write(project.0.path().join("twice.sh"), script).unwrap();
    let command = format!("launch --devices 2 -- sh twice.sh {} ./program Broadcast 1K", runner());
    let ran = aicpu_in(project.0.path(), &command, &[("LD_LIBRARY_PATH", "build/lib64")], b"");
    assert_eq!(
        ran.expect(1, "a kernel returned 9").stdout.matches("the result is right").count(),
        1
    );
}

#[test]
fn mode_1_finds_a_second_library_beside_the_kernel() {
    let project = entry();
    let (folder, info) = (
        project.0.path(),
        json!({"opKernelLib": "CUSTAICPUKernel", "kernelSo": "libhccl_device.so", "functionName": "HcclAICPUKernel"}),
    );
    let description = json!({"HcclAICPUKernel": {"opInfo": info}}).to_string();
    fs::write(folder.join("build/lib64/libhccl_device.json"), description).unwrap();
    let variables = [
        ("LD_LIBRARY_PATH", "build/lib64:cann/lib64"),
        ("UPLOAD", "build/lib64/libhccl_device.json"),
    ];
    assert_broadcasts(project.run("Broadcast 1K", &variables), 8);
}

#[test]
fn a_library_that_cannot_be_loaded_is_named() {
    let project = entry();
    for (removed, reason) in [
        ("fallbacks", "cannot load libhccl_device.so: libfallbacks.so: cannot open"),
        ("hccl_device", "no archive on the allow-list has libhccl_device.so"),
    ] {
        fs::remove_file(project.0.path().join(format!("build/lib64/lib{removed}.so"))).unwrap();
        let ran = launch(&project, "--devices 2", "Broadcast 1K", "");
        ran.expect(1, "aicpu: aclrtBinaryLoadFromFile: ").expect(1, reason);
    }
}

#[test]
fn the_test_program_checks_every_operator_and_finds_a_wrong_one() {
    let project = CProject::new();
    project.compile(TEST_PROGRAM, "-lhcomm -lascendcl -ldl");
    for operator in "AllGather AllReduce AlltoAll Broadcast Reduce ReduceScatter Scatter".split(' ')
    {
        let ran = launch(&project, "--devices 3", &format!("{operator} 1K+4 --root 1"), "");
        assert!(ran.expect(0, "").stdout.contains("3 ranks, the result is right"), "{operator}");
    }
    launch(&project, "--devices 3", "AllReduce 1X", "").expect(2, "usage");

    // This library's operator returns without doing anything.
    fs::create_dir_all(project.0.path().join("build/lib64")).unwrap();
    let flags = format!("{SHARED} -DNAME=HcclBroadcast -DSTATUS=0 -o build/lib64/libhccl.so");
    project.compile("idle.c", &flags);
    launch(&project, "--devices 3", "Broadcast 1K", "").expect(1, "and should be");
    launch(&project, "--devices 3", "Scatter 1K", "").expect(1, "undefined symbol: HcclScatter");
}

#[test]
fn a_sysroot_keeps_the_users_own_description() {
    let project = CProject::new();
    let path = project.0.path().join("cann/opp/vendors/cust/aicpu/config/aicpu_kernel.json");
    fs::write(&path, "mine").unwrap();
    aicpu_in(project.0.path(), "sysroot cann", &[], b"").expect(0, "");
    assert_eq!(fs::read_to_string(path).unwrap(), "mine");
}

#[test]
fn the_calls_that_a_library_probes_for_work() {
    let project = CProject::new();
    for name in ["message", "other"] {
        project.compile("library/kernel.c", &format!("{SHARED} -lccl_kernel -o lib{name}.so"));
    }
    project.compile("library/program.c", "-lhccl -lmsprofiler -lascendcl");
    let description = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/library/libmessage.json");
    fs::copy(description, project.0.path().join("libmessage.json")).unwrap();
    for soc in ["a3", "a5"] {
        let machine = format!(r#"{{"soc": "{soc}"}}"#);
        let ran = project.run("", &[("AICPU_SIM", &machine)]);
        let ran = ran.expect(0, "libother.so is used, but a device loads it only from an archive");
        let mut phases = Vec::from_iter(ran.stdout.lines());
        phases.sort_unstable();
        assert_eq!(phases, [0, 0, 1, 1, 2, 2, 3, 3].map(|phase| format!("phase {phase}")));
        let profile =
            fs::read_to_string(project.0.path().join("profile/aicpu-profile.json")).unwrap();
        let reports = ["\"Message\"", "\"Other\"", "\"custom operator\""];
        assert_eq!(reports.map(|name| profile.matches(name).count()), [1, 1, 2]);
    }
}

#[test]
fn the_bounds_checked_functions_and_the_log_behave_as_canns() {
    let project = CProject::new();
    project.compile("support.c", "-lc_sec -lunified_dlog -lascendcl");
    let report = "[ERROR] EI0003, parameter: count, value: -1\n";
    let log = |level| project.run("", &[("ASCEND_GLOBAL_LOG_LEVEL", level)]).expect(0, "").stderr;
    assert_eq!(log(""), format!("[ERROR] level 3 of 3\n{report}"));
    assert_eq!(log("2"), format!("[WARNING] level 2 of 2\n[ERROR] level 3 of 2\n{report}"));
    assert_eq!(log("4"), report);
}
