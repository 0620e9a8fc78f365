//! The workload that shows what the hosted transport adds to each of HCCL's primitives.

use core::hint::black_box;

use aicpu_kernel::{
    Channel, DataType, Launch, LaunchMode, Local, NotifyIndex, ReduceOp, Reduction, Remote, Result,
    Tag, Thread,
};

aicpu_kernel::entry! {
    /// Calls one primitive again and again, in one batch.
    pub struct Primitives {
        /// The primitive's index in [`Primitives::NAMES`].
        pub kind: u32,
        /// How many times it is called.
        pub iterations: u32,
    } => run
}

impl Primitives {
    /// The methods of `Thread` that are one primitive each.
    pub const NAMES: [&str; 11] = [
        "copy",
        "reduce",
        "record",
        "wait",
        "record_peer",
        "wait_peer",
        "write",
        "read",
        "write_reduce",
        "read_reduce",
        "fence",
    ];
}

struct Operands<'l, 'a> {
    thread: Thread<'l, 'a>,
    channel: Channel<'a>,
    index: NotifyIndex,
    inbox: Local<'a>,
    outbox: Local<'a>,
    remote: Remote<'a>,
    sum: Reduction,
}

/// Each call reads its arguments from memory again, so that no check is hoisted out of the loop.
#[inline(never)]
fn repeat(times: u32, operands: &Operands, call: impl Fn(&Operands) -> Result) -> Result {
    let operands = black_box(operands);
    for _ in 0..times {
        black_box(());
        call(operands)?;
    }
    Ok(())
}

fn run(launch: &Launch, &Primitives { kind, iterations: times }: &Primitives) -> Result {
    let channel = launch.channel(1)?;
    let all = &Operands {
        thread: launch.main(),
        channel,
        index: NotifyIndex(1),
        inbox: launch.inbox().slice(0, 1024)?,
        outbox: launch.outbox().slice(1024, 1024)?,
        remote: channel.inbox().slice(0, 1024)?,
        sum: Reduction::new(DataType::F32, ReduceOp::Sum)?,
    };
    launch.set_mode(LaunchMode::Batch, Tag::new("cost"))?;
    match kind {
        0 => repeat(times, all, |it| it.thread.copy(it.inbox, it.outbox)),
        1 => repeat(times, all, |it| it.thread.reduce(it.inbox, it.outbox, it.sum)),
        2 => repeat(times, all, |it| it.thread.record(it.thread, it.index)),
        3 => repeat(times, all, |it| it.thread.wait(it.index)),
        4 => repeat(times, all, |it| it.thread.record_peer(it.channel, it.index)),
        5 => repeat(times, all, |it| it.thread.wait_peer(it.channel, it.index)),
        6 => repeat(times, all, |it| it.thread.write(it.channel, it.remote, it.outbox)),
        7 => repeat(times, all, |it| it.thread.read(it.channel, it.inbox, it.remote)),
        8 => repeat(times, all, |it| {
            it.thread.write_reduce(it.channel, it.remote, it.outbox, it.sum)
        }),
        9 => {
            repeat(times, all, |it| it.thread.read_reduce(it.channel, it.inbox, it.remote, it.sum))
        }
        _ => repeat(times, all, |it| it.thread.fence(it.channel)),
    }
}
