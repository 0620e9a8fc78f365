//! `aicpu sqe`, against the bytes that the vendor's builders produce.

use serde_json::Value;

use crate::{RunResult, aicpu_in};

const VECTORS: &str = include_str!("../data/sqe-vectors.jsonl");

fn vectors() -> Vec<Value> {
    VECTORS.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn sqe(arguments: &str, input: impl AsRef<[u8]>) -> RunResult {
    aicpu_in(&std::env::temp_dir(), &format!("sqe {arguments}"), &[], input.as_ref())
}

#[test]
fn every_vector_encodes_byte_for_byte() {
    let expected =
        Vec::from_iter(vectors().iter().map(|vector| vector["hex"].as_str().unwrap().to_owned()));
    assert_eq!(expected.len(), 224);
    let utf16 =
        Vec::from_iter(format!("\u{feff}{VECTORS}").encode_utf16().flat_map(u16::to_le_bytes));
    for input in [
        VECTORS.into(),
        format!("\u{feff}{}\r\n\r\n", VECTORS.replace('\n', "\r\n")).into_bytes(),
        utf16,
    ] {
        assert_eq!(Vec::from_iter(sqe("encode", input).expect(0, "").stdout.lines()), expected);
    }
}

#[test]
fn every_vector_decodes_to_its_arguments() {
    for generation in ["a3", "a5"] {
        let vectors =
            Vec::from_iter(vectors().into_iter().filter(|vector| vector["gen"] == generation));
        let hex = String::from_iter(
            vectors.iter().map(|vector| format!("{}\n", vector["hex"].as_str().unwrap())),
        );
        let decoded = sqe(&format!("decode --soc {generation}"), hex).expect(0, "").stdout;
        assert_eq!(decoded.lines().count(), vectors.len());
        for (line, vector) in decoded.lines().zip(&vectors) {
            let (kind, args, words) = (
                vector["kind"].as_str().unwrap(),
                &vector["args"],
                Vec::from_iter(line.split(' ')),
            );
            if kind == "write_value" && args["value"] == 1 {
                assert_eq!(words[0], "notify_record_remote");
                continue;
            }
            assert!(words[0] == kind && !line.contains('('), "{line}");
            for (name, value) in args.as_object().unwrap() {
                // These arguments cannot be recovered from the entry's bytes.
                let lost = name == "qos" && [0, 4].map(Value::from).contains(&args["link_type"])
                    || generation == "a5" && kind == "rdma_doorbell" && name.ends_with("_id");
                let shown = format!(
                    "{name}={}",
                    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
                );
                assert!(lost || words.contains(&&*shown), "{shown} is not in: {line}");
            }
        }
    }
}

#[test]
fn entries_are_read_as_logs_print_them() {
    let words = ["00000007", "0005000c", "0000002a", "00ff0000", "0000072c"]
        .into_iter()
        .chain(["00000000"; 11])
        .collect::<Vec<_>>();
    let bytes = Vec::from_iter(
        words
            .iter()
            .flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_le_bytes())
            .map(|byte| format!("{byte:02X}")),
    );
    let prefix =
        "[ERROR] RUNTIME(4711,python3):2025-01-02-03:04:05.678.901 [file.cc:831]4711 Dump:";
    let forms = [
        format!("0x{}", bytes.concat()),
        bytes.join(" "),
        words.join(" "),
        format!(
            "{prefix}task_id=12\n{prefix}printSqe: {}\n{prefix}printSqe: {}\n",
            words[..8].join(" "),
            words[8..].join(" ")
        ),
        String::from_iter(
            words
                .iter()
                .enumerate()
                .map(|(index, word)| format!("{prefix}sqe[{index}]=0x{word}.\r\n")),
        ),
    ];
    for form in forms {
        assert_eq!(
            sqe("decode --soc A2", &form).expect(0, "").stdout,
            "notify_wait notify_id=42 timeout=1836 stream_id=12 task_id=5\n",
            "{form}"
        );
    }
    assert!(sqe("decode --soc a5", bytes.concat()).stdout.contains("byte 11 is not as a5"));
}

