//! The socket and the OS thread that ranks arrive at, until their communicator is complete.
//!
//! Any number of rendezvous share one lobby, which tells them apart by their tokens. So root info
//! that is never used costs no socket or thread of its own. A lobby closes with its last rendezvous.

use std::io::{self, BufReader, Read};
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use aicpu_runtime::fork::Generation;
use parking_lot::Mutex;

use super::hub::{admit, spawn};
use super::message::{Admission, Arrival, Greeting, MAX_GREETING_BYTES, MAX_RANKS, VERSION};
use crate::options::LONGEST_CONNECT_TIMEOUT;
use crate::runtime::wire::{self, Address, Listener, Socket};
use crate::{Error, Result};

/// How often the lobby looks for complete communicators while ranks are arriving.
const TICK: Duration = Duration::from_millis(5);
/// How often it looks for expired rendezvous otherwise.
const IDLE_TICK: Duration = Duration::from_secs(1);
/// The most connections that have not presented a token yet, and how long each may take.
const MAX_UNAUTHENTICATED: usize = 64;
const GREETING_LIMIT: Duration = Duration::from_secs(10);

/// What a rank may have done wrong if its root info leads to no rendezvous.
pub const STALE_ROOT_INFO: &str = "root info serves one communicator, and only until its first \
    rank has waited for HCCL_CONNECT_TIMEOUT";

/// The lobbies that root info shares, each with its interface.
static SHARED: Mutex<Vec<(Option<IpAddr>, Weak<Lobby>)>> = Mutex::new(Vec::new());

struct Lobby {
    address: Address,
    generation: Generation,
    /// The lobby has closed once this is empty.
    waiting: Mutex<Vec<Rendezvous>>,
}

/// The ranks of one communicator that have arrived so far.
struct Rendezvous {
    token: String,
    arrivals: Vec<(Arrival, Socket)>,
    wanted: u32,
    deadline: Instant,
}

impl Rendezvous {
    fn new(token: &str, limit: Duration) -> Self {
        let (token, deadline) = (token.into(), Instant::now() + limit);
        Self { token, arrivals: Vec::new(), wanted: MAX_RANKS, deadline }
    }

    /// Compares every byte, so that the time taken reveals nothing about the token.
    fn has_token(&self, token: &str) -> bool {
        let pairs = self.token.bytes().zip(token.bytes());
        pairs.fold(0, |all, (a, b)| all | (a ^ b)) == 0 && self.token.len() == token.len()
    }

    /// Whether all ranks have arrived, or one has run out of time.
    fn is_over(&self) -> bool {
        self.arrivals.len() >= self.wanted as usize || Instant::now() >= self.deadline
    }
}

/// Starts a rendezvous at an address of its own. It gives up after `limit` if nobody connects.
pub fn start_at(address: &Address, token: &str, limit: Duration) -> Result {
    Lobby::open(address, Rendezvous::new(token, limit)).map(drop)
}

/// Starts a rendezvous on a network interface, or for this machine only, and returns its address.
pub fn start_on(interface: Option<IpAddr>, token: &str) -> Result<Address> {
    let (new, mut shared) = (Rendezvous::new(token, LONGEST_CONNECT_TIMEOUT), SHARED.lock());
    let known = shared.iter().filter(|(own, _)| *own == interface).find_map(|it| it.1.upgrade());
    if let Some(lobby) = known.filter(|lobby| !lobby.generation.is_inherited()) {
        let mut waiting = lobby.waiting.lock();
        if !waiting.is_empty() {
            waiting.push(new);
            return Ok(lobby.address.clone());
        }
    }
    let address = interface.map_or_else(Address::new_local, |ip| Address::Tcp((ip, 0).into()));
    let lobby = Lobby::open(&address, new)?;
    shared.retain(|(own, _)| *own != interface);
    shared.push((interface, Arc::downgrade(&lobby)));
    Ok(lobby.address.clone())
}

