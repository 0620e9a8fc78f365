//! Makes one group wait for a handle of another, whose server is another launch.
//!
//! The client zeroes a group's finish counts as soon as that group has finalized. So the wait is
//! the kernel's own, and a group does not finalize while another has yet to see its count.

use aicpu_shared::mc2_server::area::{self, SLOTS};
use aicpu_shared::mc2_server::message::{Kind, Message, TAKEN, VALID};
use aicpu_shared::mc2_server::problem::Problem;

use super::collective::pacing;
use super::session::Session;
use crate::{Fault, Local, Result};

/// Blocks until the handle that the message in `slot` names has finished its last turn.
#[inline(never)]
pub fn wait(session: &Session, slot: u32, message: &Message) -> Result {
    let (group, handle) = message.source();
    if group == session.args.group || group >= session.args.groups {
        return Err(Problem::Group.of(slot, group));
    }
    let theirs = session.launch.local(group.into())?;
    let has_handle = |other: &Message| {
        let is_operation = other.kind().is_some_and(|kind| kind <= Kind::BatchWrite);
        is_operation && Message { state: VALID, ..*other }.is_whole() && other.handle == handle
    };
    // The client may prepare the handle after it has posted the wait for it.
    let mut found = None;
    session.wait_for_client(&mut || {
        find(theirs, &has_handle).map(|it| found = it).map(|()| found.is_some())
    })?;
    let (source, awaited) = found.ok_or(Problem::Handle.of(slot, handle))?;
    let ranks = session.args.ranks.get(usize::from(group)).map_or(0, |&ranks| ranks.into());
    let turns = pacing(&awaited, session.operation(slot, &awaited)?, ranks);
    let turn = u64::from(turns.steps * turns.repeats);
    if session.wait_for_client(&mut || Ok(theirs.peek::<u64>(area::finish(source))? >= turn))? {
        return Ok(());
    }
    Err(Fault::GroupSyncTimeout { message: slot.into(), handle: handle.into(), turn })
}

/// Blocks until the other groups have passed each of their waits for this one. The client has
/// posted those before this group's Finalize.
#[inline(never)]
pub fn wait_for_waiters(session: &Session) -> Result {
    let own = session.args.group;
    let waits_for_us = |other: &Message| {
        other.state == VALID && other.kind() == Some(Kind::GroupSync) && other.source().0 == own
    };
    for group in (0..session.args.groups).filter(|&group| group != own) {
        let theirs = session.launch.local(group.into())?;
        if !session.wait_for_client(&mut || Ok(find(theirs, &waits_for_us)?.is_none()))? {
            return Err(Fault::GroupBehind {
                group: group.into(),
                seconds: session.args.timeout.into(),
            });
        }
    }
    Ok(())
}

/// The first of the messages that have been posted in `area` which is `wanted`, with its slot.
#[inline(never)]
fn find(area: Local, wanted: &dyn Fn(&Message) -> bool) -> Result<Option<(u32, Message)>> {
    for slot in 0..SLOTS {
        let message = area.peek::<Message>(area::message(slot))?;
        if ![VALID, TAKEN].contains(&message.state) {
            break;
        }
        if wanted(&message) {
            return Ok(Some((slot, message)));
        }
    }
    Ok(None)
}
