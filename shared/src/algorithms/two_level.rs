//! Two levels: each byte crosses between two teams only once.
//!
//! A rank needs channels only to its team and its counterparts, which is all that the two boards of
//! 16 A2s allow.

use super::definition::Definition;
use super::grid;
use super::group::Route;
use crate::Collective;

pub const DEFINITION: Definition = Definition {
    schedules: &[
        (Collective::AllReduce, grid::all_reduce),
        (Collective::Reduce, grid::reduce),
        (Collective::ReduceScatter, grid::reduce_scatter),
        (Collective::AllGather, grid::all_gather),
        (Collective::Broadcast, grid::broadcast),
        (Collective::Scatter, grid::scatter),
        (Collective::AllToAll, grid::all_to_all),
        (Collective::Barrier, grid::barrier),
    ],
    offloaded: &[],
    routes: &[Route::MeshHeavy],
    keeps_rank_order: false,
};
