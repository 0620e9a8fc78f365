//! Builds `libhccl.so`, `libhcomm.so` and `libaicpu_prove.so`. They have no code of their own: each
//! function `NAME` jumps to `aicpu_hccl_NAME`, `aicpu_hcomm_NAME` or `aicpu_prove_NAME` in the real
//! library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use object::{Architecture, Object};

use crate::error::{Error, Result, at};
use crate::link;
use crate::os::{read, run, variable, write};
use crate::sources::Files;

/// The file name of the library that holds the code of all the C libraries.
pub const REAL_LIBRARY: &str = "libaicpu_capi.so";

/// The file name of the library that `aicpu launch --symbolic` preloads.
pub const PROVING_LIBRARY: &str = "libaicpu_prove.so";

/// Each forwarder, and the earlier ones that it depends on. It exports their functions too, or a
/// program that links only `hccl` would not find them.
const FORWARDERS: [(&str, &[&str]); 3] =
    [("hcomm", &[]), ("hccl", &["hcomm"]), ("aicpu_prove", &[])];

/// The vendor's `libhccl` leaves some calls to older operators in `libhcomm`, such as
/// `HcclAllReduceInner`. Ours serve as those.
const OPERATORS: &str = "AllGather AllGatherV AllReduce AlltoAll AlltoAllV AlltoAllVC BatchSendRecv \
                         Broadcast Recv Reduce ReduceScatter ReduceScatterV Scatter Send";

/// Holds the C compiler's command line, with tabs between the words.
const C_COMPILER: &str = "AICPU_C_COMPILER";

/// Passes the target's C compiler from a build script, which can find it, to [`forwarders`].
pub fn pass_on_c_compiler() -> Result {
    let cc = link::c_compiler(cc::Build::new().debug(false))?;
    let words = [cc.get_program()].into_iter().chain(cc.get_args());
    let words = Vec::from_iter(words.map(|word| word.to_string_lossy()));
    println!("cargo::rustc-env={C_COMPILER}={}", words.join("\t"));
    Ok(())
}

/// Builds the forwarders to the library at `real`, and returns them by file name. A procedural
/// macro calls this, since a build script runs before its package's dependencies are built.
pub fn forwarders(real: &Path) -> Result<Files> {
    // A program and its unit tests may be compiled at the same time.
    let work = PathBuf::from(variable("OUT_DIR")?).join(format!("forwarders-{}", process::id()));
    let real = read(real)?;
    write(&work.join(REAL_LIBRARY), &real)?;
    let parsed =
        object::File::parse(&*real).and_then(|elf| Ok((elf.exports()?, elf.architecture())));
    let (exports, architecture) = parsed.map_err(|error| Error::Tool {
        program: format!("reading {REAL_LIBRARY}"),
        output: error.to_string(),
    })?;
    let jump = if architecture == Architecture::Aarch64 { "b" } else { "jmp" };

    // Operators use `libc_sec` without linking it, so the forwarders load it. An empty one will do
    // to link against.
    assemble("", "libc_sec.so", &[], &work)?;
    let mut files = Files::new();
    for (library, needed) in FORWARDERS {
        let mut source = String::from(".text\n");
        let mut forward = |name: &str, target: &str| {
            source += &format!(
                ".globl {name}\n.type {name}, %function\n\
                 {name}: {jump} {target}\n.size {name}, . - {name}\n"
            );
        };
        for owner in needed.iter().chain([&library]) {
            let prefix = format!("aicpu_{}_", owner.trim_start_matches("aicpu_"));
            for target in exports.iter().flat_map(|export| str::from_utf8(export.name())) {
                target.strip_prefix(&prefix).inspect(|name| forward(name, target));
            }
        }
        for operator in OPERATORS.split_whitespace() {
            forward(&format!("Hccl{operator}Inner"), &format!("aicpu_hccl_Hccl{operator}"));
        }
        let file = format!("lib{library}.so");
        let needed = [needed, &["c_sec"]].concat();
        files.insert(file.clone(), assemble(&source, &file, &needed, &work)?);
    }
    fs::remove_dir_all(&work).map_err(at(&work)).map(|()| files)
}

fn assemble(source: &str, file: &str, needed: &[&str], work: &Path) -> Result<Vec<u8>> {
    write(&work.join("jumps.s"), source)?;
    let command = variable(C_COMPILER)?;
    let mut words = command.split('\t');
    let flags = "-rpath,$ORIGIN,--enable-new-dtags,--no-as-needed,-z,noexecstack";
    run(Command::new(words.next().unwrap_or_default())
        .args(words)
        .current_dir(work)
        .args(["-shared", "-nostdlib", "jumps.s", "-o", file, "-L."])
        .arg(format!("-Wl,-soname,{file},{flags}"))
        .args(needed.iter().map(|library| format!("-l{library}")))
        .arg(format!("-l:{REAL_LIBRARY}")))?;
    read(&work.join(file))
}
