//! What a choice depends on. All ranks have the same values, so they choose alike.

use aicpu_shared::algorithms::Call;

use crate::{Algorithm, Collective, DataType, Figures, Layout};

/// What is fixed for a communicator.
pub struct Machine<'a> {
    pub layout: &'a Layout,
    pub figures: &'a Figures,
    /// Whether a device's links within its server share one PCIe port.
    pub mesh_is_pcie: bool,
    /// The size of the smallest staging buffer.
    pub staging_bytes: u64,
    /// Whether a channel may be a NIC's queue, which serves one thread at a time.
    pub has_nics: bool,
}

/// What varies from call to call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub collective: Collective,
    pub root: u32,
    /// See [`Call::bytes`].
    pub bytes: u64,
    pub data_type: DataType,
    /// Whether it is a reduction that the copy engine lacks.
    pub reduces_on_aicpu: bool,
    pub is_strict: bool,
    /// See [`Call::chain`]. The planner sets it.
    pub chain: u32,
    /// Whether the user has turned offload mode on.
    pub may_offload: bool,
    /// The algorithm that the user asked for.
    pub requested: Option<Algorithm>,
}

impl Shape {
    /// The call of `rank`. Listed blocks count as equal ones, each as long as the longest.
    pub fn call(&self, layout: &Layout, rank: u32) -> Call<'static> {
        let Self { collective, root, bytes, data_type, is_strict, chain, .. } = *self;
        let (ranks, team_size) = (layout.ranks(), layout.team);
        Call {
            collective,
            rank,
            ranks,
            team_size,
            root,
            bytes,
            stride: bytes,
            data_type,
            is_strict,
            chain,
            listed: None,
        }
    }
}
