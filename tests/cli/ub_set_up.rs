//! Setting up UB through the CANN back end and the stand-in for HCCP, and falling back without it.
//!
//! The opt-in is an environment variable, so a test that calls the library runs itself again in a
//! child process.

#![allow(unsafe_code)]

use std::path::Path;
use std::time::Duration;
use std::{env, fs, ptr, thread};

use aicpu::sim::Usage;
use aicpu::{Communicator, Device, Join, LinkType, Options, ReduceOp, Runtime};
use libloading::Library;
use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::{RunResult, aicpu_in, run_in};

const OPT_IN: &str = "AICPU_NATIVE_UB";
/// It is set in a test's child process.
const CHILD: &str = "UB_TEST_CHILD";
const REPORT: &str = "report.json";

fn two_devices() -> Value {
    json!({"soc": "a5", "link": "ub", "devices": 2, "report": REPORT, "check": true})
}

fn run_on_cann(sandbox: &Sandbox, machine: &Value, operation: &str, opt_in: &str) -> RunResult {
    let variables =
        [("AICPU_SIM", &*machine.to_string()), ("AICPU_LOAD_MODE", "2"), (OPT_IN, opt_in)];
    sandbox.aicpu_with(&format!("run {operation} --backend cann --buffer 1M"), &variables)
}

#[track_caller]
fn assert_all_released(sandbox: &Sandbox) {
    let report: Value = serde_json::from_slice(&sandbox.read(REPORT)).unwrap();
    assert_eq!(report, json!({"findings": [], "in_use": Usage::default()}));
    fs::remove_file(sandbox.path(REPORT)).unwrap();
}

/// Runs the test of this name in a child process, on two devices that UB joins.
fn run_child(test: &str) -> Sandbox {
    let (sandbox, program) = (Sandbox::new(""), env::current_exe().unwrap());
    let (root, machine) = (sandbox.path("cann"), two_devices().to_string());
    let variables = [
        (CHILD, "1"),
        (OPT_IN, "1"),
        ("ASCEND_HOME_PATH", root.to_str().unwrap()),
        ("AICPU_SIM", &machine),
        ("AICPU_LOAD_MODE", "2"),
    ];
    let arguments = format!("{test} --nocapture");
    run_in(&sandbox.path(""), program.to_str().unwrap(), &arguments, &variables, b"").expect(0, "");
    sandbox
}

/// Calls a function of one of CANN's libraries that takes at most four integers or pointers.
fn call<const N: usize>(library: &str, function: &str, arguments: [usize; N]) -> i32 {
    let [a, b, c, d] = std::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    let path = Path::new(&env::var_os("ASCEND_HOME_PATH").unwrap()).join("lib64").join(library);
    // SAFETY: the library is ours, the test passes what the function takes, and the function ignores
    // the other registers.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path).unwrap()));
        library.get::<extern "C" fn(usize, usize, usize, usize) -> i32>(function).unwrap()(
            a, b, c, d,
        )
    }
}

fn address<T>(value: &mut T) -> usize {
    ptr::from_mut(value) as usize
}

fn open_net_service(argument: &str) -> i32 {
    let mut argument = [argument.as_ptr() as usize, argument.len()];
    call("libruntime.so", "rtOpenNetService", [address(&mut [address(&mut argument), 1])])
}

/// The `RaInitConfig` with which HCCL starts HCCP on device 0, which becomes the current one.
fn hccls_config() -> [u32; 4] {
    let mut physical_id = 0;
    let get_id = [0, address(&mut physical_id)];
    assert_eq!(call("libacl_rt.so", "aclrtGetPhyDevIdByUserDevId", get_id), 0);
    assert_eq!(call("libacl_rt.so", "aclrtSetDevice", [0]), 0);
    [physical_id, 1, 18, 1]
}

fn configure(function: &str, mut config: [u32; 4]) -> i32 {
    call("libra.so", function, [address(&mut config)])
}

fn sum_of_ranks(comm: &Communicator) -> aicpu::Result<Vec<u32>> {
    let (data, stream) = (comm.device().upload(&[comm.rank() + 1])?, comm.device().stream()?);
    comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
    stream.synchronize()?;
    data.to_vec()
}

#[test]
fn collectives_over_ub_are_right_and_everything_is_released() {
    let sandbox = Sandbox::new("");
    for (key, value) in [("devices", json!(4)), ("topology", json!("2x2"))] {
        let mut machine = two_devices();
        machine[key] = value;
        for operation in ["allreduce", "alltoall"] {
            run_on_cann(&sandbox, &machine, &format!("{operation} --ranks 4"), "1").expect(0, "");
            assert_all_released(&sandbox);
        }
    }
}

