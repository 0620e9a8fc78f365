//! What each of HCCL's operators must do, in terms of its arguments.

use std::ops::Range;
use std::sync::OnceLock;

use aicpu_host::runtime::claim::{Block, Claim};
use aicpu_shared::DataType;

use super::lookup::hidden_definition;
use super::notes::{self, Series};
use crate::ffi::report;

const HCCL_E_NOT_SUPPORT: u32 = 5;

/// Builds a claim from counts and offsets in elements.
struct Builder(Claim);

impl Builder {
    /// Starts a claim about elements of an `HcclDataType`.
    fn new(data_type: u32, output: u64) -> Option<Self> {
        let element_bytes = match data_type {
            12 => 16,
            14..=17 => 1,
            code => DataType::from_code(code.try_into().ok()?)?.size(),
        };
        Some(Self(Claim { element_bytes, output, ..Claim::default() }))
    }

    fn reducing(data_type: u32, op: u32, output: u64) -> Option<Self> {
        let Self(claim) = Self::new(data_type, output)?;
        let reduction = Some((data_type.try_into().ok()?, op.try_into().ok()?));
        Some(Self(Claim { reduction, ..claim }))
    }

    fn bytes(&self, count: u64) -> u64 {
        count.saturating_mul(self.0.element_bytes)
    }

    /// Every receiver gets the same `count` elements.
    fn sends(mut self, input: u64, count: u64) -> Self {
        self.0.input = input..input.saturating_add(self.bytes(count));
        self
    }

    /// Each rank gets the block of the input that has its offset and its count.
    fn sends_each(mut self, input: u64, blocks: Vec<(u64, u64)>) -> Self {
        self.0.offsets = blocks.iter().map(|&(offset, _)| self.bytes(offset)).collect();
        let used = blocks.iter().filter(|(_, count)| *count > 0);
        self.sends(input, used.map(|&(at, count)| at.saturating_add(count)).max().unwrap_or(0))
    }

    fn gets_at(mut self, (offset, count): (u64, u64), senders: Range<u32>) -> Self {
        let start = self.0.output.saturating_add(self.bytes(offset));
        let addresses = start..start.saturating_add(self.bytes(count));
        self.0.blocks.push(Block { addresses, senders });
        self
    }

    /// The output is `count` elements, made from the blocks of `senders`.
    fn gets(self, count: u64, senders: Range<u32>) -> Self {
        self.gets_at((0, count), senders)
    }

    /// The output has a block from each rank, with this offset and count.
    fn gets_each(self, blocks: Vec<(u64, u64)>) -> Self {
        (0..).zip(blocks).fold(self, |claim, (rank, block)| claim.gets_at(block, only(rank)))
    }

    fn collective(self) -> Option<Vec<(Series, Claim)>> {
        Some(vec![(Series::Collectives, self.0)])
    }
}

fn only(rank: u32) -> Range<u32> {
    rank..rank.saturating_add(1)
}

/// The offsets and counts of blocks that have no gaps between them.
fn packed(counts: impl IntoIterator<Item = u64>) -> Vec<(u64, u64)> {
    let place =
        |end: &mut u64, count| Some((std::mem::replace(end, end.saturating_add(count)), count));
    counts.into_iter().scan(0, place).collect()
}

fn equal(ranks: u32, count: u64) -> Vec<(u64, u64)> {
    packed((0..ranks).map(|_| count))
}

/// # Safety
/// The pointer is null, or points to `len` values.
unsafe fn list<'a, T>(values: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: the caller guarantees it.
    (!values.is_null() && values.is_aligned())
        .then(|| unsafe { std::slice::from_raw_parts(values, len) })
}

/// # Safety
/// Each pointer is null, or points to one number for each rank.
unsafe fn listed(ranks: u32, counts: *const u64, offsets: *const u64) -> Option<Vec<(u64, u64)>> {
    // SAFETY: the caller guarantees it.
    let [counts, offsets] = [counts, offsets].map(|it| unsafe { list(it, ranks as usize) });
    Some(offsets?.iter().copied().zip(counts?.iter().copied()).collect())
}

/// `HcclSendRecvItem`.
#[repr(C)]
struct Item {
    is_receive: u32,
    data: u64,
    count: u64,
    data_type: u32,
    peer: u32,
}

fn message(&Item { is_receive, data, count, data_type, peer }: &Item) -> Option<(Series, Claim)> {
    let claim = Builder::new(data_type, data)?;
    Some(match is_receive {
        0 => (Series::Sends { to: peer }, claim.sends(data, count).0),
        _ => (Series::Receives { from: peer }, claim.gets(count, only(peer)).0),
    })
}

/// Exports wrappers. In each body, `$call` calls the hidden function with the same arguments.
macro_rules! wrap {
    ($(fn $name:ident($($argument:ident: $type:ty),*) |$call:ident| $body:expr;)*) => {$(
        #[unsafe(export_name = concat!("aicpu_prove_", stringify!($name)))]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            static HIDDEN: OnceLock<Option<usize>> = OnceLock::new();
            let Some(hidden) = *HIDDEN.get_or_init(|| hidden_definition(stringify!($name))) else {
                report(stringify!($name), "none of the program's libraries defines it");
                return HCCL_E_NOT_SUPPORT;
            };
            // SAFETY: a function of this name has this signature, and the C caller's pointers are
            // null or valid for the lengths that it states.
            unsafe {
                let hidden: unsafe extern "C" fn($($type),*) -> u32 = std::mem::transmute(hidden);
                let $call = || hidden($($argument),*);
                $body
            }
        }
    )*};
}

