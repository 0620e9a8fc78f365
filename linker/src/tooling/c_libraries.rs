//! Builds the C libraries from a build script, for its target: the one real library, and the
//! forwarders that give its HCCL functions CANN's names.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::{env, fs};

use object::Object;
use serde_json::json;

use crate::sources::{Files, source_files};
use crate::{Error, at, c_compiler, compile, run, variable, write};

const REAL: &str = "libaicpu_capi.so";

/// Each forwarder, and those before it that it brings with it. It has their names too, or a
/// program that names only `hccl` would not link.
const FORWARDERS: [(&str, &[&str]); 2] = [("hcomm", &[]), ("hccl", &["hcomm"])];

/// The headers and libraries, by their paths in a sysroot. `crates` has the folder of each of our
/// library crates, by its name without `aicpu-`.
pub fn c_libraries(crates: &BTreeMap<&str, PathBuf>, lock: &Path) -> Result<Files, Error> {
    let work = PathBuf::from(variable("OUT_DIR")?).join("capi");
    fs::create_dir_all(&work).map_err(at(&work))?;
    // The outer build's versions are the ones that were tested and have been downloaded.
    fs::copy(lock, work.join("Cargo.lock")).map_err(at(lock))?;
    let built = real_library(crates, &work)?;
    fs::copy(&built, work.join(REAL)).map_err(at(&built))?;
    let real = fs::read(work.join(REAL)).map_err(at(&work))?;

    let headers = source_files(&crates["capi"])?.into_iter().filter_map(|(name, bytes)| {
        Some((format!("include/{}", name.strip_prefix("src/include/")?), bytes))
    });
    let mut files = Files::from_iter(headers);
    let exports = object::File::parse(&*real).and_then(|elf| elf.exports()).map_err(|error| {
        Error::Tool { program: format!("reading {REAL}"), output: error.to_string() }
    })?;
    let exports =
        Vec::from_iter(exports.iter().filter_map(|export| str::from_utf8(export.name()).ok()));
    for (library, beneath) in FORWARDERS {
        files.insert(
            format!("lib64/lib{library}.so"),
            forwarder(library, beneath, &exports, &work)?,
        );
    }
    files.insert(format!("lib64/{REAL}"), real);
    Ok(files)
}

/// Cargo gives a build script no dependency's library, so a cargo of its own builds it.
fn real_library(crates: &BTreeMap<&str, PathBuf>, work: &Path) -> Result<PathBuf, Error> {
    let (target, profile, level) =
        (variable("TARGET")?, variable("PROFILE")?, variable("OPT_LEVEL")?);
    // A JSON string or number is also one in TOML.
    let level = level.parse::<u8>().map_or(json!(level), |level| json!(level));
    let path =
        |name| format!("aicpu-{name} = {{ path = {} }}\n", json!(crates[name].to_string_lossy()));
    let manifest = format!(
        "[package]\nname = \"c-libraries\"\nversion = \"0.0.0\"\nedition = \"2024\"\n\
         [lib]\npath = \"lib.rs\"\n[workspace]\n\
         [profile.dev]\nlto = \"off\"\n\
         [profile.capi]\ninherits = \"{}\"\nopt-level = {level}\n\
         debug = false\nstrip = true\npanic = \"unwind\"\n\
         [dependencies]\n{}[patch.crates-io]\n{}",
        if profile == "debug" { "dev" } else { "release" },
        path("capi"),
        String::from_iter(crates.keys().copied().map(path)),
    );
    write(&work.join("Cargo.toml"), &manifest)?;
    write(&work.join("lib.rs"), "")?;

    // Builds of one manifest share a folder. Any other would overwrite the library.
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(&manifest);
    let shared = env::var_os("AICPU_KERNEL_TARGET_DIR").map_or(work.into(), PathBuf::from);
    let target_dir = shared.join(format!("capi-{digest:016x}"));
    let target_dir = std::path::absolute(&target_dir).map_err(at(&target_dir))?;
    let mut cargo = compile::cargo();
    cargo.current_dir(work).env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo.args(["build", "--quiet", "--package=aicpu-capi", "--profile=capi", "--target", &target]);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        cargo.arg(format!("--config=target.{target}.linker={}", json!(linker)));
    }
    run(cargo.arg("--target-dir").arg(&target_dir))?;
    Ok(target_dir.join(target).join("capi").join(REAL))
}

/// A library in which `NAME` jumps to the real library's `aicpu_LIBRARY_NAME`.
fn forwarder(
    library: &str,
    beneath: &[&str],
    exports: &[&str],
    work: &Path,
) -> Result<Vec<u8>, Error> {
    let jump = if variable("CARGO_CFG_TARGET_ARCH")? == "aarch64" { "b" } else { "jmp" };
    let mut source = String::from(".text\n");
    for owner in beneath.iter().chain([&library]) {
        let prefix = format!("aicpu_{owner}_");
        for name in exports.iter().filter_map(|export| export.strip_prefix(&prefix)) {
            source += &format!(
                ".globl {name}\n.type {name}, %function\n\
                 {name}: {jump} {prefix}{name}\n.size {name}, . - {name}\n"
            );
        }
    }
    let (assembly, file) = (format!("{library}.s"), format!("lib{library}.so"));
    write(&work.join(&assembly), &source)?;
    run(c_compiler(cc::Build::new().debug(false))?
        .current_dir(work)
        .args(["-shared", "-nostdlib", &assembly, "-o", &file, "-L."])
        .arg(format!(
            "-Wl,-soname,{file},-rpath,$ORIGIN,--enable-new-dtags,--no-as-needed,-z,noexecstack"
        ))
        .args(beneath.iter().map(|library| format!("-l{library}")))
        .arg(format!("-l:{REAL}")))?;
    fs::read(work.join(&file)).map_err(at(work))
}
