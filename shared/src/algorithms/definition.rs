//! What an algorithm declares about itself.

use super::group::Route;
use super::piece::Schedule;
use super::pipeline::Method;
use crate::Collective;

/// An algorithm. Whatever is not declared here is derived by running its schedules.
pub struct Definition {
    /// The collectives that it implements.
    pub schedules: &'static [(Collective, Schedule)],
    /// The schedules for offload mode, which read peers' inputs instead of staging them.
    pub offloaded: &'static [(Collective, Schedule)],
    /// The one or two routes that share the bytes.
    pub routes: &'static [Route],
    /// Whether its reductions can keep rank order, so that strict mode may choose it.
    pub keeps_rank_order: bool,
}

impl Definition {
    /// Its way to carry out `collective`, if it has one with or without `offload`.
    pub fn method(&self, collective: Collective, offload: bool) -> Option<Method> {
        let schedules = if offload { self.offloaded } else { self.schedules };
        let &(_, schedule) = schedules.iter().find(|(listed, _)| *listed == collective)?;
        Some(Method { schedule, routes: self.routes })
    }
}
