//! Programs that meet the runtime's edges: visible devices, events, forks, bad buffers and limits.

use std::{env, fs};

use aicpu::sim::{Config, VirtualNpu};
use aicpu::{Communicator, Engine, Join, Options, RankTable, ReduceOp, Soc};
use serde_json::{Value, json};

use crate::c_programs::CProject;
use crate::{RunResult, aicpu_in, runner};

const VISIBLE: &str = "ASCEND_RT_VISIBLE_DEVICES";

fn built(source: &str) -> CProject {
    let project = CProject::new();
    project.compile(source, "-std=c11 -lhccl -lascendcl");
    project
}

fn launch(project: &CProject, flags: &str, words: &str, variables: &[(&str, &str)]) -> RunResult {
    let command = format!("launch {flags} -- {} ./program {words}", runner());
    aicpu_in(project.0.path(), &command, variables, b"")
}

/// A rank table whose servers have these devices, with the ranks in order.
fn table(servers: &[&[u32]]) -> String {
    let mut ranks = 0..;
    let mut device = |id: &u32| {
        let rank = ranks.next().unwrap();
        json!({"rank_id": rank, "device_id": id, "device_ip": format!("192.0.2.{}", rank + 1)})
    };
    let server = |(name, ids): (u32, &&[u32])| json!({"server_id": format!("s{name}"), "device": Vec::from_iter(ids.iter().map(&mut device))});
    let list = Vec::from_iter((0..).zip(servers).map(server));
    json!({"version": "1.0", "status": "completed", "server_list": list}).to_string()
}

#[test]
fn a_process_sees_the_devices_that_the_variable_lists() {
    let project = built("visible.c");
    let refused = "error 207004";
    for (list, seen) in [
        ("4,5,6,7", "4 5 6 7 "),
        ("1,3,8,4", "1 3 "),
        ("1, 2,3", "1 "),
        ("02,5,,6", "2 5 "),
        ("6,+7", "6 "),
        ("3,99999999999999999999999", "3 "),
        ("1,0", refused),
        ("2,2", refused),
        ("8", refused),
        ("-1", refused),
        ("", refused),
    ] {
        let named = format!("{VISIBLE} is {list:?}");
        assert_eq!(project.run("", &[(VISIBLE, list)]).expect(0, &named).stdout, seen);
    }
    let in_cluster = |rank, list| {
        let variables = [(VISIBLE, list), ("RANK", rank), ("WORLD_SIZE", "4")];
        launch(&project, "--topology 4+8", "", &variables).expect(0, VISIBLE).stdout
    };
    assert_eq!([in_cluster("0", "2,6"), in_cluster("1", "2,6")], ["2 ", "2 6 "]);
    assert_eq!(in_cluster("0", "1,0"), refused);
}

#[test]
fn ranks_that_each_see_one_device_are_on_different_ones() {
    let project = built("visible.c");
    launch(&project, "--check", "one-each 2 7", &[]).expect(0, "");
    launch(&project, "--check --soc a5 --topology 2x4", "one-each 2 7", &[]).expect(0, "");
    launch(&project, "", "one-each 3 3", &[]).expect(1, "ranks 0 and 1 are both on device 3");
}

#[test]
fn a_rank_table_has_physical_ids() {
    let project = built("visible.c");
    let run = |ids: &[u32]| {
        fs::write(project.0.path().join("table.json"), table(&[ids])).unwrap();
        project.run("table", &[(VISIBLE, "4,5")])
    };
    assert_eq!(run(&[4, 5]).expect(0, "").stdout, "summed\nsummed\n");
    let refused = run(&[0, 1]).expect(0, "puts rank 1 on device 1, but it is on device 5");
    assert_eq!(refused.stdout, "refused\nrefused\n");
}

/// Each rank is this test again, in a process of its own.
#[test]
fn rust_ranks_find_their_tables_devices_among_the_visible_ones_of_a_cluster() {
    if let Ok(table) = env::var("TABLE") {
        let (runtime, rank) = (aicpu::default_runtime().unwrap(), Join::from_env().unwrap().rank());
        let join = Join::rank_table(&RankTable::parse(table.as_bytes()).unwrap(), rank);
        let (device, kernel) = (join.device(&runtime).unwrap(), aicpu::standard_kernel());
        assert_eq!((runtime.device_count().unwrap(), device.ordinal()), (2, rank % 2));
        let comm = Communicator::join(&device, join, &kernel, &Options::default()).unwrap();
        assert_eq!(comm.layout().groups(0), [[0, 1], [2, 3]]);
        let (data, stream) = (device.upload(&[rank]).unwrap(), device.stream().unwrap());
        comm.all_reduce(&data, &data, ReduceOp::Sum, &stream).and(stream.synchronize()).unwrap();
        return println!("the sum is {:?}", data.to_vec().unwrap());
    }
    let folder = tempfile::tempdir().unwrap();
    let script = r#"for rank in 0 1 2 3; do
        RANK=$rank $AICPU_TEST_RUNNER "$PROGRAM" rust_ranks_find_their_tables --nocapture &
    done; wait"#;
    fs::write(folder.path().join("start.sh"), script).unwrap();
    let (program, table) = (env::current_exe().unwrap(), table(&[&[3, 6], &[3, 6]]));
    let program = program.to_str().unwrap();
    let variables =
        [("PROGRAM", program), ("TABLE", &table), ("WORLD_SIZE", "4"), (VISIBLE, "3,6")];
    let ran = aicpu_in(folder.path(), "launch --topology 2x8 -- sh start.sh", &variables, b"");
    assert_eq!(ran.stdout.matches("the sum is [6]").count(), 4, "{}", ran.stderr);
}

