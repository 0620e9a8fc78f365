//! `aicpu bench`.

use crate::aicpu;

fn sizes(flags: &str) -> Vec<u64> {
    let result = aicpu(&format!("bench {flags} -n 2 -w 1 --json")).expect(0, "").json();
    let check = |row: &serde_json::Value| {
        let [bytes, micros, gbps] =
            ["bytes", "time_us", "algbw_gbps"].map(|key| row[key].as_f64().unwrap());
        assert!(row["ok"] == true && (gbps * micros * 1000.0 - bytes).abs() < 0.01, "{row}");
        bytes as u64
    };
    result["rows"].as_array().unwrap().iter().map(check).collect()
}

#[test]
fn sizes_follow_hccl_test() {
    assert_eq!(
        sizes("allreduce -b 8K -e 64K -f 2 -d fp16 -o max -p 3"),
        [8192, 16384, 32768, 65536]
    );
    assert_eq!(sizes("broadcast -b 1000 -e 3000 -i 1000 -r 1 -p 2"), [1000, 2000, 3000]);
    assert_eq!(sizes("send -b 0 -e 400").len(), 11);
    assert_eq!(
        sizes("allgather -b 100 -e 100 -p 3"),
        [108],
        "the large buffer, with each rank's count rounded up"
    );
}

#[test]
fn the_table_has_hccl_tests_columns_and_says_that_times_are_modelled() {
    let table = aicpu("bench reduce_scatter -b 1K -e 1K -c 0 -p 2").expect(0, "").stdout;
    let lines = Vec::from_iter(table.lines());
    assert_eq!(lines[0], "the minbytes is 1024, maxbytes is 1024, iters is 20, warmup_iters is 10");
    assert!(lines[1].contains("modelled by the virtual NPU"));
    assert_eq!(
        Vec::from_iter(lines[2].split('|').map(str::trim)),
        ["data_size(Bytes):", "aveg_time(us):", "alg_bandwidth(GB/s):", "check_result:"]
    );
    assert!(lines[3].starts_with("1024              |") && lines[3].ends_with("| NULL"));
}

#[test]
fn invalid_sweeps_are_refused() {
    for (flags, words) in [
        ("-b 2K -e 1K", "above"),
        ("-b 1 -e 1M -f 1", "above 1"),
        ("-b 1 -e 1M -i 1", "more than 1000"),
        ("-e 64G", "over the limit"),
    ] {
        aicpu(&format!("bench allreduce {flags}")).expect(2, words);
    }
}

#[test]
fn iteration_counts_have_a_limit() {
    for flag in ["-n", "-w"] {
        aicpu(&format!("bench allreduce {flag} 1000001")).expect(2, "..=1000000");
    }
}