#[test]
fn bad_input_is_refused_with_its_line_and_prints_nothing() {
    let good = VECTORS.lines().next().unwrap();
    let entry = |generation, kind, args| {
        format!("{good}\n{{\"gen\":\"{generation}\",\"kind\":\"{kind}\",\"args\":{{{args}}}}}")
    };
    let cases = [
        (
            entry("a3", "notify_record", r#""stream_id":1,"task_id":1,"notify_id":8192"#),
            "line 2: notify_id 0x2000 does not fit in 13 bits",
        ),
        (
            entry("a3", "placeholder", r#""stream_id":65536,"task_id":1"#),
            "stream_id 65536 is not a whole number that fits in 16 bits",
        ),
        (
            entry("a5", "sdma_copy", r#""sqe_id":1,"src":0,"dst":0,"len":4294967296"#),
            "len 4294967296",
        ),
        (
            entry(
                "a5",
                "sdma_reduce",
                r#""sqe_id":1,"src":0,"dst":0,"len":4,"op":"prod","dtype":"f32""#,
            ),
            "no op \"prod\"",
        ),
        (entry("a5", "placeholder", r#""sqe_id":1"#), "a5 has no placeholder"),
        (
            entry("a5", "notify_record", r#""sqe_id":1,"notify_id":1,"timeout":1"#),
            "no argument `timeout`",
        ),
        (entry("a5", "notify_wait", r#""sqe_id":1,"notify_id":1"#), "`timeout` is missing"),
        (
            entry("a5", "notify_record", r#""sqe_id":1,"notify_id":1,"notify_id":2"#),
            "line 2: \"notify_id\" is given twice at column",
        ),
        (good.replace("{\"gen\"", "{\"gen\":\"a5\",\"gen\""), "line 1: duplicate field `gen`"),
        (format!("{good}\n[1]"), "line 2: not a JSON object"),
    ];
    for (input, message) in cases {
        assert_eq!(sqe("encode", input).expect(2, message).stdout, "");
    }
    for (input, message) in [
        ("06".repeat(63), "this one has 63"),
        ("xyz".into(), "line 1: not hex"),
        ("3f".repeat(64), "type 63"),
    ] {
        sqe("decode --soc a3", input).expect(2, message);
    }
}

const WAIT: &str = "00000007 0005000c 0000002a 00ff0000 0000072c 00000000 00000000 00000000";
const RECORD: &str = "00000006 0006000c 0000002b 00fe0000 00000000 00000000 00000000 00000000";
const ZEROS: &str = "00000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000";
const DECODED: &str = "notify_wait notify_id=42 timeout=1836 stream_id=12 task_id=5\n\
    notify_record notify_id=43 stream_id=12 task_id=6\n";

fn logged(thread: u32, words: &str) -> String {
    format!(
        "[ERROR] RUNTIME(7,app):2026-02-03-04:05:06.789.012 [a.cc:1]{thread} Dump:sqe: {words}\n"
    )
}

fn log(halves: &[&str]) -> String {
    halves.iter().map(|words| logged(71, words)).collect()
}

#[test]
fn a_dump_is_found_in_whatever_it_was_pasted_with() {
    let halves = [WAIT, ZEROS, RECORD, ZEROS];
    let (log, bare) = (log(&halves), halves.join("\n"));
    let each_line = |text: &str, change: fn((usize, &str)) -> String| {
        String::from_iter(text.lines().enumerate().map(change))
    };
    let prose =
        format!("It hangs at step\n40\nface\n卡住了\ncommit: {}\n\n```text\n", "ab".repeat(20));
    for pasted in [
        format!("{prose}{log}```\nAny idea?"),
        format!("{prose}{bare}\n```\n"),
        each_line(&log, |(_, line)| format!("> `{line}` <- here\n")),
        each_line(&log, |(_, line)| format!("\x1b[31m{line}\x1b[0m\nanother thread's line\n")),
        each_line(&bare, |(index, line)| format!("  {}\t{line}\n", 10 + index)),
        each_line(&log, |(_, line)| format!("{}\n{}\n", &line[..line.len() - 18], &ZEROS[..17])),
        log.replace('\n', " "),
        log.replace(' ', "\u{a0}"),
        [(1, WAIT), (2, RECORD), (1, ZEROS), (2, ZEROS)]
            .map(|(id, half)| logged(id, half))
            .concat(),
    ] {
        let ran = sqe("decode --soc a3", &pasted);
        assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (0, DECODED, ""), "{pasted}");
    }
}

#[test]
fn an_entry_of_another_type_is_named_and_the_rest_are_decoded() {
    let log = log(&[WAIT, ZEROS, &WAIT.replace("00000007", "00010001"), ZEROS, RECORD, ZEROS]);
    assert_eq!(sqe("decode --soc a3", &log).expect(0, "line 3: SQE type 1 ").stdout, DECODED);
    let report = sqe("decode --soc a3 --json", &log).json();
    assert_eq!(report["skipped"][0], "line 3: SQE type 1 is not one that AICPU code writes");
}

#[test]
fn a_damaged_entry_is_an_error_that_does_not_cost_the_others() {
    let mistyped = WAIT.replace("2a", "2g");
    for (pasted, message) in [
        (
            log(&[WAIT, ZEROS, RECORD, ZEROS, WAIT]),
            "line 5: an entry has 64 bytes, and this one has 32",
        ),
        (log(&[WAIT, ZEROS, &mistyped, ZEROS, RECORD, ZEROS]), "line 3: an entry has 64 bytes"),
        ([WAIT, ZEROS, &"0".repeat(127), RECORD, ZEROS].join("\n"), "line 3: not hex"),
    ] {
        assert_eq!(sqe("decode --soc a3", pasted).expect(2, message).stdout, DECODED);
    }
}
