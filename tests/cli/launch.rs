//! `aicpu launch`, with a real process for each rank. Each of those processes is this test program
//! again, in which the same test then acts as one rank.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use aicpu::{Communicator, Join, Options, RankTable, ReduceOp, Result, Timeout};
use serde_json::{Value, json};

use crate::{RunResult, aicpu_in, runner};

/// Starts `RANKS` copies of `test` as torchrun would, each with its output in `rank<N>.txt`.
const START_SCRIPT: &str = r#"
for rank in $RANKS; do
    RANK=$rank LOCAL_RANK=$rank $AICPU_TEST_RUNNER "$PROGRAM" --exact "$TEST" --nocapture >"rank$rank.txt" 2>&1 &
    echo $! >"pid$rank"
done
wait
"#;

struct Job(tempfile::TempDir, RunResult);

fn launch(test: &str, flags: &str, variables: &[(&str, &str)]) -> Job {
    let folder = tempfile::tempdir().unwrap();
    let (program, temporary) = (env::current_exe().unwrap(), folder.path().join("tmp"));
    fs::write(folder.path().join("start.sh"), START_SCRIPT).unwrap();
    fs::create_dir(&temporary).unwrap();
    let test = format!("launch::{test}");
    let usual = [
        ("PROGRAM", program.to_str().unwrap()),
        ("TEST", &test),
        ("RANKS", "0 1 2"),
        ("WORLD_SIZE", "3"),
        ("TMPDIR", temporary.to_str().unwrap()),
    ];
    let arguments = format!("launch {flags} -- sh start.sh");
    let ran = aicpu_in(folder.path(), &arguments, &[&usual, variables].concat(), b"");
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
    Job(folder, ran)
}

impl Job {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    #[track_caller]
    fn assert_printed(&self, ranks: &[u32], piece: &str) {
        for rank in ranks {
            let said = self.read(&format!("rank{rank}.txt"));
            assert!(
                said.contains(piece),
                "rank {rank} does not say {piece:?}:\n{said}{}",
                self.1.stderr
            );
        }
    }
}

/// If this process is one of the ranks, joins the job, runs `body`, prints its result and returns
/// `true`.
fn run_if_rank_process(body: impl FnOnce(Communicator) -> Result<String>) -> bool {
    let play = || {
        let mut join = Join::from_env()?;
        if let Ok(table) = env::var("TABLE") {
            join = Join::rank_table(&RankTable::parse(table.as_bytes())?, join.rank());
        }
        let device = join.device(&aicpu::default_runtime()?)?;
        let options = Options::from_env()?.timeout(Timeout::Never).staging_bytes(3 << 10);
        body(Communicator::join(&device, join, &aicpu::standard_kernel(), &options)?)
    };
    env::var_os("PROGRAM")
        .map(|_| println!("{}", play().unwrap_or_else(|error| error.to_string())))
        .is_some()
}

fn sum(comm: &Communicator, own: i32, len: usize) -> Result<i32> {
    let (data, stream) = (comm.device().upload(&vec![own; len])?, comm.device().stream()?);
    comm.all_reduce(&data, &data, ReduceOp::Sum, &stream).and(stream.synchronize())?;
    Ok(data.to_vec()?[len - 1])
}

#[test]
fn ranks_find_each_other() {
    const TEST: &str = "ranks_find_each_other";
    if run_if_rank_process(|comm| {
        let own = env::var("BASE").map_or(0, |base| base.parse().unwrap()) + comm.rank() as i32;
        let sub = comm.split(&[2, 1, 0])?;
        let sums = (sum(&comm, own, 1000)?, sum(&sub, own, 1)?);
        Ok(format!("sums {sums:?} on device {}", comm.device().ordinal()))
    }) {
        return;
    }
    // Run two jobs at once, with the same ranks, devices and launcher variables.
    std::thread::scope(|scope| {
        for (base, sums) in [("10", "sums (33, 33)"), ("20", "sums (63, 63)")] {
            scope.spawn(move || {
                let job = launch(
                    TEST,
                    "--check --json --trace trace.json",
                    &[("BASE", base), ("MASTER_PORT", "29500")],
                );
                job.assert_printed(&[0, 1, 2], sums);
                assert!(job.1.json()["sqes"].as_u64() > Some(100), "{}", job.1.stderr);
                let trace: Value = serde_json::from_str(&job.read("trace.json")).unwrap();
                let reduces = trace["traceEvents"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|event| event["name"] == "reduce");
                let devices = std::collections::BTreeSet::from_iter(
                    reduces.map(|event| event["pid"].as_u64()),
                );
                assert_eq!(devices.len(), 3);
            });
        }
    });

    let device = |rank: u32| json!({"rank_id": rank, "device_id": 5 - rank, "device_ip": format!("192.0.2.{}", rank + 1)});
    let server = json!({"server_id": "a", "device": ([0, 1, 2].map(device))});
    let table = json!({"version": "1.0", "status": "completed", "server_count": "1", "server_list": [server]});
    launch(TEST, "--soc a5", &[("TABLE", &table.to_string())])
        .assert_printed(&[1], "sums (3, 3) on device 4");

    let job = launch(TEST, "--topology 1+2 --check --summary", &[]);
    job.assert_printed(&[2], "sums (3, 3) on device 0");
    assert!(job.1.expect(0, "").stdout.contains("layer 1, 6 links"));

    let port =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    launch(TEST, "", &[("AICPU_RENDEZVOUS", &port)]).assert_printed(&[0, 1, 2], "sums (3, 3)");

    for (ranks, present, late) in [("1 2", [1, 2], 0), ("0 2", [0, 2], 1)] {
        let job = launch(TEST, "", &[("RANKS", ranks), ("HCCL_CONNECT_TIMEOUT", "4")]);
        job.assert_printed(&present, &format!("rank {late} did not join within 4s"));
    }
}

