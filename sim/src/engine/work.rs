//! The devices' scheduled work, as a priority queue.
//!
//! Most work has one of a few short delays, such as a task's latency. The clock never goes back, so
//! the actions of one delay arrive in order, and a plain queue holds them at a cost that does not
//! grow with the number of devices. A heap holds the rest.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::action::{Action, MICROSECOND, Time, Turn};

const LANES: usize = 4;
/// A longer delay would keep a lane from the frequent ones.
const LONGEST_LANE_DELAY: Time = 4 * MICROSECOND;

pub struct Work {
    /// Each lane's actions are in order, and were scheduled with that lane's delay.
    lanes: [VecDeque<(Turn, Action)>; LANES],
    delays: [Time; LANES],
    heap: BinaryHeap<Reverse<(Turn, Action)>>,
    /// The lane of the first action, in which the heap counts as the lane after the last.
    first_lane: usize,
    /// That action's turn, and the first turn in any other lane.
    first: Turn,
    runner_up: Turn,
}

impl Default for Work {
    fn default() -> Self {
        let (lanes, delays, heap) = Default::default();
        Self { lanes, delays, heap, first_lane: LANES, first: Turn::NEVER, runner_up: Turn::NEVER }
    }
}

impl Work {
    /// Adds an action whose turn is `delay` from now.
    #[inline(always)]
    pub fn push(&mut self, turn: Turn, delay: Time, action: Action) {
        let lane = self.lane_for(turn, delay);
        match lane {
            Some(lane) => self.lanes[lane].push_back((turn, action)),
            None => self.heap.push(Reverse((turn, action))),
        }
        self.rank(turn, lane.unwrap_or(LANES));
    }

    #[inline(always)]
    fn lane_for(&mut self, turn: Turn, delay: Time) -> Option<usize> {
        if delay > LONGEST_LANE_DELAY {
            return None;
        }
        let lane = self.delays.iter().position(|&own| own == delay);
        let lane = lane.or_else(|| self.lanes.iter().rposition(VecDeque::is_empty))?;
        self.delays[lane] = delay;
        self.lanes[lane].back().is_none_or(|&(last, _)| last < turn).then_some(lane)
    }

    /// Notes that `lane` has an action with this turn.
    #[inline(always)]
    fn rank(&mut self, turn: Turn, lane: usize) {
        if lane == self.first_lane {
            self.first = self.first.min(turn);
        } else if turn < self.first {
            (self.runner_up, self.first, self.first_lane) = (self.first, turn, lane);
        } else {
            self.runner_up = self.runner_up.min(turn);
        }
    }

    #[inline(always)]
    fn front(&self, lane: usize) -> Option<&(Turn, Action)> {
        match self.lanes.get(lane) {
            Some(lane) => lane.front(),
            None => self.heap.peek().map(|Reverse(first)| first),
        }
    }

    #[inline(always)]
    pub fn first_turn(&self) -> Option<Turn> {
        (self.first != Turn::NEVER).then_some(self.first)
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<(Turn, Action)> {
        self.front(self.first_lane).copied()
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Action> {
        let (_, action) = match self.lanes.get_mut(self.first_lane) {
            Some(lane) => lane.pop_front()?,
            None => self.heap.pop()?.0,
        };
        self.first = self.front(self.first_lane).map_or(Turn::NEVER, |&(turn, _)| turn);
        if self.runner_up < self.first {
            self.rank_lanes();
        }
        Some(action)
    }

    fn rank_lanes(&mut self) {
        self.runner_up = Turn::NEVER;
        for lane in 0..LANES + 1 {
            if let Some(&(turn, _)) = self.front(lane) {
                self.rank(turn, lane);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn work_comes_out_in_turn_whatever_its_delays() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut work, mut expected, mut now) = (Work::default(), BTreeMap::new(), 0);
        for step in 0..20_000 {
            if random.bool() {
                let delay = random.choice([0, 0, 7, 56, 1000, 1000, 2000, 2001, 50_000]).unwrap();
                // A transfer's end may be scheduled long after it has been given its turn.
                let serial = if random.u8(..8) == 0 { step } else { step + (1 << 32) };
                let (turn, action) = (Turn::new(now + delay, serial), Action::Resume(0, step));
                work.push(turn, delay, action);
                expected.insert(turn, action);
            } else {
                let first = expected.pop_first();
                assert_eq!(work.peek(), first);
                assert_eq!(work.pop(), first.map(|(_, action)| action));
                now = first.map_or(now, |(turn, _)| turn.time());
            }
        }
    }
}
