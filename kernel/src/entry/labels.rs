//! Names a communicator's lasting resources for the virtual NPU, as the kernel sets them up.

use aicpu_shared::control::OPERATOR_THREADS;
use aicpu_shared::hooks::Subject;

use crate::launch::context::Context;
use crate::raw::label;
use crate::raw::thread_state::ThreadState;
use crate::{Channel, Local, NotifyId};

fn notify(context: &Context, id: NotifyId, pattern: &str, numbers: [u64; 2]) {
    label::set(context.config.rank, Subject::Notify(id.0), (pattern, ""), numbers);
}

pub fn communicator(context: &Context) {
    let memory = |slice: Local, name| {
        let subject = Subject::Memory { address: slice.address(), len: slice.len() };
        label::set(context.config.rank, subject, (name, ""), [0; 2]);
    };
    memory(context.outbox, "outbox");
    memory(context.inbox, if context.inbox == context.outbox { "staging buffer" } else { "inbox" });
    if !context.hccl_name.is_empty() {
        return;
    }
    notify(context, context.go, "notify `go`", [0; 2]);
    notify(context, context.done, "notify `done`", [0; 2]);
}

pub fn thread(context: &Context, thread: &ThreadState) {
    // The ids of a hosted thread's queue and notifies are known only to HCCL.
    if thread.hosted().is_some() {
        return;
    }
    let (name, notify_name, number) = match thread.id.slot() {
        0 => ("main", "notify {} of main", 0),
        slot @ ..OPERATOR_THREADS => ("helper {}", "notify {} of helper {}", slot as u64),
        _ => ("thread {x}", "notify {} of thread {x}", thread.id.0),
    };
    let queue = Subject::Queue(thread.ring.view.queue.sq_id);
    label::set(context.config.rank, queue, (name, ""), [number, 0]);
    for (index, &id) in (0..).zip(thread.notifies()) {
        notify(context, id, notify_name, [index, number]);
    }
}

pub fn channel(context: &Context, channel: Channel) {
    for (index, (id, _)) in channel.end().notifies().filter(|_| context.hccl_name.is_empty()) {
        notify(context, id, "notify {} from rank {}", [index.into(), channel.peer().into()]);
    }
}
