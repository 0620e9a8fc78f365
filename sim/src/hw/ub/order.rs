//! Which of a doorbell's WQEs may pass each other.
//!
//! A strong WQE follows the earlier writes, and if it is a read, the earlier reads too. A write
//! follows earlier reads only if it is fenced. Nothing follows a WQE that has no placement order.

use aicpu_shared::wqe::{Flags, Request, Verb};

use super::objects::UbKey;
use super::ports::Port;
use crate::engine::{QueueKey, Time};

/// Something for each of the two classes of WQE: the writes, and then the reads.
type PerClass<T> = [T; 2];

/// A WQE that a doorbell has released.
#[derive(Clone, Copy)]
pub struct Posted {
    pub request: Request,
    /// Its place among the doorbell's WQEs.
    pub index: usize,
    /// It follows the WQEs of each class that come before this place.
    after: PerClass<usize>,
}

/// The class of a WQE, unless nothing can follow it.
fn class(request: &Request) -> Option<usize> {
    (request.flags.order() != 0).then_some(matches!(request.verb, Verb::Read { .. }).into())
}

/// The classes whose earlier WQEs the flags of `request` make it wait for.
fn awaited(request: &Request) -> impl Iterator<Item = usize> + use<> {
    let is_strong = request.flags.contains(Flags::STRONG);
    let after_reads = match request.verb {
        Verb::Read { .. } => is_strong,
        _ => request.flags.contains(Flags::FENCE),
    };
    (0..2).filter(move |&class| [is_strong, after_reads][class])
}

impl Posted {
    /// Works out the order between `requests`, which are in the order of the ring.
    pub fn all(requests: impl Iterator<Item = Request>) -> Vec<Self> {
        // What the WQEs of each class so far follow in turn.
        let mut inherited: PerClass<PerClass<usize>> = Default::default();
        let later = |a: PerClass<usize>, b: PerClass<usize>| [a[0].max(b[0]), a[1].max(b[1])];
        let post = |(index, request)| {
            let mut after = [0; 2];
            for class in awaited(&request) {
                after = later(after, inherited[class]);
                after[class] = index;
            }
            class(&request).inspect(|&own| inherited[own] = later(inherited[own], after));
            Self { request, index, after }
        };
        requests.enumerate().map(post).collect()
    }

    /// Whether it starts only once `other` has ended.
    pub fn follows(&self, other: &Self) -> bool {
        class(&other.request).is_some_and(|class| other.index < self.after[class])
    }

    /// Puts `all` into an order that their flags allow. `delay` says how long each WQE holds back
    /// once it could start. One that signals never does, so that a record which nothing orders after
    /// its data comes before it.
    pub fn shuffle(all: &[Self], mut delay: impl FnMut() -> u64) -> Vec<Self> {
        let mut latest: PerClass<u64> = [0; 2];
        let start = |posted: &Self| {
            let Self { request, .. } = posted;
            let earliest = awaited(request).map(|class| latest[class]).max().unwrap_or(0);
            let signals =
                matches!(request.verb, Verb::Inline { .. } | Verb::Write { notify: Some(_), .. });
            let start = earliest + if signals { 0 } else { 1 + delay() };
            class(request).inspect(|&own| latest[own] = latest[own].max(start));
            (start, *posted)
        };
        let mut timed = Vec::from_iter(all.iter().map(start));
        timed.sort_by_key(|&(start, _)| start);
        timed.into_iter().map(|(_, posted)| posted).collect()
    }
}

/// One task of the doorbell at a queue's head: a WQE, or the notify that follows a write.
#[derive(Clone, Copy)]
pub struct Work {
    pub jetty: UbKey,
    pub port: Port,
    /// The notify of a write is an inline write here.
    pub request: Request,
    /// Whether it ends a WQE.
    pub ends_wqe: bool,
    /// Whether it was under way beside the task before it, so that it needs no time to start.
    pub is_pipelined: bool,
    /// When the doorbell started, and the launch that wrote it.
    pub rung_at: Time,
    pub launch: Option<(QueueKey, Time)>,
}

#[cfg(test)]
mod tests {
    use aicpu_shared::wqe::{Eid, Peer, Place, Sge};

    use super::*;

    fn random_request(random: &mut fastrand::Rng) -> Request {
        let order =
            [Flags::empty(), Flags::RELAXED, Flags::RELAXED, Flags::STRONG][random.usize(..4)];
        let flags = if random.bool() { order | Flags::FENCE } else { order };
        let (local, reduce) = (Sge { address: 0, len: 1, token_id: 0 }, None);
        let verbs = [
            Verb::Write { local, reduce, notify: None },
            Verb::Read { local, reduce },
            Verb::RECORD,
        ];
        let remote = Place { address: 0, token_id: 0, token_value: 0 };
        Request { flags, peer: Peer::new(0, Eid([0; 16])), remote, verb: verbs[random.usize(..3)] }
    }

    #[test]
    fn the_order_is_the_transitive_closure_of_the_flags_and_every_shuffle_keeps_it() {
        const COUNT: usize = 9;
        let (mut random, mut reordered) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..500 {
            let requests = [(); COUNT].map(|()| random_request(&mut random));
            let reads = requests.map(|request| matches!(request.verb, Verb::Read { .. }));
            let mut follows = [[false; COUNT]; COUNT];
            for later in 0..COUNT {
                for earlier in (0..later).rev() {
                    let needed =
                        if reads[earlier] && !reads[later] { Flags::FENCE } else { Flags::STRONG };
                    follows[later][earlier] = requests[earlier].flags.order() != 0
                        && requests[later].flags.contains(needed)
                        || (earlier..later).any(|via| follows[later][via] && follows[via][earlier]);
                }
            }
            let all = Posted::all(requests.into_iter());
            let run = Posted::shuffle(&all, || random.u64(..100));
            for (place, later) in run.iter().enumerate() {
                for earlier in &all {
                    assert_eq!(later.follows(earlier), follows[later.index][earlier.index]);
                }
                assert!(run[place..].iter().all(|other| !follows[later.index][other.index]));
            }
            reordered += usize::from(!run.is_sorted_by_key(|posted| posted.index));
        }
        assert!(reordered > 400);
    }
}
