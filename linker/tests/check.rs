//! The library check, on small libraries from the C compiler.

use std::process::Command;

const INIT: &str = "int aicpu_init(void *block) { return block == 0; }\n";

fn verdict(source: &str, flags: &[&str]) -> Result<u64, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.c"), source).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .current_dir(&folder)
        .args(["-shared", "-fPIC", "-nostdlib", "-w", "kernel.c", "-o", "kernel.so"])
        .args(flags);
    assert!(compiler.output().unwrap().status.success());
    let library = std::fs::read(folder.path().join("kernel.so")).unwrap();
    aicpu_linker::check(&library)
        .map(|summary| summary.code_bytes)
        .map_err(|error| error.to_string())
}

#[test]
fn a_library_with_driver_calls_and_weak_hooks_passes() {
    let source = "int halSqCqQuery(); __attribute__((weak)) int aicpuHookClock(); int aicpu_more() { return halSqCqQuery() + aicpuHookClock(); }";
    assert!(verdict(&format!("{INIT}{source}"), &[]).unwrap() > verdict(INIT, &[]).unwrap());
}

#[test]
fn every_fault_is_listed() {
    let source = "int malloc(), aicpuHookClock(), a_panic_is_reachable(); int helper() { return malloc() + aicpuHookClock() + a_panic_is_reachable(); }";
    let faults = verdict(source, &["-Wl,-N"]).unwrap_err();
    for fault in [
        "exports helper",
        "imports malloc",
        "needs aicpuHookClock",
        "a panic is reachable",
        "does not export aicpu_init",
        "writable and executable",
    ] {
        assert!(faults.contains(fault), "{fault:?} is missing from: {faults}");
    }
}

#[test]
fn what_is_no_library_is_refused() {
    assert!(
        aicpu_linker::check(b"#!/bin/sh")
            .unwrap_err()
            .to_string()
            .contains("not a 64-bit ELF file")
    );
}
