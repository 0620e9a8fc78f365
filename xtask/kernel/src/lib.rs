//! The workloads of `cargo xtask cost`, on the kernel's public API.
#![no_std]

mod primitives;
mod ub;

use core::hint::black_box;

use aicpu_kernel::{Launch, LaunchMode, Local, NotifyIndex, Result, Tag, Thread};

pub use primitives::Primitives;
pub use ub::UbWrites;

aicpu_kernel::entry! {
    /// Runs one workload on local ranges 0 and 1.
    pub struct Workload {
        /// 0 for `batch1024`, 1 for `batch3`, 2 for `eager`.
        pub kind: u32,
        /// How many times the workload runs.
        pub iterations: u32,
    } => run
}

/// Each call reads its arguments from memory again, so the optimiser cannot hoist a check out of
/// the loop.
struct Operands<'l, 'a> {
    thread: Thread<'l, 'a>,
    index: NotifyIndex,
    destination: Local<'a>,
    source: Local<'a>,
}

impl Operands<'_, '_> {
    /// The optimiser has lost track of `self`, and must assume that `black_box` changes it.
    #[inline(always)]
    fn reloaded(&self) -> &Self {
        black_box(());
        self
    }

    #[inline(always)]
    fn wait(&self) -> Result {
        let Self { thread, index, .. } = *self.reloaded();
        thread.wait(index)
    }

    #[inline(always)]
    fn wait_copy_record(&self) -> Result {
        self.wait()?;
        let Self { thread, destination, source, .. } = *self.reloaded();
        thread.copy(destination, source)?;
        let Self { thread, index, .. } = *self.reloaded();
        thread.record(thread, index)
    }
}

fn run(launch: &Launch, args: &Workload) -> Result {
    let operands = &mut Operands {
        thread: launch.main(),
        index: NotifyIndex(1),
        destination: launch.local(1)?,
        source: launch.local(0)?,
    };
    let operands = black_box(operands);
    let (mut iterations, tag) = (0..args.iterations, black_box(Tag::new("cost")));
    launch.set_mode(LaunchMode::Eager, Tag::DEFAULT)?;
    match args.kind {
        0 => iterations.try_for_each(|_| {
            launch.set_mode(LaunchMode::Batch, tag)?;
            (0..341).try_for_each(|_| operands.wait_copy_record())?;
            operands.wait()?;
            launch.set_mode(LaunchMode::Eager, tag)
        }),
        1 => iterations.try_for_each(|_| {
            launch.set_mode(LaunchMode::Batch, tag)?;
            operands.wait_copy_record()?;
            launch.set_mode(LaunchMode::Eager, tag)
        }),
        _ => iterations.try_for_each(|_| operands.wait_copy_record()),
    }
}
