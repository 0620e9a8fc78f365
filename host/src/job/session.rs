//! One rank's connection to the hub.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufReader, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use aicpu_runtime::fork::Generation;
use parking_lot::{Condvar, Mutex};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::join::{self, Join, Method};
use super::lobby::{self, STALE_ROOT_INFO};
use super::message::{
    Admission, Arrival, Body, Greeting, LIMIT_HINT, MAX_MESSAGE_BYTES, Question, Up, VERSION,
    this_process,
};
use super::{Event, Receipt, RootInfo};
use crate::diagnosis::rank_list;
use crate::runtime::wire::{self, Address, Socket};
use crate::transport::PeerInfo;
use crate::{CauseKind, Diagnosis, Error, Result, require};

const RETRY_EVERY: Duration = Duration::from_millis(10);
/// Extra time for the hub's report of late ranks to arrive, before a rank gives up on the hub.
const GRACE: Duration = Duration::from_secs(10);

/// The receiving half of a session, which the listener thread reads.
pub type Incoming = BufReader<Socket>;

/// The sending half of a rank's connection to the hub. Callers wait on it for replies.
pub struct Session {
    pub(super) rank: u32,
    /// The ranks in the hub's process.
    hosts: Vec<u32>,
    generation: Generation,
    socket: Socket,
    sending: Mutex<()>,
    limit: Duration,
    replies: Mutex<Replies>,
    changed: Condvar,
}

/// The replies that the listener thread has received and no caller has taken yet, by request id.
#[derive(Default)]
pub struct Replies {
    last_id: u64,
    pub receipts: HashMap<u64, Receipt>,
    pub answers: HashMap<u64, std::result::Result<Value, String>>,
    /// The ranks whose connections have ended.
    pub gone: BTreeSet<u32>,
    /// Whether the listener has stopped.
    pub closed: bool,
}

/// Connects to the hub, and retries because rank 0 may not have started it yet.
fn wait_for_hub(address: &Address, limit: Duration) -> Result<Socket> {
    let start = Instant::now();
    loop {
        match address.connect(limit) {
            Ok(socket) => return Ok(socket),
            Err(error) if start.elapsed() >= limit => {
                let message = format!(
                    "rank 0 did not join within {limit:?} ({address}: {error}); {LIMIT_HINT}"
                );
                return Err(Error::Failed(
                    Diagnosis::plain(CauseKind::Absent, [0], message).into(),
                ));
            }
            Err(_) => std::thread::sleep(RETRY_EVERY),
        }
    }
}

impl Session {
    /// Connects to the hub, and blocks until every rank has joined.
    pub fn open(
        join: Join,
        member: PeerInfo,
        limit: Duration,
    ) -> Result<(Self, Vec<PeerInfo>, Incoming)> {
        let (rank, ranks, start) = (join.rank(), join.ranks(), Instant::now());
        let (root, socket) = match join.method {
            Method::RootInfo(root) => {
                let socket = root.address.connect(limit).map_err(|error| {
                    Error::Rendezvous(format!(
                        "{root:?} cannot be reached: {error}; {STALE_ROOT_INFO}; its process must \
                         be alive, and must have had HCCL_IF_IP if it is on another machine"
                    ))
                })?;
                (root, socket)
            }
            Method::Job(table) => {
                let root = join::job_root_info(table.as_ref())?;
                if rank == 0 {
                    lobby::start_at(&root.address, &root.token, limit + GRACE)?;
                }
                let socket = wait_for_hub(&root.address, limit)?;
                (root, socket)
            }
        };
        let greeting = Greeting { token: root.token.clone(), version: VERSION.into() };
        let (process, patience) = (this_process(), limit.saturating_sub(start.elapsed()));
        let arrival = Arrival { rank, ranks, member, process, patience, timeout: limit };
        let arrive = || {
            socket.set_read_timeout(Some(patience + GRACE))?;
            socket.set_write_timeout(Some(limit))?;
            (&socket).write_all(&[wire::line(&greeting), wire::line(&arrival)].concat())?;
            let mut incoming = BufReader::new(wire::duplicate(&socket)?);
            let admission: Admission = wire::receive(&mut incoming, MAX_MESSAGE_BYTES)?;
            socket.set_read_timeout(None).map(|()| (admission, incoming))
        };
        let refusal = |reason| Err(Error::Rendezvous(format!("{root:?} {reason}")));
        match arrive() {
            Ok((Admission::Welcome { members, hosts }, incoming))
                if members.len() == ranks as usize =>
            {
                let (sending, replies, changed) = Default::default();
                let generation = Generation::current();
                Ok((
                    Self { rank, hosts, generation, socket, sending, limit, replies, changed },
                    members,
                    incoming,
                ))
            }
            Ok((Admission::Welcome { .. }, _)) => refusal("lists the wrong number of ranks".into()),
            Ok((Admission::Refused(reason), _)) => {
                refusal(format!("refuses rank {rank}: {reason}"))
            }
            Ok((Admission::Failed(diagnosis), _)) => Err(Error::Failed(diagnosis.into())),
            Err(error) => refusal(format!("did not answer rank {rank}: {error}")),
        }
    }

