//! Pairs each call with its counterparts on other ranks: to catch ranks that disagree before any
//! task runs, and to pass buffer addresses for offload mode.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::buffer::Region;
use crate::diagnosis::{self, Diagnosis};
use crate::rank::Rank;
use crate::stream::poll_interval;
use crate::world::State;
use crate::{DataType, ReduceOp, Result, Timeout};

/// How long a rank that has found a disagreement waits for the others, to see who is the odd one.
const VOTE_LIMIT: Duration = Duration::from_secs(120);

/// What the ranks of one operation must agree on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub operation: &'static str,
    pub data_type: Option<DataType>,
    pub count: Option<u64>,
    pub op: Option<ReduceOp>,
    pub root: Option<u32>,
    /// The protocol or algorithm.
    pub method: Option<&'static str>,
    /// What else shapes a collective's tasks.
    pub mode: Option<&'static str>,
    /// MC2's repeats and step size.
    pub pacing: Option<(u32, u32)>,
}

impl Call {
    pub fn new(operation: &'static str) -> Self {
        Self { operation, ..Self::default() }
    }

    pub fn of(operation: &'static str, data_type: DataType, count: u64) -> Self {
        Self { data_type: Some(data_type), count: Some(count), ..Self::new(operation) }
    }

    /// Each field's name and value.
    pub fn fields(&self) -> [(&'static str, String); 8] {
        fn text(value: Option<impl fmt::Display>) -> String {
            value.map_or_else(|| "none".into(), |value| value.to_string())
        }
        [
            ("operation", self.operation.into()),
            ("dtype", text(self.data_type)),
            ("count", text(self.count)),
            ("op", text(self.op)),
            ("root", text(self.root)),
            ("method", text(self.method)),
            ("mode", text(self.mode)),
            (
                "pacing",
                text(
                    self.pacing
                        .map(|(repeats, step)| format!("{repeats} repeats in steps of {step}")),
                ),
            ),
        ]
    }
}

/// One rank's side of an operation.
#[derive(Clone, Debug)]
pub struct Post {
    pub call: Call,
    pub sequence: u64,
    /// What peers will access directly.
    pub buffers: Vec<Region>,
    /// For operations whose counts differ by peer: the elements for each rank, and from each.
    pub counts: Option<[Vec<u64>; 2]>,
}

/// A series of operations that are matched in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Series {
    Collective,
    Messages { sender: u32, receiver: u32 },
}

/// The posts for one operation, by rank.
#[derive(Default)]
pub struct Meeting {
    posts: BTreeMap<u32, Post>,
    disputed: bool,
}

impl Meeting {
    /// Which of `members` keep `rank` waiting, if any.
    fn absence(
        &self,
        rank: u32,
        members: impl Iterator<Item = u32>,
        timed_out: Option<Timeout>,
    ) -> Option<Diagnosis> {
        let missing = Vec::from_iter(members.filter(|member| !self.posts.contains_key(member)));
        (!missing.is_empty())
            .then(|| diagnosis::never_called(rank, &self.posts[&rank], missing, timed_out))
    }
}

#[derive(Default)]
pub struct Ledger {
    /// How many operations of a series a rank has called.
    called: HashMap<(Series, u32), u64>,
    /// Operations that some, but not all, of their ranks have called.
    open: HashMap<(Series, u64), Arc<Mutex<Meeting>>>,
}

impl Ledger {
    /// The disagreement that some rank is holding a vote on, if any.
    pub fn dispute(&self) -> Option<Diagnosis> {
        let disputed =
            self.open.values().map(|meeting| meeting.lock()).find(|meeting| meeting.disputed)?;
        Some(diagnosis::mismatch(&disputed.posts))
    }

    /// Who has not called the earliest collective that `rank` is waiting in, if anyone.
    pub fn absence(&self, rank: u32, ranks: u32) -> Option<Diagnosis> {
        let waiting = self.open.iter().filter(|((series, _), meeting)| {
            *series == Series::Collective && meeting.lock().posts.contains_key(&rank)
        });
        let meeting = waiting.min_by_key(|((_, index), _)| *index)?.1.lock();
        meeting.absence(rank, 0..ranks, None)
    }
}

