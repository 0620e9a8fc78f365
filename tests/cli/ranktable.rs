//! `aicpu ranktable check`, and the `RankTable` behind it.

use aicpu::{Error, RankTable};
use serde_json::{Value, json};

use crate::cases::fuzz;
use crate::json::{damage_bytes, damage_value};
use crate::{RunResult, aicpu, aicpu_in};

/// A table of version 1.0 or 1.2 in which each server has devices 4 and 5. In 1.2, each super-pod
/// has two servers.
fn server_table(version: &str, servers: u32) -> Value {
    let device = |rank: u32| {
        json!({"rank_id": rank.to_string(), "device_id": (4 + rank % 2).to_string(),
            "device_ip": format!("127.1.{}.{}", rank / 256, rank % 256),
            "super_device_id": (rank % 4).to_string()})
    };
    let server =
        |s| json!({"server_id": format!("s{s}"), "device": [device(2 * s), device(2 * s + 1)]});
    let mut table = json!({"version": version, "status": "completed",
        "server_count": servers.to_string(),
        "server_list": Value::from_iter((0..servers).map(server))});
    if version == "1.2" {
        table["super_pod_list"] = Value::from_iter((0..servers / 2).map(|pod| {
            let members = [2 * pod, 2 * pod + 1].map(|s| json!({"server_id": format!("s{s}")}));
            json!({"super_pod_id": pod.to_string(), "server_list": members})
        }));
    }
    table
}

/// A table with the same placement as [`server_table`], in any version.
fn table(version: &str, servers: u32) -> Value {
    if version != "2.0" {
        return server_table(version, servers);
    }
    let rank = |rank: u32| {
        json!({"rank_id": rank, "local_id": rank % 2, "device_id": 4 + rank % 2, "level_list": [
            {"net_layer": 0, "net_instance_id": format!("s{}", rank / 2), "net_type": "TOPO_FILE_DESC",
                "rank_addr_list": [{"addr_type": "EID", "addr": format!("{rank:032x}"), "ports": ["0/0", "0/1"]}]},
            {"net_layer": 1, "net_instance_id": "all", "net_type": "CLOS",
                "rank_addr_list": [{"addr_type": "IPV6", "addr": "::1", "ports": ["0/0"]}]}]})
    };
    json!({"version": version, "rank_count": 2 * servers,
        "rank_list": Value::from_iter((0..2 * servers).map(rank))})
}

const VERSIONS: [&str; 3] = ["1.0", "1.2", "2.0"];

fn parse(table: &Value) -> aicpu::Result<RankTable> {
    RankTable::parse(table.to_string().as_bytes())
}

fn check(bytes: impl AsRef<[u8]>, flags: &str) -> RunResult {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.json"), bytes).unwrap();
    aicpu_in(folder.path(), &format!("ranktable check t.json {flags}"), &[], b"")
}

fn fault_paths(table: &Value) -> Vec<String> {
    match parse(table) {
        Ok(_) => Vec::new(),
        Err(Error::RankTable { faults, .. }) => {
            faults.into_iter().map(|fault| fault.path).collect()
        }
        Err(error) => panic!("{error}"),
    }
}

fn at<'a>(table: &'a mut Value, path: &str) -> &'a mut Value {
    path.split(['$', '.', '[', ']']).filter(|step| !step.is_empty()).fold(table, |value, step| {
        match step.parse::<usize>() {
            Ok(index) => &mut value[index],
            Err(_) => &mut value[step],
        }
    })
}

#[test]
fn every_version_places_ranks_in_any_order_of_entries() {
    for version in VERSIONS {
        let mut table = table(version, 4);
        let forward = parse(&table).unwrap();
        let list = if version == "2.0" { "rank_list" } else { "server_list" };
        table[list].as_array_mut().unwrap().reverse();
        assert_eq!(parse(&table).unwrap(), forward);
        assert_eq!(forward.ranks(), 8);
        for rank in 0..8 {
            assert_eq!(forward.server(rank), Some(rank / 2));
            assert_eq!(forward.device_id(rank), Some(4 + rank % 2));
        }
        assert_eq!((forward.server(8), forward.device_id(8)), (None, None));
    }
}

