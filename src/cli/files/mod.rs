//! File handling that several commands share.
//!
//! `read` reads with a size limit, `output` replaces one file only once a run has succeeded, and
//! `changes` edits several files as one transaction.

mod changes;
mod output;
mod read;

pub use changes::Changes;
pub use output::{Output, Written, same_file};
pub use read::read_at_most;
