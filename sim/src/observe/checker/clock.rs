//! Vector clocks.
//!
//! A large machine has tens of thousands of actors, and as many clocks, which mostly agree. So a
//! clock is a tree whose nodes are shared: a copy costs nothing, and a join skips what both share.

use std::sync::Arc;

const LEAF_BITS: u32 = 5;
const BRANCH_BITS: u32 = 3;

/// For each actor, the last of its steps that happens before the clock's owner.
#[derive(Clone, Default)]
pub struct VectorClock {
    root: Tree,
    /// The number of levels above the leaves.
    height: u32,
    /// The owner's own entry changes most often, so it is kept outside the tree.
    own: Step,
}

/// One step of one actor.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Step {
    pub actor: usize,
    pub tick: u64,
}

/// The ticks of consecutive actors. `None` stands for zeros.
type Tree = Option<Arc<Node>>;

#[derive(Clone)]
enum Node {
    Leaf([u64; 1 << LEAF_BITS]),
    Branch([Tree; 1 << BRANCH_BITS]),
}

/// The number of actors in a tree of this height.
fn capacity(height: u32) -> usize {
    1 << (LEAF_BITS + height * BRANCH_BITS)
}

impl VectorClock {
    pub fn get(&self, actor: usize) -> u64 {
        let own = if actor == self.own.actor { self.own.tick } else { 0 };
        let (mut tree, mut height) = (&self.root, self.height);
        while let Some(node) = tree
            && actor < capacity(self.height)
        {
            match &**node {
                Node::Leaf(ticks) => return own.max(ticks[actor % ticks.len()]),
                Node::Branch(children) => {
                    height -= 1;
                    tree = &children[actor / capacity(height) % children.len()];
                }
            }
        }
        own
    }

    /// Whether `step` happens before the clock's owner.
    pub fn covers(&self, step: Step) -> bool {
        self.get(step.actor) >= step.tick
    }

    /// Starts the next step of `actor`, which owns the clock.
    pub fn tick(&mut self, actor: usize) {
        debug_assert!(self.own.tick == 0 || self.own.actor == actor);
        self.own = Step { actor, tick: self.own.tick + 1 };
    }

    pub fn join(&mut self, other: &Self) {
        if other.height < self.height {
            let mut other = other.clone();
            other.grow(self.height);
            return self.join(&other);
        }
        self.grow(other.height);
        match union(&self.root, &other.root) {
            Union::Equal | Union::First => {}
            joined => self.root = joined.tree(&self.root, &other.root),
        }
        if !self.covers(other.own) {
            self.set(other.own);
        }
    }

    fn grow(&mut self, height: u32) {
        while self.height < height {
            self.height += 1;
            self.root = self.root.take().map(|first| {
                let mut children = <[Tree; _]>::default();
                children[0] = Some(first);
                Node::Branch(children).into()
            });
        }
    }

    fn set(&mut self, Step { actor, tick }: Step) {
        while actor >= capacity(self.height) {
            self.grow(self.height + 1);
        }
        let (mut tree, mut height) = (&mut self.root, self.height);
        loop {
            let zeros =
                || if height == 0 { Node::Leaf([0; _]) } else { Node::Branch(Default::default()) };
            match Arc::make_mut(tree.get_or_insert_with(|| zeros().into())) {
                Node::Leaf(ticks) => return ticks[actor % ticks.len()] = tick,
                Node::Branch(children) => {
                    height -= 1;
                    tree = &mut children[actor / capacity(height) % children.len()];
                }
            }
        }
    }
}

/// The larger ticks of two trees. It is a new node only if neither tree has them all.
enum Union {
    Equal,
    First,
    Second,
    New(Arc<Node>),
}

impl Union {
    /// `new` makes the node if each of the trees is behind the other somewhere.
    fn of([first_is_behind, second_is_behind]: [bool; 2], new: impl FnOnce() -> Node) -> Self {
        match (first_is_behind, second_is_behind) {
            (false, false) => Self::Equal,
            (false, true) => Self::First,
            (true, false) => Self::Second,
            (true, true) => Self::New(new().into()),
        }
    }

    fn tree(self, first: &Tree, second: &Tree) -> Tree {
        match self {
            // Everyone picks the same one of two equal nodes, so that they come to share it.
            Self::Equal => std::cmp::min_by_key(first, second, |it| it.as_ref().map(Arc::as_ptr)),
            Self::First => first,
            Self::Second => second,
            Self::New(node) => return Some(node),
        }
        .clone()
    }
}

/// Joins two trees of the same height.
#[inline]
fn union(first: &Tree, second: &Tree) -> Union {
    match (first, second) {
        (Some(first), Some(second)) if !Arc::ptr_eq(first, second) => union_of_nodes(first, second),
        (Some(_), None) => Union::First,
        (None, Some(_)) => Union::Second,
        _ => Union::Equal,
    }
}

fn union_of_nodes(first: &Node, second: &Node) -> Union {
    let mut behind = [false; 2];
    match (first, second) {
        (Node::Leaf(first), Node::Leaf(second)) => {
            let mut larger = *first;
            for (own, &other) in larger.iter_mut().zip(second) {
                behind = [behind[0] | (*own < other), behind[1] | (other < *own)];
                *own = other.max(*own);
            }
            Union::of(behind, || Node::Leaf(larger))
        }
        (Node::Branch(first), Node::Branch(second)) => {
            let mut unions = [const { Union::Equal }; 1 << BRANCH_BITS];
            for (at, child) in unions.iter_mut().enumerate() {
                *child = union(&first[at], &second[at]);
                behind[0] |= matches!(child, Union::Second | Union::New(_));
                behind[1] |= matches!(child, Union::First | Union::New(_));
            }
            Union::of(behind, || {
                let mut children = <[Tree; _]>::default();
                for (at, child) in unions.into_iter().enumerate() {
                    children[at] = child.tree(&first[at], &second[at]);
                }
                Node::Branch(children)
            })
        }
        _ => unreachable!("the trees have the same height"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_agree_with_plain_vectors() {
        const ACTORS: [usize; 12] = [0, 1, 31, 32, 40, 255, 256, 300, 2047, 2048, 2049, 40_000];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut clocks = ACTORS.map(|_| (VectorClock::default(), ACTORS.map(|_| 0)));
            for _ in 0..200 {
                let [own, other] = [(); 2].map(|()| random.usize(..ACTORS.len()));
                let (released, released_ticks) = clocks[other].clone();
                let (clock, ticks) = &mut clocks[own];
                if random.bool() {
                    clock.tick(ACTORS[own]);
                    ticks[own] += 1;
                } else {
                    clock.join(&released);
                    *ticks = std::array::from_fn(|at| ticks[at].max(released_ticks[at]));
                }
                assert_eq!(ACTORS.map(|actor| clock.get(actor)), *ticks);
                assert_eq!(ACTORS.map(|actor| released.get(actor)), released_ticks);
            }
        }
    }
}
