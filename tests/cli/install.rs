//! `aicpu install`, on a mock CANN installation.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::sandbox::{ARCHIVES, LIST, Sandbox};

fn entry(name: &str, folder: &str) -> String {
    format!(
        "name:{name}.tar.gz\ninstall_path:2\noptional:true\npackage_path:{folder}\nload_as_per_soc:false\n"
    )
}

fn ours(name: &str) -> String {
    entry(&format!("aicpu_rs_{name}"), "opp/vendors/aicpu_rs/aicpu/kernel")
}

fn others(count: usize) -> String {
    (0..count).map(|number| entry(&format!("other{number}"), "opp")).collect()
}

/// A sandbox with this allow-list, and with a package in the folder `demo`.
fn sandbox(list: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new(list);
    sandbox.pack("demo", aicpu::standard_kernel().bytes(), "");
    sandbox
}

#[track_caller]
fn assert_no_change(sandbox: &Sandbox, arguments: &str, status: i32, message: &str) -> String {
    let before = sandbox.snapshot();
    let ran = sandbox.aicpu(arguments).expect(status, message);
    assert!(sandbox.snapshot() == before, "{arguments} changed the root");
    ran.stdout
}

#[test]
fn other_entries_stay_byte_for_byte_and_an_undo_restores_the_root() {
    let (plain, added) = (others(2), ours("demo"));
    let unended = format!("\n{}", added.trim_end());
    let cases: [(Vec<u8>, &str, &str); 7] = [
        (plain.clone().into(), &added, ""),
        (Vec::new(), &added, ""),
        (format!("\u{feff}{plain}").into(), &added, ""),
        (plain.trim_end().into(), &unended, ""),
        (plain.replace('\n', "\r\n").into(), &added, "line 2 ends in CRLF"),
        (plain.replace(":t", " : t").into(), &added, ""),
        ([b"# \xd7\xa2\xca\xcd\n\n", plain.as_bytes(), b"# the end"].concat(), &unended, ""),
    ];
    for (list, tail, warning) in cases {
        let sandbox = sandbox(&list);
        let before = sandbox.snapshot();
        assert!(
            assert_no_change(&sandbox, "install demo --dry-run", 0, "").contains("would update")
        );
        let ran = sandbox.aicpu("install demo").expect(0, warning);
        assert!(
            ran.stdout.contains("secverify-mode -i DEVICE -d 0") && ran.stdout.contains("risk")
        );
        assert_eq!(sandbox.read(LIST), [&list, tail.as_bytes()].concat());
        assert!(
            sandbox.read(&format!("{ARCHIVES}/aicpu_rs_demo.tar.gz"))
                == sandbox.read("demo/aicpu_rs_demo.tar.gz")
        );
        assert!(assert_no_change(&sandbox, "install demo", 0, "").contains("already installed"));
        assert!(
            assert_no_change(&sandbox, "install demo --undo --dry-run", 0, "")
                .contains("would remove")
        );
        sandbox.aicpu("install demo --undo").expect(0, "");
        assert!(sandbox.snapshot() == before);
        assert!(assert_no_change(&sandbox, "install demo --undo", 0, "").contains("not installed"));
    }
}

#[test]
fn an_upgrade_leaves_the_list_alone_and_an_undo_keeps_later_entries() {
    let sandbox = sandbox(others(1));
    sandbox.pack("later", aicpu::standard_kernel().bytes(), "");
    sandbox.aicpu("install demo").expect(0, "");
    sandbox.aicpu("install later").expect(0, "");
    sandbox.pack("demo", aicpu::traced_kernel().bytes(), "");
    let upgrade = sandbox.aicpu("install demo --json").expect(0, "").json();
    assert_eq!(upgrade["changes"].as_array().unwrap().len(), 2);
    assert!(
        sandbox.read(&format!("{ARCHIVES}/aicpu_rs_demo.tar.gz"))
            == sandbox.read("demo/aicpu_rs_demo.tar.gz")
    );

    // Undo by name, while a folder of that name exists but holds no package.
    sandbox.shell("rm demo/*");
    sandbox.aicpu("install --undo demo").expect(0, "");
    assert_eq!(sandbox.read(LIST), (others(1) + &ours("later")).as_bytes());
    assert_eq!(sandbox.shell(&format!("ls {ARCHIVES}")), "aicpu_rs_later.tar.gz\n");
}

#[test]
fn a_linked_list_keeps_its_link_mode_and_owner() {
    let sandbox = sandbox(others(1));
    sandbox.shell(&format!("mv {LIST} real.ini; ln -s ../../real.ini {LIST}; chmod 440 real.ini"));
    sandbox.shell("[ $(id -u) != 0 ] || chown 1234:5678 real.ini");
    let identity = || {
        fs::metadata(sandbox.path("real.ini"))
            .map(|file| (file.mode(), file.uid(), file.gid()))
            .unwrap()
    };
    let before = identity();
    sandbox.aicpu("install demo").expect(0, "");
    assert!(sandbox.path(LIST).is_symlink());
    assert_eq!(
        (identity(), sandbox.read("real.ini")),
        (before, (others(1) + &ours("demo")).into())
    );
    assert_eq!(sandbox.shell(&format!("stat -c %a {ARCHIVES} {ARCHIVES}/*")), "755\n644\n");
}