/// A rank's place at a meeting.
pub struct Seat {
    meeting: Arc<Mutex<Meeting>>,
    series: Series,
}

impl Rank {
    /// Enters this rank's next operation of `series`. If it differs from a peer's, the
    /// communicator fails.
    pub(crate) fn post(&self, series: Series, post: Post) -> Result<Seat> {
        let (rank, members) = (self.number(), self.members(series).count());
        let (meeting, disputed, complete) = self.world.state.with(|state| {
            let called = state.ledger.called.entry((series, rank)).or_default();
            let key = (series, *called);
            *called += 1;
            let shared = state.ledger.open.entry(key).or_default().clone();
            let mut meeting = shared.lock();
            meeting.disputed |=
                meeting.posts.values().next().is_some_and(|first| first.call != post.call)
                    || post.counts.is_some()
                        && meeting.posts.iter().any(|other| {
                            diagnosis::count_conflict((&rank, &post), other).is_some()
                        });
            meeting.posts.insert(rank, post);
            let (disputed, complete) = (meeting.disputed, meeting.posts.len() == members);
            if complete && !disputed {
                state.ledger.open.remove(&key);
            }
            drop(meeting);
            (shared, disputed, complete)
        });
        if complete {
            self.world.state.update(|_| ());
        }
        if disputed {
            let all_voted = |state: &mut State| {
                let posts = &meeting.lock().posts;
                let to_come = self
                    .members(series)
                    .any(|rank| !posts.contains_key(&rank) && !state.left[rank as usize]);
                (!to_come || state.ensure_healthy().is_err()).then_some(())
            };
            self.world.state.wait_for(Some(VOTE_LIMIT), all_voted);
            let diagnosis = diagnosis::mismatch(&meeting.lock().posts);
            return Err(self.fail(diagnosis));
        }
        Ok(Seat { meeting, series })
    }

    /// Waits until every rank of the operation has called it, and gives their buffers by rank.
    pub(crate) fn buffers_of_all(&self, seat: &Seat) -> Result<BTreeMap<u32, Vec<Region>>> {
        let (own, timeout, epoch) = (self.number(), self.context.options.timeout, self.epoch());
        let start = self.device().now();
        let outcome = loop {
            let waited = self.device().now() - start;
            let all_agree = |_: &mut State| {
                let meeting = seat.meeting.lock();
                let complete =
                    !meeting.disputed && meeting.posts.len() == self.members(seat.series).count();
                complete.then(|| {
                    meeting.posts.iter().map(|(&rank, post)| (rank, post.buffers.clone())).collect()
                })
            };
            if let Some(buffers) = self.world.state.wait_for(Some(poll_interval(waited)), all_agree)
            {
                break self.ensure_ready().map(|()| buffers);
            }
            let expired = timeout.duration().is_some_and(|limit| waited >= limit);
            let absence = seat.meeting.lock().absence(
                own,
                self.members(seat.series),
                expired.then_some(timeout),
            );
            if let Some(absence) = absence {
                if expired {
                    break Err(self.fail(absence));
                }
                self.world.state.with(|state| {
                    state.host_waits.extend(absence.waits.into_iter().map(|wait| (own, wait)))
                });
            }
            if let Err(error) = self.poll(epoch, waited) {
                break Err(self.lose_work(epoch, &error));
            }
        };
        self.world.state.with(|state| state.host_waits.remove(&own));
        outcome
    }

    fn members(&self, series: Series) -> impl Iterator<Item = u32> + use<> {
        let (all, pair) = match series {
            Series::Collective => (0..self.world.size(), None),
            Series::Messages { sender, receiver } => (0..0, Some([sender, receiver])),
        };
        all.chain(pair.into_iter().flatten())
    }
}