#[test]
fn the_largest_table_is_read() {
    let table = parse(&table("1.2", 32768)).unwrap();
    assert_eq!((table.ranks(), table.server(65535)), (65536, Some(32767)));
}

#[test]
fn common_encodings_and_spellings_are_accepted() {
    let text = format!("{:#}", table("1.0", 2));
    let marked = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    for bytes in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into_bytes(),
        text.replace("\"1.0\"", "1.0").replace("\"2\"", "2").into_bytes(),
        text.replace("\"5\"", "5.0").into_bytes(),
        text.replace("\"device\"", "\"host_ip\": \"\", \"x\": [{}], \"device\"").into_bytes(),
    ] {
        assert_eq!(check(bytes, "").expect(0, "").stdout, "4 ranks on 2 servers\n");
    }
    assert_eq!(
        check(text, "--json").json(),
        json!({"format": 1, "ok": true, "ranks": 4, "errors": []})
    );
}

#[test]
fn one_wrong_value_is_one_fault_at_its_path() {
    let device = |key| format!("$.server_list[2].device[1].{key}");
    let level = |key| format!("$.rank_list[1].level_list[0].{key}");
    for (version, path, value) in [
        ("1.0", "$".into(), json!([])),
        ("1.0", "$.version".into(), json!("2.0")),
        ("1.0", "$.version".into(), json!("1.1")),
        ("1.0", "$.status".into(), json!("initializing")),
        ("1.0", "$.server_count".into(), json!("3")),
        ("1.0", "$.server_list[1].device".into(), json!([])),
        ("1.0", "$.server_list[1].device[0]".into(), json!(7)),
        ("1.0", "$.server_list[1].host_ip".into(), json!("node")),
        ("1.0", device("rank_id"), json!("0")),
        ("1.0", device("rank_id"), json!("8")),
        ("1.0", device("rank_id"), json!(-1)),
        ("1.0", device("rank_id"), json!(5.5)),
        ("1.0", device("rank_id"), json!({"n": "5"})),
        ("1.0", device("device_id"), json!("4")),
        ("1.0", device("device_ip"), json!("")),
        ("1.0", device("device_ip"), json!("127.1.0.0")),
        ("1.0", device("device_ip"), json!("::1")),
        ("1.0", device("device_port"), json!(65536)),
        ("1.2", device("device_ip"), json!(null)),
        ("1.2", device("super_device_id"), json!("0")),
        ("1.2", device("backup_device_ip"), json!("1.2.3")),
        ("1.2", "$.server_list".into(), json!({})),
        ("1.2", "$.server_list[1]".into(), json!(null)),
        ("1.2", "$.server_list[1].server_id".into(), json!("s0")),
        ("1.2", "$.server_list[1].server_id".into(), json!("x".repeat(65))),
        ("1.2", "$.super_pod_list[1].super_pod_id".into(), json!("0")),
        ("1.2", "$.super_pod_list[1].server_list[0].server_id".into(), json!("s0")),
        ("1.2", "$.super_pod_list[1].server_list[0].server_id".into(), json!("s9")),
        ("2.0", "$.version".into(), json!("3.0")),
        ("2.0", "$.rank_count".into(), json!(9)),
        ("2.0", "$.rank_list[1].local_id".into(), json!(0)),
        ("2.0", "$.rank_list[1].device_id".into(), json!(65)),
        ("2.0", "$.rank_list[1].level_list[1].net_layer".into(), json!(0)),
        ("2.0", "$.rank_list[0].level_list[1].rank_addr_list".into(), json!([])),
        ("2.0", level("net_layer"), json!(1)),
        ("2.0", level("net_type"), json!("CLOS")),
        ("2.0", level("net_instance_id"), json!("")),
        ("2.0", level("rank_addr_list[0].addr_type"), json!("MAC")),
        ("2.0", level("rank_addr_list[0].addr"), json!("127.0.0.1")),
        ("2.0", level("rank_addr_list[0].ports[1]"), json!("0/0")),
    ] {
        let mut table = table(version, 4);
        *at(&mut table, &path) = value.clone();
        assert_eq!(fault_paths(&table), [path], "{version}: {value}");
    }
}

