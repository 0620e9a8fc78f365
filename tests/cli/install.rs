//! `aicpu install`, on a made-up root.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::site::{ARCHIVES, LIST, Site};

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

/// With a package in `demo`.
fn site(list: impl AsRef<[u8]>) -> Site {
    let site = Site::new(list);
    site.pack("demo", aicpu::standard_kernel().bytes(), "");
    site
}

#[track_caller]
fn changes_nothing(site: &Site, arguments: &str, status: i32, message: &str) -> String {
    let before = site.snapshot();
    let ran = site.aicpu(arguments).expect(status, message);
    assert!(site.snapshot() == before, "{arguments} changed the root");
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
        let site = site(&list);
        let before = site.snapshot();
        assert!(changes_nothing(&site, "install demo --dry-run", 0, "").contains("would update"));
        let ran = site.aicpu("install demo").expect(0, warning);
        assert!(
            ran.stdout.contains("secverify-mode -i DEVICE -d 0") && ran.stdout.contains("risk")
        );
        assert_eq!(site.read(LIST), [&list, tail.as_bytes()].concat());
        assert!(
            site.read(&format!("{ARCHIVES}/aicpu_rs_demo.tar.gz"))
                == site.read("demo/aicpu_rs_demo.tar.gz")
        );
        assert!(changes_nothing(&site, "install demo", 0, "").contains("already installed"));
        assert!(
            changes_nothing(&site, "install demo --undo --dry-run", 0, "").contains("would remove")
        );
        site.aicpu("install demo --undo").expect(0, "");
        assert!(site.snapshot() == before);
        assert!(changes_nothing(&site, "install demo --undo", 0, "").contains("not installed"));
    }
}

#[test]
fn an_upgrade_leaves_the_list_alone_and_an_undo_keeps_later_entries() {
    let site = site(others(1));
    site.pack("later", aicpu::standard_kernel().bytes(), "");
    site.aicpu("install demo").expect(0, "");
    site.aicpu("install later").expect(0, "");
    site.pack("demo", aicpu::traced_kernel().bytes(), "");
    let upgrade = site.aicpu("install demo --json").expect(0, "").json();
    assert_eq!(upgrade["changes"].as_array().unwrap().len(), 2);
    assert!(
        site.read(&format!("{ARCHIVES}/aicpu_rs_demo.tar.gz"))
            == site.read("demo/aicpu_rs_demo.tar.gz")
    );

    // By name, and beside a folder of that name that is no package.
    site.shell("rm demo/*");
    site.aicpu("install --undo demo").expect(0, "");
    assert_eq!(site.read(LIST), (others(1) + &ours("later")).as_bytes());
    assert_eq!(site.shell(&format!("ls {ARCHIVES}")), "aicpu_rs_later.tar.gz\n");
}

#[test]
fn a_linked_list_keeps_its_link_mode_and_owner() {
    let site = site(others(1));
    site.shell(&format!("mv {LIST} real.ini; ln -s ../../real.ini {LIST}; chmod 440 real.ini"));
    site.shell("[ $(id -u) != 0 ] || chown 1234:5678 real.ini");
    let identity = || {
        fs::metadata(site.path("real.ini"))
            .map(|file| (file.mode(), file.uid(), file.gid()))
            .unwrap()
    };
    let before = identity();
    site.aicpu("install demo").expect(0, "");
    assert!(site.path(LIST).is_symlink());
    assert_eq!((identity(), site.read("real.ini")), (before, (others(1) + &ours("demo")).into()));
    assert_eq!(site.shell(&format!("stat -c %a {ARCHIVES} {ARCHIVES}/*")), "755\n644\n");
}

#[test]
fn a_list_that_cann_would_refuse_or_cut_short_is_not_edited() {
    let site = site(others(99));
    site.aicpu("install demo").expect(0, "");
    site.aicpu("install demo").expect(0, "");
    site.aicpu("install demo --undo").expect(0, "");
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
        site.write(LIST, list);
        changes_nothing(&site, "install demo", 2, message);
    }
    fs::remove_file(site.path(LIST)).unwrap();
    changes_nothing(&site, "install demo", 2, "no CANN installation");
    site.aicpu_with("install demo", &[("ASCEND_HOME_PATH", "")]).expect(2, "--root");
}

