//! Operators that a compute kernel paces.

use aicpu_shared::algorithms::{Memory, piece_bytes};
use aicpu_shared::operator::{Mc2AllToAll, Mc2Turn};

use super::compact::Compact;
use crate::{DataType, Fault, Launch, Local, Mc2Handler, NotifyIndex, Pacing, Result};

/// On a channel that can only write: "my inbox is free for your write".
const FREE: NotifyIndex = NotifyIndex(2);

/// Gives the block that a step of a repeat, both counted from 0, has for a rank in the input or the
/// output.
type Block<'b, 'a> = &'b dyn Fn((u32, u32), Memory, u32) -> Result<Local<'a>>;

/// See [`Mc2AllToAll`].
pub fn mc2_all_to_all_entry(launch: &Launch, &Mc2AllToAll { pacing }: &Mc2AllToAll) -> Result {
    let mut handler = Mc2Handler::new(launch.main(), launch.local(2)?, pacing)?;
    if pacing.steps != launch.ranks() {
        return Err(Fault::BadArgument { index: 0, value: pacing.steps.into() });
    }
    all_to_all_in_steps(launch, &mut handler, pacing, &|(repeat, _), memory, peer| {
        let whole = launch.local(memory as usize)?;
        let share = whole.len() / u64::from(pacing.repeats.max(1));
        let word = 4 * peer as usize + 2 * memory as usize;
        whole
            .slice(u64::from(repeat) * share, share)?
            .slice(launch.word(word)?, launch.word(word + 1)?)
    })
}

/// Queues all-to-alls with a turn for each rank. In step `s` a rank sends to `rank + s` and receives
/// from `rank - s`.
#[inline(never)]
pub fn all_to_all_in_steps(
    launch: &Launch,
    handler: &mut Mc2Handler,
    pacing: Pacing,
    block: Block,
) -> Result {
    let (rank, ranks) = (launch.rank(), launch.ranks());
    for repeat in 0..pacing.repeats {
        handler.start_repeat(repeat + 1)?;
        for step in 0..ranks {
            let (to, from) = ((rank + step) % ranks, (rank + ranks - step) % ranks);
            let outgoing = block((repeat, step), Memory::Input, to)?;
            let incoming = block((repeat, step), Memory::Output, from)?;
            handler.wait_before(step)?;
            match step {
                0 => Compact(launch.main()).copy(incoming, outgoing),
                _ => exchange(launch, (to, outgoing), (from, incoming)),
            }?;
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
