//! `aicpu package`, and how a program finds and loads what it makes.

use std::env::consts::ARCH;

use crate::sandbox::{ARCHIVES, LIST, Sandbox};

const RUN: &str = "run allreduce --backend cann --size 4K -v";

fn package(flags: &str) -> String {
    format!("package --target {ARCH}-unknown-linux-gnu --json {flags}")
}

fn sources_digest(file_name: &str) -> &str {
    file_name.rsplit('_').nth(1).unwrap()
}

#[test]
fn a_program_runs_the_packaged_build_of_its_kernel_in_every_mode() {
    let sandbox = Sandbox::new("");
    let error = sandbox.aicpu(RUN).expect(2, "no package of it is installed").stderr;
    assert!(error.contains("aicpu package") && error.contains("aicpu install"), "{error}");

    // Package the traced build, which differs from the one that the program embeds.
    let made = sandbox.aicpu(&package("--traced --out out")).expect(0, "").json();
    let library = made["package"]["library"].as_str().unwrap();
    assert_ne!(library, aicpu::standard_kernel().file_name());
    let top = "aicpu_kernels_device";
    assert_eq!(
        sandbox.shell("tar xvzf out/*.tar.gz"),
        format!("{top}/\n{top}/bin_hash.cfg\n{top}/{library}\n")
    );
    let digest = sandbox.shell(&format!("sha256sum {top}/*.so | cut -c-64"));
    assert_eq!(
        sandbox.read(&format!("{top}/bin_hash.cfg")),
        format!("{library}={digest}").as_bytes()
    );
    let description: serde_json::Value =
        serde_json::from_slice(&sandbox.read("out/aicpu_rs_aicpu_standard.json")).unwrap();
    assert_eq!(
        description["aicpu_init"]["opInfo"],
        serde_json::json!({"opKernelLib": "AICPUKernel", "kernelSo": library, "functionName": "aicpu_init"})
    );

    for mode in ["1", "2"] {
        let variables = [("AICPU_LOAD_MODE", mode), ("AICPU_PACKAGE_DIR", "out")];
        sandbox.aicpu_with(RUN, &variables).expect(0, "unproven").expect(0, "rank 0 of 4 is ready");
        sandbox
            .aicpu_with(RUN, &[variables[0], ("AICPU_PACKAGE_DIR", "cann")])
            .expect(2, "export AICPU_PACKAGE_DIR");
    }
    sandbox.aicpu_with(RUN, &[("AICPU_LOAD_MODE", "3")]).expect(2, "AICPU_LOAD_MODE");
    sandbox.aicpu("install out").expect(0, "");
    sandbox.aicpu(RUN).expect(0, "rank 0 of 4 is ready");
    sandbox.aicpu("install --undo aicpu_standard").expect(0, "");
    sandbox.aicpu(RUN).expect(2, "no package of it is installed");
}

#[test]
fn a_users_package_is_the_same_from_any_folder_and_matches_its_program() {
    let checkout = env!("CARGO_MANIFEST_DIR");
    let sandbox = Sandbox::new("");
    let archives = ["here", "some/where_else"].map(|project| {
        sandbox.write(&format!("{project}/Cargo.toml"), "[workspace]\nmembers = ['kernel']\nresolver = '3'");
        sandbox.write(
            &format!("{project}/kernel/Cargo.toml"),
            format!("[package]\nname = 'my-op'\nedition = '2024'\n[dependencies]\naicpu-kernel.path = '{checkout}/kernel'"),
        );
        sandbox.write(&format!("{project}/kernel/src/lib.rs"), "#![no_std]");
        sandbox.shell(&format!("cp '{checkout}/Cargo.lock' {project}"));
        sandbox.aicpu(&package(&format!("--kernel {project}/kernel --out {project}/out"))).expect(0, "");
        sandbox.read(&format!("{project}/out/aicpu_rs_my_op.tar.gz"))
    });
    assert!(archives[0] == archives[1]);

    let made =
        sandbox.aicpu(&package(&format!("--kernel {checkout}/tests/fixtures/kernel --out out")));
    let made = made.expect(0, "").json();
    assert_eq!(
        sources_digest(made["package"]["library"].as_str().unwrap()),
        sources_digest(fixtures::script_kernel().file_name())
    );

    sandbox.write("here/kernel/src/lib.rs", "#![no_std] not rust");
    sandbox.aicpu(&package("--kernel here/kernel --out here/out")).expect(1, "kernel/src/lib.rs:1");
    assert!(sandbox.read("here/out/aicpu_rs_my_op.tar.gz") == archives[0]);
}

#[test]
fn a_package_from_other_sources_or_for_another_machine_is_named() {
    let sandbox = Sandbox::new("");
    let mut foreign = aicpu::standard_kernel().bytes().to_vec();
    // Change the architecture in the ELF header's `e_machine`.
    foreign[18] = if ARCH == "aarch64" { 62 } else { 183 };
    let foreign = crate::kernel_from("foreign", foreign);
    for (kernel, message) in
        [(fixtures::script_kernel(), "is from other sources"), (foreign, ".tar.gz is for ")]
    {
        sandbox.pack("aicpu_standard", kernel.bytes(), "");
        sandbox.aicpu("install aicpu_standard").expect(0, "");
        sandbox.aicpu(RUN).expect(2, message).expect(2, "aicpu package");
    }
}

#[test]
fn any_bad_entry_or_archive_keeps_the_c_libraries_from_opening_a_device() {
    let sandbox = Sandbox::new("");
    sandbox.pack("good", aicpu::standard_kernel().bytes(), "");
    sandbox.pack("bad", aicpu::standard_kernel().bytes(), "echo >>$(ls *.so)");
    sandbox.aicpu("install good").expect(0, "");
    sandbox.shell(&format!("cp bad/*.gz {ARCHIVES}"));
    sandbox.aicpu(RUN).expect(0, "");
    let good = String::from_utf8(sandbox.read(LIST)).unwrap();
    for (more, message) in [
        (good.replace("good", "bad"), "does not agree with bin_hash.cfg"),
        (good.replace("good", "gone").replace("true", "false"), "is not optional"),
        (good.replace("good", "gone").replace('\n', "\r\n"), "CRLF"),
        ("name:short\n".into(), "has no install_path"),
    ] {
        sandbox.write(LIST, format!("{good}{more}"));
        sandbox.aicpu(RUN).expect(1, "aclrtSetDevice").expect(1, message);
    }
}

#[test]
fn what_is_missing_is_named_with_the_command_that_installs_it() {
    let sandbox = Sandbox::new("");
    sandbox.write("rustc", "#!/bin/sh\necho /nowhere");
    sandbox.shell("chmod +x rustc");
    sandbox
        .aicpu_with("package --out out", &[("RUSTC", "./rustc")])
        .expect(2, "rustup target add aarch64-unknown-linux-gnu");
    let variable = format!("CC_{ARCH}-unknown-linux-gnu");
    for compiler in ["no-such-cc", "false"] {
        sandbox
            .aicpu_with(&package("--out out"), &[(&variable, compiler)])
            .expect(2, "apt-get install gcc");
    }
    sandbox.aicpu(&package("--out out --kernel cann")).expect(2, "cann/Cargo.toml");
    sandbox.aicpu(&package("--out rustc")).expect(2, "not a folder");
    assert!(!sandbox.path("out").exists());
}
