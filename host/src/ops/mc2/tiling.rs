//! Reads what the server needs from an Ascend C operator's tiling.

use aicpu_shared::mc2_server::area::MAX_QUEUES;
use aicpu_shared::mc2_server::tiling::{InitBlock, OLDER_VERSIONS, Operation, VERSION};
use zerocopy::FromBytes;

use crate::{Error, Result, Soc, require};

/// The default is that of a kernel without a tiling.
#[derive(Default)]
pub struct Tiling {
    /// Each operation block, with its offset.
    pub operations: Vec<(u32, Operation)>,
    /// The number of BatchWrite queues, or 0 for a single ring.
    pub queues: u32,
    /// Whether the kernel runs without its communication.
    pub is_debug: bool,
}

impl Tiling {
    /// Reads a tiling for `soc`. Empty `bytes` are none.
    pub fn read(bytes: &[u8], soc: Soc) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let version: u32 = block(bytes, 0, "version")?;
        if OLDER_VERSIONS.contains(&version) {
            return Ok(Self::default());
        }
        require!(version == VERSION, "the tiling has version {version}, and not 1, 2 or {VERSION}");
        let init: InitBlock = block(bytes, 0, "init block")?;
        let (count, most) = (init.operations as usize, init.offsets.len());
        require!(count <= most, "the tiling has {count} operation blocks, and the limit is {most}");
        let queues = u32::from(init.queues_per_core) * u32::from(init.cores);
        require!(
            queues <= if soc == Soc::A3 { MAX_QUEUES } else { 0 },
            "the tiling has {queues} BatchWrite queues, but an A3 has at most {MAX_QUEUES}, and other chips none"
        );
        let operation = |&offset| Ok((offset, block(bytes, offset, "operation block")?));
        let operations = init.offsets[..count].iter().map(operation).collect::<Result<_>>()?;
        Ok(Self { operations, queues, is_debug: init.debug_mode == 1 })
    }
}

fn block<T: FromBytes>(tiling: &[u8], offset: u32, what: &str) -> Result<T> {
    let found = tiling.get(offset as usize..).and_then(|rest| T::read_from_prefix(rest).ok());
    found.map(|(block, _)| block).ok_or_else(|| {
        let len = tiling.len();
        Error::Invalid(format!("the tiling has {len} bytes, too few for its {what} at {offset}"))
    })
}
