//! Keeping a process's sessions alive for as long as other ranks may need them.
//!
//! A rank that has finished still answers for its end of a channel, and may be relaying. Only the
//! last communicator of a process waits for that to end, so they can be dropped in any order.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::session::Incoming;
use super::spawn;
use crate::rank::Rank;
use crate::state::Event;
use crate::world::World;
use crate::{Result, diagnosis};

/// By the address of the runtime.
static PROCESSES: Mutex<BTreeMap<usize, Sessions>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Sessions {
    /// Communicators that have not been dropped.
    open: usize,
    /// Each with a channel that closes when its listener has let go of it.
    listeners: Vec<(Weak<World>, Receiver<()>)>,
}

fn key(world: &World) -> usize {
    Arc::as_ptr(&world.runtime.0).addr()
}

/// Starts to listen for a new communicator.
pub fn enter(world: Arc<World>, incoming: Incoming) -> Result {
    let (listening, ended) = mpsc::channel();
    let (key, weak) = (key(&world), Arc::downgrade(&world));
    spawn("session", move || {
        world.session.as_ref().expect("it has joined").listen(&world, incoming);
        drop((world, listening));
    })?;
    let mut processes = PROCESSES.lock();
    let Sessions { open, listeners } = processes.entry(key).or_default();
    *open += 1;
    listeners.retain(|(_, ended)| ended.try_recv() == Err(TryRecvError::Empty));
    listeners.push((weak, ended));
    Ok(())
}

/// A communicator is being dropped.
pub fn leave(rank: &Rank) {
    if rank.world.session.is_none() {
        return;
    }
    if std::thread::panicking() {
        rank.fail(diagnosis::explain_crash(rank, &"its thread panicked"));
    }
    rank.busy_streams().iter().for_each(|stream| stream.synchronize_unheard());
    let _ = rank.world.announce(rank.number(), Event::Finish);

    let mut processes = PROCESSES.lock();
    let sessions = processes.entry(key(&rank.world)).or_default();
    sessions.open -= 1;
    let Some(last) = (sessions.open == 0).then(|| processes.remove(&key(&rank.world))).flatten()
    else {
        return;
    };
    drop(processes);
    let (start, options) = (Instant::now(), &rank.context.options);
    for (world, ended) in last.listeners {
        let session_is = |test: fn(&super::Session) -> bool| {
            world.upgrade().is_some_and(|world| world.session.as_ref().is_some_and(test))
        };
        // Without the hub the others cannot go on at all.
        let limit = match session_is(super::Session::is_host) {
            true => options.timeout.duration().unwrap_or(std::time::Duration::MAX),
            false => options.connect_timeout,
        };
        if ended.recv_timeout(limit.saturating_sub(start.elapsed()))
            == Err(RecvTimeoutError::Timeout)
        {
            tracing::warn!("other ranks have not closed the communicator within {limit:?}");
            world.upgrade().inspect(|world| world.session.iter().for_each(super::Session::close));
            let _ = ended.recv();
        }
    }
}
