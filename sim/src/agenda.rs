//! What happens next, and when.
//!
//! There are two clocks. Work advances the model's. Timeouts follow the other, which keeps pace
//! only while every participant is blocked. So the work of some ranks never uses up the time that
//! another, which is merely slow, has left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, Instant};

use crate::hosts::WaiterKey;
use crate::queue::QueueKey;

/// Nanoseconds.
pub type Time = u64;
pub const MICROSECOND: Time = 1_000;
pub const SECOND: Time = 1_000_000_000;

pub fn nanos(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// The queue tries its task, unless it has moved on from this attempt's epoch.
    Attempt(QueueKey, u64),
    /// The queue's task has run out of time.
    Expire(QueueKey),
    /// The queue's transfer is complete, unless its rate has changed since this serial number.
    Flow(QueueKey, u64),
    /// Nothing has come for the streams that stand before timing events.
    Release,
    /// The kernel on this worker goes on, unless it has been resumed more than so many times.
    Resume(usize, u64),
    /// A host thread's limit has run out.
    Wake(WaiterKey),
}

/// A deadline, and a serial number that keeps equal ones in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer(Time, u64);

#[derive(Default)]
pub struct Agenda {
    model: Time,
    timeouts: Time,
    /// While timeouts follow the real clock, when they last caught up with it.
    real_since: Option<Instant>,
    serial: u64,
    work: BinaryHeap<Reverse<(Time, u64, Event)>>,
    timers: BTreeMap<Timer, Event>,
}

impl Agenda {
    pub fn model_time(&self) -> Time {
        self.model
    }

    /// The clock that timeouts follow.
    pub fn now(&mut self) -> Time {
        if let Some(since) = &mut self.real_since {
            let now = Instant::now();
            self.timeouts += nanos(now - std::mem::replace(since, now));
        }
        self.timeouts
    }

    /// Exact if the clocks have kept pace since `time`.
    pub fn to_model_time(&self, time: Time) -> Time {
        self.model.saturating_sub(self.timeouts.saturating_sub(time))
    }

    pub fn follow_real_clock(&mut self, real: bool) {
        self.now();
        self.real_since = real.then(Instant::now);
    }

    pub fn follows_real_clock(&self) -> bool {
        self.real_since.is_some()
    }

    pub fn next_work(&self) -> Option<Event> {
        self.work.peek().map(|Reverse((.., event))| *event)
    }

    /// Drops that without moving the clock to it.
    pub fn skip_work(&mut self) {
        self.work.pop();
    }

    pub fn add_work(&mut self, duration: Time, event: Event) {
        self.serial += 1;
        self.work.push(Reverse((self.model.saturating_add(duration), self.serial, event)));
    }

    pub fn add_timer(&mut self, delay: Time, event: Event) -> Timer {
        self.serial += 1;
        let timer = Timer(self.now().saturating_add(delay), self.serial);
        self.timers.insert(timer, event);
        timer
    }

    /// Whether the timer was still to come.
    pub fn cancel(&mut self, timer: Option<Timer>) -> bool {
        timer.and_then(|timer| self.timers.remove(&timer)).is_some()
    }

    /// How long to sleep for the next timer, if timeouts follow the real clock.
    pub fn real_wait(&mut self) -> Option<Duration> {
        let Timer(deadline, _) = *self.real_since.and(self.timers.keys().next())?;
        Some(Duration::from_nanos(deadline.saturating_sub(self.now())))
    }

    pub fn pop(&mut self, all_blocked: bool) -> Option<Event> {
        let (now, may_jump) = (self.now(), all_blocked && self.real_since.is_none());
        let to_work = self.work.peek().map(|Reverse((time, ..))| time.saturating_sub(self.model));
        let to_timer =
            self.timers.keys().next().map(|Timer(deadline, _)| deadline.saturating_sub(now));
        let to_timer = to_timer
            .filter(|&delay| delay == 0 || may_jump && to_work.is_none_or(|work| delay < work));
        let step = to_timer.or(to_work)?;
        self.model += step;
        self.timeouts += if may_jump { step } else { 0 };
        match to_timer {
            Some(_) => self.timers.pop_first().map(|(_, event)| event),
            None => self.work.pop().map(|Reverse((.., event))| event),
        }
    }
}
