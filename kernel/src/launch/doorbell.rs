//! Records a UB doorbell with its WQEs, and replays them at the jetty's present index.
//!
//! The doorbell's record has its thread's slot and its port. A record for each block follows. The
//! targets of a WQE's first block are those of its local and of its remote bytes.

use aicpu_shared::sqe::Sqe;
use aicpu_shared::wqe::{Block, Wqe};

use super::record::{Record, Site, Target};
use crate::queue::posting::Posting;
use crate::queue::writer::Queue;
use crate::raw::jetty::Port;
use crate::{Channel, Fault, Result, TaskInfo};

/// The [`Record::slot`] of a doorbell, and of a block. No thread has either.
pub const SLOT: u16 = u16::MAX - 1;
const BLOCK_SLOT: u16 = u16::MAX - 2;

/// Passes the records of `task` to `keep`. It returns `None` if they could not be replayed safely.
#[inline(never)]
pub fn record(site: &Site, task: &TaskInfo, keep: &dyn Fn(Option<Record>)) -> Option<()> {
    let thread = site.threads.get(task.thread).ok()?;
    let ((port, wqes), line) = (thread.jetties.released_by(&task.sqe)?, thread.lines.of(&task.sqe));
    let sqe = Sqe([0, task.thread.slot() as u64, port.index().into(), 0, 0, 0, 0, 0]);
    keep(Some(Record { sqe, line, slot: SLOT, ..Record::DISPATCH }));
    for mut wqe in wqes {
        let mut targets = [Target::COMMUNICATOR; 2];
        if let Some((address, len)) = wqe.local_mut() {
            targets[0] = site.target(*address, len)?;
            *address -= site.origins()[targets[0].origin as usize];
            let remotes = 0..site.batch.block.header().remotes.into();
            let index = remotes.into_iter().find(|&index| is_granted(site, index, &wqe, len));
            targets[1].argument = index.map(u8::try_from).transpose().ok()?;
        }
        for &Block(words) in wqe.blocks() {
            keep(Some(Record { sqe: Sqe(words), line, slot: BLOCK_SLOT, targets }));
        }
    }
    Some(())
}

/// Whether one of the launch's remote buffers holds the `len` bytes that `wqe` uses, under its token.
/// Two peers' buffers can have the same address and token, so its owner must be the WQE's peer too.
fn is_granted(site: &Site, index: usize, Wqe([first, _]): &Wqe, len: u64) -> bool {
    let remote = first.remote();
    site.batch.block.granted(index).is_some_and(|(range, grant)| {
        let lanes = site.channels.get(grant.owner() as usize).into_iter().flatten();
        let mut paths = lanes.filter_map(|lane| Channel(lane.get()?).ub());
        range.holds(remote.address, len)
            && grant.token_id() == remote.token_id
            && paths.any(|ub| ub.peer() == first.peer())
    })
}

/// Takes a WQE and its targets from the start of `records`, if one is there.
#[inline(never)]
fn take_wqe(records: &mut &[Record]) -> Option<(Wqe, [Target; 2])> {
    let first = records.first().filter(|first| first.slot == BLOCK_SLOT)?;
    let own = records.split_off(..Block(first.sqe.0).wqe_blocks() as usize)?;
    let second = own.get(1).map_or(Block::EMPTY, |second| Block(second.sqe.0));
    Some((Wqe([Block(first.sqe.0), second]), first.targets))
}

/// Whether this launch's buffers hold all that the WQEs among `records` need of them.
pub fn has_arguments(site: &Site, mut records: &[Record]) -> bool {
    while records.split_off_first().is_some() {
        while let Some((mut wqe, [local, remote])) = take_wqe(&mut records) {
            let Some((&mut address, len)) = wqe.local_mut() else { continue };
            let has_remote = |index: u8| is_granted(site, index.into(), &wqe, len);
            if !(site.has_argument(local, address, len) && remote.argument.is_none_or(has_remote)) {
                return false;
            }
        }
    }
    true
}

/// Replays `doorbell` with the WQEs at the start of `rest`, and returns the records after them.
pub fn replay<'r>(site: &Site, doorbell: &Record, mut rest: &'r [Record]) -> Result<&'r [Record]> {
    let [_, slot, port, ..] = doorbell.sqe.0;
    let thread = site.threads.at(slot as usize).ok_or(Fault::NoSuchThread { handle: slot })?;
    let mut posting = Posting::new(Queue { batch: site.batch, thread }, Port::new(port as u32)?)?;
    posting.line = doorbell.line.filter(|_| cfg!(feature = "traced"));
    let mut posted = Ok(());
    while posted.is_ok()
        && let Some((mut wqe, [local, _])) = take_wqe(&mut rest)
    {
        if let Some((address, _)) = wqe.local_mut() {
            *address += site.origins()[local.origin as usize];
        }
        posted = posting.push(&wqe);
    }
    posting.finish(posted).map(|()| rest)
}
