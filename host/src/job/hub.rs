//! The hub: the OS threads that admit a communicator's ranks, and then relay messages between them.

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::message::{
    Admission, Arrival, Body, Down, Greeting, MAX_GREETING_BYTES, MAX_MESSAGE_BYTES, MAX_RANKS,
    THIS_PROCESS, Up, VERSION,
};
use crate::diagnosis::rank_list;
use crate::options::LONGEST_CONNECT_TIMEOUT;
use crate::runtime::wire::{self, Address, Listener, Socket};
use crate::{CauseKind, Diagnosis, Error, Result};

const TICK: Duration = Duration::from_millis(5);
/// The most connections that have not presented the token yet, and how long each may take.
const MAX_UNAUTHENTICATED: usize = 64;
const GREETING_LIMIT: Duration = Duration::from_secs(10);

/// Starts a hub, and returns the address to connect to. It gives up after `limit` if nobody
/// connects.
pub fn start(address: &Address, token: &str, limit: Duration) -> Result<Address> {
    let (listener, bound) = address.listen().map_err(|error| {
        let hint =
            if error.kind() == io::ErrorKind::AddrInUse { "; is rank 0 there twice?" } else { "" };
        Error::Rendezvous(format!("the rendezvous cannot listen at {address}: {error}{hint}"))
    })?;
    let token = Arc::from(token);
    spawn("hub", move || admit(gather(listener, token, limit))).map(|()| bound)
}

/// Starts a detached OS thread of the rendezvous.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let thread = std::thread::Builder::new().name(format!("aicpu-{name}")).spawn(body);
    thread.map(drop).map_err(|error| Error::Rendezvous(format!("a thread cannot start: {error}")))
}

/// Accepts ranks until all have arrived or one runs out of time. The listener closes before any
/// rank is answered, so that the next communicator can use its address.
fn gather(listener: Listener, token: Arc<str>, limit: Duration) -> Vec<(Arrival, Socket)> {
    let (sender, receiver) = mpsc::channel::<(Arrival, Socket)>();
    let (mut arrivals, mut wanted) = (Vec::new(), MAX_RANKS);
    let mut deadline = Instant::now() + limit;
    while arrivals.len() < wanted as usize && Instant::now() < deadline {
        // The thread of each unauthenticated connection holds a reference to the token.
        if Arc::strong_count(&token) > MAX_UNAUTHENTICATED {
            std::thread::sleep(TICK);
        } else if let Some(socket) = listener.accept(TICK) {
            let (sender, token) = (sender.clone(), token.clone());
            let _ = spawn("greeter", move || match greet(&socket, &token) {
                Ok(arrival) => _ = sender.send((arrival, socket)),
                Err(error) => _ = wire::send(&socket, &Admission::Refused(error.to_string())),
            });
        }
        for (arrival, socket) in receiver.try_iter() {
            deadline = deadline.min(Instant::now() + arrival.patience.min(LONGEST_CONNECT_TIMEOUT));
            wanted = wanted.min(arrival.ranks);
            arrivals.push((arrival, socket));
        }
    }
    arrivals
}

/// A socket whose reads all end by one deadline.
struct DeadlineReader<'a>(&'a Socket, Instant);

impl Read for DeadlineReader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // A timeout of 0 is refused, which ends the greeting too.
        self.0.set_read_timeout(Some(self.1.saturating_duration_since(Instant::now())))?;
        self.0.read(bytes)
    }
}

/// Authenticates a connection, and reads which rank it is.
fn greet(socket: &Socket, token: &str) -> io::Result<Arrival> {
    let reader = &mut BufReader::new(DeadlineReader(socket, Instant::now() + GREETING_LIMIT));
    let greeting: Greeting = wire::receive(reader, MAX_GREETING_BYTES)?;
    // Every byte is compared, so that the time taken reveals nothing about the token.
    let differences =
        greeting.token.bytes().zip(token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    if differences != 0 || greeting.token.len() != token.len() {
        return Err(io::Error::other("the token is not this job's"));
    }
    if greeting.version != VERSION {
        return Err(io::Error::other(format!("it is aicpu {VERSION}, not {}", greeting.version)));
    }
    let arrival: Arrival = wire::receive(reader, MAX_GREETING_BYTES)?;
    if arrival.rank >= arrival.ranks || arrival.ranks > MAX_RANKS {
        return Err(io::Error::other("the rank or the rank count is out of range"));
    }
    socket.set_read_timeout(None)?;
    socket.set_write_timeout(Some(arrival.timeout)).map(|()| arrival)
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
    let message = format!("{} did not join within {limit:?}", rank_list(&late));
    (!late.is_empty()).then(|| Diagnosis::plain(CauseKind::Absent, late, message))
}

/// Answers every rank, and starts the relay if they make a communicator.
fn admit(mut arrivals: Vec<(Arrival, Socket)>) {
    arrivals.sort_by_key(|(arrival, _)| arrival.rank);
    let all = Vec::from_iter(arrivals.iter().map(|(arrival, _)| arrival));
    let is_host = |arrival: &&Arrival| arrival.process == *THIS_PROCESS;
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
