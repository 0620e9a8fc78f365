//! The memory that an Ascend C kernel shares with the MC2 server, and what else the server needs.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use aicpu_shared::control::OPERATOR_THREADS;
use aicpu_shared::mc2::MAX_TURN;
use aicpu_shared::mc2_server::area;
use aicpu_shared::mc2_server::context::{Chip, Context, EXTRA_WINDOW_BYTES};
use aicpu_shared::operator::{COMMON_LANE, Mc2Server};
use parking_lot::Mutex;
use zerocopy::IntoBytes;

use super::super::{plan, window};
use crate::comm::Rank;
use crate::device::{Region, StreamInner};
use crate::job::Call;
use crate::planner::Shape;
use crate::{Buffer, Communicator, DataType, ReduceOp, Result, Soc, Stream, require};

/// What an Ascend C kernel gives to `Hccl::Init`: a structure in device memory, through which it
/// finds its rank, the server's message area and the ranks' windows.
#[derive(Clone, Debug)]
pub struct Mc2Context {
    pub(super) memory: Region,
    pub(super) area: Region,
    /// This rank's three windows, one after the other.
    pub(super) windows: Region,
    pub(super) ranks: u32,
}

/// What a communicator keeps for its server.
pub(super) struct Resources {
    pub context: Mc2Context,
    pub chip: Chip,
    /// The windows of every rank, if there are any.
    pub windows: Vec<Region>,
    /// The server runs here, beside the user's stream.
    pub stream: Stream,
    /// The stream of the last compute kernel.
    pub last_user: Mutex<Weak<StreamInner>>,
    /// The source of the copy that clears the message area.
    pub zeros: Region,
    /// The first words of every launch.
    pub plans: Vec<u64>,
    pub helpers: u8,
    /// For each list of operation blocks, its entries in an A5's context.
    pub operation_tables: Mutex<HashMap<Vec<u32>, Region>>,
}

impl Mc2Context {
    /// The device address that the kernel takes.
    pub fn address(&self) -> u64 {
        self.memory.address
    }

    /// This rank's input, output and extra window, which start as zeros. They are empty if the
    /// context has no windows.
    pub fn windows(&self) -> [Buffer<u8>; 3] {
        let bytes = self.window_bytes();
        [(0, bytes), (bytes, bytes), (2 * bytes, EXTRA_WINDOW_BYTES)]
            .map(|(offset, len)| Buffer::new(self.windows.chunk(offset, len)))
    }

    fn window_bytes(&self) -> u64 {
        self.windows.len.saturating_sub(EXTRA_WINDOW_BYTES) / 2
    }
}

impl Communicator {
    /// Returns the context for [the MC2 server](Self::mc2_server), in this chip's layout. The first
    /// call creates it, and it lasts as long as the communicator.
    ///
    /// Each rank gets an input and an output window of `window_bytes`, which all ranks can access.
    /// They must agree on that size, and the first call is then a [registration](Self::register).
    /// There are no windows if `window_bytes` is 0, or on an A5, whose context has no place for them.
    pub fn mc2_context(&self, window_bytes: usize) -> Result<Mc2Context> {
        let wanted = if self.device().soc() == Soc::A5 { 0 } else { window_bytes as u64 };
        let context = &Resources::of(self, || Resources::new(self, wanted))?.context;
        require!(
            wanted <= context.window_bytes(),
            "the communicator's MC2 context has windows of {} bytes, and they cannot grow to {wanted}",
            context.window_bytes()
        );
        Ok(context.clone())
    }
}

impl Resources {
    /// Those of `comm`, which are `missing` if it has none yet.
    pub fn of(comm: &Communicator, missing: impl FnOnce() -> Result<Self>) -> Result<Arc<Self>> {
        let mut kept = comm.mc2.lock();
        let kept = match &*kept {
            Some(known) => known,
            None => kept.insert(Arc::new(missing()?)),
        };
        Ok(kept.clone().downcast().expect("only this sets it"))
    }

    fn new(comm: &Communicator, window_bytes: u64) -> Result<Self> {
        let (rank, device, ranks) = (&comm.rank, comm.device(), comm.ranks());
        rank.world.layout.require_all_pairs("the MC2 server")?;
        require!(window_bytes < 1 << 48, "windows of {window_bytes} bytes do not fit in memory");
        rank.ensure_resources(0, rank.peers().into_iter().map(|peer| (peer, COMMON_LANE)))?;
        let (plans, stream) = (plans(rank)?, device.stream()?);
        let helpers = rank.helpers_up_to((ranks as usize).min(OPERATOR_THREADS) - 1) as u8;

        let turns = Vec::from_iter(0..=(u32::from(u8::MAX) * ranks).min(MAX_TURN));
        let bytes = area::TURN_TABLE + size_of_val(&*turns) as u64;
        let workspace = Region::zeroed(device, bytes + area::ALIGNMENT)?;
        let padding = workspace.address.next_multiple_of(area::ALIGNMENT) - workspace.address;
        let area = workspace.chunk(padding, bytes);
        area.chunk(area::TURN_TABLE, u64::MAX).write(turns.as_bytes())?;

        let window_bytes = window_bytes.next_multiple_of(area::ALIGNMENT);
        let windows = match window_bytes {
            0 => Vec::new(),
            _ => {
                rank.require_native("windows")?;
                let own = Region::zeroed(device, 2 * window_bytes + EXTRA_WINDOW_BYTES)?;
                let call = Call::new("MC2 windows", DataType::U8, Some(window_bytes));
                window::register(comm, &own, call)?.regions
            }
        };
        let own = windows.get(rank.number() as usize).cloned().unwrap_or(area.chunk(0, 0));
        let chip = match device.soc() {
            Soc::A2 => Chip::A2,
            Soc::A3 => Chip::A3,
            _ => Chip::A5,
        };
        let memory = Region::allocate(device, chip.context_bytes(ranks))?;
        let mut words = vec![0_u64; memory.len as usize / 8];
        Context {
            chip,
            address: memory.address,
            workspace: area.range(),
            rank: rank.number(),
            ranks,
            spans_servers: rank.world.layout.layers() > 1,
            window_bytes,
            windows: &Vec::from_iter(windows.iter().map(|window| window.address)),
        }
        .encode(&mut |offset, value| words[offset as usize / 8] = value);
        memory.write(words.as_bytes())?;

        let context = Mc2Context { memory, area, windows: own, ranks };
        let zeros = Region::zeroed(device, area::CLEARED_BYTES)?;
        let (last_user, operation_tables) = Default::default();
        Ok(Self {
            context,
            chip,
            windows,
            stream,
            last_user,
            zeros,
            plans,
            helpers,
            operation_tables,
        })
    }
}

/// Plans every collective of the server, and acquires its threads.
fn plans(rank: &Rank) -> Result<Vec<u64>> {
    let words = |(collective, bytes)| {
        // No type that the server reduces is wider, so these pieces are whole elements of any.
        let shape = plan::shape(rank, collective, bytes, DataType::F32);
        let shape = Shape { may_offload: false, ..shape };
        let args = plan::acquire(rank, &shape, &plan::plan(rank, shape)?, ReduceOp::Sum)?;
        Ok(zerocopy::transmute!(args))
    };
    Mc2Server::plans().map(words).collect::<Result<Vec<[u64; 4]>>>().map(Vec::into_flattened)
}
