//! `aicpu new`, and the tutorial that starts from it.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use aicpu::runtime::package::Package;

use crate::{RunResult, aicpu_in};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

fn new(folder: &Path, arguments: &str) -> RunResult {
    aicpu_in(folder, &format!("new {arguments}"), &[], b"")
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[test]
fn the_operator_is_short_safe_and_the_one_in_the_tutorial() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(new(folder.path(), "my-op --json").expect(0, "").json()["name"], "my-op");
    let code = ["kernel/src/lib.rs", "src/lib.rs", "build.rs"]
        .map(|file| read(folder.path().join("my-op").join(file)));
    assert!(code.concat().lines().count() < 80 && code[0].contains("forbid(unsafe_code)"));
    assert!(TUTORIAL.contains(&code[0][code[0].find("aicpu_kernel::entry!").unwrap()..]));
}

#[test]
fn odd_characters_in_a_source_reach_the_manifests_unchanged() {
    let folder = tempfile::tempdir().unwrap();
    let odd = folder.path().join("a\"b\\{{crate}}");
    std::os::unix::fs::symlink(env!("CARGO_MANIFEST_DIR"), folder.path().join("link")).unwrap();
    for part in ["", "kernel", "linker"] {
        fs::create_dir_all(odd.join(part)).unwrap();
        fs::write(odd.join(part).join("Cargo.toml"), "").unwrap();
    }
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap();
    for (name, source, wanted) in [
        ("a", "link", format!("path = {:?}", checkout.join("kernel"))),
        ("b", odd.to_str().unwrap(), format!("path = {:?}", odd.join("kernel"))),
        ("c", "file:///x\"y", r#"git = "file:///x\"y""#.into()),
    ] {
        new(folder.path(), &format!("{name} --source {source}")).expect(0, "");
        let manifest = read(folder.path().join(name).join("kernel/Cargo.toml"));
        assert!(manifest.contains(&wanted), "{manifest}");
        assert!(!folder.path().join(name).join("vendor").exists());
    }
}

#[test]
fn bad_names_sources_and_folders_are_refused_and_nothing_changes() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("used")).unwrap();
    fs::write(folder.path().join("used/notes"), "mine").unwrap();
    for (arguments, reason) in [
        ("used", "it already has notes"),
        ("used/notes", "cannot make a project in used/notes"),
        ("2d", "cannot name a package"),
        ("x --name a\"b", "cannot name a package"),
        ("match", "is taken"),
        ("aicpu", "is taken"),
        ("x --source nowhere", "--source nowhere"),
        ("x --source used", "Cargo.toml"),
    ] {
        new(folder.path(), arguments).expect(2, reason);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(read(folder.path().join("used/notes")), "mine");
    new(folder.path(), "2d --name flat").expect(0, "");
}

/// Runs `cargo test` as a user would, and returns whether it passed and all that it printed.
fn cargo_test(project: &Path) -> (bool, String) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.arg("test").current_dir(project).env("RUST_BACKTRACE", "0");
    cargo.env_remove("CARGO_TARGET_DIR").env_remove("AICPU_KERNEL_TARGET_DIR");
    let output = cargo.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn files_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// When each of the kernel's dependencies was compiled, the procedural macros included.
fn dependency_times(project: &Path) -> BTreeMap<String, SystemTime> {
    let kernels = project.join("target/aicpu-kernels");
    let folders = ["release/deps".into(), format!("{ARCH}-unknown-linux-gnu/release/deps")];
    let files = folders.into_iter().flat_map(|folder: String| files_in(kernels.join(folder)));
    let times = files.map(|path| {
        let name = path.file_name().unwrap().to_string_lossy().into_owned();
        (name, path.metadata().unwrap().modified().unwrap())
    });
    // The user's crate is `shift_kernel`, and the wrapper around it is `kernel_HASH`.
    let is_own = |name: &str| name.contains("shift_kernel") || name.contains("kernel_");
    times.filter(|(name, _)| !is_own(name)).collect()
}

/// The digest of the sources, from a library's name: `libNAME_SOURCES_BYTES.so`.
fn sources_digest(file_name: &str) -> String {
    file_name.rsplit('_').nth(1).unwrap().into()
}

