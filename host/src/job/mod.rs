//! Communicators whose ranks are in several processes.
//!
//! One process runs a hub. It admits the ranks, and then relays their events in one order to all,
//! and their questions to each other. No data passes through it.

mod closing;
mod hub;
mod join;
mod message;
mod root_info;
mod session;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use closing::leave;
pub use join::Join;
pub(crate) use message::Question;
pub use root_info::RootInfo;
pub(crate) use session::Session;

use crate::rank::Rank;
use crate::runtime::wire::Address;
use crate::state::{Event, State};
use crate::world::{MAX_RANKS, Member, World, require_size};
use crate::{CauseKind, Communicator, Device, Diagnosis, Error, Kernel, Options, Result};
use aicpu_runtime::require;

/// The longest connect timeout, and how long a rendezvous waits for its first rank.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(7200);

impl Communicator {
    /// One rank of a communicator whose other ranks join from their own processes or threads. It
    /// blocks until all have, or until [`Options::connect_timeout`].
    ///
    /// Dropping it waits for its queued work. Dropping a process's last one also waits for the
    /// other ranks to drop theirs, since they may still need this process.
    pub fn join(device: &Device, join: Join, kernel: &Kernel, options: &Options) -> Result<Self> {
        join.check(device)?;
        let (number, member) = (join.rank(), Member::new(device, options)?);
        let (session, members, incoming) = Session::open(join, member, options.connect_timeout)?;
        let world = Arc::new(World::new(members, &[(number, device, options)], Some(session))?);
        let rank = Rank::new(&world, number, kernel, options)?;
        let own = |other| if other == number { Arc::downgrade(&rank) } else { Default::default() };
        world.ranks.get_or_init(|| (0..world.size()).map(own).collect());
        closing::enter(world, incoming)?;
        Ok(Self { rank })
    }
}

/// Request `number` for a sub-communicator of `members`. The first of them starts its rendezvous.
pub(crate) fn split(rank: &Rank, members: &[u32], number: u64) -> Result<Communicator> {
    let (world, options) = (&rank.world, &rank.context.options);
    for (place, member) in members.iter().enumerate() {
        require!(!members[..place].contains(member), "rank {member} is a member twice");
    }
    if let Some(session) = world.session.as_ref().filter(|_| members[0] == rank.number()) {
        let root_info = RootInfo::at(&Address::beside(session.socket()))?.to_string();
        world
            .announce(rank.number(), Event::Split { members: members.into(), number, root_info })?;
    }
    let (key, first) = (&(members.to_vec(), number), members[0]);
    let started = |state: &mut State| {
        let hopeless = state.left[first as usize] || state.failure.is_some();
        state.splits.remove(key).map(Some).or(hopeless.then_some(None))
    };
    let root_info = world.state.wait_for(Some(options.connect_timeout), started).flatten();
    world.ensure_whole()?;
    let root_info: RootInfo = root_info
        .ok_or_else(|| {
            let message = format!("rank {first} did not ask for the sub-communicator {members:?}");
            Error::Failed(Diagnosis::plain(CauseKind::Absent, [first], message).into())
        })?
        .parse()?;
    let place = members.iter().position(|&member| member == rank.number()).unwrap_or(0);
    let join = Join::root_info(&root_info, place as u32, members.len() as u32);
    Communicator::join(rank.device(), join, &rank.context.kernel.kernel, options)
}

fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result {
    let thread = std::thread::Builder::new().name(format!("aicpu-{name}")).spawn(body);
    thread.map(drop).map_err(|error| Error::Rendezvous(format!("a thread cannot start: {error}")))
}