#[test]
fn installs_at_once_all_land() {
    let site = Site::new(others(1));
    let names = Vec::from_iter((0..8).map(|number| format!("k{number}")));
    names.iter().for_each(|name| site.pack(name, aicpu::standard_kernel().bytes(), ""));
    std::thread::scope(|scope| {
        for name in names.iter().chain(&names) {
            let site = &site;
            scope.spawn(move || site.aicpu(&format!("install {name} --root cann")).expect(0, ""));
        }
    });
    let list = String::from_utf8(site.read(LIST)).unwrap();
    assert!(names.iter().all(|name| list.contains(&ours(name))), "{list}");
    assert_eq!(list.lines().count(), 45);
}

#[test]
fn a_failure_half_way_takes_back_what_was_written() {
    for upgrade in [false, true] {
        let site = site(others(1));
        if upgrade {
            site.aicpu("install demo").expect(0, "");
            site.pack("demo", aicpu::traced_kernel().bytes(), "");
        }
        // The archive is written first. Then this folder cannot be made, even by root.
        site.shell("cd cann/opp/vendors; mkdir -p aicpu_rs/aicpu; cd aicpu_rs/aicpu; rm -rf config; ln -s gone config");
        changes_nothing(&site, "install demo", 1, "every file is as it was");
    }
}

#[test]
fn damaged_packages_and_names_that_would_inject_a_line_are_refused() {
    let site = site(others(1));
    for (tamper, message) in [
        ("echo >>$(ls *.so)", "does not agree with bin_hash.cfg"),
        ("touch extra", "does not agree with bin_hash.cfg"),
        ("rm bin_hash.cfg", "has no bin_hash.cfg"),
        ("ln -s bin_hash.cfg link", "is not a file in"),
        ("mv *.so libx.so; sed -i 's/.*=/libx.so=/' bin_hash.cfg", "is named \"libx.so\""),
    ] {
        site.pack("demo", aicpu::standard_kernel().bytes(), tamper);
        changes_nothing(&site, "install demo", 2, message);
    }
    site.shell("truncate -s 999 demo/*.gz");
    changes_nothing(&site, "install demo", 2, "SHA-256");
    for (format, name, message) in [
        (2, "demo", "its format is 2"),
        (1, "a\nname:b", "letters, digits"),
        (1, "../a", "letters, digits"),
        (1, "", "letters, digits"),
    ] {
        let record = serde_json::json!({"format": format, "name": name, "sha256": ""});
        site.write("demo/aicpu-package.json", format!("\u{feff}{record}\r\n"));
        changes_nothing(&site, "install demo", 2, message);
        changes_nothing(&site, "install demo --undo", 2, message);
    }
    changes_nothing(&site, "install --undo ../../conf", 2, "letters, digits");
    changes_nothing(&site, "install nowhere", 2, "aicpu-package.json");
}

/// The files were written by the first release, and must never be written again.
#[test]
fn a_stored_package_of_format_1_installs_whole() {
    let stored = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/package-1");
    let (site, read) = (Site::new(""), |name: &str| fs::read(stored.join(name)).unwrap());
    let before = site.snapshot();
    std::os::unix::fs::symlink(&stored, site.path("stored")).unwrap();
    site.aicpu("install stored").expect(0, "");
    let installed = Vec::from_iter(site.snapshot().into_values().flatten());
    for name in ["aicpu_rs_aicpu_standard.tar.gz", "aicpu_rs_aicpu_standard.json"] {
        assert!(installed.contains(&read(name)), "{name}");
    }
    assert_eq!(site.read(LIST), ours("aicpu_standard").as_bytes());
    site.aicpu("install stored --undo").expect(0, "");
    assert!(site.snapshot() == before);
}
