//! Queues the writes in the list of a BatchWrite. They wait for no commit.

use aicpu_shared::mc2_server::context::Chip;
use aicpu_shared::mc2_server::message::{MappedWrite, Message, RankWrite};
use aicpu_shared::mc2_server::problem::Problem;

use super::super::compact::Compact;
use super::super::crew::Crew;
use super::collective::data_type;
use super::session::{Session, outside};
use crate::{Fault, Remote, Result};

/// Queues the items of the message with this `number`. Each rank's go to one thread of `crew`.
#[inline(never)]
pub fn queue(session: &Session, crew: Crew, (number, message): (u32, &Message)) -> Result {
    let (launch, turn) = (session.launch, (number, 1));
    let item_bytes = match session.chip {
        Chip::A2 => size_of::<RankWrite>(),
        Chip::A3 => size_of::<MappedWrite>(),
        _ => return Err(Problem::Kind.of(number, message.kind)),
    } as u64;
    let list = session.buffer(turn, message.send, message.count.saturating_mul(item_bytes))?;
    for item in list.chunks(item_bytes) {
        let (source, destination, len, ranks) = if session.chip == Chip::A2 {
            let RankWrite { source, destination, count, data_type: code, rank } = item.load(0)?;
            // The compute kernel copies its own rank's data itself.
            if rank == launch.rank() {
                continue;
            }
            let len = count.saturating_mul(data_type(number, code)?.size());
            (source, destination, len, rank..rank.saturating_add(1))
        } else {
            let MappedWrite { source, destination, len, .. } = item.load(0)?;
            (source, destination, len.into(), 0..launch.ranks())
        };
        if len == 0 {
            continue;
        }
        let source = session.buffer(turn, source, len)?;
        let peers = ranks.filter(|&rank| rank != launch.rank());
        let mut windows = peers.filter_map(|peer| in_window(session, peer, destination, len));
        match windows.next() {
            Some((peer, window)) => {
                thread_for(crew, peer)?.write(launch.channel(peer)?, window, source)
            }
            None if session.chip == Chip::A2 => Err(outside(number, 1, destination)),
            None => thread_for(crew, launch.rank())?
                .copy(session.buffer(turn, destination, len)?, source),
        }?;
    }
    Ok(())
}

fn thread_for<'l, 'a>(crew: Crew<'_, 'l, 'a>, rank: u32) -> Result<Compact<'l, 'a>> {
    let thread = (rank as usize).checked_rem(crew.len()).and_then(|index| crew.get(index));
    thread.copied().map(Compact).ok_or(Fault::NoSuchThread { handle: 0 })
}

/// The `len` bytes at `address`, if they lie in the windows of `peer`.
fn in_window<'a>(
    session: &Session<'_, 'a>,
    peer: u32,
    address: u64,
    len: u64,
) -> Option<(u32, Remote<'a>)> {
    let windows = session.launch.remote(peer as usize, peer).ok()?;
    Some((peer, windows.slice(address.checked_sub(windows.address())?, len).ok()?))
}
