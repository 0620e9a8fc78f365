//! One rank's connection to the hub.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::join::{self, Join, Way};
use super::message::{
    Admission, Arrival, Body, Down, Greeting, MAX_MESSAGE_BYTES, Question, THIS_PROCESS, Up,
    VERSION,
};
use super::{hub, spawn};
use crate::diagnosis::{self, Snapshot, rank_list};
use crate::link::{self, HOST_LANE};
use crate::runtime::wire::{self, Address, Socket};
use crate::state::{Event, Receipt, State};
use crate::world::{Member, World};
use crate::{CauseKind, Diagnosis, Error, Result};

const RETRY_EVERY: Duration = Duration::from_millis(10);
/// Lets the hub's verdict on late ranks arrive before a rank gives up on the hub.
const GRACE: Duration = Duration::from_secs(10);

pub type Incoming = BufReader<Socket>;

pub struct Session {
    rank: u32,
    /// The ranks in the hub's process.
    hosts: Vec<u32>,
    socket: Socket,
    sending: Mutex<()>,
    limit: Duration,
    desk: Mutex<Desk>,
    changed: Condvar,
}

/// Where callers wait for what the listening thread receives.
#[derive(Default)]
struct Desk {
    last_ticket: u64,
    receipts: HashMap<u64, Receipt>,
    answers: HashMap<u64, std::result::Result<Value, String>>,
    gone: BTreeSet<u32>,
    closed: bool,
}

fn failed(kind: CauseKind, rank: u32, message: String) -> Error {
    Error::Failed(Diagnosis::plain(kind, [rank], message).into())
}

/// Rank 0 may not have started yet.
fn await_hub(address: &Address, limit: Duration) -> Result<Socket> {
    let start = Instant::now();
    loop {
        match address.connect(limit) {
            Ok(socket) => return Ok(socket),
            Err(error) if start.elapsed() >= limit => {
                let message = format!("rank 0 did not join within {limit:?} ({address}: {error})");
                return Err(failed(CauseKind::Absent, 0, message));
            }
            Err(_) => std::thread::sleep(RETRY_EVERY),
        }
    }
}

