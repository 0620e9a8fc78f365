//! Checks the environment variables that HCCL reads when it creates a communicator.
//!
//! Most of them have no effect here. A value that HCCL refuses would still stop the same program on
//! a device, so it is reported.

use std::ops::RangeInclusive;
use std::sync::Once;

use aicpu_host::Soc;
use aicpu_host::runtime::tolerate;

use crate::ffi::Result;
use crate::platform::platform;

const EXPANSION_MODE: &str = "HCCL_OP_EXPANSION_MODE";
const CONNECT_TIMEOUT: &str = "HCCL_CONNECT_TIMEOUT";
const PORTS: &str = "auto, or ports and ranges that do not overlap, such as 60000,60050-60100";

/// A variable's name, its allowed values in words, and a test of a value.
type Rule = (&'static str, &'static str, fn(&str) -> bool);

const RULES: [Rule; 12] = [
    ("HCCL_IF_BASE_PORT", "1024 to 65520", |text| number(text, 1024..=65520).is_some()),
    ("HCCL_HOST_SOCKET_PORT_RANGE", PORTS, is_port_list),
    ("HCCL_NPU_SOCKET_PORT_RANGE", PORTS, is_port_list),
    ("HCCL_SOCKET_FAMILY", "AF_INET or AF_INET6", |text| matches!(text, "AF_INET" | "AF_INET6")),
    ("HCCL_WHITELIST_DISABLE", "0 or 1", is_flag),
    ("HCCL_ENTRY_LOG_ENABLE", "0 or 1", is_flag),
    ("HCCL_INTRA_PCIE_ENABLE", "0 or 1", is_flag),
    ("HCCL_INTRA_ROCE_ENABLE", "0 or 1", is_flag),
    ("HCCL_RDMA_TC", "a multiple of 4 below 256", |text| {
        number(text, 0..=255).is_some_and(|class| class % 4 == 0)
    }),
    ("HCCL_RDMA_SL", "0 to 7", |text| number(text, 0..=7).is_some()),
    ("HCCL_RDMA_RETRY_CNT", "1 to 7", |text| number(text, 1..=7).is_some()),
    ("HCCL_DFS_CONFIG", "a list such as inconsistent_check:first,task_exception:on", is_dfs_list),
];

/// Reports each variable whose value HCCL would refuse on this chip.
pub fn check(soc: Soc) -> Result {
    static NOTES: Once = Once::new();
    for (name, expected, is_valid) in RULES {
        check_one(name, expected, is_valid)?;
    }
    let modes: &[&str] = match soc {
        Soc::A5 => &["AI_CPU", "AICPU_TS", "AICPU_CacheDisable", "AIV", "CCU_MS", "CCU_SCHED"],
        _ => &["AI_CPU", "AICPU_CacheDisable", "AIV", "HOST", "HOST_TS"],
    };
    let expected = format!("one of {} on {soc:?}", modes.join(", "));
    let mode = check_one(EXPANSION_MODE, &expected, |text| modes.contains(&text))?;
    // A5 has a second syntax, with braces or `not(...)`, which is not checked.
    let is_valid = |text: &str| soc == Soc::A5 && text.contains(['{', '(']) || is_algorithms(text);
    let expected = "like \"level0:NA;level1:NHR\" or \"allreduce=level0:NA;level1:ring\"";
    check_one("HCCL_ALGO", expected, is_valid)?;

    NOTES.call_once(|| {
        let engine = mode.and_then(|mode| ["AIV", "CCU"].into_iter().find(|e| mode.starts_with(e)));
        engine.inspect(|engine| report_missing_engine(EXPANSION_MODE, engine));
        // Short limits are offered on purpose, for tests, so they pass even under the checker.
        if let Some(seconds) = value(CONNECT_TIMEOUT).and_then(|text| number(&text, 1..=119)) {
            let note = format!("{seconds} s works here, but HCCL on a device needs at least 120");
            (platform().report)(CONNECT_TIMEOUT, &note);
        }
    });
    Ok(())
}

/// Tells the user that `setting` asks for an engine other than the AICPU.
pub fn report_missing_engine(setting: &str, engine: &str) {
    let note = format!("there is no {engine} here, so operators run on the AICPU");
    (platform().report)(setting, &note);
}

/// A variable's value. It is not trimmed, because HCCL does not trim it.
fn value(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// Returns the variable's value if it is set and valid.
fn check_one(
    name: &str,
    expected: &str,
    is_valid: impl Fn(&str) -> bool,
) -> Result<Option<String>> {
    match value(name) {
        Some(text) if !is_valid(&text) => {
            tolerate(format!("{name} is {text:?}, but must be {expected}"))?;
            Ok(None)
        }
        valid => Ok(valid),
    }
}

fn number(text: &str, range: RangeInclusive<u32>) -> Option<u32> {
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|number| is_digits && range.contains(number))
}

fn is_flag(text: &str) -> bool {
    number(text, 0..=1).is_some()
}

fn is_port_list(text: &str) -> bool {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let first = number(first.trim(), 1..=65535)?;
        Some((first, number(last.trim(), first..=65535)?))
    };
    let Some(mut ranges) = text.split(',').map(range).collect::<Option<Vec<_>>>() else {
        return text == "auto";
    };
    ranges.sort_unstable();
    ranges.windows(2).all(|pair| pair[0].1 < pair[1].0)
}

fn is_dfs_list(text: &str) -> bool {
    let is_valid = |item: &str| match Vec::from_iter(item.split(':'))[..] {
        ["inconsistent_check", when] => matches!(when, "on" | "first" | "off"),
        ["task_exception" | "cluster_heartbeat" | "stuck_detection", switch] => {
            matches!(switch, "on" | "off")
        }
        [_, _] => true,
        _ => false,
    };
    text.replace(' ', "").to_lowercase().split_terminator(',').all(is_valid)
}

/// Whether `text` gives one list of levels for all operators, or one for each of several.
fn is_algorithms(text: &str) -> bool {
    const OPERATORS: &str = "allgather allreduce alltoall broadcast gather others receive reduce \
        reducescatter scatter send sendrecv";
    let is_for_operator = |item: &str| {
        let parts = item.split_once('=');
        parts.is_some_and(|(operator, levels)| is_among(OPERATORS, operator) && is_levels(levels))
    };
    let text = text.replace(' ', "");
    text.is_empty() || is_levels(&text) || text.split('/').all(is_for_operator)
}

/// Whether `text` is like `level0:NA;level1:NHR`, with each level at most once.
fn is_levels(text: &str) -> bool {
    const ALGORITHMS: &str =
        "AHC AHC_BROKE H-D_R NA NB NHR NHR_V1 fullmesh null pairwise pipeline ring";
    let mut unused = vec!["level0", "level1", "level2", "level3"];
    text.split(';').all(|item| {
        item.split_once(':').is_some_and(|(level, algorithm)| {
            unused.extract_if(.., |name| *name == level).count() == 1
                && is_among(ALGORITHMS, algorithm)
        })
    })
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}
