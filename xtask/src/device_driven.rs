//! The workloads in which the kernel learns its work from device memory.

use aicpu_shared::experts::{ExpertArgs, Staging};
use aicpu_shared::launch::{Args, Range};
use aicpu_shared::mc2_server::area::{self, SLOTS};
use aicpu_shared::mc2_server::message::{Kind, Message, VALID};
use aicpu_shared::operator::{CollectiveArgs, Mc2Server};
use aicpu_shared::{DataType, ReduceOp};
use anyhow::Result;
use zerocopy::{FromZeros, IntoBytes};

use crate::bench_rig::{RANKS, Rig, allocate, operands, overwrite};

/// The messages of one launch, besides its Finalize.
pub const MESSAGES: u32 = SLOTS - 1;
const TOKENS: u32 = 128;
const TOP_K: u32 = 8;
/// The rows that one dispatch sends, and receives.
pub const ROWS: u32 = TOKENS * TOP_K;

/// Serves full rings of all-reduces of `bytes` each, which the client has posted already. Every
/// size runs by `plan`.
pub fn serve(rig: &Rig, plan: CollectiveArgs, bytes: u64, launches: u32) -> Result<()> {
    let [input, output] = operands(bytes);
    let posted = |kind: Kind| {
        let message = Message {
            kind: kind as u32,
            op: ReduceOp::Sum as u32,
            send: input.address,
            receive: output.address,
            count: bytes / 4,
            type_or_tiling: DataType::F32 as u64,
            repeats_or_type: [1, 0, 0, 0],
            state: VALID,
            ..Message::new_zeroed()
        };
        Message { check: message.expected_check(), ..message }
    };
    let mut ring = vec![posted(Kind::AllReduce); MESSAGES as usize];
    ring.push(posted(Kind::Finalize));
    let area = allocate(area::TURN_TABLE + 8, &[]);
    let planned = |(_, bytes)| CollectiveArgs { piece_bytes: [bytes, 0], ..plan };
    let plans = Vec::from_iter(Mc2Server::plans().map(planned));
    let args = Mc2Server { groups: 1, ..FromZeros::new_zeroed() };
    (0..launches).try_for_each(|_| {
        overwrite(area, 0, ring.as_bytes());
        launch(rig, &args, &[area, input, output], plans.as_bytes())
    })
}

/// Dispatches tokens of 7168 `bf16` among 256 experts, each of which gets as many rows.
pub fn dispatch(rig: &Rig, launches: u32) -> Result<()> {
    let args = ExpertArgs {
        row_bytes: 2 * 7168,
        experts: 256,
        top_k: TOP_K,
        copiers: 63,
        near_helpers: RANKS as u8 - 1,
        ..FromZeros::new_zeroed()
    };
    let routing = Vec::from_iter((0..ROWS).map(|route| route * 37 % args.experts));
    let routing = allocate(4 * u64::from(ROWS), routing.as_bytes());
    // No task runs, so what the peers would send is there from the start.
    let (per_rank, run) = (args.experts / RANKS, ROWS / args.experts);
    let ends = Vec::from_iter((0..args.experts).map(|index| (index % per_rank + 1) * run));
    let staging = Staging::new(&args, RANKS, rig.staging.len).expect("it is large enough");
    overwrite(rig.staging, staging.received, ends.as_bytes());
    let [tokens, rows] = operands(u64::from(ROWS) * args.row_bytes);
    let counts = allocate(4 * u64::from(per_rank), &[]);
    (0..launches).try_for_each(|_| launch(rig, &args, &[tokens, routing, rows, counts], &[]))
}

fn launch<A: Args>(rig: &Rig, args: &A, locals: &[Range], words: &[u8]) -> Result<()> {
    rig.call((A::ENTRY, A::STAMP), args.as_bytes(), (locals, words), 1)
}
