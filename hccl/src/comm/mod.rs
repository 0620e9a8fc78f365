//! The calls that manage communicators.
//!
//! From lowest to highest: `config` reads the settings, `init` creates and destroys communicators,
//! and `status` queries, suspends and resumes them.

mod config;
mod init;
mod status;
