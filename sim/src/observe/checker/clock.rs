//! Vector clocks.

/// For each actor, the last of its steps that happens before the clock's owner.
#[derive(Clone, Default)]
pub struct VectorClock(Vec<u64>);

/// One step of one actor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step {
    pub actor: usize,
    pub tick: u64,
}

impl VectorClock {
    pub fn get(&self, actor: usize) -> u64 {
        self.0.get(actor).copied().unwrap_or(0)
    }

    /// Whether `step` happens before the clock's owner.
    pub fn covers(&self, step: Step) -> bool {
        self.get(step.actor) >= step.tick
    }

    pub fn tick(&mut self, actor: usize) {
        self.0.resize(self.0.len().max(actor + 1), 0);
        self.0[actor] += 1;
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, &theirs)| *own = theirs.max(*own));
    }
}
