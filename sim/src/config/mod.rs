//! The description of a machine.
//!
//! From lowest to highest:
//! - `topology`: its servers, and the ids of their devices.
//! - `preset`: named changes to the model's figures.
//! - `settings`: [`Config`], which adds the chip, the links and how the machine runs.

mod preset;
mod settings;
mod topology;

pub use preset::Preset;
pub use settings::{Config, Schedule};
pub use topology::Topology;