    /// Starts the rendezvous of a sub-communicator, where the hub's other ranks can reach it.
    pub fn start_rendezvous(&self) -> Result<RootInfo> {
        RootInfo::on(wire::interface(&self.socket))
    }

    /// Refuses a call from a forked child, which has neither the connection nor its listener.
    pub(super) fn require_own_process(&self) -> Result {
        require!(
            !self.generation.is_inherited(),
            "rank {} is called in a forked process, but its communicator belongs to the parent",
            self.rank
        );
        Ok(())
    }

    /// Whether the hub is in this process.
    pub fn runs_hub(&self) -> bool {
        self.hosts.contains(&self.rank)
    }

    pub fn close(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub(super) fn send(&self, to: Option<u32>, body: Body) {
        let _one_at_a_time = self.sending.lock();
        if wire::send(&self.socket, &Up { to, body }).is_err() {
            self.close();
        }
    }

    /// Sends a request with a new id, and waits until `take` finds its reply. The result is `None`
    /// if the peer or the hub has gone, or the connect timeout runs out.
    fn exchange<T>(
        &self,
        to: Option<u32>,
        body: impl FnOnce(u64) -> Body,
        take: impl Fn(&mut Replies, u64) -> Option<T>,
    ) -> Option<T> {
        let mut replies = self.replies.lock();
        replies.last_id += 1;
        let (id, deadline) = (replies.last_id, Instant::now() + self.limit);
        parking_lot::MutexGuard::unlocked(&mut replies, || self.send(to, body(id)));
        loop {
            let reply = take(&mut replies, id);
            let unanswerable = replies.closed || to.is_some_and(|to| replies.gone.contains(&to));
            if reply.is_some()
                || unanswerable
                || self.changed.wait_until(&mut replies, deadline).timed_out()
            {
                return reply;
            }
        }
    }

    /// Sends an event to all ranks, and waits until it has been applied here. It fails if the hub
    /// is lost.
    pub fn announce(&self, event: Event) -> std::result::Result<Receipt, Box<Diagnosis>> {
        let take = |replies: &mut Replies, id| replies.receipts.remove(&id);
        self.exchange(None, |id| Body::Event(id, event), take).ok_or_else(|| {
            self.close();
            self.loss_of_hub().into()
        })
    }

    /// Sends a question to `rank`, and waits for the answer.
    pub fn ask<T: DeserializeOwned>(&self, rank: u32, question: Question) -> Result<T> {
        let take = |replies: &mut Replies, id| replies.answers.remove(&id);
        let answer = self.exchange(Some(rank), |id| Body::Question(id, question), take);
        let silence =
            || format!("its process has ended, or was silent for {:?}; {LIMIT_HINT}", self.limit);
        let parse = |value| serde_json::from_value(value).map_err(|error| error.to_string());
        let answer = answer.unwrap_or_else(|| Err(silence())).and_then(parse);
        answer.map_err(|reason| Error::Rendezvous(format!("rank {rank}: {reason}")))
    }

    pub(super) fn loss_of_hub(&self) -> Diagnosis {
        let owner =
            if self.hosts.is_empty() { "the root info".into() } else { rank_list(&self.hosts) };
        let message = format!(
            "the process of {owner}, which relays between the ranks, has ended or stopped answering"
        );
        Diagnosis::plain(CauseKind::Crash, self.hosts.clone(), message)
    }

    /// Stores what the listener has received, and wakes the callers that wait for it.
    pub(super) fn deliver(&self, change: impl FnOnce(&mut Replies)) {
        change(&mut self.replies.lock());
        self.changed.notify_all();
    }
}
