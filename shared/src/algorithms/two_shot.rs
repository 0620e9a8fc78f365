//! Two-shot: each rank first gets one share of the result, and then the others read it.

use super::definition::Definition;
use super::grid;
use super::group::Route;
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, grid::all_reduce),
        (Collective::Reduce, grid::reduce),
        (Collective::Broadcast, grid::broadcast),
    ],
    offloaded: &[],
    routes: &[Route::Direct],
    keeps_rank_order: true,
};
