//! `docs/real-jobs.md`: a user's shared library, and our `libhccl.so` for real devices.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{RunResult, aicpu_in};

const PAGE: &str = include_str!("../../docs/real-jobs.md");
const TRANSPORTS: [&str; 2] = ["hosted", "native"];

/// A function for `tests/c/exported.c`. It declines 0, and no other library has it.
const PANIC: &str = "fn Panic(code: u32; comm, _stream) if code > 0 && comm.ranks() == 2
    => panic!(\"rank {} got {code}\", comm.rank());";

fn blocks(language: &str) -> Vec<&'static str> {
    let blocks = PAGE.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The folder in which the page's commands run.
struct Terminal {
    folder: PathBuf,
    root: tempfile::TempDir,
}

impl Terminal {
    fn run(&self, script: &str) -> RunResult {
        let command = Path::new(env!("CARGO_BIN_EXE_aicpu")).parent().unwrap();
        let path = format!("{}:{}", command.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("timeout");
        shell.args(["600", "sh", "-ec", script]).current_dir(&self.folder).env("PATH", path);
        for variable in
            ["LD_LIBRARY_PATH", "ASCEND_HOME_PATH", "AICPU_LOAD_MODE", "AICPU_TRANSPORT"]
        {
            shell.env_remove(variable);
        }
        // Both libraries share their dependencies' builds, and those are not optimised.
        shell.env("CARGO_TARGET_DIR", self.root.path().join("target"));
        shell.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("RUST_BACKTRACE", "0");
        shell.output().unwrap().into()
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    fn output(&self, script: &str) -> String {
        self.run(script).expect(0, "").stdout
    }

    /// Builds `program` from a file of `tests/c`, against the sysroot.
    #[track_caller]
    fn compile(&self, source: &str, libraries: &str) {
        let tests = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");
        self.output(&format!(
            "cc -Wall -Wextra -Werror '{tests}/{source}' -Icann/include -Ipackage/include \
             -Lcann/lib64 -Lpackage/lib64 {libraries} -lascendcl -pthread -o program"
        ));
    }

    /// Runs `program` under the checker, with the library of the package in `folder`.
    fn launch(&self, folder: &str, variables: &str, argument: &str) -> RunResult {
        self.run(&format!(
            "LD_LIBRARY_PATH={folder}/lib64 HCCL_BUFFSIZE=1 {variables} \
             timeout 60 aicpu launch --devices 3 --check -- ./program {argument}"
        ))
    }

    /// Asserts that a library exports just these names, and has nothing of the virtual NPU.
    #[track_caller]
    fn assert_exports(&self, library: &str, wanted: &str) {
        let exports = self.output(&format!("nm -D --defined-only -j {library} | LC_ALL=C sort"));
        assert_eq!(Vec::from_iter(exports.lines()), Vec::from_iter(wanted.split_whitespace()));
        let symbols = self.output(&format!("nm -C {library}"));
        assert!(symbols.contains("aicpu_host::"), "the library is stripped");
        for stand_in in ["aicpu_sim::", "aicpu_capi::", "aicpu_hccl::"] {
            assert!(!symbols.contains(stand_in), "{library} has {stand_in}");
        }
    }
}

#[test]
fn bad_requests_for_a_host_library_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let target = format!("--target {}-unknown-linux-gnu", std::env::consts::ARCH);
    for (flags, reason) in [
        ("--hccl --library .", "cannot be used with"),
        ("--hccl --kernel kernel", "cannot be used with"),
        ("--host-target x86_64-unknown-linux-gnu", "--library"),
        ("--library nowhere", "nowhere/Cargo.toml"),
    ] {
        let command = format!("package --out out {target} {flags}");
        aicpu_in(folder.path(), &command, &[], b"").expect(2, reason);
    }
    assert!(!folder.path().join("out").exists());
}

/// These steps share one test, because building the two libraries takes most of the time.
#[test]
#[ignore = "builds a project from nothing; .ci/run runs it"]
fn the_page_does_what_it_says() {
    let root = tempfile::tempdir().unwrap();
    let mut terminal = Terminal { folder: root.path().into(), root };
    let [new, package, job, preloaded, installed, drop_in] = blocks("sh")[..] else {
        panic!("the page has other steps")
    };
    terminal.output(new);
    terminal.folder.push("shift");
    add_the_pages_function(&terminal.folder.join("src/lib.rs"));

    terminal.output(package);
    let header = terminal.output("cat package/include/shift.h");
    assert!(header.contains(blocks("c")[0]) && !header.contains("HcclAllReduce"), "{header}");
    assert!(terminal.output(job).ends_with("all 4 ranks are right\n"));
    let proved = terminal.output(preloaded);
    assert!(proved.contains("proved"), "{proved}");
    assert!(terminal.output(installed).ends_with("all 8 ranks are right\n"));
    a_users_library_checks_declines_and_survives(&terminal);

    let ran = terminal.output(drop_in);
    assert_eq!(ran.matches("of hccl/lib64/libhccl.so: 4 ranks, the result is right").count(), 2);
    the_drop_in_runs_unchanged_programs(&terminal);
    the_drop_in_never_hangs(&terminal);
}

fn add_the_pages_function(file: &Path) {
    let [shown, function] = blocks("rust")[..] else { panic!("the page has other code") };
    let source = fs::read_to_string(file).unwrap();
    let start = source.strip_suffix("    }\n}\n").filter(|_| source.ends_with(shown)).unwrap();
    let start = start.replace("use aicpu::{", "use aicpu::{DataType, ReduceOp, ");
    fs::write(file, format!("{start}{function}{PANIC}}}}}")).unwrap();
}

fn a_users_library_checks_declines_and_survives(terminal: &Terminal) {
    let exports = "HcclAllReduce HcclCommDestroy HcclGetCommAsyncError Panic Shift aicpu_python_v1";
    terminal.assert_exports("package/lib64/libshift.so", exports);
    terminal.compile("exported.c", "-lshift -lhccl");
    for transport in TRANSPORTS {
        let ran = terminal.launch("package", &format!("AICPU_TRANSPORT={transport}"), "");
        let ran = ran.expect(0, "Shift: input is null").expect(0, "rank 1 got 7");
        ran.expect(0, "is not aligned for f32")
            .expect(0, "no other library of this process has Panic");
    }
    terminal
        .launch("package", "AICPU_LOAD_MODE=0", "declined")
        .expect(0, "no package of it is installed");

    let target = "--target $(rustc --print host-tuple)";
    let mismatched = terminal.run(&format!("aicpu package --library . {target} --out other"));
    mismatched.expect(1, "libshift.so does not embed the kernel aicpu_standard");
}

fn the_drop_in_runs_unchanged_programs(terminal: &Terminal) {
    terminal.assert_exports(
        "hccl/lib64/libhccl.so",
        "AicpuCombine AicpuDispatch AicpuMc2GetContext AicpuMc2Launch \
         HcclAllGather HcclAllGatherV HcclAllReduce HcclAlltoAll HcclAlltoAllV HcclAlltoAllVC \
         HcclBatchSendRecv HcclBroadcast HcclCommDestroy HcclGetCommAsyncError HcclGroupEnd \
         HcclGroupStart HcclRecv HcclReduce HcclReduceScatter HcclReduceScatterV HcclScatter HcclSend",
    );
    let dynamic = terminal.output("readelf -d hccl/lib64/libhccl.so");
    assert!(dynamic.contains("[libhcomm.so]") && dynamic.contains("[libhccl.so]"), "{dynamic}");
    for source in ["threads.c", "experts.c"] {
        terminal.compile(source, "-lhccl");
        for transport in TRANSPORTS {
            let ran = terminal.launch("hccl", &format!("AICPU_TRANSPORT={transport}"), "");
            crate::c_programs::assert_right(&ran.expect(0, ""), 3, 1);
        }
    }
    terminal.compile("mc2/program.c", "-lhccl");
    terminal.launch("hccl", "", "relaunch").expect(0, "");
    terminal.compile("one_thread.c", "-lhccl");
    terminal.launch("hccl", "", "all").expect(0, "");
    terminal.compile("capture_operators.c", "-lhccl");
    terminal.launch("hccl", "", "replay processes 20").expect(0, "");
}

fn the_drop_in_never_hangs(terminal: &Terminal) {
    terminal.compile("first_message.c", "-lhccl");
    assert_eq!(terminal.launch("hccl", "", "").expect(0, "").stdout, "00");
    let native = terminal.launch("hccl", "AICPU_TRANSPORT=native", "");
    assert_eq!(native.expect(0, "it must be a collective").stdout, "55");
    terminal.compile("first_message.c", "-lhcomm -lhccl");
    assert_eq!(terminal.launch("hccl", "", "").expect(0, "use HcclBatchSendRecv").stdout, "55");

    terminal.compile("absent.c", "-lhccl");
    for transport in TRANSPORTS {
        for scenario in ["stays", "leaves"] {
            let variables = format!("AICPU_TRANSPORT={transport} HCCL_EXEC_TIMEOUT=2");
            let ran = terminal.launch("hccl", &variables, scenario);
            let were_told = ran.stdout.matches("has been told").count() == 2;
            assert!(were_told && ran.stderr.contains("rank 2"), "{variables}: {}", ran.stderr);
        }
    }
}
