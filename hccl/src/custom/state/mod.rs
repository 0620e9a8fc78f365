//! What a communicator keeps for its custom operators.
//!
//! `channel`, `context` and `links` each define one kind of resource. `resources` is above them: it
//! holds a communicator's resources and looks them up by handle.

pub mod channel;
pub mod context;
pub mod links;
pub mod resources;
