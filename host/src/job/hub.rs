//! The hub: it answers the ranks that have arrived, and its OS threads then relay their messages.

use std::io::{self, BufReader, BufWriter, Write};
use std::net::Shutdown;
use std::sync::Arc;

use parking_lot::Mutex;

use super::message::{
    Admission, Arrival, Body, Down, LIMIT_HINT, MAX_MESSAGE_BYTES, Up, this_process,
};
use crate::diagnosis::rank_list;
use crate::runtime::wire::{self, Socket};
use crate::{CauseKind, Diagnosis, Error, Result};

/// Starts a detached OS thread of the rendezvous.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let thread = std::thread::Builder::new().name(format!("aicpu-{name}")).spawn(body);
    thread.map(drop).map_err(|error| Error::Rendezvous(format!("a thread cannot start: {error}")))
}

/// Says why these arrivals, sorted by rank, do not make a communicator, if they do not.
fn check_arrivals(arrivals: &[&Arrival]) -> Option<Diagnosis> {
    let first = arrivals.first()?;
    if let Some(odd) = arrivals.iter().find(|arrival| arrival.ranks != first.ranks) {
        let message = format!(
            "rank {} joins a communicator of {} ranks, but rank {} one of {}",
            first.rank, first.ranks, odd.rank, odd.ranks
        );
        return Some(Diagnosis::plain(CauseKind::Mismatch, [first.rank, odd.rank], message));
    }
    if let Some([twice, _]) = arrivals.array_windows().find(|[a, b]| a.rank == b.rank) {
        let message = format!("two callers join as rank {}", twice.rank);
        return Some(Diagnosis::plain(CauseKind::Mismatch, [twice.rank], message));
    }
    let came = |rank: &u32| arrivals.binary_search_by_key(rank, |arrival| arrival.rank).is_ok();
    let late = Vec::from_iter((0..first.ranks).filter(|rank| !came(rank)));
    let limit = arrivals.iter().map(|arrival| arrival.timeout).min()?;
    let message = format!("{} did not join within {limit:?}; {LIMIT_HINT}", rank_list(&late));
    (!late.is_empty()).then(|| Diagnosis::plain(CauseKind::Absent, late, message))
}

/// Answers every rank, and starts the relay if they make a communicator.
pub fn admit(mut arrivals: Vec<(Arrival, Socket)>) {
    arrivals.sort_by_key(|(arrival, _)| arrival.rank);
    let all = Vec::from_iter(arrivals.iter().map(|(arrival, _)| arrival));
    let own = this_process();
    let is_host = |arrival: &&Arrival| arrival.process == own;
    let answer = check_arrivals(&all).map_or_else(
        || Admission::Welcome {
            members: all.iter().map(|arrival| arrival.member.clone()).collect(),
            hosts: all.iter().copied().filter(is_host).map(|arrival| arrival.rank).collect(),
        },
        |diagnosis| Admission::Failed(diagnosis.into()),
    );
    // A rank in the hub's process may exit as soon as it has its answer, so such ranks are served
    // last.
    arrivals.sort_by_key(|(arrival, _)| is_host(&arrival));
    let line = wire::line(&answer);
    arrivals.iter().for_each(|(_, socket)| _ = (&*socket).write_all(&line));
    if !matches!(answer, Admission::Welcome { .. }) {
        return;
    }
    let outputs = arrivals.into_iter().map(|(arrival, socket)| (arrival.rank, Arc::new(socket)));
    let outputs = Vec::from_iter(outputs);
    let buffered =
        outputs.iter().map(|(rank, socket)| (*rank, BufWriter::new(SharedSocket(socket.clone()))));
    let relay = Arc::new(Relay(Mutex::new(buffered.collect())));
    for (rank, socket) in outputs {
        let own = relay.clone();
        if spawn("relay", move || own.serve(rank, &socket)).is_err() {
            relay.drop_rank(rank);
        }
    }
}

struct SharedSocket(Arc<Socket>);

impl Write for SharedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The buffered output to each rank. The lock puts all events in one order.
struct Relay(Mutex<Vec<(u32, BufWriter<SharedSocket>)>>);

impl Relay {
    /// Forwards the messages of `rank` until its connection ends.
    fn serve(&self, rank: u32, socket: &Socket) {
        let reader = &mut BufReader::new(socket);
        while let Ok(Up { to, body }) = wire::receive(reader, MAX_MESSAGE_BYTES) {
            let urgent = !matches!(&body, Body::Event(_, event) if !event.is_urgent());
            self.forward(&Down::From(rank, body), to, |other| urgent || other == rank);
        }
        self.drop_rank(rank);
    }

    fn drop_rank(&self, rank: u32) {
        for (_, output) in self.0.lock().extract_if(.., |(other, _)| *other == rank) {
            let _ = output.get_ref().0.shutdown(Shutdown::Both);
        }
        self.forward(&Down::Gone(rank), None, |_| true);
    }

    /// Writes `message` to one rank or to all, and flushes the ranks for which `at_once` holds.
    fn forward(&self, message: &Down, to: Option<u32>, at_once: impl Fn(u32) -> bool) {
        let (line, outputs) = (wire::line(message), &mut *self.0.lock());
        for (rank, output) in outputs.iter_mut().filter(|(rank, _)| to.is_none_or(|to| to == *rank))
        {
            let written = output.write_all(&line);
            if written.and_then(|()| if at_once(*rank) { output.flush() } else { Ok(()) }).is_err()
            {
                // That rank's relay thread then sees the end of its connection, and tells the
                // others.
                let _ = output.get_ref().0.shutdown(Shutdown::Both);
            }
        }
    }
}
