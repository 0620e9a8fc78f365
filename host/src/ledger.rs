//! Pairs each call with its counterparts on other ranks: to catch ranks that disagree before any
//! task runs, and to pass buffer addresses for offload mode.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::buffer::Region;
use crate::diagnosis::{self, Diagnosis};
use crate::rank::Rank;
use crate::sharing::MemoryOffer;
use crate::state::{Event, Receipt, State};
use crate::stream::poll_interval;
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
}

/// A [`Call`] in a form that can pass between processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub operation: Cow<'static, str>,
    /// The data type, operator, method and mode.
    names: [Option<Cow<'static, str>>; 4],
    count: Option<u64>,
    root: Option<u32>,
    pacing: Option<(u32, u32)>,
}

impl From<Call> for Terms {
    fn from(Call { operation, data_type, count, op, root, method, mode, pacing }: Call) -> Self {
        let names = [data_type.map(DataType::name), op.map(ReduceOp::name), method, mode];
        let names = names.map(|name| name.map(Cow::from));
        Self { operation: operation.into(), names, count, root, pacing }
    }
}

impl Terms {
    /// Each field's name and value.
    pub fn fields(&self) -> [(&'static str, String); 8] {
        fn text(value: Option<impl fmt::Display>) -> String {
            value.map_or_else(|| "none".into(), |value| value.to_string())
        }
        let [data_type, op, method, mode] = self.names.each_ref().map(|name| text(name.as_ref()));
        let pacing = |(repeats, step)| format!("{repeats} repeats in steps of {step}");
        [
            ("operation", self.operation.to_string()),
            ("dtype", data_type),
            ("count", text(self.count)),
            ("op", op),
            ("root", text(self.root)),
            ("method", method),
            ("mode", mode),
            ("pacing", text(self.pacing.map(pacing))),
        ]
    }
}

/// One rank's side of an operation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Post {
    pub call: Terms,
    pub sequence: u64,
    /// What peers will access directly.
    pub buffers: Vec<MemoryOffer>,
    /// For operations whose counts differ by peer: the elements for each rank, and from each.
    pub counts: Option<[Vec<u64>; 2]>,
}

/// A series of operations that are matched in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Series {
    Collective,
    Messages { sender: u32, receiver: u32 },
}

impl Series {
    fn members(self, ranks: u32) -> impl Iterator<Item = u32> {
        let (all, pair) = match self {
            Self::Collective => (0..ranks, None),
            Self::Messages { sender, receiver } => (0..0, Some([sender, receiver])),
        };
        all.chain(pair.into_iter().flatten())
    }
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
    /// Enters the next operation of `series` that `rank`, one of `ranks`, has called.
    pub fn enter(&mut self, series: Series, rank: u32, post: Post, ranks: u32) -> Seat {
        let called = self.called.entry((series, rank)).or_default();
        let key = (series, *called);
        *called += 1;
        let shared = self.open.entry(key).or_default().clone();
        let mut meeting = shared.lock();
        let conflicts = |other| diagnosis::count_conflict((&rank, &post), other).is_some();
        meeting.disputed |=
            meeting.posts.values().next().is_some_and(|first| first.call != post.call)
                || post.counts.is_some() && meeting.posts.iter().any(conflicts);
        meeting.posts.insert(rank, post);
        let complete = meeting.posts.len() == series.members(ranks).count();
        let disputed = meeting.disputed;
        if complete && !disputed {
            self.open.remove(&key);
        }
        drop(meeting);
        Seat { meeting: shared, series, complete, disputed }
    }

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
    /// Whether this rank was the last to come.
    pub complete: bool,
    disputed: bool,
}

impl Rank {
    /// As [`post`](Self::post), with `buffers` that the other ranks may then access.
    pub(crate) fn post_with(&self, series: Series, post: Post, buffers: &[Region]) -> Result<Seat> {
        let offer = |region| self.world.offer_memory(self.number(), region, self.members(series));
        self.post(
            series,
            Post { buffers: buffers.iter().map(offer).collect::<Result<_>>()?, ..post },
        )
    }

    /// A buffer that `owner` has posted. The operation has begun, so a failure is the communicator's.
    pub(crate) fn take_buffer(&self, owner: u32, offer: &MemoryOffer) -> Result<Region> {
        let taken = self.world.take_memory(self.number(), owner, offer);
        taken.map_err(|error| self.fail_with(&self.world.unless_lost(owner, error)))
    }

    /// Enters this rank's next operation of `series`. If it differs from a peer's, the
    /// communicator fails.
    pub(crate) fn post(&self, series: Series, post: Post) -> Result<Seat> {
        let receipt = self.world.announce(self.number(), Event::Post(series, post.into()));
        let Receipt::Seat(seat) = receipt.map_err(|error| self.fail_with(&error))? else {
            return Err(self.fail(diagnosis::garbled(self.number(), "call")));
        };
        if seat.disputed {
            let _ = self.world.announce(self.number(), Event::Flush);
            let all_voted = |state: &mut State| {
                let posts = &seat.meeting.lock().posts;
                let to_come = self
                    .members(series)
                    .any(|rank| !posts.contains_key(&rank) && !state.left[rank as usize]);
                (!to_come || state.ensure_healthy().is_err()).then_some(())
            };
            self.world.state.wait_for(Some(VOTE_LIMIT), all_voted);
            let diagnosis = diagnosis::mismatch(&seat.meeting.lock().posts);
            return Err(self.fail(diagnosis));
        }
        Ok(seat)
    }

    /// Waits until every rank of the operation has called it, and gives their buffers by rank: so
    /// many of `each`.
    pub(crate) fn buffers_of_all(
        &self,
        seat: &Seat,
        each: usize,
    ) -> Result<BTreeMap<u32, Vec<MemoryOffer>>> {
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
                *self.host_wait.lock() = absence.waits.into_iter().next();
            }
            if let Err(error) = self.poll(epoch, waited) {
                break Err(self.lose_work(epoch, &error));
            }
        };
        *self.host_wait.lock() = None;
        let all: BTreeMap<u32, Vec<MemoryOffer>> = outcome?;
        match self.members(seat.series).find(|rank| all.get(rank).map(Vec::len) != Some(each)) {
            Some(rank) => Err(self.fail(diagnosis::garbled(rank, "list of buffers"))),
            None => Ok(all),
        }
    }

    fn members(&self, series: Series) -> impl Iterator<Item = u32> + use<> {
        series.members(self.world.size())
    }
}
