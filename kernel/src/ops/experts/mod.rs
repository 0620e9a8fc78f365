//! Dispatch and combine, the two exchanges of a mixture-of-experts layer.
//!
//! The rows that one rank's tokens have for another rank's experts form a **stream**, in the order
//! of expert, token and place in the routing. The two ranks first exchange where each expert's rows
//! end in it. Dispatch then copies each row to its place in a slot of the sender's staging buffer,
//! and the receiver reads one run of rows for each expert. Combine makes the same moves backwards.
//! A stream that is longer than its slot takes several rounds.
//!
//! `routing` reads the routing, `streams` knows where each run lies, and `exchange` queues the tasks.

mod exchange;
mod routing;
mod streams;

pub use exchange::experts_entry;