#[test]
fn ranks_are_consecutive_in_a_server_and_servers_in_a_pod() {
    let mut mixed = table("1.0", 2);
    *at(&mut mixed, "$.server_list[0].device[1].rank_id") = json!(2);
    *at(&mut mixed, "$.server_list[1].device[0].rank_id") = json!(1);
    assert_eq!(fault_paths(&mixed), ["$.server_list[0].device[1].rank_id"]);

    let mut apart = table("1.2", 4);
    apart["server_list"].as_array_mut().unwrap().swap(1, 2);
    assert_eq!(fault_paths(&apart), ["$.server_list[2]"]);

    let mut left_out = table("1.2", 4);
    at(&mut left_out, "$.super_pod_list[1].server_list").as_array_mut().unwrap().pop();
    assert_eq!(fault_paths(&left_out), ["$.server_list[3]"]);
}

#[test]
fn all_faults_are_reported_in_one_pass() {
    let text = r#"{"version": "1.0", "a.b": {"k": 1, "k": 1}, "server_list": [{"server_id": "s",
        "device": [{"rank_id": 0, "rank_id": 9, "device_id": 0}, {"rank_id": 1, "device_id": "x"}]}]}"#;
    let paths = [
        r#"$["a.b"].k"#,
        "$.server_list[0].device[0].rank_id",
        "$.status",
        "$.server_list[0].device[1].device_id",
    ];
    let object = check(text, "--json").expect(1, "4 faults").json();
    let errors = object["errors"].as_array().unwrap();
    assert_eq!(Vec::from_iter(errors.iter().map(|error| error["path"].as_str().unwrap())), paths);
    let printed = RankTable::parse(text.as_bytes()).unwrap_err().to_string();
    let lines = check(text, "").expect(1, "").stdout;
    assert!(lines.lines().eq(printed.lines().skip(1).map(str::trim)), "{lines}{printed}");
    assert!(lines.contains("rank_id: this key occurs 2 times"), "{lines}");
}

#[test]
fn syntax_errors_have_a_line_and_a_column() {
    for (bytes, place) in [
        (&b"{\r\n  \"a\": 1,\r\n}"[..], "line 3 column 1"),
        (b"{\n\"\xb7\": 1}", "not UTF-8 at line 2 column 2"),
        (b"{} {}", "line 1 column 4"),
        (&[b'['; 9999], "line 1 column"),
    ] {
        let lines = check(bytes, "").expect(1, "1 fault").stdout;
        assert!(lines.contains(place), "{lines}");
    }
}

#[test]
fn unreadable_and_oversized_files_are_refused() {
    aicpu("ranktable check /no/such/table --json").expect(2, "cannot read /no/such/table").json();
    aicpu("ranktable check /dev/zero").expect(2, "limit of 256 MiB");
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len((256 << 20) + 1).unwrap();
    aicpu(&format!("ranktable check {}", sparse.path().display())).expect(2, "limit of 256 MiB");
}

/// Reads each rank with its device and its server's name, without checking anything.
fn read_unchecked(table: &Value) -> Option<Vec<(u32, u32, &Value)>> {
    let number = |value: &Value| {
        value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).map(|number| number as u32)
    };
    let entries = match table["rank_list"].as_array() {
        Some(ranks) => Vec::from_iter(
            ranks.iter().map(|rank| (rank, &rank["level_list"][0]["net_instance_id"])),
        ),
        None => Vec::from_iter(table["server_list"].as_array()?.iter().flat_map(|server| {
            let devices = server["device"].as_array().into_iter().flatten();
            devices.map(|device| (device, &server["server_id"]))
        })),
    };
    let place = |(entry, server): (&Value, _)| {
        Some((number(&entry["rank_id"])?, number(&entry["device_id"])?, server))
    };
    entries.into_iter().map(place).collect()
}

