//! `cargo xtask layers`: checks that imports point one way, between crates and in every folder.
//!
//! `imports` reads a crate's source, and `rules` judges it.

mod imports;
mod rules;
#[cfg(test)]
mod tests;

pub use rules::check;
