//! The UB hardware of an A5.
//!
//! From lowest to highest:
//! - `ports`: each device's ports, and which of them are joined.
//! - `objects`: the jetties, connections, tokens and segments that processes have set up.
//! - `order`: which of a doorbell's WQEs may pass each other.

mod objects;
mod order;
mod ports;

pub use objects::{Connection, FIRST_JETTY_ID, Jetty, Kind, Segment, Ub, UbKey};
pub use order::{Posted, Work};
pub use ports::{PORTS, Port};