impl Lobby {
    fn open(address: &Address, first: Rendezvous) -> Result<Arc<Self>> {
        let (listener, address) = address.listen().map_err(|error| {
            let is_taken = error.kind() == io::ErrorKind::AddrInUse;
            let hint = if is_taken { "; is rank 0 there twice?" } else { "" };
            Error::Rendezvous(format!("the rendezvous cannot listen at {address}: {error}{hint}"))
        })?;
        let (generation, waiting) = (Generation::current(), Mutex::new(vec![first]));
        let lobby = Arc::new(Self { address, generation, waiting });
        let own = lobby.clone();
        spawn("lobby", move || own.serve(listener)).map(|()| lobby)
    }

    /// Accepts ranks until no rendezvous is left.
    fn serve(self: Arc<Self>, listener: Listener) {
        // The thread of each connection holds a clone until the rank is in its rendezvous.
        let greeters = Arc::new(());
        loop {
            let greeting = Arc::strong_count(&greeters) - 1;
            let mut waiting = self.waiting.lock();
            let over = Vec::from_iter(waiting.extract_if(.., |it| it.is_over()));
            let (is_empty, is_idle) =
                (waiting.is_empty(), waiting.iter().all(|it| it.arrivals.is_empty()));
            drop(waiting);
            if is_empty {
                // No rank is answered before this, so the next communicator can use the address.
                drop(listener);
                return over.into_iter().for_each(|it| admit(it.arrivals));
            }
            for Rendezvous { arrivals, .. } in over {
                // If the thread cannot start, the ranks find their connections closed.
                let _ = spawn("hub", move || admit(arrivals));
            }
            let pause = if is_idle && greeting == 0 { IDLE_TICK } else { TICK };
            if greeting >= MAX_UNAUTHENTICATED {
                std::thread::sleep(TICK);
            } else if let Some(socket) = listener.accept(pause) {
                let (lobby, counted) = (self.clone(), greeters.clone());
                let _ = spawn("greeter", move || {
                    lobby.receive(socket);
                    drop(counted);
                });
            }
        }
    }

    /// Puts a new connection into its rendezvous, or tells it why not.
    fn receive(&self, socket: Socket) {
        let refuse = |socket, reason| _ = wire::send(socket, &Admission::Refused(reason));
        let (token, arrival) = match self.greet(&socket) {
            Ok(greeted) => greeted,
            Err(error) => return refuse(socket, error.to_string()),
        };
        let mut waiting = self.waiting.lock();
        let Some(own) = waiting.iter_mut().find(|it| it.has_token(&token)) else {
            drop(waiting);
            return refuse(socket, STALE_ROOT_INFO.into());
        };
        let patience = arrival.patience.min(LONGEST_CONNECT_TIMEOUT);
        own.deadline = own.deadline.min(Instant::now() + patience);
        own.wanted = own.wanted.min(arrival.ranks);
        own.arrivals.push((arrival, socket));
    }

    /// Authenticates a connection. It returns its token, and which rank it is.
    fn greet(&self, socket: &Socket) -> io::Result<(String, Arrival)> {
        let reader = &mut BufReader::new(DeadlineReader(socket, Instant::now() + GREETING_LIMIT));
        let Greeting { token, version } = wire::receive(reader, MAX_GREETING_BYTES)?;
        if !self.waiting.lock().iter().any(|it| it.has_token(&token)) {
            let reason = format!("the token is not this job's, or is stale: {STALE_ROOT_INFO}");
            return Err(io::Error::other(reason));
        }
        if version != VERSION {
            return Err(io::Error::other(format!("it is aicpu {VERSION}, not {version}")));
        }
        let arrival: Arrival = wire::receive(reader, MAX_GREETING_BYTES)?;
        if arrival.rank >= arrival.ranks || arrival.ranks > MAX_RANKS {
            return Err(io::Error::other("the rank or the rank count is out of range"));
        }
        socket.set_read_timeout(None)?;
        socket.set_write_timeout(Some(arrival.timeout)).map(|()| (token, arrival))
    }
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
