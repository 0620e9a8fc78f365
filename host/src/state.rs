//! What all ranks of a communicator know. It changes only by events, so the ranks of several
//! processes can each keep a copy, and apply the same events in the same order.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::{Ledger, Post, Seat, Series};
use crate::registered::{Offer, Offers};
use crate::{Diagnosis, Error, Result};

#[derive(Default)]
pub struct State {
    pub ledger: Ledger,
    pub failure: Option<Arc<Diagnosis>>,
    /// A process has ended without a word. That fails only the calls and waits that are still to come.
    pub loss: Option<Diagnosis>,
    /// By rank: whether its `Communicator` has been dropped.
    pub left: Vec<bool>,
    /// By rank: whether it has left and its queued work has run.
    pub finished: Vec<bool>,
    /// By rank: at how many barriers it has arrived.
    pub arrivals: Vec<u64>,
    /// When a long wait is next examined for a hang.
    next_inquiry: Duration,
    /// By members and the number of their request, where a sub-communicator forms.
    pub splits: HashMap<(Vec<u32>, u64), String>,
    pub offers: Offers,
}

/// Something that a rank tells all the others.
#[derive(Serialize, Deserialize)]
pub enum Event {
    Post(Series, Box<Post>),
    /// Changes nothing, but makes earlier posts arrive.
    Flush,
    Fail(Box<Diagnosis>),
    Leave,
    Finish,
    /// At a barrier. With `true`, the last to come clears the ledger.
    Arrive(bool),
    /// Asks to be the one who examines the waits for so long.
    Inquire(Duration),
    Split {
        members: Vec<u32>,
        number: u64,
        root_info: String,
    },
    /// It has acquired these channels for a C operator.
    Offer(Vec<Offer>),
}

/// What came of an event, for the rank that it came from.
pub enum Receipt {
    Nothing,
    Seat(Seat),
    Inquire,
}

impl Event {
    /// Other ranks may be waiting for it. Any other can travel with a later one.
    pub fn is_urgent(&self) -> bool {
        !matches!(self, Self::Post(_, post) if post.buffers.is_empty())
    }
}

impl State {
    pub fn new(ranks: usize) -> Self {
        let no = vec![false; ranks];
        Self { left: no.clone(), finished: no, arrivals: vec![0; ranks], ..Self::default() }
    }

    pub fn ensure_healthy(&self) -> Result {
        self.failure.clone().map_or(Ok(()), |diagnosis| Err(Error::Failed(diagnosis)))
    }

    /// `own` is the rank that keeps this copy.
    pub fn apply(
        &mut self,
        from: u32,
        event: Event,
        own: u32,
        now: impl Fn() -> Duration,
    ) -> Receipt {
        let index = from as usize;
        match event {
            Event::Post(series, post) => {
                return Receipt::Seat(self.ledger.enter(
                    series,
                    from,
                    *post,
                    self.left.len() as u32,
                ));
            }
            Event::Flush => {}
            Event::Offer(offers) => {
                offers.into_iter().for_each(|offer| self.offers.add(from, offer))
            }
            Event::Fail(diagnosis) => _ = self.failure.get_or_insert_with(|| diagnosis.into()),
            Event::Leave => self.left[index] = true,
            Event::Finish => self.finished[index] = true,
            Event::Arrive(clear) => {
                self.arrivals[index] += 1;
                if clear && self.arrivals.iter().all(|&count| count >= self.arrivals[index]) {
                    self.ledger = Ledger::default();
                }
            }
            Event::Inquire(interval) => {
                if now() >= self.next_inquiry {
                    self.next_inquiry = now().saturating_add(interval);
                    return Receipt::Inquire;
                }
            }
            Event::Split { members, number, root_info } => {
                if members.contains(&own) {
                    self.splits.insert((members, number), root_info);
                }
            }
        }
        Receipt::Nothing
    }

    pub fn inquiry_is_due(&self, now: Duration) -> bool {
        now >= self.next_inquiry
    }
}
