//! Groups and BatchSendRecv. Sends run on the main thread, and receives on a helper.

use core::ops::Range;

use aicpu_shared::operator::{Group, Transfer};

use super::argument;
use super::message::{End, Staged, join, start};
use crate::{DataType, Lane, Launch, Result, Thread};

/// See [`Group`].
pub fn group_entry(launch: &Launch, args: &Group) -> Result {
    let (main, helper) = (launch.main(), launch.helper(1)?);
    let transfers = launch.words();
    for source in (0..args.self_copies as usize).map(|copy| transfers + 2 * copy) {
        main.copy(launch.local(source + 1)?, launch.local(source)?)?;
    }
    let sends = (0..transfers)
        .take_while(|&index| transfer(launch, index).is_ok_and(|t| t.sending != 0))
        .count();
    let batch = args.batch != 0;
    let mut next = &mut Side { launch, thread: main, batch, waiting: 0..sends, current: None };
    let mut other =
        &mut Side { launch, thread: helper, batch, waiting: sends..transfers, current: None };

    start(main, helper)?;
    while next.has_more()? && other.has_more()? {
        // Blocking on one full queue could starve the peer that the other one serves.
        if launch.first_with_room([next.thread, other.thread], Staged::TASKS_PER_SLICE)? == 1 {
            core::mem::swap(&mut next, &mut other);
        }
        next.queue_slice()?;
        core::mem::swap(&mut next, &mut other);
    }
    for side in [next, other] {
        while side.has_more()? {
            side.queue_slice()?;
        }
    }
    join(main, helper)
}

fn transfer(launch: &Launch, index: usize) -> Result<Transfer> {
    Ok(zerocopy::transmute!(launch.word(index)?))
}

/// All the sends or all the receives of a group, which are queued one slice at a time.
struct Side<'l, 'a> {
    launch: &'l Launch<'a>,
    thread: Thread<'l, 'a>,
    batch: bool,
    waiting: Range<usize>,
    current: Option<Staged<'a>>,
}

impl Side<'_, '_> {
    #[inline(never)]
    fn has_more(&mut self) -> Result<bool> {
        while self.current.as_ref().is_none_or(Staged::is_done) {
            let Some(index) = self.waiting.next() else { return Ok(false) };
            let Transfer { peer, sending, data_type, .. } = transfer(self.launch, index)?;
            let sending = sending != 0;
            let end = if self.batch {
                let lane = if sending { Lane::BatchSend } else { Lane::BatchRecv };
                End::over(self.launch, self.launch.message_channel(peer, lane)?, sending, true)
            } else {
                End::new(self.launch, peer, sending)?
            };
            let data_type = argument(2, data_type, DataType::from_code)?;
            self.current =
                Some(end.staged(self.launch, self.launch.local(index)?, data_type, false)?);
        }
        Ok(true)
    }

    fn queue_slice(&mut self) -> Result {
        self.current.as_mut().map_or(Ok(()), |message| message.next_slice(self.thread))
    }
}