impl Session {
    /// Blocks until every rank has come.
    pub fn open(
        join: Join,
        member: Member,
        limit: Duration,
    ) -> Result<(Self, Vec<Member>, Incoming)> {
        let (rank, ranks, start) = (join.rank(), join.ranks(), Instant::now());
        let (root, socket) = match join.way {
            Way::RootInfo(root) => {
                let socket = root.address.connect(limit).map_err(|error| {
                    Error::Rendezvous(format!(
                        "{root:?} cannot be reached: {error}; root info serves one communicator, \
                         while its process lives, and on another machine only with HCCL_IF_IP"
                    ))
                })?;
                (root, socket)
            }
            Way::Job(table) => {
                let root = join::of_job(table.as_ref())?;
                if rank == 0 {
                    hub::start(&root.address, &root.token, limit + GRACE)?;
                }
                let socket = await_hub(&root.address, limit)?;
                (root, socket)
            }
        };
        let greeting = Greeting { token: root.token.clone(), version: VERSION.into() };
        let (process, patience) = (THIS_PROCESS.clone(), limit.saturating_sub(start.elapsed()));
        let arrival = Arrival { rank, ranks, member, process, patience, timeout: limit };
        let arrive = || {
            socket.set_read_timeout(Some(patience + GRACE))?;
            socket.set_write_timeout(Some(limit))?;
            io::Write::write_all(
                &mut &socket,
                &[wire::line(&greeting), wire::line(&arrival)].concat(),
            )?;
            let mut incoming = BufReader::new(socket.try_clone()?);
            let admission: Admission = wire::receive(&mut incoming, MAX_MESSAGE_BYTES)?;
            socket.set_read_timeout(None).map(|()| (admission, incoming))
        };
        let refusal = |reason| Err(Error::Rendezvous(format!("{root:?} {reason}")));
        match arrive() {
            Ok((Admission::Welcome { members, hosts }, incoming))
                if members.len() == ranks as usize =>
            {
                let (sending, desk, changed) = Default::default();
                Ok((Self { rank, hosts, socket, sending, limit, desk, changed }, members, incoming))
            }
            Ok((Admission::Welcome { .. }, _)) => refusal("lists the wrong number of ranks".into()),
            Ok((Admission::Refused(reason), _)) => {
                refusal(format!("refuses rank {rank}: {reason}"))
            }
            Ok((Admission::Failed(diagnosis), _)) => Err(Error::Failed(diagnosis.into())),
            Err(error) => refusal(format!("did not answer rank {rank}: {error}")),
        }
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Whether the hub is in this process.
    pub fn is_host(&self) -> bool {
        self.hosts.contains(&self.rank)
    }

    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    fn send(&self, to: Option<u32>, body: Body) {
        let _one_at_a_time = self.sending.lock();
        if wire::send(&self.socket, &Up { to, body }).is_err() {
            self.close();
        }
    }

    /// Sends what `body` makes of a new ticket, and waits until `take` finds the reply.
    fn exchange<T>(
        &self,
        to: Option<u32>,
        body: impl FnOnce(u64) -> Body,
        take: impl Fn(&mut Desk, u64) -> Option<T>,
    ) -> Option<T> {
        let mut desk = self.desk.lock();
        desk.last_ticket += 1;
        let (ticket, deadline) = (desk.last_ticket, Instant::now() + self.limit);
        parking_lot::MutexGuard::unlocked(&mut desk, || self.send(to, body(ticket)));
        loop {
            let reply = take(&mut desk, ticket);
            let hopeless = desk.closed || to.is_some_and(|to| desk.gone.contains(&to));
            if reply.is_some()
                || hopeless
                || self.changed.wait_until(&mut desk, deadline).timed_out()
            {
                return reply;
            }
        }
    }

    /// Fails with the loss of the hub.
    pub fn announce(&self, event: Event) -> std::result::Result<Receipt, Box<Diagnosis>> {
        let take = |desk: &mut Desk, ticket| desk.receipts.remove(&ticket);
        self.exchange(None, |ticket| Body::Event(ticket, event), take).ok_or_else(|| {
            self.close();
            self.loss_of_hub().into()
        })
    }

    pub fn ask<T: DeserializeOwned>(&self, rank: u32, question: Question) -> Result<T> {
        let take = |desk: &mut Desk, ticket| desk.answers.remove(&ticket);
        let answer = self.exchange(Some(rank), |ticket| Body::Question(ticket, question), take);
        let silence = || format!("its process has ended, or was silent for {:?}", self.limit);
        let parse = |value| serde_json::from_value(value).map_err(|error| error.to_string());
        let answer = answer.unwrap_or_else(|| Err(silence())).and_then(parse);
        answer.map_err(|reason| Error::Rendezvous(format!("rank {rank}: {reason}")))
    }

    fn loss_of_hub(&self) -> Diagnosis {
        let owner =
            if self.hosts.is_empty() { "the root info".into() } else { rank_list(&self.hosts) };
        let message = format!(
            "the process of {owner}, which relays between the ranks, has ended or stopped answering"
        );
        Diagnosis::plain(CauseKind::Crash, self.hosts.clone(), message)
    }

    fn deliver(&self, change: impl FnOnce(&mut Desk)) {
        change(&mut self.desk.lock());
        self.changed.notify_all();
    }

    /// Serves the other ranks until none can need this one. It never blocks on anything else.
    pub fn listen(&self, world: &Arc<World>, mut incoming: Incoming) {
        let is_over = |state: &mut State| {
            let broken = state.failure.is_some() || state.loss.is_some();
            state.finished[self.rank as usize] && (broken || !state.finished.contains(&false))
        };
        while !world.state.with(is_over) {
            match wire::receive(&mut incoming, MAX_MESSAGE_BYTES) {
                Ok(Down::From(from, body)) if from < world.size() => self.handle(world, from, body),
                Ok(Down::Gone(rank)) if rank < world.size() => {
                    world.state.update(|state| lose(world, state, rank));
                    self.deliver(|desk| _ = desk.gone.insert(rank));
                }
                _ => {
                    world.state.update(|state| {
                        state.loss.get_or_insert_with(|| self.loss_of_hub());
                        state.left.fill(true);
                    });
                    break;
                }
            }
        }
        self.deliver(|desk| desk.closed = true);
        self.close();
    }

    fn handle(&self, world: &Arc<World>, from: u32, body: Body) {
        match body {
            Body::Event(ticket, event) => {
                let receipt = world.apply(from, event, self.rank);
                if from == self.rank {
                    self.deliver(|desk| _ = desk.receipts.insert(ticket, receipt));
                }
            }
            Body::Answer(ticket, answer) => {
                self.deliver(|desk| _ = desk.answers.insert(ticket, answer))
            }
            Body::Question(ticket, question) => {
                let (world, own) = (world.clone(), self.rank);
                // If it cannot start, the asker's limit runs out.
                let _ = spawn("answer", move || {
                    let answer =
                        answer(&world, own, from, question).map_err(|error| error.to_string());
                    let session = world.session.as_ref().expect("this one");
                    session.send(Some(from), Body::Answer(ticket, answer));
                });
            }
        }
    }
}

fn lose(world: &World, state: &mut State, rank: u32) {
    if !state.finished[rank as usize] {
        let together = |&other: &u32| {
            world.member(other).shares_process(world.member(rank))
                && world.local(other).is_none()
                && !state.finished[other as usize]
        };
        // A thread that fails to set its rank up ends its connection, and not its process.
        let ours = world.session.as_ref().map(|session| world.member(session.rank));
        let alone = ours.is_some_and(|ours| ours.shares_process(world.member(rank)));
        let ranks = if alone { vec![rank] } else { (0..world.size()).filter(together).collect() };
        let message = format!(
            "{} went away without closing the communicator: its process has ended, or could not set it up",
            rank_list(&ranks)
        );
        state.loss.get_or_insert_with(|| Diagnosis::plain(CauseKind::Crash, ranks, message));
    }
    state.left[rank as usize] = true;
}

fn answer(world: &World, own: u32, asker: u32, question: Question) -> Result<Value> {
    Ok(match question {
        Question::Alive => Value::Null,
        Question::Channel { lane } if lane <= HOST_LANE => {
            json!(link::offer_end(world, own, (asker, lane))?)
        }
        Question::Snapshot => json!(Snapshot::of(world, own)?),
        Question::LinkIsDown { peer } if peer < world.size() => {
            json!(diagnosis::link_is_down(world, own, peer))
        }
        Question::LinkTarget => json!(diagnosis::link_target(world, own, asker)?),
        _ => return Err(Error::Invalid("the question names no lane or rank".into())),
    })
}
