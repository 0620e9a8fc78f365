//! `aicpu new`, and the tutorial that starts from it.

use std::fs;
use std::path::Path;
use std::process::Command;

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
fn sources_stay_text_in_the_manifests() {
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

#[test]
#[ignore = "builds a project from nothing; .ci/run runs it"]
fn the_tutorial_does_what_it_says() {
    let folder = tempfile::tempdir().unwrap();
    let project = folder.path().join("shift");
    new(folder.path(), "shift").expect(0, "");
    let test = || {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.arg("test").current_dir(&project).env("RUST_BACKTRACE", "0");
        cargo.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial"));
        let output = cargo.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.success(), text)
    };
    let (passed, text) = test();
    assert!(passed && text.contains("1 passed") && !text.contains("warning"), "{text}");

    let kernel = project.join("kernel/src/lib.rs");
    let original = read(&kernel);
    let racing = Vec::from_iter(original.lines().filter(|line| !line.contains("ACK"))).join("\n");
    let panicking = original.replace(
        "    let pieces",
        "    assert!(args.input.len() < 100, \"too long\");\n    let pieces",
    );
    for (source, start) in [(racing, "race: "), (panicking, "panicked at kernel")] {
        fs::write(&kernel, source).unwrap();
        let (passed, text) = test();
        let shown = TUTORIAL.lines().find(|line| line.contains(start)).unwrap();
        // Addresses differ between runs, and any rank may be the first to panic.
        let varies = |word: &&str| word.starts_with("0x") || word.len() == 1;
        let gist =
            |text: &str| String::from_iter(text.split_whitespace().filter(|word| !varies(word)));
        assert!(!passed && gist(&text).contains(&gist(shown)), "{text}");
    }
}
