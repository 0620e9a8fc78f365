//! What the ranks of one communicator share within a process, and how one rank reaches another.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use aicpu_shared::control::{Init, MAX_CHANNEL_NOTIFIES, Place};
use parking_lot::Mutex;
use serde_json::{Value, json};
use zerocopy::{FromZeros, IntoBytes};

use crate::control::Hosting;
use crate::device::Lock;
use crate::diagnosis::{Chain, Evidence, Graph, Snapshot};
use crate::job::{Job, Layout, Question, Responder};
use crate::planner::{Choices, Machine};
use crate::runtime::wire;
use crate::transport::{
    Bootstrap, ChannelKey, ConnectInfo, ConnectRequest, Endpoint, HOST_LANE, check_peers,
};
use crate::{
    CauseKind, Device, Diagnosis, Error, Figures, LinkType, Options, Result, Soc, require,
};

/// A rank of this process, as a diagnosis that runs on another rank's thread sees it.
pub trait Inspect: Send + Sync {
    /// Reads the rank's queues from its device.
    fn snapshot(&self) -> Result<Snapshot>;
    /// See [`Evidence::follow_stream`].
    fn follow_stream(&self, sequence: u64, chain: Chain) -> Option<Chain>;
}

/// One communicator, as one process sees it. It outlives all of its local ranks.
pub struct World {
    /// What is kept of local ranks that have been dropped, so that a diagnosis can read their
    /// rings. It must drop before `endpoints`.
    pub finished_ranks: Mutex<Vec<Arc<dyn Inspect>>>,
    /// The endpoints of the local ranks. All other ranks are reached through the job's session.
    endpoints: BTreeMap<u32, Endpoint>,
    pub job: Job,
    /// A random name, which no other world has in any process.
    name: String,
    /// The local ranks.
    pub ranks: Mutex<BTreeMap<u32, Weak<dyn Inspect>>>,
    /// Held while the ranks' queues are read, so that one failure gets one diagnosis.
    pub diagnosing: Lock<()>,
    pub smallest_staging: u64,
    pub layout: Layout,
    /// The modelled link figures that choose an algorithm. They are the same on every rank.
    pub figures: Figures,
    /// How the collectives that have been called are run.
    pub choices: Choices,
    /// It is set on the hosted transport. The world then has one rank, which hears from no other.
    pub hosting: Option<Arc<Hosting>>,
}

impl World {
    /// `local` has the number, device and options of each local rank, of which there is at least
    /// one.
    pub fn new(job: Job, local: &[(u32, &Device, &Options)]) -> Result<Arc<Self>> {
        check_peers(&job.members)?;
        let endpoints = local.iter().map(|&own| Ok((own.0, Endpoint::new(own, &job.members)?)));
        let endpoints = endpoints.collect::<Result<_>>()?;
        Ok(Self::over(job, endpoints, None))
    }

    /// As [`new`](Self::new), with the endpoints of the local ranks.
    pub fn over(
        job: Job,
        endpoints: BTreeMap<u32, Endpoint>,
        hosting: Option<Arc<Hosting>>,
    ) -> Arc<Self> {
        let (members, soc) = (&job.members, endpoints.values().next().map(|own| own.device.soc()));
        let soc = soc.expect("there is a local rank");
        Arc::new(Self {
            endpoints,
            hosting,
            ranks: Mutex::default(),
            finished_ranks: Mutex::default(),
            diagnosing: Lock::new(&job.runtime, ()),
            smallest_staging: members.iter().map(|member| member.staging_bytes).min().unwrap_or(0),
            layout: Layout::new(members),
            figures: members[0].figures.unwrap_or(Figures::new(soc, LinkType::Hccs)),
            choices: Choices::default(),
            name: wire::secret(),
            job,
        })
    }

    pub fn size(&self) -> u32 {
        self.job.size()
    }