fn built_digest(project: &Path) -> String {
    let outputs = files_in(project.join("target/debug/build"));
    let libraries = outputs.map(|folder| folder.join("out/libshift_kernel.so"));
    let newest = libraries.max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    sources_digest(crate::kernel_from("shift", fs::read(newest.unwrap()).unwrap()).file_name())
}

/// These steps share one test, because the first build of a project takes most of the time.
#[test]
#[ignore = "builds a project from nothing; .ci/run runs it"]
fn the_tutorial_does_what_it_says() {
    let folder = tempfile::tempdir().unwrap();
    let (first_place, project) = (folder.path().join("shift"), folder.path().join("moved here"));
    new(folder.path(), "shift").expect(0, "");
    let (passed, text) = cargo_test(&first_place);
    assert!(passed && text.contains("1 passed") && !text.contains("warning"), "{text}");

    let times = dependency_times(&first_place);
    assert!(times.keys().any(|name| name.starts_with("libaicpu_kernel-")), "{times:?}");
    fs::rename(first_place, &project).unwrap();
    let (passed, text) = cargo_test(&project);
    assert!(passed && !text.contains("Compiling aicpu-"), "{text}");

    mistakes_are_reported_as_the_tutorial_shows(&project);
    features_reach_the_kernel_and_its_package(&project);
    assert_eq!(dependency_times(&project), times, "a move or an edit rebuilt a dependency");
}

/// Leaves the kernel with the assertion that fails.
fn mistakes_are_reported_as_the_tutorial_shows(project: &Path) {
    let kernel = project.join("kernel/src/lib.rs");
    let original = read(&kernel);
    let racing = Vec::from_iter(original.lines().filter(|line| !line.contains("ACK"))).join("\n");
    let panicking = original.replace(
        "    let pieces",
        "    assert!(args.input.len() < 100, \"too long\");\n    let pieces",
    );
    for (source, start) in [(racing, "race: "), (panicking, "panicked at kernel")] {
        fs::write(&kernel, source).unwrap();
        let (passed, text) = cargo_test(project);
        let shown = TUTORIAL.lines().find(|line| line.contains(start)).unwrap();
        // Any rank may be the first to race or to panic.
        let varies = |word: &&str| word.trim_end_matches("'s").len() == 1;
        let gist =
            |text: &str| String::from_iter(text.split_whitespace().filter(|word| !varies(word)));
        assert!(!passed && gist(&text).contains(&gist(shown)), "{text}");
    }
}

/// Puts the failing assertion behind a feature, and then enables that.
fn features_reach_the_kernel_and_its_package(project: &Path) {
    let edit = |file: &str, from: &str, to: &str| {
        fs::write(project.join(file), read(project.join(file)).replace(from, to)).unwrap();
    };
    edit("kernel/Cargo.toml", "[dependencies]", "[features]\nshort = []\n[dependencies]");
    edit("kernel/src/lib.rs", "assert!", "#[cfg(feature = \"short\")] assert!");
    let (passed, text) = cargo_test(project);
    assert!(passed, "{text}");
    let without_feature = built_digest(project);

    edit("build.rs", "build.build()", "build.features([\"short\"]).build()");
    let (passed, text) = cargo_test(project);
    assert!(!passed && text.contains("too long"), "{text}");
    assert_ne!(built_digest(project), without_feature);

    let package = |features: &str| {
        let flags = format!("--target {ARCH}-unknown-linux-gnu --features {features} --json");
        aicpu_in(project, &format!("package --kernel kernel --out out {flags}"), &[], b"")
    };
    package("missing").expect(1, "missing");
    let made = package("short").expect(0, "").json();
    assert_eq!(sources_digest(made["package"]["library"].as_str().unwrap()), built_digest(project));
    let archive = fs::read(project.join("out/aicpu_rs_shift_kernel.tar.gz")).unwrap();
    // SAFETY: the kernel is never loaded.
    #[allow(unsafe_code)]
    let kernel = unsafe { Package::parse("shift_kernel", archive.as_slice()) }.unwrap().kernel;
    assert!(kernel.bytes().windows(8).any(|bytes| bytes == b"too long"));
}
