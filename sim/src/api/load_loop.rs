//! Recognises a kernel that waits by loading the same words again and again.
//!
//! Nothing else runs while a kernel does, so such a loop must be paused for the write that it
//! waits for to happen. A loop may also have a bound of its own, so the pauses add up to no more
//! than its loads take, until it has made so many that it is taken to be endless.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::engine::Time;

/// A word that has been loaded this often is being polled.
const POLLED_AFTER: u64 = 16;
/// After this many loads that saw nothing change, a loop is taken to have no bound.
const ENDLESS_AFTER: u64 = 1 << 21;
/// A loop over more addresses than this is not recognised.
const MAX_ADDRESSES: usize = 4096;

#[derive(Default)]
pub struct LoadLoop {
    /// For each address that the kernel has accessed: how often it has loaded it, and what it saw.
    words: FxHashMap<u64, (u64, u64)>,
    /// The loads since the kernel last went to a new address, and their number at the last pause.
    repeats: u64,
    repeats_at_pause: u64,
    /// A range that covers those loads.
    pub watched: Range<u64>,
    /// The loads since one last saw a change or the kernel stored, and when the first was made.
    unchanged: u64,
    unchanged_since: Time,
}

/// What a load is, given those before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    Plain,
    /// The kernel is polling the word, and this is the first such load or it has seen a change.
    Poll,
    /// The kernel is polling the word, and has learnt nothing.
    Unchanged,
}

impl LoadLoop {
    /// Adds an address if it is new, which shows that the kernel is getting on with its work.
    fn add(&mut self, address: u64) -> bool {
        let is_new = !self.words.contains_key(&address);
        if is_new {
            if self.words.len() == MAX_ADDRESSES {
                self.words.clear();
            }
            self.words.insert(address, (0, 0));
            (self.repeats, self.repeats_at_pause, self.watched) = (0, 0, 0..0);
        }
        is_new
    }

    pub fn note_store(&mut self, address: u64) {
        self.add(address);
        self.unchanged = 0;
    }

    /// Notes a load of `range`, whose first bytes hold `value`.
    pub fn note_load(&mut self, range: Range<u64>, value: u64) -> Load {
        let is_new = self.add(range.start);
        let (loads, last_value) = self.words.entry(range.start).or_default();
        let changed = std::mem::replace(last_value, value) != value || is_new;
        *loads += 1;
        self.repeats += 1;
        self.unchanged = if changed { 0 } else { self.unchanged + 1 };
        self.watched = match self.watched.is_empty() {
            true => range,
            false => self.watched.start.min(range.start)..self.watched.end.max(range.end),
        };
        match *loads {
            ..POLLED_AFTER => Load::Plain,
            loads if changed || loads == POLLED_AFTER => Load::Poll,
            _ => Load::Unchanged,
        }
    }

    /// How long the kernel should pause after a load that takes `load_time`, if it should.
    pub fn pause(&mut self, load_time: Time, now: impl FnOnce() -> Time) -> Option<Time> {
        let loads = self.repeats - self.repeats_at_pause;
        // Pauses grow with the time waited so far, so that a long wait takes few of them.
        if loads < POLLED_AFTER.max(self.repeats / 16) && self.unchanged < ENDLESS_AFTER {
            return None;
        }
        let now = now();
        if self.unchanged <= loads {
            self.unchanged_since = now;
        }
        self.repeats_at_pause = self.repeats;
        Some(self.endless_for(now).map_or(loads * load_time, |waited| waited / 16).max(1))
    }

    /// How long the loop has seen no change, if it is taken to have no bound.
    pub fn endless_for(&self, now: Time) -> Option<Time> {
        (self.unchanged >= ENDLESS_AFTER).then(|| now - self.unchanged_since)
    }
}
