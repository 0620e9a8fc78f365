//! Recognises that no device can go on until a stream that is held before a timing event does.

use std::collections::BTreeSet;

use slotmap::SlotMap;

use super::device::Device;
use super::queue::Queue;
use super::task::Op;
use crate::engine::QueueKey;

/// Whether every open device waits, so that holding the streams in `held` any longer cannot line
/// another one up with them. The caller has checked that no device has any work that can run.
///
/// A device waits if its host has waited for work that has not finished. So does the only device
/// with held streams, if it uses an event to order them and another device is waiting.
pub fn is_standstill(
    queues: &SlotMap<QueueKey, Queue>,
    devices: &[Device],
    held: impl Iterator<Item = QueueKey>,
) -> bool {
    let holders = BTreeSet::from_iter(held.map(|key| queues[key].owner.device));
    let has_work = |key: &QueueKey| {
        queues.get(*key).is_some_and(|queue| {
            queue.active.is_some() || queue.pending().is_some_and(|tasks| !tasks.is_empty())
        })
    };
    let open = Vec::from_iter((0..devices.len()).filter(|&index| devices[index].is_open()));
    let orders_streams = |index: usize| {
        let tasks = devices[index].streams.used.values().flat_map(|&key| &queues[key].active);
        holders.iter().eq([&index])
            && open.len() > 1
            && tasks.into_iter().any(|task| matches!(task.op, Op::WaitEvent(..)))
    };
    let waits =
        |&index: &_| orders_streams(index) || devices[index].awaited_streams.iter().any(has_work);
    !holders.is_empty() && open.iter().all(waits)
}
