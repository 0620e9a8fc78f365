//! Operators that a compute kernel paces.

use aicpu_shared::algorithms::piece_bytes;
use aicpu_shared::operator::{Mc2AllToAll, Mc2Turn};

use super::compact::Compact;
use crate::{DataType, Fault, Launch, Local, Mc2Handler, NotifyIndex, Result};

/// On a channel that can only write: "my inbox is free for your write".
const FREE: NotifyIndex = NotifyIndex(2);

/// See [`Mc2AllToAll`]. In step `s` a rank sends to `rank + s` and receives from `rank - s`.
pub fn mc2_all_to_all_entry(launch: &Launch, args: &Mc2AllToAll) -> Result {
    let (rank, ranks, repeats) = (launch.rank(), launch.ranks(), args.pacing.repeats);
    let mut handler = Mc2Handler::new(launch.main(), launch.local(2)?, args.pacing)?;
    if args.pacing.steps != ranks {
        return Err(Fault::BadArgument { index: 0, value: args.pacing.steps.into() });
    }
    for repeat in 0..repeats {
        handler.start_repeat(repeat + 1)?;
        let block = |buffer: usize, peer: u32| {
            let whole = launch.local(buffer)?;
            let share = whole.len() / u64::from(repeats);
            let word = 4 * peer as usize + 2 * buffer;
            whole
                .slice(u64::from(repeat) * share, share)?
                .slice(launch.word(word)?, launch.word(word + 1)?)
        };
        for step in 0..ranks {
            let (to, from) = ((rank + step) % ranks, (rank + ranks - step) % ranks);
            handler.wait_before(step)?;
            if step == 0 {
                Compact(launch.main()).copy(block(1, rank)?, block(0, rank)?)?;
            } else {
                exchange(launch, (to, block(0, to)?), (from, block(1, from)?))?;
            }
            handler.write()?;
        }
    }
    Ok(())
}

/// Stages `outgoing` for one peer to read while reading `incoming` from another, on one thread.
/// Where links can only write, each slice is written to its receiver's inbox instead.
fn exchange(
    launch: &Launch,
    (to, outgoing): (u32, Local),
    (from, incoming): (u32, Local),
) -> Result {
    let (thread, outbox) = (Compact(launch.main()), launch.outbox());
    let (to, from) = (launch.channel(to)?, launch.channel(from)?);
    let out_slice = piece_bytes(outbox.len().min(to.outbox().len()), DataType::U8)?;
    let in_slice = piece_bytes(outbox.len().min(from.outbox().len()), DataType::U8)?;
    let writes = launch.has_write_only_links();
    for slice in 0..outgoing.len().div_ceil(out_slice).max(incoming.len().div_ceil(in_slice)) {
        let sent = outgoing.chunk(slice * out_slice, out_slice);
        let received = incoming.chunk(slice * in_slice, in_slice);
        if writes && !received.is_empty() {
            thread.record_peer(from, FREE)?;
        }
        if !sent.is_empty() {
            let staged = outbox.slice(0, sent.len())?;
            thread.copy(staged, sent)?;
            if writes {
                thread.wait_peer(to, FREE)?;
                thread.write(to, to.inbox().slice(0, sent.len())?, staged)?;
            }
            thread.record_peer(to, NotifyIndex::ACK)?;
        }
        if !received.is_empty() {
            thread.wait_peer(from, NotifyIndex::ACK)?;
            match writes {
                true => thread.copy(received, launch.inbox().slice(0, received.len())?),
                false => thread.read(from, received, from.outbox().slice(0, received.len())?),
            }?;
            thread.record_peer(from, NotifyIndex::DATA)?;
        }
        if !sent.is_empty() {
            thread.wait_peer(to, NotifyIndex::DATA)?;
        }
    }
    Ok(())
}

/// See [`Mc2Turn`].
pub fn mc2_turn_entry(launch: &Launch, args: &Mc2Turn) -> Result {
    let mut handler = Mc2Handler::new(launch.main(), launch.local(0)?, args.pacing)?;
    if args.done > 0 {
        handler.start_repeat(args.done)?;
        handler.write()?;
    }
    if args.done < args.pacing.repeats {
        handler.start_repeat(args.done + 1)?;
        handler.wait(0)?;
    }
    Ok(())
}
