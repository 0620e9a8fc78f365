use serde_json::json;

use super::rules::{self, Cycle};

/// Writes a crate made of `files`, and finds its cycles.
fn cycles(files: &[(&str, &str)]) -> Vec<Cycle> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    rules::cycles(&folder.path().join("lib.rs"), &format!("{}/", folder.path().display())).unwrap()
}

fn modules_in_cycles(files: &[(&str, &str)]) -> Vec<String> {
    cycles(files).iter().map(|cycle| cycle.modules.join(" ")).collect()
}

const THREE_IN_A_CYCLE: &[(&str, &str)] = &[
    ("lib.rs", "mod a; mod b; mod c; mod user;"),
    ("a.rs", "use crate::{b::{self, B as Other}};\npub struct A;"),
    ("b.rs", "pub struct B;\nfn f() { super::c::g() }"),
    ("c.rs", "pub fn g() {}\n\nmacro_rules! m { () => { $crate::a::A } }"),
    ("user.rs", "use crate::a::A;"),
];

#[test]
fn a_cycle_at_the_top_is_reported_with_its_imports() {
    let report = "cycle: a, b, c
  a.rs:1: crate::b::B  (in b)
  b.rs:2: super::c::g  (in c)
  c.rs:3: crate::a::A  (in a)";
    assert_eq!(rules::judge(&cycles(THREE_IN_A_CYCLE), &[]), [report]);
}

#[test]
fn a_cycle_inside_a_folder_is_found() {
    let files = [
        ("lib.rs", "mod outer;"),
        ("outer/mod.rs", "mod a; mod b;"),
        ("outer/a.rs", "use super::b::deep::B; pub struct A;"),
        ("outer/b.rs", "pub mod deep;"),
        ("outer/b/deep.rs", "use crate::outer::a; pub struct B(a::A);"),
    ];
    assert_eq!(modules_in_cycles(&files), ["outer/a outer/b"]);
}

#[test]
fn a_re_exported_name_counts_as_its_home_module() {
    let files = [
        ("lib.rs", "mod a; mod b; pub use a::a; pub use self::b::*;"),
        ("a.rs", "use crate::B; pub fn a() {}"),
        ("b.rs", "use super::*; pub struct B; fn f() { a() }"),
    ];
    assert_eq!(modules_in_cycles(&files), ["a b"]);
}

#[test]
fn the_items_of_a_folders_own_file_are_one_more_child() {
    let files = [
        ("lib.rs", "mod a; pub use a::A; pub struct Top(A);"),
        ("a.rs", "pub struct A(Box<crate::Top>);"),
    ];
    assert_eq!(modules_in_cycles(&files), ["(own items) a"]);
}

#[test]
fn a_macro_counts_as_an_item_of_the_module_that_defines_it() {
    let files = [
        ("lib.rs", "#[macro_use] mod a; mod b; struct Top(b::B);"),
        ("a.rs", "#[macro_export] macro_rules! m { () => { $crate::b::B } }"),
        ("b.rs", "pub struct B; fn f() { m!(); crate::m!() }"),
    ];
    assert_eq!(modules_in_cycles(&files), ["a b"]);
}

#[test]
fn a_name_that_cfg_imports_from_two_places_counts_for_both() {
    let user =
        "#[cfg(x)] pub use crate::a::X; #[cfg(not(x))] pub use crate::b::X; pub struct U(X);";
    let files = [
        ("lib.rs", "mod a; mod b; mod user;"),
        ("a.rs", "pub struct X;"),
        ("b.rs", "pub struct X(crate::user::U);"),
        ("user.rs", user),
    ];
    assert_eq!(modules_in_cycles(&files), ["b user"]);
}

#[test]
fn tests_comments_and_re_exports_are_not_uses() {
    let low = "/// See [`crate::High`].
        pub struct Low(crate::Top); // crate::High
        #[cfg(test)] mod tests { use crate::High; }";
    let files = [
        ("lib.rs", "mod high; mod low; pub use high::High; pub(crate) use low::Low; struct Top;"),
        ("high.rs", "pub struct High(crate::Low);"),
        ("low.rs", low),
    ];
    assert!(cycles(&files).is_empty());
}

#[test]
fn the_list_of_allowed_modules_must_match_the_cycles() {
    let found = cycles(THREE_IN_A_CYCLE);
    assert!(rules::judge(&found, &["a", "b", "c"]).is_empty());
    assert_eq!(rules::judge(&found, &["a", "b"]).len(), 1);
    let stale = rules::judge(&found, &["a", "b", "c", "user"]);
    assert_eq!(stale, ["user is in no cycle: take it out of ALLOWED_IN_CYCLES"]);
}

#[test]
fn a_crate_may_depend_only_on_those_listed_for_it() {
    let problems = |name: &str, used: &str, kind: Option<&str>| {
        let dependency = json!({"name": used, "kind": kind, "path": "somewhere"});
        rules::forbidden_dependencies(&json!({"name": name, "dependencies": [dependency]}))
    };
    let refusal = "aicpu-sim may not depend on aicpu-host";
    assert_eq!(problems("aicpu-sim", "aicpu-host", None), [refusal]);
    assert!(problems("aicpu-sim", "aicpu-host", Some("dev")).is_empty());
    assert!(problems("aicpu-sim", "aicpu-runtime", None).is_empty());
    assert_eq!(problems("aicpu-hccl", "aicpu-sim", None).len(), 1);
    assert_eq!(problems("aicpu-hccl", "aicpu-capi", None).len(), 1);
    assert_eq!(problems("aicpu-new", "aicpu-shared", None), ["aicpu-new is missing from MAY_USE"]);
}
