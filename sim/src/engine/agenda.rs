//! The scheduled actions, and the clocks that they follow.
//!
//! There are two clocks. The model clock advances as devices do work. The timeout clock keeps pace
//! with it only while every participant is blocked, so that the work of fast ranks never uses up
//! the timeout of a slow one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::{Duration, Instant};

/// A time or a duration, in nanoseconds.
pub type Time = u64;
pub const MICROSECOND: Time = 1_000;
pub const SECOND: Time = 1_000_000_000;

pub fn nanos(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

slotmap::new_key_type! {
    /// Identifies a host stream or a submission queue.
    pub struct QueueKey;
    /// Identifies a blocked host thread.
    pub struct WaiterKey;
}

/// Something to do at a scheduled time. An action with a number is ignored if that number is out
/// of date, which is cheaper than removing the action from the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Tries to run a queue's active task. The number is the queue's epoch.
    Attempt(QueueKey, u64),
    /// Fails a queue's active task with a timeout.
    TimeOut(QueueKey),
    /// Ends a queue's transfer. The number changes whenever the transfer's rate does.
    FinishFlow(QueueKey, u64),
    /// Tells the timing gate that some real time has passed.
    GateTimer,
    /// Resumes the kernel on a worker. The number counts that worker's earlier resumptions.
    Resume(usize, u64),
    /// Wakes a host thread whose timeout has expired.
    Wake(WaiterKey),
}

/// How the model clock runs beside hosts that follow the real clock. The timing gate chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// Work runs as it comes.
    #[default]
    Free,
    /// The hosts wait, and timeouts follow the model clock for as long as there is work.
    Round,
    /// Work takes no modelled time.
    Paused,
}

/// A deadline, and a serial number that keeps equal deadlines in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer(Time, u64);

/// Holds work, which follows the model clock, and timers, which follow the timeout clock.
#[derive(Default)]
pub struct Agenda {
    model: Time,
    timeouts: Time,
    /// While the timeout clock follows the real one, the moment at which it last caught up.
    real_since: Option<Instant>,
    pace: Pace,
    serial: u64,
    work: BinaryHeap<Reverse<(Time, u64, Action)>>,
    timers: BTreeMap<Timer, Action>,
}

impl Agenda {
    pub fn model_time(&self) -> Time {
        self.model
    }

    /// Reads the timeout clock.
    pub fn now(&mut self) -> Time {
        if let Some(since) = &mut self.real_since {
            let now = Instant::now();
            let passed = nanos(now - std::mem::replace(since, now));
            self.timeouts += if self.pace == Pace::Round { 0 } else { passed };
        }
        self.timeouts
    }

    /// Converts a reading of the timeout clock. It is exact if both clocks have kept pace since.
    pub fn to_model_time(&self, time: Time) -> Time {
        self.model.saturating_sub(self.timeouts.saturating_sub(time))
    }

    /// Chooses whether the timeout clock follows real time or the model clock.
    pub fn follow_real_clock(&mut self, real: bool) {
        self.now();
        self.real_since = real.then(Instant::now);
    }

    pub fn follows_real_clock(&self) -> bool {
        self.real_since.is_some()
    }

    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub(super) fn set_pace(&mut self, pace: Pace) {
        self.now();
        self.pace = pace;
    }

    pub fn next_work(&self) -> Option<Action> {
        self.work.peek().map(|Reverse((.., action))| *action)
    }

    /// Discards the next work without advancing the clock to it.
    pub fn skip_work(&mut self) {
        self.work.pop();
    }

    pub fn add_work(&mut self, duration: Time, action: Action) {
        let duration = if self.pace == Pace::Paused { 0 } else { duration };
        self.serial += 1;
        self.work.push(Reverse((self.model.saturating_add(duration), self.serial, action)));
    }

    pub fn add_timer(&mut self, delay: Time, action: Action) -> Timer {
        self.serial += 1;
        let timer = Timer(self.now().saturating_add(delay), self.serial);
        self.timers.insert(timer, action);
        timer
    }

    /// Cancels a timer, and returns whether it was still pending.
    pub fn cancel(&mut self, timer: Option<Timer>) -> bool {
        timer.and_then(|timer| self.timers.remove(&timer)).is_some()
    }

    /// Returns how long to sleep until the next timer, if timeouts follow the real clock.
    pub fn real_wait(&mut self) -> Option<Duration> {
        let Timer(deadline, _) = *self.real_since.and(self.timers.keys().next())?;
        Some(Duration::from_nanos(deadline.saturating_sub(self.now())))
    }

    /// Takes the next action and advances the clocks to it. The timeout clock jumps ahead only if
    /// all participants are blocked, or in a round.
    pub fn pop(&mut self, all_blocked: bool) -> Option<Action> {
        let in_round = self.pace == Pace::Round && !self.work.is_empty();
        let (now, may_jump) = (self.now(), in_round || all_blocked && self.real_since.is_none());
        let to_work = self.work.peek().map(|Reverse((time, ..))| time.saturating_sub(self.model));
        let to_timer =
            self.timers.keys().next().map(|Timer(deadline, _)| deadline.saturating_sub(now));
        let to_timer = to_timer
            .filter(|&delay| delay == 0 || may_jump && to_work.is_none_or(|work| delay < work));
        let step = to_timer.or(to_work)?;
        self.model += step;
        self.timeouts += if may_jump { step } else { 0 };
        match to_timer {
            Some(_) => self.timers.pop_first().map(|(_, action)| action),
            None => self.work.pop().map(|Reverse((.., action))| action),
        }
    }
}
