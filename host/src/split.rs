//! Sub-communicators.

use std::collections::HashMap;

use crate::world::World;
use crate::{Communicator, Result};
use aicpu_runtime::require;

/// The first member to ask creates a sub-communicator for all, so that nobody waits.
#[derive(Default)]
pub struct Splits {
    /// How often a rank has asked for these members.
    asked: HashMap<(Vec<u32>, u32), u64>,
    /// By members, the number of the request, and the parent's rank.
    unclaimed: HashMap<(Vec<u32>, u64, u32), Communicator>,
}

impl Communicator {
    /// A communicator of some of these ranks, with resources of its own. Each member calls this
    /// with the same list, and its place there is its new rank. It waits for the other members
    /// only if the ranks have [joined](Self::join).
    pub fn split(&self, members: &[u32]) -> Result<Self> {
        let (rank, world) = (&self.rank, &*self.rank.world);
        rank.ensure_ready()?;
        members.iter().try_for_each(|&member| rank.require_peer("member", member))?;
        require!(
            members.contains(&self.rank()),
            "rank {} is not one of the members {members:?}",
            self.rank()
        );

        let mut splits = world.splits.lock();
        let number = splits.asked.get(&(members.to_vec(), self.rank())).copied().unwrap_or(0);
        if world.session.is_some() {
            splits.asked.insert((members.to_vec(), self.rank()), number + 1);
            drop(splits);
            return crate::job::split(rank, members, number);
        }
        let key = |member| (members.to_vec(), number, member);
        if !splits.unclaimed.contains_key(&key(self.rank())) {
            let endpoints = members.iter().map(|&member| world.endpoint(member));
            let places = Vec::from_iter(
                endpoints.map(|endpoint| (endpoint.device.clone(), endpoint.options.clone())),
            );
            let created = Self::create_on(&places, &rank.context.kernel.kernel)?;
            splits.unclaimed.extend(members.iter().copied().map(key).zip(created));
        }
        splits.asked.insert((members.to_vec(), self.rank()), number + 1);
        let own = splits.unclaimed.remove(&key(self.rank())).expect("found or created above");
        drop(splits);
        drop_unclaimed(world);
        Ok(own)
    }
}

/// A rank that has left will never claim its part, and the other members should learn that.
pub fn drop_unclaimed(world: &World) {
    let left = world.state.with(|state| state.left.clone());
    let dropped = Vec::from_iter(
        world.splits.lock().unclaimed.extract_if(|&(_, _, member), _| left[member as usize]),
    );
    drop(dropped);
}
