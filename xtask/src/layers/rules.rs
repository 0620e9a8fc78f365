//! The two rules: which of our crates may use which, and no import cycle inside any folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::imports;

/// The crates of ours that each published crate may depend on, without the `aicpu-` prefix.
/// Dependencies of tests and build scripts are not restricted.
const MAY_USE: &[(&str, &[&str])] = &[
    ("shared", &[]),
    ("linker", &[]),
    ("embed", &["linker"]),
    ("kernel", &["shared"]),
    ("runtime", &["shared"]),
    ("host", &["shared", "runtime"]),
    ("sim", &["shared", "runtime"]),
    ("export", &["host"]),
    ("hccl", &["shared", "runtime", "host", "export"]),
    ("capi", &["shared", "kernel", "runtime", "host", "sim", "hccl"]),
    (
        "aicpu",
        &[
            "shared", "linker", "embed", "kernel", "runtime", "host", "sim", "export", "hccl",
            "capi",
        ],
    ),
];

/// Modules that may be part of a cycle, named as the report names them. `docs/architecture.md`
/// must give the reason for each.
const ALLOWED_IN_CYCLES: &[&str] = &[];
const _: () = assert!(ALLOWED_IN_CYCLES.len() <= 4);

/// Checks the workspace in the folder `root`, and prints whatever breaks a rule.
pub fn check(root: &Path) -> Result<()> {
    let arguments = ["metadata", "--no-deps", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(root).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout)?;
    let prefix = format!("{}/", text(&metadata["workspace_root"]));

    let (mut problems, mut found) = (Vec::new(), Vec::new());
    for package in list(&metadata["packages"]) {
        problems.extend(forbidden_dependencies(package));
        let roots = list(&package["targets"]).map(|target| text(&target["src_path"]));
        for root in roots.filter(|root| root.replace(&prefix, "/").contains("/src/")) {
            found.extend(cycles(Path::new(root), &prefix)?);
        }
    }
    problems.extend(judge(&found, ALLOWED_IN_CYCLES));
    let modules: usize = found.iter().map(|cycle| cycle.modules.len()).sum();
    problems.iter().for_each(|problem| println!("{problem}\n"));
    println!("{modules} modules are in import cycles");
    ensure!(problems.is_empty(), "the layers are broken in {} places", problems.len());
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Compares a package from `cargo metadata` with [`MAY_USE`].
pub(super) fn forbidden_dependencies(package: &Value) -> Vec<String> {
    let short = |package| text(package).trim_start_matches("aicpu-");
    let name = text(&package["name"]);
    let Some((_, allowed)) = MAY_USE.iter().find(|(user, _)| *user == short(&package["name"]))
    else {
        let published = package["publish"].is_null();
        return Vec::from_iter(published.then(|| format!("{name} is missing from MAY_USE")));
    };
    list(&package["dependencies"])
        .filter(|used| used["kind"].is_null() && used["path"].is_string())
        .filter(|used| !allowed.contains(&short(&used["name"])))
        .map(|used| format!("{name} may not depend on {}", text(&used["name"])))
        .collect()
}

/// Children of one folder that all reach each other through imports.
pub(super) struct Cycle {
    pub modules: Vec<String>,
    /// The first import from each of them to each other one.
    pub imports: Vec<String>,
}

/// Finds the cycles in every folder of the crate at `root`. Names leave out `prefix`.
pub(super) fn cycles(root: &Path, prefix: &str) -> Result<Vec<Cycle>> {
    // An import joins two children of the deepest folder that holds both of its ends. The items of
    // the folder's own file count as one more child.
    let mut edges = BTreeMap::new();
    for import in imports::of_crate(root)? {
        let depth = import.from.iter().zip(&import.to).take_while(|(a, b)| a == b).count();
        let folder = root.with_file_name(import.from[..depth].join("/"));
        let child = |module: &[String]| {
            folder
                .join(module.get(depth).map_or("(own items)", |name| name))
                .display()
                .to_string()
                .replace(prefix, "")
        };
        edges
            .entry((child(&import.from), child(&import.to)))
            .or_insert(import.place.replace(prefix, ""));
    }

    let mut reaches: BTreeSet<_> = edges.keys().map(|(from, to)| (from, to)).collect();
    let nodes: BTreeSet<_> = reaches.iter().map(|edge| edge.0).collect();
    for &via in &nodes {
        let sources = reaches.iter().filter(|edge| edge.1 == via);
        let onward =
            |from| reaches.iter().filter(|edge| edge.0 == via).map(move |edge| (from, edge.1));
        reaches.extend(sources.flat_map(|edge| onward(edge.0)).collect::<Vec<_>>());
    }
    let mutual = |a, b| reaches.contains(&(a, b)) && reaches.contains(&(b, a));
    let groups: BTreeSet<Vec<String>> = nodes
        .iter()
        .map(|&a| nodes.iter().filter(|&&b| mutual(a, b)).map(|&b| b.clone()).collect())
        .collect();

    let cycles = groups.into_iter().filter(|group| !group.is_empty()).map(|modules| {
        let inside =
            edges.iter().filter(|((from, to), _)| modules.contains(from) && modules.contains(to));
        let imports = inside.map(|((_, to), place)| format!("{place}  (in {to})")).collect();
        Cycle { modules, imports }
    });
    Ok(cycles.collect())
}

/// Describes each cycle that `allowed` does not cover, and each entry of `allowed` that is stale.
pub(super) fn judge(cycles: &[Cycle], allowed: &[&str]) -> Vec<String> {
    let new =
        cycles.iter().filter(|cycle| cycle.modules.iter().any(|name| !allowed.contains(&&**name)));
    let gone = allowed.iter().filter(|name| {
        !cycles.iter().flat_map(|cycle| &cycle.modules).any(|module| module == *name)
    });
    new.map(|cycle| {
        format!("cycle: {}\n  {}", cycle.modules.join(", "), cycle.imports.join("\n  "))
    })
    .chain(gone.map(|name| format!("{name} is in no cycle: take it out of ALLOWED_IN_CYCLES")))
    .collect()
}
