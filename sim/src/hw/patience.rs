//! How long the timing gate waits for a host that has not come.
//!
//! Such a host may only be slow. It may also be waiting for the others in a way that the virtual NPU
//! cannot see, as in `MPI_Barrier`, and then no wait is long enough.

use crate::engine::{Action, Engine, MICROSECOND, SECOND, Time, Timer};

/// The longest real time for which no host may do anything.
const LONGEST: Time = 5 * SECOND;
/// Each round in a row that begins without some host quarters that time, up to this often.
const MOST_CUTS: u32 = 5;
/// It is quartered this often from the start if the stakes are low, and in a program whose hosts are
/// missing again and again.
const EARLY_CUTS: u32 = 2;
/// Hosts that keep allocating or copying delay a round for at most this long.
const LONGEST_DELAY: Time = 120 * SECOND;
/// How often the gate looks at the hosts while it holds work.
const TICK: Time = 50_000 * MICROSECOND;

/// How likely it is that going on without a host changes a time that somebody reads.
#[derive(Clone, Copy, Default)]
pub enum Stakes {
    #[default]
    Low,
    High,
}

#[derive(Default)]
pub struct Patience {
    timer: Option<Timer>,
    stakes: Stakes,
    /// The real time since a host last queued work, and the part of it since one last did anything.
    waited: Time,
    idle: Time,
    /// Counts of the hosts' resources and large copies: at the last tick, and at the one before.
    activity: [[usize; 4]; 2],
    /// How many rounds in a row have begun without some host, by their stakes.
    misses: [u32; 2],
    /// How many such rows, with high stakes, have ended.
    rows: u32,
    /// The real time that is left before a waiting host is in danger of timing out.
    until_timeout: Option<Time>,
    has_run_out: bool,
}

impl Patience {
    fn limit(&self) -> Time {
        let cuts = match self.stakes {
            Stakes::Low => EARLY_CUTS,
            Stakes::High => EARLY_CUTS.min(self.rows / 3),
        };
        LONGEST >> (2 * MOST_CUTS.min(cuts + self.misses[self.stakes as usize]))
    }

    pub fn has_run_out(&self) -> bool {
        self.has_run_out || self.until_timeout.is_some_and(|left| left < TICK)
    }

    /// Starts again, because a host has queued work or been woken.
    pub fn renew(&mut self) {
        (self.waited, self.idle, self.has_run_out) = (0, 0, false);
    }

    /// Notes that a host waits for held work with this `limit`, which we must not use up.
    pub fn note_timed_wait(&mut self, limit: Time) {
        self.until_timeout = Some(self.until_timeout.unwrap_or(Time::MAX).min(limit / 2));
    }

    pub fn note_all_present(&mut self) {
        self.rows = self.rows.saturating_add(self.misses[Stakes::High as usize].min(1));
        self.misses = [0; 2];
    }

    /// Waits as little as possible, until all hosts have been present again.
    pub fn give_up(&mut self) {
        self.misses = [MOST_CUTS; 2];
    }

    /// Makes sure that [`tick`](Self::tick) will be called.
    pub fn wait(&mut self, engine: &mut Engine, stakes: Stakes) {
        self.stakes = stakes;
        let delay = self.limit().min(TICK);
        self.timer.get_or_insert_with(|| engine.agenda.add_timer(delay, Action::GateTimer));
    }

    pub fn stop(&mut self, engine: &mut Engine) {
        engine.agenda.cancel(self.timer.take());
        self.until_timeout = None;
    }

    /// Counts ticks and not the clock, so that a computer which stalls uses up no patience.
    pub fn tick(&mut self, activity: [usize; 4]) {
        // A watchdog's checks hold resources for a moment, so only what lasts for a tick counts.
        let [last, before] = self.activity;
        let was_idle = (0..activity.len()).all(|at| activity[at].min(last[at]) <= before[at]);
        let step = self.limit().min(TICK);
        (self.timer, self.activity) = (None, [activity, last]);
        self.waited += step;
        self.until_timeout = self.until_timeout.map(|left| left.saturating_sub(step));
        self.idle = if was_idle { self.idle + step } else { 0 };
        if self.idle >= self.limit() || self.waited >= LONGEST_DELAY {
            self.has_run_out = true;
            let misses = &mut self.misses[self.stakes as usize];
            *misses = MOST_CUTS.min(*misses + 1);
        }
    }
}
