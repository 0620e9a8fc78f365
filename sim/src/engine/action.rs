//! Virtual time, and the actions that can be scheduled in it.

use std::time::Duration;

/// A time or a duration, in nanoseconds.
pub type Time = u64;
pub const MICROSECOND: Time = 1_000;
pub const SECOND: Time = 1_000_000_000;

pub fn nanos(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

pub fn micros(time: Time) -> f64 {
    time as f64 / 1e3
}

slotmap::new_key_type! {
    /// Identifies a host stream or a submission queue.
    pub struct QueueKey;
    /// Identifies a blocked host thread.
    pub struct WaiterKey;
}

/// Something to do at a scheduled time. An action that has gone out of date is ignored when its
/// turn comes, which is cheaper than removing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Tries to run a queue's active task. The number is the queue's epoch.
    Attempt(QueueKey, u64),
    /// Fails a queue's active task with a timeout.
    TimeOut(QueueKey),
    /// Ends the next transfer on the link or port that has this index.
    FinishFlow(u32),
    /// Tells the timing gate that some real time has passed.
    GateTimer,
    /// Resumes the kernel on a worker. The number counts that worker's earlier resumptions.
    Resume(usize, u64),
    /// Wakes a host thread whose timeout has expired.
    Wake(WaiterKey),
}

/// An action's place in the order of all actions.
///
/// The high half is its time. The low half is a serial number, which keeps the actions of one time
/// in the order in which they were scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(Rust, packed(8))]
pub struct Turn(u128);

impl Turn {
    /// Comes after every action.
    pub const NEVER: Self = Self(u128::MAX);

    #[inline(always)]
    pub fn new(time: Time, serial: u64) -> Self {
        Self(u128::from(time) << 64 | u128::from(serial))
    }

    #[inline(always)]
    pub fn time(self) -> Time {
        (self.0 >> 64) as Time
    }
}