    /// What the choice of an algorithm depends on.
    pub fn machine(&self) -> Machine<'_> {
        let Self { layout, figures, .. } = self;
        let is_a5 = || self.endpoints.values().any(|own| own.device.soc() == Soc::A5);
        Machine {
            layout,
            figures,
            mesh_is_pcie: self.job.members[0].mesh_is_pcie,
            // A single rank copies its input to its output, and stages nothing.
            staging_bytes: if self.size() == 1 { 1 << 40 } else { self.smallest_staging },
            has_nics: self.hosting.is_some() && (layout.layers() > 1 || is_a5()),
        }
    }

    /// The endpoint of a local rank.
    pub fn endpoint(&self, rank: u32) -> &Endpoint {
        &self.endpoints[&rank]
    }

    /// A local rank, unless it has been dropped.
    pub fn rank(&self, rank: u32) -> Option<Arc<dyn Inspect>> {
        self.ranks.lock().get(&rank)?.upgrade()
    }

    /// Describes the communicator to the kernel of a local rank, as `Context::new` takes it.
    pub fn kernel_init(&self, rank: u32) -> (Init, Vec<u8>) {
        let Endpoint { staging, links, .. } = self.endpoint(rank);
        let init = Init {
            rank,
            ranks: self.size(),
            inbox: staging.inbox.range(),
            outbox: staging.outbox.range(),
            smallest_staging: self.smallest_staging,
            team: self.layout.team,
            layers: self.layout.layers(),
            has_write_only_links: (self.hosting.is_some() && links.contains(&LinkType::Roce))
                .into(),
            ..Init::new_zeroed()
        };
        let server = |rank| self.layout.server(rank).unwrap_or(0) as u16;
        let place = |(rank, &link)| Place { server: server(rank), link: link as u16 };
        let places = Vec::from_iter((0..).zip(links).map(place));
        (init, [1_u32.as_bytes(), places.as_bytes()].concat())
    }

    /// Each local rank and peer that have a channel for host streams.
    pub fn host_links(&self) -> impl Iterator<Item = (u32, u32)> {
        self.endpoints.iter().flat_map(|(&rank, own)| {
            own.ends().filter(|(key, _)| key.1 == HOST_LANE).map(move |(key, _)| (rank, key.0))
        })
    }

    /// Reads the queues of any rank, local or not.
    pub fn snapshot(&self, rank: u32) -> Result<Snapshot> {
        if self.endpoints.contains_key(&rank) {
            let own = self.rank(rank).map(|rank| rank.snapshot()).transpose()?.unwrap_or_default();
            return Ok(Snapshot { owner: format!("{}/{rank}", self.name), ..own });
        }
        if self.hosting.is_some() {
            return Ok(Snapshot::default());
        }
        // A rank that has finished still answers, unless its process has ended since.
        let theirs: Snapshot = match self.job.ask(rank, Question::Snapshot) {
            Err(_) if self.job.state.with(|state| state.finished[rank as usize]) => {
                Snapshot::default()
            }
            answer => answer?,
        };
        let valid = theirs.named_ranks().all(|rank| rank < self.size());
        require!(valid, "its account of its queues names a rank that does not exist");
        // The other process has another clock.
        let now = self.job.runtime.clock().now().as_nanos() as i64;
        let to_own_clock = |at: i64| at.wrapping_sub(theirs.taken_at).wrapping_add(now);
        Ok(Snapshot { called_at: theirs.called_at.map(to_own_clock), taken_at: now, ..theirs })
    }
}

impl Bootstrap for World {
    fn accept(
        &self,
        rank: u32,
        key @ (peer, lane): ChannelKey,
        request: ConnectRequest,
    ) -> Result<ConnectInfo> {
        let count = request.notifies;
        require!(count <= MAX_CHANNEL_NOTIFIES, "rank {peer} asks for {count} notifies");
        match self.endpoints.get(&rank) {
            Some(own) => own.transport(key).accept(key, request, &own.staging),
            None => self.job.ask(rank, Question::Channel { lane, request }),
        }
    }

    fn root_cause(&self, peer: u32, error: Error) -> Error {
        if !self.endpoints.contains_key(&peer) {
            // If its process has ended, the hub says so before this returns.
            let _ = self.job.ask::<()>(peer, Question::Alive);
        }
        self.job.ensure_peers_alive().err().unwrap_or(error)
    }
}

impl Evidence for World {
    fn snapshots(&self) -> std::result::Result<Graph, Box<Diagnosis>> {
        let take = |rank| {
            self.snapshot(rank).map_err(|error| {
                let message = format!("rank {rank} does not answer: {error}");
                Box::new(Diagnosis::plain(CauseKind::Crash, [rank], message))
            })
        };
        (0..self.size()).map(take).collect::<std::result::Result<_, _>>().map(Graph)
    }

    fn left(&self) -> Vec<bool> {
        self.job.state.with(|state| state.left.clone())
    }

    fn absence(&self, rank: u32) -> Option<Diagnosis> {
        self.job.state.with(|state| state.calls.absence(rank))
    }

    fn link_is_down(&self, from: u32, to: u32) -> bool {
        let Some(near) = self.endpoints.get(&from) else {
            return self.job.ask(from, Question::LinkIsDown { peer: to }).unwrap_or(false);
        };
        let target = match self.endpoints.get(&to) {
            Some(far) => far.link_test_target(from, false),
            None => self.job.ask(to, Question::LinkTarget),
        };
        target.is_ok_and(|target| near.link_is_down(to, &target))
    }

    fn follow_stream(&self, rank: u32, sequence: u64, chain: Chain) -> Option<Chain> {
        if self.endpoints.contains_key(&rank) {
            return self.rank(rank)?.follow_stream(sequence, chain);
        }
        self.job.ask(rank, Question::FollowStream { sequence, chain }).ok()?
    }
}

impl Responder for World {
    fn job(&self) -> &Job {
        &self.job
    }

    fn answer(&self, own: u32, asker: u32, question: Question) -> Result<Value> {
        Ok(match question {
            Question::Alive => Value::Null,
            Question::Channel { lane, request } if lane <= HOST_LANE => {
                json!(self.accept(own, (asker, lane), request)?)
            }
            Question::Snapshot => json!(self.snapshot(own)?),
            Question::LinkIsDown { peer } if peer < self.size() => {
                json!(self.link_is_down(own, peer))
            }
            Question::FollowStream { sequence, chain } => {
                json!(self.follow_stream(own, sequence, chain))
            }
            Question::LinkTarget => json!(self.endpoint(own).link_test_target(asker, true)?),
            _ => return Err(Error::Invalid("the question names no lane or rank".into())),
        })
    }
}
