//! The thread that receives a rank's messages from the hub, and when it may stop.
//!
//! A rank that has finished must still answer for its end of a channel, and its process may run the
//! hub. Only a process's last communicator waits for the listeners to end, so that a program can
//! drop its communicators in any order.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;

use super::hub::spawn;
use super::message::{Body, Down, MAX_MESSAGE_BYTES, Question};
use super::session::{Incoming, Session};
use super::{Job, State};
use crate::diagnosis::rank_list;
use crate::runtime::wire;
use crate::{CauseKind, Diagnosis, Options, Result};

/// The resources of a rank that has joined, on whose behalf the listener answers other ranks.
pub trait Responder: Send + Sync {
    fn job(&self) -> &Job;
    /// Answers what rank `asker` has asked of rank `own`. It has an OS thread to itself, and may
    /// block.
    fn answer(&self, own: u32, asker: u32, question: Question) -> Result<Value>;
}

/// The listeners of this process, by the address of their runtime.
static LISTENERS: Mutex<BTreeMap<usize, Listeners>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Listeners {
    /// How many of the communicators have not been dropped.
    open: usize,
    /// Each responder, with a channel that closes once its listener has released it.
    running: Vec<(Weak<dyn Responder>, Receiver<()>)>,
}

fn key(job: &Job) -> usize {
    job.runtime.identity()
}

fn session(responder: &dyn Responder) -> &Session {
    responder.job().session.as_ref().expect("only a rank that has joined has a listener")
}

/// Starts the listener of a rank that has just joined.
pub fn start_listener(responder: Arc<dyn Responder>, incoming: Incoming) -> Result {
    let (listening, ended) = mpsc::channel();
    let (key, weak) = (key(responder.job()), Arc::downgrade(&responder));
    spawn("session", move || {
        listen(&responder, incoming);
        drop((responder, listening));
    })?;
    let mut listeners = LISTENERS.lock();
    let Listeners { open, running } = listeners.entry(key).or_default();
    *open += 1;
    running.retain(|(_, ended)| ended.try_recv() == Err(TryRecvError::Empty));
    running.push((weak, ended));
    Ok(())
}

/// Counts a communicator as dropped. For the process's last one, this waits for all the listeners.
pub fn close_listener(job: &Job, options: &Options) {
    let mut listeners = LISTENERS.lock();
    let open = &mut listeners.entry(key(job)).or_default().open;
    *open -= 1;
    let Some(last) = (*open == 0).then(|| listeners.remove(&key(job))).flatten() else { return };
    drop(listeners);
    let start = Instant::now();
    for (responder, ended) in last.running {
        // The other ranks cannot go on at all without the hub, so its process waits longer.
        let limit = match responder.upgrade().is_some_and(|own| session(&*own).runs_hub()) {
            true => options.timeout.duration().unwrap_or(Duration::MAX),
            false => options.connect_timeout,
        };
        let left = limit.saturating_sub(start.elapsed());
        if ended.recv_timeout(left) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!("other ranks have not closed the communicator within {limit:?}");
            responder.upgrade().inspect(|own| session(&**own).close());
            let _ = ended.recv();
        }
    }
}

/// Serves the other ranks until none can need this one. It blocks on nothing but the socket.
fn listen(responder: &Arc<dyn Responder>, mut incoming: Incoming) {
    let (job, session) = (responder.job(), session(&**responder));
    // The ranks of this process reach each other's memory by its address, with no import to keep it
    // mapped. So even after a failure, this rank's must stay until their queues have stopped.
    let own = &job.members[session.rank as usize];
    let mut neighbours = Vec::from_iter(0..job.size());
    neighbours.retain(|&rank| job.members[rank as usize].shares_process(own));
    let is_over = |state: &State, neighbours: &[u32]| {
        let broken = state.failure.is_some() || state.lost_process.is_some();
        neighbours.iter().all(|&rank| state.finished[rank as usize])
            && (broken || !state.finished.contains(&false))
    };
    while !job.state.with(|state| is_over(state, &neighbours)) {
        match wire::receive(&mut incoming, MAX_MESSAGE_BYTES) {
            Ok(Down::From(from, body)) if from < job.size() => handle(responder, from, body),
            Ok(Down::Gone(rank)) if rank < job.size() => {
                job.state.update(|state| on_disconnect(job, state, session.rank, rank));
                session.deliver(|replies| _ = replies.gone.insert(rank));
                neighbours.retain(|&other| other != rank);
            }
            _ => {
                job.state.update(|state| {
                    state.lost_process.get_or_insert_with(|| session.loss_of_hub());
                    state.left.fill(true);
                });
                break;
            }
        }
    }
    session.deliver(|replies| replies.closed = true);
    session.close();
}

fn handle(responder: &Arc<dyn Responder>, from: u32, body: Body) {
    let own = session(&**responder);
    match body {
        Body::Event(id, event) => {
            let receipt = responder.job().apply(from, event, own.rank);
            if from == own.rank {
                own.deliver(|replies| _ = replies.receipts.insert(id, receipt));
            }
        }
        Body::Answer(id, answer) => own.deliver(|replies| _ = replies.answers.insert(id, answer)),
        Body::Question(id, question) => {
            let (responder, rank) = (responder.clone(), own.rank);
            // If the thread cannot start, the asker times out.
            let _ = spawn("answer", move || {
                let answer = responder.answer(rank, from, question).map_err(|why| why.to_string());
                session(&*responder).send(Some(from), Body::Answer(id, answer));
            });
        }
    }
}

/// Notes that the connection of `rank` has ended. Unless it had finished, its process is lost.
fn on_disconnect(job: &Job, state: &mut State, own: u32, rank: u32) {
    let together =
        |other: u32| job.members[other as usize].shares_process(&job.members[rank as usize]);
    if !state.finished[rank as usize] {
        // In this process, which is alive, only the one rank can have failed to set itself up.
        let lost = |&other: &u32| match together(own) {
            true => other == rank,
            false => together(other) && !state.finished[other as usize],
        };
        let ranks = Vec::from_iter((0..job.size()).filter(lost));
        let mut message = format!(
            "{} went away without closing the communicator: its process has ended, or could not set it up",
            rank_list(&ranks)
        );
        if let Some(call) = state.calls.last_call(rank) {
            message += &format!("; the last call of rank {rank} was {call}");
        }
        let diagnosis = Diagnosis::plain(CauseKind::Crash, ranks, message);
        state.lost_process.get_or_insert(diagnosis.with_waits(state.calls.waits_for(rank)));
    }
    state.left[rank as usize] = true;
}
