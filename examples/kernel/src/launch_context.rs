//! Uses two threads in a named batch, and replays their tasks from the task cache.

use aicpu_kernel::{Buffer, Cached, Launch, LaunchMode, NotifyIndex, Result, Tag, defmt};

aicpu_kernel::entry! {
    /// Copies half on the main thread and half on a helper.
    pub struct SplitCopy<'a> {
        /// What is copied.
        pub input: Buffer<'a, f32>,
        /// As long as the input.
        pub output: Buffer<'a, f32>,
    } => split_copy
}

fn split_copy(launch: &Launch, args: &SplitCopy) -> Result {
    const TAG: Tag = Tag::new("split copy");
    let (input, output) = (args.input.bytes(), args.output.bytes());
    let (main, helper, half) = (launch.main(), launch.helper(1)?, input.len() / 2);
    launch.set_mode(LaunchMode::Batch, TAG)?;
    let outcome = launch.cached("split copy", [input, output], || {
        main.record(helper, NotifyIndex(0))?;
        helper.wait(NotifyIndex(0))?;
        helper.copy(output.chunk(half, u64::MAX), input.chunk(half, u64::MAX))?;
        helper.record(main, NotifyIndex(1))?;
        main.copy(output.chunk(0, half), input.chunk(0, half))?;
        main.wait(NotifyIndex(1))
    })?;
    defmt::info!("replayed from the task cache: {=bool}", outcome == Cached::Replayed);
    launch.set_mode(LaunchMode::Eager, TAG)
}