#[test]
fn a_refusal_says_what_ub_lacks() {
    let sandbox = Sandbox::new("");
    let run = |opt_in| run_on_cann(&sandbox, &two_devices(), "allreduce --ranks 2", opt_in);
    for opt_in in ["", "0"] {
        let ran = run(opt_in).expect(2, "can break a communicator that HCCL makes later");
        ran.expect(2, "set AICPU_NATIVE_UB=1").expect(2, "the hosted transport reaches UB");
    }
    run("yes").expect(2, r#"AICPU_NATIVE_UB is "yes", but must be 0 or 1"#);
    fs::remove_file(sandbox.path("cann/lib64/libra.so")).unwrap();
    run("1").expect(2, "native UB needs HCCP's library").expect(2, "lib64/libra.so");
    assert_all_released(&sandbox);
}

#[test]
fn hccp_that_hccl_has_started_is_shared_and_left_running() {
    if env::var_os(CHILD).is_none() {
        return assert_all_released(&run_child("hccp_that_hccl_has_started"));
    }
    let (runtime, config) = (Runtime::cann().unwrap(), hccls_config());
    assert_eq!((open_net_service("--hdcType=18"), configure("RaInit", config)), (0, 0));
    // The second communicator finds what the first has left behind.
    for _ in 0..2 {
        let options = Options::default().staging_bytes(4096);
        let ranks = Communicator::create(&runtime, 2, &aicpu::standard_kernel(), &options).unwrap();
        assert_eq!(ranks[0].link(1).unwrap(), LinkType::Ub);
        assert_eq!(aicpu::run_ranks(ranks, sum_of_ranks).unwrap(), [[3], [3]]);
    }
    assert_eq!(configure("RaDeinit", config), 0);
    assert_eq!(call("libacl_rt.so", "aclrtResetDevice", [0]), 0);
}

#[test]
fn the_stand_in_refuses_what_would_not_work_on_a_device() {
    const BAD_START: i32 = 128_003;
    const BAD_ARGUMENT: i32 = 128_103;
    if env::var_os(CHILD).is_none() {
        let report = run_child("the_stand_in_refuses").read(REPORT);
        // The child has left HCCP running and a context open.
        return assert_eq!(serde_json::from_slice::<Value>(&report).unwrap()["in_use"]["keys"], 2);
    }
    let (_runtime, config @ [physical_id, ..]) = (Runtime::cann().unwrap(), hccls_config());
    let ra = |function, arguments: [usize; 3]| call("libra.so", function, arguments);
    let (info, mut count) = (1 | (physical_id as usize) << 32, 0_u32);
    assert_eq!(configure("RaInit", config), BAD_START);
    assert_ne!(open_net_service("--hdcType=6"), 0);
    assert_eq!(open_net_service("--hdcType=18"), 0);
    assert_eq!(ra("RaGetDevEidInfoNum", [info, address(&mut count), 0]), BAD_ARGUMENT);
    assert_eq!(configure("RaInit", [physical_id, 0, 18, 1]), BAD_START);
    assert_eq!([configure("RaInit", config), configure("RaInit", config)], [0, 328_002]);

    // The structs are arrays of 8-byte words here.
    let mut ports = [[0_u64; 13]; 8];
    assert_eq!(ra("RaGetDevEidInfoNum", [info, address(&mut count), 0]), 0);
    assert_eq!(ra("RaGetDevEidInfoList", [info, address(&mut ports), address(&mut count)]), 0);
    let (mut own, mut mode, mut context) = ([0_u64; 12], 1_u32, 0);
    own[..4].copy_from_slice(&[physical_id.into(), 0, ports[0][9], ports[0][10]]);
    let mut open =
        |mut own| ra("RaCtxInit", [address(&mut mode), address(&mut own), address(&mut context)]);
    assert_eq!(open(own), BAD_START);
    own[1] = ports[0][8] >> 32;
    assert_eq!(open(own), 0);

    let (mut polled_by_user, mut queue) = ([0_u64, 64, 0, 3, 0, 0, 0, 0, 0, 0], 0_u64);
    let create = [context, address(&mut polled_by_user), address(&mut queue)];
    assert_eq!(ra("RaCtxCqCreate", create), BAD_ARGUMENT);
    assert_eq!(ra("RaCtxTokenIdFree", [context, context, 0]), BAD_ARGUMENT);
    assert_eq!(ra("RaCtxQpDestroy", [context, 0, 0]), BAD_ARGUMENT);
    assert_eq!(configure("RaDeinit", config), BAD_START);
}

/// Runs `test` as two ranks under `aicpu launch`, each in a process. Only rank 1 gets the variables
/// in `of_rank_1`.
fn launch(test: &str, variables: &[(&str, &str)], of_rank_1: &str) -> RunResult {
    let (folder, program) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
    let rank = format!(r#"$AICPU_TEST_RUNNER "$PROGRAM" {test} --nocapture"#);
    let script = format!("RANK=0 {rank} &\n{of_rank_1} RANK=1 {rank} && wait $!");
    fs::write(folder.path().join("start.sh"), script).unwrap();
    let common = [(CHILD, "1"), ("PROGRAM", program.to_str().unwrap()), ("WORLD_SIZE", "2")];
    let command = "launch --soc a5 --link ub --devices 2 --check -- sh start.sh";
    aicpu_in(folder.path(), command, &[&common, variables].concat(), b"").expect(0, "")
}

#[track_caller]
fn assert_both_print(ran: &RunResult, text: &str) {
    assert_eq!(ran.stdout.matches(text).count(), 2, "{}{}", ran.stdout, ran.stderr);
}

#[test]
fn launched_processes_use_ub_without_being_told_to() {
    if env::var_os(CHILD).is_none() {
        let ran = launch("launched_processes_use_ub", &[], "");
        return assert_both_print(&ran, "Ok(Ub) gives Ok([3])");
    }
    let (runtime, join) = (Runtime::cann().unwrap(), Join::from_env().unwrap());
    let (device, options) = (join.device(&runtime).unwrap(), Options::default());
    let comm = Communicator::join(&device, join, &aicpu::standard_kernel(), &options).unwrap();
    println!("{:?} gives {:?}", comm.link(1 - comm.rank()), sum_of_ranks(&comm));
}

/// Has HCCL create one of two ranks. Rank 0 passes the root info on in a file.
fn create_hccl_communicator(rank: u32) -> usize {
    let (mut root_info, mut comm) = ([0_u8; 4108], 0);
    if rank == 0 {
        assert_eq!(call("libhcomm.so", "HcclGetRootInfo", [address(&mut root_info)]), 0);
        fs::write("root.part", root_info).and_then(|()| fs::rename("root.part", "root")).unwrap();
    }
    let read = |_| fs::read("root").inspect_err(|_| thread::sleep(Duration::from_millis(10))).ok();
    let root_info = (0..6000).find_map(read).expect("rank 0 writes the root info");
    let arguments = [2, root_info.as_ptr() as usize, rank as usize, address(&mut comm)];
    assert_eq!(call("libhcomm.so", "HcclCommInitRootInfo", arguments), 0);
    comm
}

#[test]
fn an_adopted_communicator_falls_back_only_if_the_user_allows_it() {
    const NO_ROOM: &str = "NO_ROOM_FOR_STAGING";
    if env::var_os(CHILD).is_none() {
        let run = |transport, opt_in, of_rank_1| {
            let variables = [("AICPU_TRANSPORT", transport), (OPT_IN, opt_in)];
            launch("an_adopted_communicator_falls_back", &variables, of_rank_1)
        };
        let (opts_out, lacks_room) = (&*format!("{OPT_IN}=0"), &*format!("{NO_ROOM}=1"));
        assert_both_print(&run("native-or-hosted", "1", ""), "Native gives Ok([3])");
        for (opt_in, of_rank_1, why) in
            [("0", "", OPT_IN), ("1", opts_out, OPT_IN), ("1", lacks_room, "aclrtMalloc")]
        {
            let ran = run("native-or-hosted", opt_in, of_rank_1);
            assert_both_print(&ran, "Hosted gives Ok([3])");
            ran.expect(0, "rank 1 makes all ranks use the hosted transport").expect(0, why);
        }
        let refused = run("native", "1", opts_out);
        assert_both_print(&refused, "rank 1 reaches rank 0 only over UB, which it cannot use");
        return assert_both_print(&refused, "set AICPU_NATIVE_UB=1");
    }
    let (runtime, rank) = (Runtime::cann().unwrap(), Join::from_env().unwrap().rank());
    let (device, hccl) = (Device::open(&runtime, rank).unwrap(), create_hccl_communicator(rank));
    let staging = if env::var_os(NO_ROOM).is_some() { 1 << 60 } else { 4096 };
    let options = Options::from_env().unwrap().staging_bytes(staging);
    // SAFETY: nothing else uses HCCL's communicator, which is destroyed last.
    match unsafe { Communicator::adopt(&device, hccl as _, &aicpu::standard_kernel(), &options) } {
        Ok(comm) => println!("{:?} gives {:?}", comm.transport(), sum_of_ranks(&comm)),
        Err(error) => println!("{error}"),
    }
    assert_eq!(call("libhcomm.so", "HcclCommDestroy", [hccl]), 0);
}
