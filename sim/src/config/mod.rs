//! The description of a machine.
//!
//! From lowest to highest:
//! - `topology`: its servers, and the ids of their devices.
//! - `settings`: [`Config`], which adds the chip, the links and how the machine runs.

mod settings;
mod topology;

pub use settings::{Config, Schedule};
pub use topology::Topology;
