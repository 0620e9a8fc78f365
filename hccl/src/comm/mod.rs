//! The calls that manage communicators.
//!
//! From lowest to highest: `variables` checks the environment, `config` reads the settings, `init`
//! creates and destroys communicators, and `status` queries, suspends and resumes them.

mod config;
mod init;
mod status;
mod variables;
