//! Decides when a failure or a long wait is diagnosed, and fails the communicator with the result.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::world::World;
use crate::device::{poll_interval, sleep};
use crate::diagnosis::{
    Evidence, Graph, broken_link, describe_progress, explain_failure, find_stuck_waits,
};
use crate::job::{Event, Receipt};
use crate::runtime::{RuntimeError, code};
use crate::{CauseKind, Diagnosis};

/// A wait is first checked for a hang after this long, and then at growing intervals.
const FIRST_HANG_CHECK: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);
/// The time between the two readings that show that nothing moves.
const SETTLING_TIME: Duration = Duration::from_millis(10);
/// How long a wait that has run out is held up to learn which ranks have called.
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

/// Fails the communicator, because the kernel of `rank` has reported a fault.
pub fn on_kernel_fault(world: &World, rank: u32) {
    diagnose(world, |graph| Some(explain_failure(world, &graph, rank)));
}

/// Fails the communicator if some wait can never end, without waiting for its timeout. `rank` has
/// been waiting for `waited`.
pub fn check_for_hang(world: &World, rank: u32, waited: Duration) {
    let (job, now) = (&world.job, world.job.runtime.clock().now());
    if waited < FIRST_HANG_CHECK || job.state.with(|state| now < state.next_hang_check) {
        return;
    }
    let interval = waited.min(LONGEST_INTERVAL).max(poll_interval(waited));
    let claim = job.announce(rank, Event::ClaimHangCheck(interval));
    // A rank that has found a mismatch reports it itself, once it has seen the remaining calls.
    let mismatched = || job.state.with(|state| state.calls.mismatch().is_some());
    if !matches!(claim, Ok(Receipt::HangCheckGranted)) || mismatched() {
        return;
    }
    diagnose(world, |graph| {
        let Some((_, heads)) = find_stuck_waits(world, graph) else {
            return abandoned_collective(world).or_else(|| broken_link(world, world.host_links()));
        };
        // The ranks are read one after the other, so one reading can show waits that never
        // overlapped.
        sleep(&job.runtime, SETTLING_TIME);
        let faultless = |graph: &Graph| graph.0.iter().all(|snapshot| snapshot.fault.is_none());
        let (diagnosis, again) =
            find_stuck_waits(world, world.snapshots().ok().filter(faultless)?)?;
        (again == heads).then_some(diagnosis)
    });
}

/// Describes `rank` giving up for `reason`, with the waits that it leaves the other ranks in.
pub fn explain_crash(world: &World, rank: u32, reason: &dyn std::fmt::Display) -> Diagnosis {
    let graph = world.job.ensure_healthy().ok().and_then(|()| world.snapshots().ok());
    let waits = graph.map(|graph| graph.waits_on_rank(rank)).unwrap_or_default();
    let message = format!("rank {rank} failed: {reason}");
    Diagnosis::plain(CauseKind::Crash, [rank], message).with_waits(waits)
}

/// Says what a local rank is waiting for, to a program that has stopped waiting. Nothing has failed,
/// and the communicator stays usable.
pub fn explain_delay(world: &Arc<World>, rank: u32) -> Option<String> {
    // Calls from other processes may still be on their way. The hub's process may itself be the one
    // that hangs, so another thread asks it.
    let (shared, (flushed, answer)) = (world.clone(), mpsc::channel());
    let flush = move || {
        let is_current = shared.job.announce(rank, Event::Flush).is_ok();
        drop(shared);
        flushed.send(is_current)
    };
    std::thread::Builder::new().name("aicpu-flush".into()).spawn(flush).ok()?;
    let is_current = answer.recv_timeout(FLUSH_LIMIT) == Ok(true);
    let absence = world.absence(rank).filter(|_| is_current);
    describe_progress(&world.rank(rank)?.snapshot().ok()?, absence)
}

/// Looks for a broken link or an absent peer behind the failure of a task that the host queued.
/// Such tasks leave no trace in the kernel's rings.
pub fn explain_host_task(world: &World, rank: u32, error: &RuntimeError) -> Option<Diagnosis> {
    // Calls from other processes may still be on their way.
    let _ = world.job.announce(rank, Event::Flush);
    let involves_peer = matches!(error.code, code::WAIT_TIMED_OUT | code::LINK_FAULT);
    world.job.ensure_healthy().ok().filter(|()| involves_peer)?;
    broken_link(world, world.host_links()).or_else(|| world.absence(rank))
}

/// Finds a collective that some rank is waiting in, and whose missing ranks have all left.
fn abandoned_collective(world: &World) -> Option<Diagnosis> {
    let left = Some(world.left()).filter(|left| left.contains(&true))?;
    let mut absences = (0..world.size()).filter_map(|rank| world.absence(rank));
    absences.find(|absence| absence.cause.ranks.iter().all(|&rank| left[rank as usize]))
}

/// Reads every rank's queues, and fails the communicator if `explain` finds a cause in them. A
/// mismatch between calls, or a rank that does not answer, is a cause in itself.
fn diagnose(world: &World, explain: impl FnOnce(Graph) -> Option<Diagnosis>) {
    let _one_at_a_time = world.diagnosing.lock();
    if world.job.ensure_healthy().is_err() {
        return;
    }
    let mismatch = world.job.state.with(|state| state.calls.mismatch());
    let from_queues = || world.snapshots().map_or_else(|silent| Some(*silent), explain);
    if let Some(diagnosis) = mismatch.or_else(from_queues) {
        world.job.fail(diagnosis);
    }
}
