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
