//! What a C operator is told when it copies past the end of an HCCL buffer or registered memory.

use crate::c_operators::install;

#[test]
fn an_overrun_gives_the_length_the_offset_and_the_windows_size() {
    let project = install("overrun", "overrun");
    let peers = "leave the peer's HCCL buffer or registered memory";
    for (way, message) in [
        ("host peer", "they start at offset 2097136 of 2097152 bytes".into()),
        ("host registered", "they start at offset 4080 of 4096 bytes".into()),
        ("kernel peer", format!("8192 bytes at offset 2097136 {peers}, which has 2097152 bytes")),
        ("kernel registered", format!("8192 bytes at offset 4080 {peers}, which has 4096 bytes")),
        (
            "kernel own",
            "writes 8192 bytes at offset 2097136 of the staging (HCCL) buffer of rank 0, which has 2097152"
                .into(),
        ),
    ] {
        for machine in ["{}", r#"{"soc": "a5", "link": "ub"}"#] {
            let variables =
                [("ASCEND_HOME_PATH", "cann"), ("HCCL_BUFFSIZE", "1"), ("AICPU_SIM", machine)];
            project.run_with_findings(way, &variables).expect(0, &message);
        }
    }
}
