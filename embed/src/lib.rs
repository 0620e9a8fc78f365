//! Embeds the C libraries in the `aicpu` command. This crate has no stable API.
//!
//! Cargo builds `libaicpu_capi.so` as a dependency of the command, but stable cargo tells nobody
//! its path. It does pass the `.rlib` of the same name to rustc, and a procedural macro runs inside
//! rustc and can read its arguments. That saves compiling the library a second time.

use std::path::PathBuf;
use std::{env, fs};

use aicpu_linker::tooling::{REAL_LIBRARY, forwarders};
use proc_macro::{Literal, TokenStream};

/// Expands to a `&[(&str, &[u8])]` of paths in a sysroot and their contents: the real library
/// first, and then its forwarders. The list is empty under `cargo check`, which builds no library.
#[doc(hidden)]
#[proc_macro]
pub fn c_libraries(_: TokenStream) -> TokenStream {
    let mut list = String::new();
    if let Some(real) = find_real_library() {
        list += &format!("(\"lib64/{REAL_LIBRARY}\", include_bytes!({real:?})),");
        for (name, bytes) in forwarders(&real).expect("the forwarders cannot be built") {
            list += &format!("(\"lib64/{name}\", {}),", Literal::byte_string(&bytes));
        }
    }
    format!("&[{list}]").parse().expect("the list is valid Rust")
}

fn find_real_library() -> Option<PathBuf> {
    // Cargo moves a very long command line into a file, and passes `@FILE`.
    let expand = |word: String| word.strip_prefix('@').map_or(Ok(word.clone()), fs::read_to_string);
    let arguments = Vec::from_iter(env::args().flat_map(expand)).join("\n");
    let rlib = arguments.lines().find_map(|a| a.strip_prefix("aicpu_capi=")?.strip_suffix(".rlib"));
    std::path::absolute(format!("{}.so", rlib?)).ok()
}