#[test]
fn fuzz_rank_tables() {
    let tables = [2, 4].map(|servers| VERSIONS.map(|version| table(version, servers))).concat();
    fuzz((3000, 1), &[("accepted", 5), ("one fault", 20), ("several faults", 10)], |random| {
        let mut table = random.choice(&tables).unwrap().clone();
        (0..random.u8(1..4)).for_each(|_| damage_value(&mut table, random));
        let (text, wide) = (table.to_string(), random.u8(..8) == 0);
        let mut bytes = match wide {
            true => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            false => text.into_bytes(),
        };
        if random.u8(..5) == 0 {
            damage_bytes(&mut bytes, random);
            table = serde_json::from_slice(&bytes).unwrap_or_default();
        }
        let read = match RankTable::parse(&bytes) {
            Ok(read) => read,
            Err(Error::RankTable { faults, .. }) => {
                assert!(
                    !faults.is_empty() && faults.iter().all(|fault| fault.path.starts_with('$'))
                );
                return if faults.len() == 1 { "one fault" } else { "several faults" };
            }
            Err(error) => panic!("{error}: {table}"),
        };
        if table.is_null() {
            return "accepted, though serde_json cannot read it";
        }
        let mut places = read_unchecked(&table).unwrap_or_else(|| panic!("{table}"));
        places.sort_by_key(|place| place.0);
        assert!(places.iter().map(|place| place.0).eq(0..read.ranks()), "{table}");
        // A name may be written as a number.
        let name =
            |server: &Value| server.as_str().map_or_else(|| server.to_string(), String::from);
        for &(rank, device, server) in &places {
            let first = places.iter().find(|other| name(other.2) == name(server)).unwrap();
            let lowest = (0..read.ranks()).find(|&other| read.server(other) == read.server(rank));
            assert_eq!((read.device_id(rank), lowest), (Some(device), Some(first.0)), "{table}");
        }
        "accepted"
    });
}

#[test]
fn a_version_must_suit_the_chip_if_one_is_named() {
    for version in VERSIONS {
        for (soc, needed) in [("A2", "1.0 or 1.2"), ("A3", "1.0 or 1.2"), ("A5", "2.0")] {
            let ran = check(table(version, 2).to_string(), &format!("--soc {soc}"));
            if needed.contains(version) {
                assert_eq!(ran.expect(0, "").stdout, "4 ranks on 2 servers\n");
            } else {
                let fault = format!("has version {version}, but {soc} needs version {needed}");
                assert_eq!(
                    ran.expect(1, "1 fault").stdout,
                    format!("$.version: the table {fault}\n")
                );
            }
        }
    }
    let mut unfinished = table("1.0", 2);
    unfinished["status"] = "initializing".into();
    check(unfinished.to_string(), "--soc a5").expect(1, "2 faults");
}

#[test]
fn a_table_of_another_form_is_named_with_or_without_a_version() {
    let serving = "a serving framework's table, which HCCL does not read";
    for (key, form) in [
        ("group_list", "the older group_list form"),
        ("server_group_list", serving),
        ("prefill_device_list", serving),
        ("decode_device_list", serving),
    ] {
        for version in [Value::Null, "1.0".into(), "1.2".into()] {
            let other = json!({"version": version, "status": "completed", key: [{}]});
            let fault = check(other.to_string(), "").expect(1, "1 fault").stdout;
            assert!(fault.starts_with(&format!("$.{key}: this is {form}")), "{fault}");
        }
        // HCCL ignores such a list beside its own.
        let mut both = table("1.0", 2);
        both[key] = json!([{}]);
        assert_eq!(parse(&both).unwrap().ranks(), 4);
    }
}
