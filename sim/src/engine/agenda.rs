//! The scheduled actions, and the clocks that they follow.
//!
//! There are two clocks. The model clock advances as devices do work. The timeout clock keeps pace
//! with it only while every participant is blocked, so that the work of fast ranks never uses up
//! the timeout of a slow one.

use std::time::{Duration, Instant};

use super::action::{Action, Time, Turn, nanos};
use super::timers::{Timer, Timers};
use super::work::Work;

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

/// Holds work, which follows the model clock, and timers, which follow the timeout clock.
#[derive(Default)]
pub struct Agenda {
    model: Time,
    timeouts: Time,
    /// While the timeout clock follows the real one, the moment at which it last caught up.
    real_since: Option<Instant>,
    pace: Pace,
    serial: u64,
    work: Work,
    timers: Timers,
}

impl Agenda {
    #[inline]
    pub fn model_time(&self) -> Time {
        self.model
    }

    /// Reads the timeout clock.
    #[inline]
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

    #[inline]
    pub fn pace(&self) -> Pace {
        self.pace
    }

    pub(super) fn set_pace(&mut self, pace: Pace) {
        self.now();
        self.pace = pace;
    }

    #[inline]
    pub fn next_work(&self) -> Option<(Turn, Action)> {
        self.work.peek()
    }

    /// Discards the next work without advancing the clock to it.
    pub fn skip_work(&mut self) {
        self.work.pop();
    }

    #[inline(always)]
    pub fn add_work(&mut self, duration: Time, action: Action) {
        let turn = self.reserve_turn(duration);
        self.add_work_at(turn, action);
    }

    /// Returns the turn of work that takes `duration` from now, without scheduling it.
    #[inline]
    pub fn reserve_turn(&mut self, duration: Time) -> Turn {
        let duration = if self.pace == Pace::Paused { 0 } else { duration };
        self.serial += 1;
        Turn::new(self.model.saturating_add(duration), self.serial)
    }

    /// Schedules work for a reserved turn that has not passed.
    #[inline(always)]
    pub fn add_work_at(&mut self, turn: Turn, action: Action) {
        self.work.push(turn, turn.time().saturating_sub(self.model), action);
    }

    pub fn add_timer(&mut self, delay: Time, action: Action) -> Timer {
        self.serial += 1;
        let turn = Turn::new(self.now().saturating_add(delay), self.serial);
        self.timers.add(turn, action)
    }

    /// Cancels a timer, and returns whether it was still pending.
    #[inline]
    pub fn cancel(&mut self, timer: Option<Timer>) -> bool {
        timer.is_some_and(|timer| self.timers.cancel(timer))
    }

    /// Returns how long to sleep until the next timer, if timeouts follow the real clock.
    pub fn real_wait(&mut self) -> Option<Duration> {
        self.real_since?;
        let deadline = self.timers.first_until(Time::MAX)?;
        Some(Duration::from_nanos(deadline.saturating_sub(self.now())))
    }

    /// Takes the next action and advances the clocks to it. The timeout clock jumps ahead only if
    /// all participants are blocked, or in a round.
    #[inline(always)]
    pub fn pop(&mut self, all_blocked: bool) -> Option<Action> {
        let to_work = self.work.first_turn().map(|turn| turn.time().saturating_sub(self.model));
        let in_round = self.pace == Pace::Round && to_work.is_some();
        let (now, may_jump) = (self.now(), in_round || all_blocked && self.real_since.is_none());
        // A timer goes first if it has expired, or if the clock jumps past it on the way to the work.
        let reach = match to_work {
            _ if !may_jump => 0,
            Some(work) => work.saturating_sub(1),
            None => Time::MAX,
        };
        let deadline = self.timers.first_until(now.saturating_add(reach));
        let step = deadline.map(|deadline| deadline.saturating_sub(now)).or(to_work)?;
        self.model += step;
        self.timeouts += if may_jump { step } else { 0 };
        if deadline.is_some() { self.timers.pop() } else { self.work.pop() }
    }
}
