//! The public handle on one rank of a communicator.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use super::{Rank, Threads, diagnose};
use crate::device::{KeepAlive, Lock};
use crate::diagnosis::Evidence;
use crate::job::{self, Event};
use crate::{Algorithm, Device, KernelLog, Layout, LinkType, Result, Transport};

/// One rank of a group of devices that exchange data.
///
/// Operations only queue work on a [`Stream`](crate::Stream), and run in the order of the calls
/// whichever streams they are on. If one fails on any rank, the communicator has failed for good
/// on all of them, and every later call gives the same [`Diagnosis`](crate::Diagnosis).
///
#[doc = example!(4 ranks)]
/// let data = device.upload(&[comm.rank(), 10])?;
/// comm.all_reduce(&data, &data, ReduceOp::Sum, &stream)?;
/// stream.synchronize()?;
/// assert_eq!(data.to_vec()?, [0 + 1 + 2 + 3, 40]);
#[doc = example!(end)]
pub struct Communicator {
    pub(crate) rank: Arc<Rank>,
    /// Shared by the ranks that were created together.
    pub(super) splits: Arc<Lock<Splits>>,
    /// What the MC2 server keeps. The rank cannot, since the server's stream holds the rank.
    pub(crate) mc2: Lock<Option<KeepAlive>>,
}

/// The state of [`Communicator::split`]. When the ranks were created together, the first member to
/// ask creates the sub-communicator for all, so that nobody waits.
#[derive(Default)]
pub struct Splits {
    /// How often each rank has asked for each list of members.
    pub requests: HashMap<(Vec<u32>, u32), u64>,
    /// The ranks that nobody has collected yet, by members, request number and parent rank.
    pub unclaimed: HashMap<(Vec<u32>, u64, u32), Communicator>,
}

impl Communicator {
    pub(super) fn new(rank: Arc<Rank>, splits: Arc<Lock<Splits>>) -> Self {
        Self { mc2: Lock::new(&rank.world.job.runtime, None), rank, splits }
    }

    /// This rank's number, counted from 0.
    pub fn rank(&self) -> u32 {
        self.rank.number()
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> u32 {
        self.rank.world.size()
    }

    /// This rank's device.
    pub fn device(&self) -> &Device {
        self.rank.device()
    }

    /// Who writes this communicator's tasks into the hardware's queues.
    pub fn transport(&self) -> Transport {
        if self.rank.world.hosting.is_some() { Transport::Hosted } else { Transport::Native }
    }

    /// The kind of link between this rank and `peer`.
    pub fn link(&self, peer: u32) -> Result<LinkType> {
        self.rank.require_peer("peer", peer)?;
        Ok(self.rank.endpoint().links[peer as usize])
    }

    /// Which ranks share a server.
    pub fn layout(&self) -> &Layout {
        &self.rank.world.layout
    }

    /// The interface that creates and frees this rank's threads.
    pub fn threads(&self) -> Threads<'_> {
        Threads::new(&self.rank)
    }

    /// Returns the error that the next operation would get: the communicator's failure, if any rank
    /// has noticed one, or this rank's suspension. A background thread polls the queued work, so a
    /// failure shows here even if nothing waits for that work.
    pub fn status(&self) -> Result {
        self.rank.ensure_ready()
    }

    /// Returns the lines that the kernel has logged since the last call. Lines are fetched from the
    /// device during a wait for a stream.
    pub fn take_logs(&self) -> Vec<KernelLog> {
        self.rank.context.take_logs()
    }

    /// The algorithm that was chosen for this rank's last built-in collective.
    #[doc(hidden)]
    pub fn last_algorithm(&self) -> Option<Algorithm> {
        self.rank.history.lock().last_algorithm
    }

    /// Stops this rank's work and fails the communicator, telling the other ranks `reason`.
    pub fn abort(&self, reason: impl Display) {
        self.rank.fail(diagnose::explain_crash(&self.rank.world, self.rank(), &reason));
    }

    /// Discards this rank's queued work, and refuses more until [`resume`](Self::resume). A wait
    /// for the discarded work fails, unless that was only this rank's operations and the rank has
    /// queued another since it resumed.
    ///
    /// The hosted transport cannot discard work and go on, so there this fails the communicator.
    pub fn suspend(&self) {
        match self.rank.require_native("suspending") {
            Ok(()) => self.rank.suspend(),
            Err(refusal) => self.abort(refusal),
        }
    }

    /// Resumes a suspended rank, with cleared notifies and new queues. It blocks until every rank
    /// has suspended and called this. Thread handles stay valid, and the kernel's task cache is
    /// emptied.
    pub fn resume(&self) -> Result {
        self.rank.resume()
    }

    /// Drops the sub-communicator ranks of members that have left, so the other members learn of
    /// it.
    pub(super) fn drop_unclaimed_splits(&self) {
        let left = self.rank.world.left();
        let has_left = |&(_, _, member): &(_, _, u32), _: &mut Self| left[member as usize];
        // They are dropped outside the lock.
        let _dropped = Vec::from_iter(self.splits.lock().unclaimed.extract_if(has_left));
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        let (rank, job) = (&self.rank, &self.rank.world.job);
        // In a forked child, the rank and all that it holds still belong to the parent.
        if rank.device().is_inherited() {
            return std::mem::forget((rank.clone(), self.mc2.lock().take()));
        }
        let _ = job.announce(rank.number(), Event::Leave);
        self.drop_unclaimed_splits();
        rank.release_finished_work();
        rank.drain_host_threads();
        // This closes the imports of the peers' windows while those are still there.
        let server = self.mc2.lock().take();
        drop(server);
        rank.close_graphs();
        if job.session.is_some() || rank.world.hosting.is_some() {
            if std::thread::panicking() {
                self.abort("its thread panicked");
            }
            rank.busy_streams().iter().for_each(|stream| stream.synchronize_deferring_errors());
        }
        if job.session.is_some() {
            let _ = job.announce(rank.number(), Event::Finish);
            job::close_listener(job, &rank.context.options);
        }
    }
}

impl std::fmt::Debug for Communicator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "rank {} of {} on {:?}", self.rank(), self.ranks(), self.device())
    }
}
