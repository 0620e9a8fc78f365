//! The server's loops: over one ring of messages, or over the rings of a BatchWrite's queues.

use aicpu_shared::mc2_server::area::{self, MAX_QUEUES, SLOTS};
use aicpu_shared::mc2_server::message::{DONE, Kind, Message};
use aicpu_shared::mc2_server::problem::Problem;
use aicpu_shared::operator::Mc2Server;

use super::super::crew::{self, Threads};
use super::collective::Request;
use super::session::Session;
use super::{batch_write, group_sync};
use crate::{Launch, Pacing, Result, Timeout};

/// See [`Mc2Server`].
pub fn mc2_server_entry(launch: &Launch, args: &Mc2Server) -> Result {
    let session = &Session::new(launch, args)?;
    if args.queues == 0 { serve_ring(session) } else { serve_queues(session) }
}

fn serve_ring(session: &Session) -> Result {
    let mut batch_writes = 0;
    for slot in 0..SLOTS {
        if !session.wait_for_client(&mut || session.is_posted(slot))? {
            return Err(session.no_message(slot));
        }
        let (kind, message) = &session.read(slot)?;
        match kind {
            Kind::Finalize => {
                return session.take(slot).and_then(|()| finalize(session, slot, batch_writes));
            }
            Kind::GroupSync => group_sync::wait(session, slot, message),
            Kind::BatchWrite => {
                batch_writes |= 1 << slot;
                write_on_crew(session, slot, message)
            }
            Kind::Barrier => Err(Problem::Kind.of(slot, message.kind)),
            _ => Request::new(session, slot, (*kind, message))?.queue(),
        }?;
        session.take(slot)?;
    }
    Ok(())
}

/// Queues a BatchWrite, which is one turn.
#[inline(never)]
fn write_on_crew(session: &Session, slot: u32, message: &Message) -> Result {
    let (launch, crew) = (session.launch, &mut Threads::new());
    crew::gather(launch, (u32::from(session.args.helpers) + 1).min(launch.ranks()), crew)?;
    crew::fork(crew)?;
    batch_write::queue(session, crew, (slot, message))?;
    crew::join(crew)?;
    let one_turn = Pacing { steps: 1, step_size: 1, repeats: 1, reserved: 0 };
    let mut handler = session.handler(slot, one_turn)?;
    handler.start_repeat(1)?;
    handler.write()
}

/// Answers the Finalize in `slot`, once everything before it has run. `batch_writes` has a bit for
/// the slot of each BatchWrite.
fn finalize(session: &Session, slot: u32, batch_writes: u64) -> Result {
    session.launch.main().join(Timeout::Never)?;
    group_sync::wait_for_waiters(session)?;
    // No wait has zeroed these commit counts, and only now is the client done with them.
    for written in (0..slot).filter(|earlier| batch_writes >> earlier & 1 == 1) {
        session.area.store(area::commit(written), 0_u64)?;
    }
    session.area.store(area::finish(slot), DONE)
}

/// How far a queue has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// It waits for the message with this number.
    Open(u32),
    /// It has reached a barrier, which this message follows.
    AtBarrier(u32),
    Finalized,
}

/// Serves each queue on a thread of its own. These messages have no counts, and get no answer.
#[inline(never)]
fn serve_queues(session: &Session) -> Result {
    let (count, crew) = (u32::from(session.args.queues).min(MAX_QUEUES), &mut Threads::new());
    let mut queues = heapless::Vec::<_, { MAX_QUEUES as usize }>::new();
    (0..count).for_each(|queue| _ = queues.push(Progress::Open(queue * SLOTS)));
    crew::gather(session.launch, count, crew)?;
    loop {
        crew::fork(crew)?;
        serve_until_barrier(session, &mut queues, crew)?;
        crew::join(crew)?;
        for queue in queues.iter_mut() {
            if let Progress::AtBarrier(next) = *queue {
                *queue = Progress::Open(next);
            }
        }
        if queues.iter().all(|&queue| queue == Progress::Finalized) {
            return Ok(());
        }
    }
}

/// Serves messages until each queue has reached a barrier or has finalized.
fn serve_until_barrier(session: &Session, queues: &mut [Progress], crew: &Threads) -> Result {
    let awaited = |queue: &Progress| if let Progress::Open(at) = *queue { Some(at) } else { None };
    while let Some(first) = queues.iter().find_map(awaited) {
        let mut serve_posted = || {
            let mut has_served = false;
            for (queue, thread) in queues.iter_mut().zip(crew.iter()) {
                let Some(number) = awaited(queue) else { continue };
                if session.is_posted(number)? {
                    let (kind, message) = &session.read(number)?;
                    *queue = match kind {
                        Kind::BatchWrite => {
                            batch_write::queue(session, &[*thread], (number, message))?;
                            Progress::Open(number + 1)
                        }
                        Kind::Barrier => Progress::AtBarrier(number + 1),
                        Kind::Finalize => Progress::Finalized,
                        _ => return Err(Problem::Kind.of(number, message.kind)),
                    };
                    session.take(number)?;
                    has_served = true;
                }
            }
            Ok(has_served)
        };
        if !session.wait_for_client(&mut serve_posted)? {
            return Err(session.no_message(first));
        }
    }
    Ok(())
}
