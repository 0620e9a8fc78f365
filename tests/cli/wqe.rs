//! `aicpu wqe`, against the bytes that the vendor's builders produce.

use serde_json::{Value, json};

use crate::{RunResult, aicpu_in};

const VECTORS: &str = include_str!("../data/wqe-vectors.jsonl");

fn vectors() -> Vec<Value> {
    VECTORS.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn first(kind: &str) -> Value {
    vectors().into_iter().find(|vector| vector["kind"] == kind).unwrap()
}

fn hex_of(vector: &Value) -> &str {
    vector["hex"].as_str().unwrap()
}

fn wqe(arguments: &str, input: impl AsRef<[u8]>) -> RunResult {
    aicpu_in(&std::env::temp_dir(), &format!("wqe {arguments}"), &[], input.as_ref())
}

/// The value of `name=` in a decoded line.
fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let value = line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("{line} has no {name}"))
}

#[test]
fn every_vector_encodes_byte_for_byte() {
    let vectors = vectors();
    let expected = Vec::from_iter(vectors.iter().map(hex_of));
    assert_eq!(expected.len(), 137);
    for input in [VECTORS.into(), format!("\u{feff}{}\r\n", VECTORS.replace('\n', "\r\n"))] {
        assert_eq!(Vec::from_iter(wqe("encode", input).expect(0, "").stdout.lines()), expected);
    }
}

#[test]
fn every_single_entry_decodes_to_its_arguments() {
    let is_single =
        |vector: &Value| !["ub_record", "ub_transfer"].contains(&vector["kind"].as_str().unwrap());
    let vectors = Vec::from_iter(vectors().into_iter().filter(is_single));
    let decoded =
        wqe("decode", Vec::from_iter(vectors.iter().map(hex_of)).join("\n")).expect(0, "");
    assert_eq!(decoded.stdout.lines().count(), vectors.len());
    for (line, vector) in decoded.stdout.lines().zip(&vectors) {
        assert!(line.split(' ').next() == vector["kind"].as_str() && !line.contains('('), "{line}");
        let mut args = vector["args"].as_object().unwrap().clone();
        let [pi, depth] = ["pi", "depth"].map(|name| args.remove(name).unwrap().as_u64().unwrap());
        args.insert("owner".into(), u8::from(pi + 1 == depth).into());
        for (name, value) in args {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            assert_eq!(field(line, &name), text, "{name} in {line}");
        }
    }
}

#[test]
fn a_split_transfer_decodes_to_pieces_that_add_up() {
    let is_transfer = |vector: &Value| vector["kind"] == "ub_transfer";
    let vectors = Vec::from_iter(vectors().into_iter().filter(is_transfer));
    let decoded = wqe("decode --soc a5", Vec::from_iter(vectors.iter().map(hex_of)).join("\n"));
    let decoded = decoded.expect(0, "").stdout;
    let transfers =
        Vec::from_iter(decoded.split_inclusive("cqe=1").filter(|it| it.contains("len=")));
    assert_eq!(transfers.len(), vectors.len());
    for (pieces, vector) in transfers.into_iter().zip(vectors) {
        let pieces = pieces.lines().filter(|line| line.starts_with("ub_"));
        let bytes: u64 = pieces.map(|line| field(line, "len").parse::<u64>().unwrap()).sum();
        assert_eq!(bytes, vector["args"]["len"]);
    }
}

#[test]
fn leaked_padding_is_pointed_out_and_half_an_entry_is_refused() {
    let hex = hex_of(&first("ub_write_notify")).to_owned();
    let leaked = wqe("decode", format!("{}ff", &hex[..254])).expect(0, "").stdout;
    assert!(leaked.contains("byte 127 is not"), "{leaked}");
    wqe("decode", &hex[..128]).expect(2, "line 1: a write with a notify has two blocks");
    wqe("decode", "00".repeat(64)).expect(2, "WQE opcode 0");
    wqe("decode --soc a3", hex).expect(2, "only a5");
}

#[test]
fn a_bad_argument_is_refused_by_name() {
    for (kind, name, value, message) in [
        ("ub_write", "tpn", json!(1 << 24), "tpn 0x1000000 does not fit in 24 bits"),
        ("ub_write", "token_id", json!(1 << 20), "token_id 0x100000 does not fit in 20 bits"),
        ("ub_write", "len", json!(0), "len must not be 0"),
        ("ub_write", "order", json!(3), "order 3"),
        ("ub_write", "cqe", json!(2), "cqe 2"),
        ("ub_write", "eid", json!("00"), "`eid` must be 16 bytes"),
        ("ub_write", "pi", json!(65536), "pi 65536"),
        ("ub_write", "depth", json!(0), "depth 0"),
        ("ub_write", "notify_addr", json!(0), "no argument `notify_addr`"),
        ("ub_write_reduce", "dtype", json!("i64"), "UB has no op"),
        ("ub_write_reduce", "op", json!("prod"), "UB has no op"),
        ("ub_write_reduce", "dtype", json!("f32"), "whole, aligned elements"),
        ("ub_write_inline", "data", json!("00".repeat(17)), "1 to 16 bytes"),
        ("ub_transfer", "max_len", json!(0), "must not be 0"),
        ("ub_transfer", "len", json!(1_u64 << 60), "over the limit"),
        ("ub_transfer", "verb", json!("send"), "no verb"),
    ] {
        let mut vector = first(kind);
        vector["args"][name] = value;
        wqe("encode", vector.to_string()).expect(2, message);
    }
}
