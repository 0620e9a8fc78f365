//! Finding a link that is down, by trying a small copy over it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{CauseKind, Diagnosis};
use crate::buffer::Region;
use crate::job::Question;
use crate::link::HOST_LANE;
use crate::runtime::{RuntimeError, Side, StreamTask, code};
use crate::sharing::MemoryOffer;
use crate::stream::RawStream;
use crate::world::World;
use crate::{Error, Result};

const COPY_LIMIT: Duration = Duration::from_secs(1);

pub fn broken_link(world: &World, links: impl Iterator<Item = (u32, u32)>) -> Option<Diagnosis> {
    let is_down = |&(from, to): &(u32, u32)| match world.local(from) {
        Some(_) => link_is_down(world, from, to),
        None => world.ask(from, Question::LinkIsDown { peer: to }).unwrap_or(false),
    };
    let (a, b) =
        BTreeSet::from_iter(links.map(|(a, b)| (a.min(b), a.max(b)))).into_iter().find(is_down)?;
    let message = format!(
        "the link between ranks {a} and {b} is down: both devices answer, but a copy between them fails"
    );
    Some(Diagnosis::plain(CauseKind::Link, [a, b], message))
}

/// Among the links that this process's host streams use.
pub fn broken_host_link(world: &World) -> Option<Diagnosis> {
    let here = (0..world.size()).filter_map(|rank| Some((rank, world.local(rank)?)));
    let channels =
        here.flat_map(|(rank, own)| own.channels().into_iter().map(move |key| (rank, key)));
    let links = channels.filter(|(_, (_, lane))| *lane == HOST_LANE);
    broken_link(world, links.map(|(rank, (peer, _))| (rank, peer)))
}

/// `from` is in this process.
pub fn link_is_down(world: &World, from: u32, to: u32) -> bool {
    let copy = || -> Result<bool> {
        let near = &world.endpoint(from).device;
        let source = Region::with_bytes(near, &[0; 4])?;
        let target = match world.local(to) {
            Some(far) => world.offer_memory(to, &Region::allocate(&far.device, 4)?, [from])?,
            None => world.ask(to, Question::LinkTarget)?,
        };
        let destination = world.take_memory(from, to, &target)?;
        let stream = RawStream::new(near, Side::Host)?;
        stream.enqueue(StreamTask::Copy {
            destination: destination.address,
            source: source.address,
            bytes: 4,
            reduce: None,
        })?;
        stream.synchronize(Some(COPY_LIMIT))
    };
    matches!(
        copy(),
        Ok(false) | Err(Error::Runtime { error: RuntimeError { code: code::LINK_FAULT, .. }, .. })
    )
}

/// Memory of `own` for `peer`, in another process, to copy to.
pub fn link_target(world: &World, own: u32, peer: u32) -> Result<MemoryOffer> {
    let endpoint = world.endpoint(own);
    let target = Region::allocate(&endpoint.device, 4)?;
    endpoint.link_targets.lock().insert(peer, target.clone());
    world.offer_memory(own, &target, [peer])
}
