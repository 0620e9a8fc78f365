//! The pending timeouts.
//!
//! Every stalled wait has a timer, and nearly all are cancelled long before they expire. So a new
//! timer goes into an unsorted table, and that is sorted only when one of its timers may be next.

use std::collections::BTreeMap;

use super::action::{Action, Time, Turn};

/// A handle with which to cancel a timer.
#[derive(Clone, Copy, Debug)]
pub struct Timer {
    turn: Turn,
    /// Its place in the unsorted table, for as long as it is there.
    slot: u32,
}

#[derive(Default)]
pub struct Timers {
    sorted: BTreeMap<Turn, Action>,
    unsorted: Vec<Option<(Turn, Action)>>,
    free_slots: Vec<u32>,
    /// No timer expires before the first of these times, and no unsorted one before the second.
    none_before: Time,
    none_unsorted_before: Time,
}

impl Timers {
    pub fn add(&mut self, turn: Turn, action: Action) -> Timer {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.unsorted.push(None);
            self.unsorted.len() as u32 - 1
        });
        self.unsorted[slot as usize] = Some((turn, action));
        self.none_before = self.none_before.min(turn.time());
        self.none_unsorted_before = self.none_unsorted_before.min(turn.time());
        Timer { turn, slot }
    }

    /// Cancels a timer, and returns whether it was still pending.
    pub fn cancel(&mut self, Timer { turn, slot }: Timer) -> bool {
        match self.unsorted.get_mut(slot as usize) {
            Some(entry) if entry.is_some_and(|(found, _)| found == turn) => {
                *entry = None;
                self.free_slots.push(slot);
                true
            }
            _ => self.sorted.remove(&turn).is_some(),
        }
    }

    /// Returns the earliest deadline, unless it is after `limit`.
    #[inline]
    pub fn first_until(&mut self, limit: Time) -> Option<Time> {
        if limit < self.none_before { None } else { self.find_first(limit) }
    }

    fn find_first(&mut self, limit: Time) -> Option<Time> {
        let first = |timers: &Self| timers.sorted.first_key_value().map(|(turn, _)| turn.time());
        if self.none_unsorted_before <= first(self).map_or(limit, |first| first.min(limit)) {
            self.sorted.extend(self.unsorted.drain(..).flatten());
            self.free_slots.clear();
            self.none_unsorted_before = Time::MAX;
        }
        let first = first(self);
        self.none_before = self.none_unsorted_before.min(first.unwrap_or(Time::MAX));
        first.filter(|&first| first <= limit)
    }

    /// Takes the timer that [`first_until`](Self::first_until) has just found.
    pub fn pop(&mut self) -> Option<Action> {
        self.sorted.pop_first().map(|(_, action)| action)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timers_expire_in_order_unless_they_are_cancelled() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut expected) = (Timers::default(), BTreeMap::new());
        let mut handles = Vec::new();
        for serial in 0..20_000 {
            let time = random.u64(..200);
            match random.u8(..4) {
                0 | 1 => {
                    let (turn, action) = (Turn::new(time, serial), Action::Resume(0, serial));
                    handles.push(timers.add(turn, action));
                    expected.insert(turn, action);
                }
                2 if !handles.is_empty() => {
                    let timer =
                        handles[random.usize(handles.len().saturating_sub(8)..handles.len())];
                    assert_eq!(timers.cancel(timer), expected.remove(&timer.turn).is_some());
                }
                _ => {
                    let first = expected.first_entry().filter(|first| first.key().time() <= time);
                    let found = timers.first_until(time).map(|time| (time, timers.pop().unwrap()));
                    assert_eq!(found, first.map(|first| (first.key().time(), first.remove())));
                }
            }
        }
    }
}
