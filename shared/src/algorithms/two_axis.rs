//! Two axes: as two levels, but a share of the bytes takes the levels in the other order. That
//! fills the network as well as the mesh, with no further channels.

use super::definition::Definition;
use super::grid;
use super::group::Route;

pub const DEFINITION: Definition = Definition {
    schedules: grid::ROUTED,
    offloaded: &[],
    routes: &[Route::MeshHeavy, Route::NetworkHeavy],
    keeps_rank_order: false,
};
