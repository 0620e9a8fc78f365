//! A launch owns the threads that it uses: the host's stream goes on only once all have finished.

use core::sync::atomic::Ordering::Relaxed;

use aicpu_shared::control::THREAD_SLOTS;

use super::handle::Launch;
use crate::queue::writer::Queue;
use crate::{NotifyId, Result, Thread, Timeout};

/// A thread, and the notify through which it is joined.
type Joinable<'l, 'a> = (Thread<'l, 'a>, NotifyId);

/// Runs `kernel`, and then makes the main thread wait for every other thread that got a task.
///
/// It does so even if the kernel seems to have joined a thread itself. A notify that an earlier
/// launch left set would end such a join early, so each thread has a notify that only this uses.
#[inline(never)]
pub fn with_threads_joined(launch: &Launch, kernel: &dyn Fn(&Launch) -> Result) -> Result {
    let threads = || launch.context.threads.all();
    threads().for_each(|thread| thread.written_before.set(thread.written()));
    kernel(launch)?;
    let mut used = threads()
        .filter(|thread| thread.written() != thread.written_before.get())
        .filter_map(|thread| Some((Thread(Queue { batch: &launch.batch, thread }), thread.joined?)))
        .fuse();
    if launch.batch.hosting.is_some() {
        return join_chain(launch.main(), &mut used);
    }
    if let Some(root) = join_tree(&mut used, THREAD_SLOTS.ilog2())? {
        join(launch.main(), root)?;
    }
    for thread in threads() {
        thread.last_entries.store(thread.written() - thread.written_before.get(), Relaxed);
    }
    Ok(())
}

/// Joins each thread to the next, and the last to `main`. A hosted thread can wait only for its own
/// notifies, and has one for this.
fn join_chain<'l, 'a>(
    main: Thread<'l, 'a>,
    threads: &mut dyn Iterator<Item = Joinable<'l, 'a>>,
) -> Result {
    let others = threads.filter(|(thread, _)| thread.id() != main.id());
    let mut previous = None;
    for (waiter, joined) in others.chain(main.0.thread.joined.map(|joined| (main, joined))) {
        previous.replace(waiter).map_or(Ok(()), |thread| join(waiter, (thread, joined)))?;
    }
    Ok(())
}

/// Joins up to `2^depth` threads to the first of them, and returns that one. In a tree the waits
/// run side by side, so the main thread has only one to make.
fn join_tree<'l, 'a>(
    threads: &mut dyn Iterator<Item = Joinable<'l, 'a>>,
    depth: u32,
) -> Result<Option<Joinable<'l, 'a>>> {
    let Some(root) = threads.next() else { return Ok(None) };
    for level in 0..depth {
        let Some(subtree) = join_tree(threads, level)? else { break };
        join(root.0, subtree)?;
    }
    Ok(Some(root))
}

fn join(waiter: Thread, (thread, joined): Joinable) -> Result {
    thread.record_id(joined)?;
    // Each wait on the other thread has a timeout of its own, which ends this wait too.
    waiter.wait_id(joined, Timeout::Never)
}
