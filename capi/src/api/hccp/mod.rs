//! The functions of HCCP's `libra.so`, and those of the runtime that only UB needs.
//!
//! They support one use: jetties that an AICPU kernel fills, and whose doorbells are entries of a
//! stream. They refuse arguments that would not give such a jetty on a device, even where the real
//! library would accept them for another use.
//!
//! From lowest to highest: `arguments` reads pointers and keys, `service` starts HCCP and opens
//! ports, `paths` finds the transport paths between ports, `jetties` creates and imports jetties,
//! and `segments` registers and imports memory.

mod arguments;
mod jetties;
mod paths;
mod segments;
mod service;
