//! What a thread calls between `HcclGroupStart` and `HcclGroupEnd`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use aicpu_host::foreign;

use super::messages::Message;
use super::{Code, Handle, Result, communicator, export_hccl, give};

/// A group holds calls of one kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Creation,
    /// Each only queues work, so none needs putting off.
    Collective,
    Message,
}

pub type Creation = Box<dyn FnOnce() -> Result + Send>;

#[derive(Default)]
struct Open {
    depth: u32,
    kind: Option<Kind>,
    creations: Vec<Creation>,
    /// By communicator, each with its stream.
    messages: BTreeMap<Handle, Vec<(Message, u64)>>,
}

thread_local! {
    static OPEN: RefCell<Open> = RefCell::default();
}

pub fn is_open() -> bool {
    OPEN.with_borrow(|open| open.depth > 0)
}

/// Whether a group is open. It refuses a second kind of call.
pub fn admits(kind: Kind) -> Result<bool> {
    if is_open() && OPEN.with_borrow_mut(|open| *open.kind.get_or_insert(kind) != kind) {
        return Err(Code::NotSupport.because(
            "a group holds one kind of call: creating communicators, collectives, or Send and Recv",
        ));
    }
    Ok(is_open())
}

pub fn defer_creation(creation: Creation) {
    OPEN.with_borrow_mut(|open| open.creations.push(creation));
}

pub fn defer_message(comm: Handle, message: Message, stream: u64) {
    OPEN.with_borrow_mut(|open| open.messages.entry(comm).or_default().push((message, stream)));
}

/// Runs the messages as one operation on one of their streams, and holds the others to it.
fn launch(comm: Handle, messages: &[(Message, u64)]) -> Result {
    let comm = communicator(comm)?;
    let mut group = comm.group();
    messages.iter().try_for_each(|(message, _)| message.add_to(&comm, &mut group))?;

    let handles = BTreeSet::from_iter(messages.iter().map(|&(_, stream)| stream));
    let streams =
        handles.into_iter().map(|handle| comm.stream(handle)).collect::<Result<Vec<_>>>()?;
    let (first, others) = streams.split_first().expect("there is a message");
    others.iter().try_for_each(|other| foreign::order(other, first))?;
    group.launch(first)?;
    Ok(others.iter().try_for_each(|other| foreign::order(first, other))?)
}

/// The ranks may be waiting for each other, so each gets a thread.
fn side_by_side<T: Send>(
    ranks: impl IntoIterator<Item = T>,
    run: impl Fn(T) -> Result + Sync,
) -> Result {
    let mut ranks = ranks.into_iter();
    let own = ranks.next();
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(ranks.map(|rank| scope.spawn(|| run(rank))));
        let own = own.map_or(Ok(()), &run);
        threads
            .into_iter()
            .map(|thread| thread.join().expect("a rank's thread does not panic"))
            .fold(own, Result::and)
    })
}

export_hccl! { "hcomm":
    fn HcclGroupStart() {
        OPEN.with_borrow_mut(|open| open.depth += 1);
        Ok(())
    }

    fn HcclGroupEnd() {
        match OPEN.with_borrow(|open| open.depth) {
            0 => Err(Code::NotSupport.because("this thread has started no group")),
            1 => {
                let Open { creations, messages, .. } = OPEN.take();
                side_by_side(creations, |create| create())?;
                side_by_side(messages, |(comm, messages)| launch(comm, &messages))
            }
            _ => {
                OPEN.with_borrow_mut(|open| open.depth -= 1);
                Ok(())
            }
        }
    }

    fn HcclGroupStatusGet(open: Option<&mut bool>) {
        give(open, || Ok(is_open()))
    }
}
