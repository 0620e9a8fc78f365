//! Tells which version a table has, or that it has a form which we do not read.

use aicpu_runtime::Soc;

use super::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1_0,
    V1_2,
    V2_0,
}

impl Version {
    /// If HCCL does not read this version on `soc`, says so in words that follow "the table".
    pub fn mismatch(self, soc: Soc) -> Option<String> {
        let (found, needed) = match (self, soc == Soc::A5) {
            (Self::V1_0, true) => ("1.0", "2.0"),
            (Self::V1_2, true) => ("1.2", "2.0"),
            (Self::V2_0, false) => ("2.0", "1.0 or 1.2"),
            _ => return None,
        };
        Some(format!("has version {found}, but {soc:?} needs version {needed}"))
    }
}

/// Reads the table's version. If that field is faulty, the lists that the table has tell its
/// version, so that the rest can still be checked.
pub fn read(top: &Node, soc: Option<Soc>) -> Option<Version> {
    let shape = [
        ("rank_list", Version::V2_0),
        ("super_pod_list", Version::V1_2),
        ("server_list", Version::V1_0),
    ];
    let shape = shape.into_iter().find(|(key, _)| top.has(key)).map(|(_, version)| version);
    if !top.has("rank_list") && !top.has("server_list") && report_other_form(top) {
        return None;
    }
    let Some(node) = top.required("version") else { return shape };
    let Some(text) = node.text() else { return shape };
    let (stated, list) = match text {
        // Tools that rewrite JSON turn the number 1.0 into 1.
        "1.0" | "1" => (Version::V1_0, "server_list"),
        "1.2" => (Version::V1_2, "server_list"),
        "2.0" | "2" => (Version::V2_0, "rank_list"),
        "1.1" => {
            node.fault("version 1.1, for mixed clusters, is not supported");
            return None;
        }
        _ => {
            node.expected("1.0, 1.2 or 2.0");
            return shape;
        }
    };
    if !top.has(list) && shape.is_some_and(|v| (v == Version::V2_0) != (stated == Version::V2_0)) {
        let other = "this table has another version's list";
        node.fault(format!("version {text} has a {list}, but {other}"));
        return shape;
    }
    if let Some(mismatch) = soc.and_then(|soc| stated.mismatch(soc)) {
        node.fault(format!("the table {mismatch}"));
    }
    Some(stated)
}

/// Reports a table that keeps its devices in lists which no version has, and returns whether it is
/// one.
fn report_other_form(top: &Node) -> bool {
    const SERVING: &str = "this is a serving framework's table, which HCCL does not read";
    let roles = ["prefill_device_list", "decode_device_list"];
    let (key, message) = if top.has("group_list") {
        let advice = "HCCL still reads it, but aicpu needs version 1.0, with a server_list";
        ("group_list", format!("this is the older group_list form, which has no version; {advice}"))
    } else if top.has("server_group_list") {
        let advice = "give each group's server_list a table of its own";
        ("server_group_list", format!("{SERVING}; {advice}"))
    } else if let Some(key) = roles.into_iter().find(|key| top.has(key)) {
        let lists = roles.join(" and ");
        (key, format!("{SERVING}; HCCL needs a server_list or rank_list in place of {lists}"))
    } else {
        return false;
    };
    top.required(key).inspect(|list| list.fault(message));
    true
}