#[test]
fn a_killed_rank_is_named() {
    if run_if_rank_process(|comm| {
        sum(&comm, 1, 1)?;
        if env::var("VICTIM") == Ok(comm.rank().to_string()) {
            // The victim queues more than its ring holds, so its kernel is still running when it
            // dies.
            let (data, stream) = (comm.device().upload(&[0; 1 << 20])?, comm.device().stream()?);
            comm.send::<i32>(&data, (comm.rank() + 1) % 3, &stream)?;
            Command::new("sh").args(["-c", "kill -9 $PPID"]).status().unwrap();
        }
        let error = (0..).find_map(|_| sum(&comm, 1, 1).err()).unwrap();
        Ok(format!(
            "{:?} {error}",
            error.diagnosis().map(|report| (report.cause.kind, &report.cause.ranks))
        ))
    }) {
        return;
    }
    // Rank 0 is a special case, because its process also relays the other ranks' messages.
    for (victim, others) in [("1", [0, 2]), ("0", [1, 2])] {
        let job = launch("a_killed_rank_is_named", "", &[("VICTIM", victim)]);
        job.assert_printed(&others, &format!("Some((Crash, [{victim}]))"));
        job.assert_printed(&others, &format!("rank {victim}"));
        job.1.expect(0, "");
    }
}

#[test]
fn the_checker_sees_a_race_between_processes() {
    if run_if_rank_process(|comm| {
        // Overwrite an input while a peer may still be reading it.
        let (data, stream) = (comm.device().upload(&[1; 100])?, comm.device().stream()?);
        let direct = aicpu::TransferOptions::default().protocol(aicpu::Protocol::Offload);
        match comm.rank() {
            0 => comm.send_with(&data, 1, direct, &stream).and(data.write(&[2; 100]))?,
            1 => comm.recv_with(&data, 0, direct, &stream)?,
            _ => {}
        }
        stream.synchronize().map(|()| "done".into())
    }) {
        return;
    }
    let job = launch("the_checker_sees_a_race_between_processes", "--soc a5 --check --json", &[]);
    job.assert_printed(&[0, 1, 2], "done");
    let cause = &job.1.expect(1, "race").json()["cause"];
    assert_eq!((&cause["kind"], &cause["ranks"]), (&json!("race"), &json!([0, 1])));
}

#[test]
fn the_commands_status_is_passed_on_and_its_orphans_are_killed() {
    let folder = tempfile::tempdir().unwrap();
    let run = |script: &str| {
        fs::write(folder.path().join("script"), script).unwrap();
        aicpu_in(folder.path(), "launch --json sh script", &[], b"")
    };
    let failed = run("echo hello; exit 7").expect(7, "hello").json();
    assert_eq!([&failed["status"], &failed["sqes"]], [7, 0]);
    run("kill -9 $$").expect(137, "SIGKILL");
    run("trap 'exit 9' TERM; kill $PPID; while :; do sleep 0.05; done").expect(9, "");
    aicpu_in(folder.path(), "launch --devices 0 -- true", &[], b"").expect(2, "1 to 1024 devices");
    // qemu neither says why a program could not start, nor lets a process adopt orphans.
    if runner().is_empty() {
        aicpu_in(folder.path(), "launch -- ./missing", &[], b"").expect(2, "cannot run ./missing");
        let ran = run("(setsid sleep 600 >/dev/null 2>&1 & echo $! >orphan)").expect(0, "");
        let orphan = fs::read_to_string(folder.path().join("orphan")).unwrap();
        assert!(!Path::new("/proc").join(orphan.trim()).exists(), "{}", ran.stderr);
    }
}

#[test]
fn the_next_launch_removes_the_folder_of_a_killed_one_but_not_of_a_running_one() {
    let folder = tempfile::tempdir().unwrap();
    let temporary = folder.path().join("tmp");
    fs::create_dir_all(temporary.join("aicpu-launch-of-the-user")).unwrap();
    let run = |script: &str| {
        let mut command = Command::new("sh");
        let launch = r#"launch() { $AICPU_TEST_RUNNER "$AICPU" launch -- "$@"; }; "#;
        command.args(["-c", &format!("{launch}{script}")]).current_dir(&folder);
        command.env("AICPU", env!("CARGO_BIN_EXE_aicpu")).env("TMPDIR", &temporary);
        let status = command.env_remove("ASCEND_HOME_PATH").output().unwrap().status;
        (status.code(), fs::read_dir(&temporary).unwrap().count())
    };
    assert_eq!(run("launch sh -c 'kill -9 $PPID'; exit $?"), (Some(137), 2));
    let nested = r#"$AICPU_TEST_RUNNER "$AICPU" launch true && test -d "$ASCEND_HOME_PATH/lib64""#;
    assert_eq!(run(&format!("launch sh -c '{nested}'")), (Some(0), 1));
}
