//! The workloads that write over UB.

use core::hint::black_box;

use aicpu_kernel::{Channel, Launch, LaunchMode, Local, Remote, Result, Tag, Thread};

aicpu_kernel::entry! {
    /// Writes local range 0 to the inbox of rank 1, 1024 times in each iteration.
    pub struct UbWrites {
        /// 1 if each iteration is a batch, and 0 if each write is launched at once.
        pub is_batch: u32,
        /// How many iterations there are.
        pub iterations: u32,
    } => run
}

/// As in the other workloads, each call reads its arguments from memory again.
struct Operands<'l, 'a> {
    thread: Thread<'l, 'a>,
    channel: Channel<'a>,
    destination: Remote<'a>,
    source: Local<'a>,
}

fn run(launch: &Launch, args: &UbWrites) -> Result {
    let (channel, source) = (launch.channel(1)?, launch.local(0)?);
    let destination = channel.inbox().slice(0, source.len())?;
    let operands = &mut Operands { thread: launch.main(), channel, destination, source };
    let operands = black_box(operands);
    let mode = if args.is_batch == 1 { LaunchMode::Batch } else { LaunchMode::Eager };
    for _ in 0..args.iterations {
        launch.set_mode(mode, Tag::DEFAULT)?;
        for _ in 0..1024 {
            black_box(());
            let Operands { thread, channel, destination, source } = *operands;
            thread.write(channel, destination, source)?;
        }
        launch.set_mode(LaunchMode::Eager, Tag::DEFAULT)?;
    }
    Ok(())
}
