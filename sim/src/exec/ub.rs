//! Turns a UB doorbell into the tasks of the WQEs that it releases, and checks those as a port and
//! its peer would.
//!
//! A doorbell holds its queue until its last WQE has completed, so those tasks run on that queue.

use aicpu_runtime::calls::{Side, code};
use aicpu_shared::LinkType;
use aicpu_shared::completion::{ErrorType, UbStatus};
use aicpu_shared::sqe::{Generation, Task, kind};
use aicpu_shared::wqe::{DecodeError, Flags, Request, Sge, Verb};

use crate::engine::{QueueKey, Time};
use crate::hw::ub::{Connection, Port, Posted, UbKey, Work};
use crate::hw::{
    Actor, Event, Machine, NotifySlot, Op, Owner, Route, TaskFailure, Transfer, is_register,
    register_address, split_address,
};

/// The most bytes that one WQE moves.
pub const MAX_LEN: u32 = 256 << 20;

/// The die and the function by which a doorbell names the jetties of a port.
pub fn die_and_function(port: Port) -> (u8, u8) {
    (port.index as u8 % 2, 2 + port.index as u8)
}

fn failure(status: UbStatus, reason: impl Into<String>) -> TaskFailure {
    TaskFailure { error_code: status as u32, ..TaskFailure::new(ErrorType::EXCEPTION, reason) }
}

fn local_error(reason: impl Into<String>) -> TaskFailure {
    failure(UbStatus::LocalError, reason)
}

/// Counts the blocks of WQEs behind the last `entries` of a queue, which a kernel has just submitted.
pub fn submitted_blocks(machine: &mut Machine, key: QueueKey, entries: u32) -> u32 {
    let Machine { queues, ub, .. } = machine;
    let queue = &queues[key];
    let Some(ring) = queue.ring().filter(|_| !ub.objects.is_empty()) else { return 0 };
    let slots = (ring.tail + ring.depth - entries..).take(entries as usize);
    let doorbells = slots.map(|slot| ring.pages.entry(slot % ring.depth));
    let blocks = doorbells.filter(|sqe| sqe.kind() == kind::UB).filter_map(|sqe| {
        let Task::UbDoorbell { jetty_id, pi, .. } = sqe.decode(Generation::A5).ok()?.task else {
            return None;
        };
        let jetty = ub.jetty(ub.find_jetty(queue.owner, jetty_id)?)?;
        Some(u32::from(pi.wrapping_sub(std::mem::replace(&mut jetty.submitted, pi))))
    });
    blocks.sum()
}

/// Runs a doorbell up to the point where its WQEs start. It returns them in the order of the ring,
/// and gives the queue their tasks in the order in which they will run.
pub fn ring_doorbell(
    machine: &mut Machine,
    key: QueueKey,
    doorbell: Task,
    (rung_at, launch): (Time, Option<(QueueKey, Time)>),
) -> Result<Vec<Posted>, TaskFailure> {
    let Task::UbDoorbell { jetty_id, func_id, die_id, pi } = doorbell else { unreachable!() };
    let found = machine.ub.find_jetty(machine.queues[key].owner, jetty_id);
    let found = found.map(|jetty| (jetty, machine.ub.objects[jetty].port));
    let found = found.filter(|&(_, port)| die_and_function(port) == (die_id, func_id));
    let (jetty, port) = found.ok_or_else(|| local_error("it names no jetty of this process"))?;
    let requests = fetch(machine, (jetty, port), pi).inspect_err(|_| suspend(machine, jetty))?;
    let all = Posted::all(requests.into_iter());

    let random = &mut machine.engine.random;
    let run = Posted::shuffle(&all, || random.as_mut().map_or(0, |random| random.u64(..1000)));
    let Some(ring) = machine.ring(key) else { return Ok(all) };
    for (place, posted @ &Posted { request, .. }) in run.iter().enumerate() {
        let is_pipelined = place > 0 && !posted.follows(&run[place - 1]);
        let work = Work { jetty, port, request, ends_wqe: true, is_pipelined, rung_at, launch };
        let Verb::Write { notify: Some((remote, value)), .. } = request.verb else {
            ring.work.push_back(work);
            continue;
        };
        let verb = Verb::Inline { data: u128::from(value).to_le_bytes(), len: 8 };
        let notify =
            Work { request: Request { remote, verb, ..request }, is_pipelined: false, ..work };
        ring.work.extend([Work { ends_wqe: false, ..work }, notify]);
    }
    Ok(all)
}

/// Reads and decodes a jetty's WQEs up to the producer index `pi`.
fn fetch(
    Machine { ub, rewrite_wqes, .. }: &mut Machine,
    (jetty, port): (UbKey, Port),
    pi: u16,
) -> Result<Vec<Request>, TaskFailure> {
    let jetty = ub.jetty(jetty).expect("a doorbell has found it");
    if jetty.is_suspended {
        return Err(failure(UbStatus::Flushed, "an earlier error has suspended its jetty"));
    }
    let (mut requests, mut left) = (Vec::new(), u32::from(pi.wrapping_sub(jetty.released)));
    // Later WQEs that the kernel has submitted would have overwritten these.
    let in_use = left.max(jetty.submitted.wrapping_sub(jetty.released).into());
    if in_use > jetty.blocks {
        return Err(local_error(format!("{in_use} blocks overrun a ring of {}", jetty.blocks)));
    }
    while left > 0 {
        let mut wqe = jetty.wqe(pi.wrapping_sub(left as u16));
        let half = || local_error("it releases half of a WQE");
        left = left.checked_sub(wqe.blocks().len() as u32).ok_or_else(half)?;
        rewrite_wqes.iter_mut().for_each(|rewrite| wqe = rewrite(port.device as u32, wqe));
        requests.push(match wqe.decode().map(|decoded| (decoded.request, decoded.unusual_byte)) {
            Ok((request, None)) => request,
            Ok((_, Some(byte))) => {
                return Err(local_error(format!("byte {byte} of a WQE is wrong")));
            }
            Err(error @ DecodeError::UnknownOpcode(_)) => {
                return Err(failure(UbStatus::UnsupportedOpcode, error.to_string()));
            }
            Err(error) => return Err(local_error(error.to_string())),
        });
    }
    jetty.released = pi;
    // It is not known what hardware does with no completion for a doorbell, or with several.
    let completes = |request: &Request| request.flags.contains(Flags::COMPLETION);
    match requests.split_last() {
        Some((last, rest))
            if last.flags.contains(Flags::COMPLETION | Flags::COMPLETES_IN_ORDER)
                && !rest.iter().any(completes) =>
        {
            Ok(requests)
        }
        _ => Err(local_error("its last WQE, and no other, must produce a completion in order")),
    }
}