#[test]
fn an_event_that_is_destroyed_early_keeps_its_order_and_is_then_freed() {
    let project = built("events.c");
    project.run("", &[("AICPU_SIM", r#"{"report": "report.json"}"#)]).expect(0, "");
    let report = fs::read(project.0.path().join("report.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["in_use"]["events"], 0);
}

#[test]
fn a_plain_event_orders_one_ranks_work_without_waiting_for_the_others() {
    launch(&built("events.c"), "", "each-step", &[]).expect(0, "");
}

#[test]
fn a_killed_rank_is_named_although_its_child_lives() {
    let project = built("forks.c");
    launch(&project, "", "killed 1", &[]).expect(0, "rank 1 went away");
    launch(&project, "", "killed 0", &[]).expect(0, "the process of rank 0, which relays");
}

#[test]
fn a_forked_childs_calls_are_refused_or_warned_of_and_the_parent_goes_on() {
    let project = built("forks.c");
    let reason = "the runtime is called in a forked process";
    for ran in [project.run("", &[]), launch(&project, "--check", "", &[])] {
        assert!(ran.expect(0, reason).stdout.starts_with(&format!("refused: {reason}")));
    }
    let ran = launch(&project, "", "", &[]).expect(0, &format!("warning: {reason}"));
    assert_eq!((&*ran.stdout, ran.stderr.lines().count()), ("served\n", 1));
    launch(&project, "", "inherited", &[]).expect(0, "its communicator belongs to the parent");
}

#[test]
fn every_operator_says_what_is_wrong_with_each_of_its_buffers() {
    let project = built("buffers.c");
    let printed =
        "aicpu: HcclAllReduce: rank 1's input needs 400 bytes, and its allocation has 396";
    project.run("", &[]).expect(0, printed);
    launch(&project, "--check --soc a5", "", &[]).expect(0, printed);
}

#[test]
fn a_failing_runtime_call_says_why_unless_it_is_a_probe() {
    let project = built("resources.c");
    let ran = project.run("probes", &[]).expect(0, "there is no device 8: this process sees 8");
    assert_eq!(ran.stderr, format!("aicpu: aclrtSetDevice: {}", ran.stdout));
    let ran = project.run("late", &[("AICPU_SIM", r#"{"soc": "a4"}"#)]);
    ran.expect(1, "aicpu: aclrtSetDevice: AICPU_SIM: ");
}

#[test]
fn unused_root_info_holds_no_thread_or_socket_of_its_own() {
    let project = built("resources.c");
    for variables in [&[][..], &[("HCCL_IF_IP", "127.0.0.1")]] {
        project.run("root-infos", variables).expect(0, "root info serves one communicator");
    }
}

#[test]
fn both_a_late_rank_and_the_one_that_waited_are_told_what_sets_the_limit() {
    let ran = built("resources.c").run("late", &[("HCCL_CONNECT_TIMEOUT", "1")]);
    let ran = ran.expect(0, "rank 1 did not join within 1s");
    let named = ran.stdout.lines().map(|line| line.contains("HCCL_CONNECT_TIMEOUT"));
    assert_eq!(Vec::from_iter(named), [true, true], "{}", ran.stdout);
}

#[test]
fn running_out_names_the_processes_and_the_communicator_that_hold_the_resource() {
    let streams = "no stream is free: the process of rank 0 holds 1000, this process holds 984";
    let communicator = "; in this process communicator 1 (rank 0 of 1) holds ";
    let ran = launch(&built("resources.c"), "", "exhaust", &[]);
    let ran = ran.expect(0, &format!("aclrtCreateStream: {streams}{communicator}"));
    let ran = ran.expect(0, &format!("the limit is 1984; {streams}{communicator}"));
    ran.expect(0, &format!("no notify is free: this process holds 8192{communicator}"));
}

#[test]
fn running_out_counts_what_communicators_hold_now_apart_from_the_programs_own() {
    let runtime = VirtualNpu::new(Config::new(Soc::A3, 1)).unwrap().runtime();
    let kernel = aicpu::standard_kernel();
    let create = || Communicator::create(&runtime, 1, &kernel, &Options::default()).unwrap();
    let (large, _small) = (create().remove(0), create());
    let exhaust = || {
        let mut streams = Vec::new();
        loop {
            match large.device().stream() {
                Ok(stream) => streams.push(stream),
                Err(error) => return (1984 - streams.len(), error.to_string()),
            }
        }
    };
    let (held, _) = exhaust();
    let threads = large.threads().alloc(Engine::Aicpu, &[0; 50]).unwrap();
    large.threads().free(&threads[..20]).unwrap();
    let (_, message) = exhaust();
    assert!(message.contains(&format!("2 communicators hold {} (", held + 30)), "{message}");
    assert!(message.contains(&format!("(rank 0 of 1) holds {}, comm", held / 2 + 30)), "{message}");
}
