//! Hybrid: as two levels, but the bandwidth that those leave idle between servers carries a share
//! of the bytes directly.

use super::definition::Definition;
use super::grid;
use super::group::Route;

pub const DEFINITION: Definition = Definition {
    schedules: grid::ROUTED,
    offloaded: &[],
    routes: &[Route::MeshHeavy, Route::Direct],
    keeps_rank_order: false,
};