pub fn suspend(machine: &mut Machine, jetty: UbKey) {
    machine.ub.jetty(jetty).into_iter().for_each(|jetty| jetty.is_suspended = true);
}

/// The task that `work` is, and the route of its bytes. It may yet fail its [`check`].
pub fn task(machine: &Machine, work: &Work) -> (Op, Option<Route>) {
    let Request { peer, remote, verb, .. } = work.request;
    let Some(Connection { ports: [own, theirs], .. }) = machine.ub.connection(work.port, peer.tpn)
    else {
        return (Op::Nothing, None);
    };
    let (local, reduce, reads) = match verb {
        Verb::Write { local, reduce, .. } => (local, reduce, false),
        Verb::Read { local, reduce } => (local, reduce, true),
        Verb::Inline { data, len } => {
            let store = || Op::Write { address: remote.address, bytes: data[..len.into()].into() };
            return (
                notify_at(machine, remote.address).map_or_else(store, |it| Op::Record(it.key)),
                None,
            );
        }
    };
    let mut ends = [(local.address, own.device), (remote.address, theirs.device)];
    ends.rotate_left(reads.into());
    let ([(source, from), (destination, to)], figures) = (ends, &machine.figures);
    let reduce = reduce.and_then(|how| Some((how.data_type(), how.op().reduce_op()?)));
    let route = match own.is_switched() {
        true => Route::between_servers(figures, from, to, LinkType::Ub),
        false => Route::inside_server(figures, from, to, LinkType::Ub),
    };
    (Op::Copy(Transfer { destination, source, len: local.len.into(), reduce }), Some(route))
}

/// The notify for device use whose own device sees its register at `address`.
fn notify_at(machine: &Machine, address: u64) -> Option<NotifySlot> {
    let (owner, id) = split_address(address);
    let slot = machine.devices.get(owner)?.notifies.get(id)?;
    (address == register_address(owner, owner, id) && slot.side == Side::Device).then_some(slot)
}

/// Checks the task of `work`, which is the active one of a queue.
pub fn check(machine: &mut Machine, key: QueueKey, work: &Work) -> Result<(), TaskFailure> {
    let Request { peer, remote, verb, .. } = work.request;
    if !machine.ub.objects.contains_key(work.jetty) {
        return Err(failure(UbStatus::Flushed, "its jetty has been destroyed"));
    }
    let leads_there = |it: &Connection| it.ports[1].eid(machine.ipc.machine_id) == peer.eid();
    let connection = machine.ub.connection(work.port, peer.tpn).filter(leads_there);
    let connection = connection.ok_or_else(|| local_error("its path does not lead to its EID"))?;
    let len = match verb {
        Verb::Inline { len, .. } => len.into(),
        Verb::Write { local: Sge { address, len, .. }, reduce, .. }
        | Verb::Read { local: Sge { address, len, .. }, reduce } => {
            if len > MAX_LEN || reduce.is_some_and(|how| how.op().reduce_op().is_none()) {
                return Err(local_error("it is too long, or what it computes is not known"));
            }
            if !is_owned(machine, key, machine.queues[key].owner, address, len.into()) {
                return Err(local_error(
                    "its local bytes are not in an allocation of this process",
                ));
            }
            len.into()
        }
    };

    let [own, theirs] = connection.ports;
    if machine.links.is_broken(own.device, theirs.device) || !machine.ub.is_answered(connection) {
        let failure = failure(UbStatus::NoAcknowledgement, "the peer does not answer");
        return Err(failure.with_status(code::LINK_FAULT));
    }
    let refused = |reason| failure(UbStatus::RemoteError, reason);
    let segment = machine.ub.segment(connection.ports, remote.token_id);
    let (owner, segment) =
        segment.ok_or_else(|| refused("its token id names no imported segment"))?;
    if segment.token_value != remote.token_value || !segment.range.holds(remote.address, len) {
        return Err(refused("its token value is wrong, or it leaves its segment"));
    }
    let is_there = match verb {
        Verb::Inline { data, len } if is_register(remote.address) => {
            let is_record = u128::from_le_bytes(data) == 1 && matches!(len, 4 | 8);
            is_record && notify_at(machine, remote.address).is_some()
        }
        _ => is_owned(machine, key, owner, remote.address, len),
    };
    if is_there { Ok(()) } else { Err(refused("what was registered there has gone")) }
}

/// Whether a range that a queue's task uses is in an allocation of `owner`.
fn is_owned(machine: &mut Machine, key: QueueKey, owner: Owner, address: u64, len: u64) -> bool {
    let found = machine.memory.find(address, len).map(|found| found.owner);
    if found.is_none() {
        machine.emit(Event::Faulted { actor: Actor::Queue(key), address, len });
    }
    found == Some(owner)
}
