//! Group calls: what a thread calls between `HcclGroupStart` and `HcclGroupEnd`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use aicpu_host::foreign;

use super::handles::{CallKind, Handles};
use super::message::Message;
use crate::ensure;
use crate::ffi::{HcclComm, Result};

/// The calling thread's group. It is open while `depth` is above 0.
#[derive(Default)]
struct GroupState {
    depth: u32,
    kind: Option<CallKind>,
    inits: Vec<Box<dyn FnOnce() -> Result + Send>>,
    /// Each communicator's messages, with their streams.
    messages: BTreeMap<HcclComm, Vec<(Message, u64)>>,
}

thread_local! {
    static GROUP: RefCell<GroupState> = RefCell::default();
}

pub fn is_open() -> bool {
    GROUP.with_borrow(|group| group.depth > 0)
}

/// Records the kind of call in the open group, if there is one. It fails if the group already holds
/// another kind.
pub fn check_kind(kind: CallKind) -> Result {
    ensure!(
        !is_open() || GROUP.with_borrow_mut(|group| *group.kind.get_or_insert(kind) == kind),
        NotSupport,
        "a group holds one kind of call: creating communicators, collectives, or Send and Recv"
    );
    Ok(())
}

/// Runs the blocking part of a communicator's creation now, or at the end of the open group.
pub fn run_or_defer_init(init: impl FnOnce() -> Result + Send + 'static) -> Result {
    check_kind(CallKind::Init)?;
    if !is_open() {
        return init();
    }
    GROUP.with_borrow_mut(|group| group.inits.push(Box::new(init)));
    Ok(())
}

pub(super) fn defer_message(comm: HcclComm, message: Message, stream: u64) {
    GROUP.with_borrow_mut(|group| group.messages.entry(comm).or_default().push((message, stream)));
}

/// Launches a communicator's messages as one operation on one of their streams. The operation waits
/// for earlier work on the other streams, and their later work waits for it.
///
/// # Safety
/// As for [`Handles::resolve`].
unsafe fn launch(handles: &dyn Handles, comm: HcclComm, messages: &[(Message, u64)]) -> Result {
    let streams = BTreeSet::from_iter(messages.iter().map(|&(_, stream)| stream));
    // SAFETY: the caller guarantees it.
    let resolve = |stream| unsafe { handles.resolve(comm, stream, CallKind::SendRecv) };
    let (ranks, streams): (Vec<_>, Vec<_>) = Result::from_iter(streams.into_iter().map(resolve))?;
    let (first, others) = streams.split_first().expect("there is a message");
    let mut group = ranks[0].group();
    messages.iter().try_for_each(|(message, _)| message.add_to(&ranks[0], &mut group))?;

    others.iter().try_for_each(|other| foreign::order(other, first))?;
    group.launch(first)?;
    Ok(others.iter().try_for_each(|other| foreign::order(first, other))?)
}

/// Runs each rank's call on a thread of its own, because the calls may block on each other.
fn run_concurrently<T: Send>(
    ranks: impl IntoIterator<Item = T>,
    run: impl Fn(T) -> Result + Sync,
) -> Result {
    let mut ranks = ranks.into_iter();
    let first = ranks.next();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(ranks.map(|rank| scope.spawn(|| run(rank))));
        let first = first.map_or(Ok(()), &run);
        let others = threads.into_iter().map(|thread| thread.join().expect("a rank panicked"));
        others.fold(first, Result::and)
    })
}

/// Opens a group, or one more level of the open one.
pub fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

/// Closes one level of the group. Closing the last one runs what has been deferred.
///
/// # Safety
/// The communicators and streams of the deferred messages must still exist.
pub unsafe fn end(handles: &dyn Handles) -> Result {
    ensure!(is_open(), NotSupport, "this thread has not started a group");
    GROUP.with_borrow_mut(|group| group.depth -= 1);
    if is_open() {
        return Ok(());
    }
    let GroupState { inits, messages, .. } = GROUP.take();
    run_concurrently(inits, |init| init())?;
    // SAFETY: the caller guarantees it.
    run_concurrently(messages, |(comm, messages)| unsafe { launch(handles, comm, &messages) })
}
