//! Group calls: what a thread calls between `HcclGroupStart` and `HcclGroupEnd`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use aicpu_host::foreign;

use super::message::Message;
use crate::ffi::{Result, ensure, export, write_out};
use crate::registry::{HcclComm, communicator};

/// The kinds of call. One group can hold only one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    Init,
    /// A collective is not deferred: it is queued at once, even inside a group.
    Collective,
    SendRecv,
}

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

pub fn defer_message(comm: HcclComm, message: Message, stream: u64) {
    GROUP.with_borrow_mut(|group| group.messages.entry(comm).or_default().push((message, stream)));
}

/// Launches a communicator's messages as one operation on one of their streams. The operation waits
/// for earlier work on the other streams, and their later work waits for it.
fn launch(comm: HcclComm, messages: &[(Message, u64)]) -> Result {
    let comm = communicator(comm)?;
    let mut group = comm.group();
    messages.iter().try_for_each(|(message, _)| message.add_to(&comm, &mut group))?;

    let handles = BTreeSet::from_iter(messages.iter().map(|&(_, stream)| stream));
    let streams: Vec<_> = Result::from_iter(handles.into_iter().map(|handle| comm.stream(handle)))?;
    let (first, others) = streams.split_first().expect("there is a message");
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

export! { "hcomm":
    fn HcclGroupStart() {
        GROUP.with_borrow_mut(|group| group.depth += 1);
        Ok(())
    }

    fn HcclGroupEnd() {
        ensure!(is_open(), NotSupport, "this thread has not started a group");
        GROUP.with_borrow_mut(|group| group.depth -= 1);
        if is_open() {
            return Ok(());
        }
        let GroupState { inits, messages, .. } = GROUP.take();
        run_concurrently(inits, |init| init())?;
        run_concurrently(messages, |(comm, messages)| launch(comm, &messages))
    }

    fn HcclGroupStatusGet(open: Option<&mut bool>) {
        write_out(open, || Ok(is_open()))
    }
}