/// Wraps operators, whose last two arguments are a communicator and a stream. Each body returns the
/// claims of the caller's rank.
macro_rules! operators {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) |$rank:pat_param, $ranks:pat_param| $claims:expr;)*) => {
        wrap! {$(
            fn $name($($argument: $type,)* comm: u64, stream: u64) |call| {
                notes::around((stringify!($name), comm, stream), |$rank, $ranks| $claims, call)
            };
        )*}
    };
}

wrap! {
    fn HcclGroupStart() |call| notes::group_start(call);
    fn HcclGroupEnd() |call| notes::group_end(call);
}

operators! {
    fn HcclAllReduce(input: u64, output: u64, count: u64, data_type: u32, op: u32) |_, ranks| {
        Builder::reducing(data_type, op, output)?.sends(input, count).gets(count, 0..ranks).collective()
    };
    fn HcclReduce(input: u64, output: u64, count: u64, data_type: u32, op: u32, root: u32) |rank, ranks| {
        let claim = Builder::reducing(data_type, op, output)?.sends(input, count);
        if rank == root { claim.gets(count, 0..ranks) } else { claim }.collective()
    };
    fn HcclReduceScatter(input: u64, output: u64, count: u64, data_type: u32, op: u32) |_, ranks| {
        let claim = Builder::reducing(data_type, op, output)?;
        claim.sends_each(input, equal(ranks, count)).gets(count, 0..ranks).collective()
    };
    fn HcclReduceScatterV(input: u64, counts: *const u64, offsets: *const u64, output: u64, count: u64, data_type: u32, op: u32) |_, ranks| {
        let claim = Builder::reducing(data_type, op, output)?;
        claim.sends_each(input, listed(ranks, counts, offsets)?).gets(count, 0..ranks).collective()
    };
    fn HcclBroadcast(data: u64, count: u64, data_type: u32, root: u32) |rank, _| {
        let claim = Builder::new(data_type, data)?.gets(count, only(root));
        if rank == root { claim.sends(data, count) } else { claim }.collective()
    };
    fn HcclScatter(input: u64, output: u64, count: u64, data_type: u32, root: u32) |rank, ranks| {
        let claim = Builder::new(data_type, output)?.gets(count, only(root));
        if rank == root { claim.sends_each(input, equal(ranks, count)) } else { claim }.collective()
    };
    fn HcclAllGather(input: u64, output: u64, count: u64, data_type: u32) |_, ranks| {
        Builder::new(data_type, output)?.sends(input, count).gets_each(equal(ranks, count)).collective()
    };
    fn HcclAllGatherV(input: u64, count: u64, output: u64, counts: *const u64, offsets: *const u64, data_type: u32) |_, ranks| {
        let claim = Builder::new(data_type, output)?.sends(input, count);
        claim.gets_each(listed(ranks, counts, offsets)?).collective()
    };
    fn HcclAlltoAll(input: u64, sent: u64, sent_type: u32, output: u64, received: u64, received_type: u32) |_, ranks| {
        let claim = Builder::new(sent_type, output).filter(|_| sent_type == received_type)?;
        claim.sends_each(input, equal(ranks, sent)).gets_each(equal(ranks, received)).collective()
    };
    fn HcclAlltoAllV(
        input: u64, sent_counts: *const u64, sent_offsets: *const u64, sent_type: u32,
        output: u64, received_counts: *const u64, received_offsets: *const u64, received_type: u32,
    ) |_, ranks| {
        let claim = Builder::new(sent_type, output).filter(|_| sent_type == received_type)?;
        let claim = claim.sends_each(input, listed(ranks, sent_counts, sent_offsets)?);
        claim.gets_each(listed(ranks, received_counts, received_offsets)?).collective()
    };
    fn HcclAlltoAllVC(input: u64, counts: *const u64, sent_type: u32, output: u64, received_type: u32) |rank, ranks| {
        let (rank, ranks) = (rank as usize, ranks as usize);
        let claim = Builder::new(sent_type, output).filter(|_| sent_type == received_type)?;
        let counts = list(counts, ranks * ranks)?;
        let blocks = |first: usize, step| packed(counts[first..].iter().step_by(step).take(ranks).copied());
        claim.sends_each(input, blocks(rank * ranks, 1)).gets_each(blocks(rank, ranks)).collective()
    };
    fn HcclSend(data: u64, count: u64, data_type: u32, peer: u32) |_, _| {
        Some(vec![message(&Item { is_receive: 0, data, count, data_type, peer })?])
    };
    fn HcclRecv(data: u64, count: u64, data_type: u32, peer: u32) |_, _| {
        Some(vec![message(&Item { is_receive: 1, data, count, data_type, peer })?])
    };
    fn HcclBatchSendRecv(items: *const Item, count: u32) |_, _| {
        list(items, count as usize)?.iter().map(message).collect()
    };
}