#[test]
fn a_list_that_cann_would_refuse_or_cut_short_is_not_edited() {
    let sandbox = sandbox(others(99));
    sandbox.aicpu("install demo").expect(0, "");
    sandbox.aicpu("install demo").expect(0, "");
    sandbox.aicpu("install demo --undo").expect(0, "");
    for (list, message) in [
        (others(100), "CANN reads only 100"),
        (others(1).repeat(100), "CANN reads only 100"),
        (others(100) + &ours("demo"), "past entry 100"),
        (others(1).replace("load_as_per_soc:false\n", ""), "line 1 has no load_as_per_soc"),
        (others(1).replace("optional", "\noptional"), "line 3"),
        (others(1).replace(":2", ":4"), "line 2"),
        (format!("# name: the archive\n{}", others(1)), "entry on line 1"),
        (entry("aicpu_rs_demo", "elsewhere"), "other settings"),
    ] {
        sandbox.write(LIST, list);
        assert_no_change(&sandbox, "install demo", 2, message);
    }
    fs::remove_file(sandbox.path(LIST)).unwrap();
    assert_no_change(&sandbox, "install demo", 2, "no CANN installation");
    sandbox.aicpu_with("install demo", &[("ASCEND_HOME_PATH", "")]).expect(2, "--root");
}

#[test]
fn concurrent_installs_all_succeed() {
    let sandbox = Sandbox::new(others(1));
    let names = Vec::from_iter((0..8).map(|number| format!("k{number}")));
    names.iter().for_each(|name| sandbox.pack(name, aicpu::standard_kernel().bytes(), ""));
    std::thread::scope(|scope| {
        for name in names.iter().chain(&names) {
            let sandbox = &sandbox;
            scope
                .spawn(move || sandbox.aicpu(&format!("install {name} --root cann")).expect(0, ""));
        }
    });
    let list = String::from_utf8(sandbox.read(LIST)).unwrap();
    assert!(names.iter().all(|name| list.contains(&ours(name))), "{list}");
    assert_eq!(list.lines().count(), 45);
}

#[test]
fn a_failure_half_way_rolls_back_what_was_written() {
    for upgrade in [false, true] {
        let sandbox = sandbox(others(1));
        if upgrade {
            sandbox.aicpu("install demo").expect(0, "");
            sandbox.pack("demo", aicpu::traced_kernel().bytes(), "");
        }
        // The archive is written first. Creating the next folder then fails, even for root, because
        // a dangling link is in its place.
        sandbox.shell("cd cann/opp/vendors; mkdir -p aicpu_rs/aicpu; cd aicpu_rs/aicpu; rm -rf config; ln -s gone config");
        assert_no_change(&sandbox, "install demo", 1, "every file is as it was");
    }
}

#[test]
fn damaged_packages_and_names_that_would_inject_a_line_are_refused() {
    let sandbox = sandbox(others(1));
    for (tamper, message) in [
        ("echo >>$(ls *.so)", "does not agree with bin_hash.cfg"),
        ("touch extra", "does not agree with bin_hash.cfg"),
        ("rm bin_hash.cfg", "has no bin_hash.cfg"),
        ("ln -s bin_hash.cfg link", "is not a file in"),
        ("mv *.so libx.so; sed -i 's/.*=/libx.so=/' bin_hash.cfg", "is named \"libx.so\""),
    ] {
        sandbox.pack("demo", aicpu::standard_kernel().bytes(), tamper);
        assert_no_change(&sandbox, "install demo", 2, message);
    }
    sandbox.shell("truncate -s 999 demo/*.gz");
    assert_no_change(&sandbox, "install demo", 2, "SHA-256");
    for (format, name, message) in [
        (2, "demo", "its format is 2"),
        (1, "a\nname:b", "letters, digits"),
        (1, "../a", "letters, digits"),
        (1, "", "letters, digits"),
    ] {
        let record = serde_json::json!({"format": format, "name": name, "sha256": ""});
        sandbox.write("demo/aicpu-package.json", format!("\u{feff}{record}\r\n"));
        assert_no_change(&sandbox, "install demo", 2, message);
        assert_no_change(&sandbox, "install demo --undo", 2, message);
    }
    assert_no_change(&sandbox, "install --undo ../../conf", 2, "letters, digits");
    assert_no_change(&sandbox, "install nowhere", 2, "aicpu-package.json");
}

/// The stored files come from the first release. Never regenerate them.
#[test]
fn a_stored_package_of_format_1_still_installs() {
    let stored = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/package-1");
    let (sandbox, read) = (Sandbox::new(""), |name: &str| fs::read(stored.join(name)).unwrap());
    let before = sandbox.snapshot();
    std::os::unix::fs::symlink(&stored, sandbox.path("stored")).unwrap();
    sandbox.aicpu("install stored").expect(0, "");
    let installed = Vec::from_iter(sandbox.snapshot().into_values().flatten());
    for name in ["aicpu_rs_aicpu_standard.tar.gz", "aicpu_rs_aicpu_standard.json"] {
        assert!(installed.contains(&read(name)), "{name}");
    }
    assert_eq!(sandbox.read(LIST), ours("aicpu_standard").as_bytes());
    sandbox.aicpu("install stored --undo").expect(0, "");
    assert!(sandbox.snapshot() == before);
}

#[test]
fn a_list_in_utf16_gets_no_entry_but_can_lose_one() {
    let sandbox = sandbox("");
    for text in [format!("\u{feff}{}", others(1)), others(1), "\u{feff}".into()] {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            sandbox.write(LIST, Vec::from_iter(text.encode_utf16().flat_map(order)));
            assert_no_change(&sandbox, "install demo", 2, "UTF-16");
        }
    }
    // An earlier release appended to such a list.
    let wide = Vec::from_iter(others(1).encode_utf16().flat_map(u16::to_le_bytes));
    sandbox.write(LIST, [&wide, &b"\n"[..], ours("demo").trim_end().as_bytes()].concat());
    sandbox.aicpu("install demo --undo").expect(0, "");
    assert_eq!(sandbox.read(LIST), wide);
}
