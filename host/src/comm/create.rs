//! The ways to make a communicator: all ranks together, one rank that joins others, or a split.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_runtime::hcomm::HcclComm;

use super::communicator::Splits;
use super::{Communicator, Rank, World};
use crate::control::{Hccl, Hosting};
use crate::device::Lock;
use crate::job::{self, Event, Job, LIMIT_HINT, Session, State, require_size};
use crate::transport::{Endpoint, PeerInfo};
use crate::{
    CauseKind, Device, Diagnosis, Error, Join, Kernel, Options, Result, Runtime, Timeout, require,
};

impl Communicator {
    /// Creates every rank of a communicator, on devices `0..ranks`. See
    /// [`run_ranks`](crate::run_ranks).
    pub fn create(
        runtime: &Runtime,
        ranks: u32,
        kernel: &Kernel,
        options: &Options,
    ) -> Result<Vec<Self>> {
        require_size(ranks as usize)?;
        let members = (0..ranks).map(|rank| Ok((Device::open(runtime, rank)?, options.clone())));
        Self::create_on(&members.collect::<Result<Vec<_>>>()?, kernel)
    }

    /// Creates every rank of a communicator, each on its own device and with its own options.
    pub fn create_on(members: &[(Device, Options)], kernel: &Kernel) -> Result<Vec<Self>> {
        require_size(members.len())?;
        require!(!members.is_empty(), "a communicator needs at least one rank");
        let local = (0..).zip(members).map(|(rank, (device, options))| (rank, device, options));
        let (local, first) = (Vec::from_iter(local), &members[0].0);
        for (rank, device, _) in &local {
            let shared = device.shares_runtime(first);
            require!(shared, "the devices of ranks 0 and {rank} belong to different runtimes");
        }
        let peers = members.iter().map(|(device, options)| PeerInfo::new(device, options));
        let job = Job::new(first.runtime(), peers.collect::<Result<_>>()?, None);
        let world = new_world(job, &local)?;
        let ranks = (0..world.size()).map(|number| new_rank(&world, number, kernel));
        let (ranks, splits) = (ranks.collect::<Result<Vec<_>>>()?, new_splits(first));
        Ok(ranks.into_iter().map(|rank| Self::new(rank, splits.clone())).collect())
    }

    /// Creates one rank of a communicator whose other ranks join from their own processes or
    /// threads. It blocks until all have joined, or until [`Options::connect_timeout`].
    ///
    /// Dropping it waits for its queued work. Dropping a process's last one also waits for the
    /// other ranks to drop theirs, since they may still need this process.
    pub fn join(device: &Device, join: Join, kernel: &Kernel, options: &Options) -> Result<Self> {
        join.check(device)?;
        join.table().map_or(Ok(()), |table| table.tolerate_chip(device.soc()))?;
        let (number, own) = (join.rank(), PeerInfo::new(device, options)?);
        let (session, members, incoming) = Session::open(join, own, options.connect_timeout)?;
        let job = Job::new(device.runtime(), members, Some(session));
        let world = new_world(job, &[(number, device, options)])?;
        let rank = new_rank(&world, number, kernel)?;
        job::start_listener(world, incoming)?;
        Ok(Self::new(rank, new_splits(device)))
    }

    /// Creates one rank on the hosted transport. Its staging buffers have at most the size in
    /// `options`.
    pub(crate) fn hosted(hccl: Hccl, kernel: &Kernel, options: &Options) -> Result<Self> {
        let (number, ranks) = (hccl.call(HcclComm::rank)?, hccl.call(HcclComm::ranks)?);
        require_size(ranks as usize)?;
        // HCCL gives only the size of each server. Its ranks are consecutive in any rank table.
        let sizes = hccl.call(|comm| comm.group_sizes(0))?;
        let on_server = |(server, &size)| std::iter::repeat_n(server, size as usize);
        let servers =
            Vec::from_iter((0..).zip(&sizes).flat_map(on_server).take(ranks as usize + 1));
        require!(
            number < ranks && servers.len() == ranks as usize,
            "HCCL says that this is rank {number} of {ranks}, on servers of {sizes:?} ranks"
        );
        // A device's waits take less than the longest timeout.
        let longest = Timeout::from_wire(options.timeout.to_wire().min(Timeout::MAX_SECONDS - 1));
        let hosting = Hosting::new(hccl)?;
        let own =
            Endpoint::hosted(&hosting, (number, &servers), &options.clone().timeout(longest))?;
        let (device, info) = (own.device.clone(), PeerInfo::without_ub(&own.device, &own.options)?);
        let member = |&server: &u32| PeerInfo {
            machine: server.into(),
            on_second_board: false,
            ..info.clone()
        };
        let job = Job::new(device.runtime(), servers.iter().map(member).collect(), None);
        let world = World::over(job, [(number, own)].into(), Some(hosting));
        Ok(Self::new(new_rank(&world, number, kernel)?, new_splits(&device)))
    }

    /// Creates a communicator of some of these ranks, with resources of its own. Each member calls
    /// this with the same list, and its index in the list is its new rank. The call waits for the
    /// other members only if the ranks have [joined](Self::join).
    pub fn split(&self, members: &[u32]) -> Result<Self> {
        self.split_with(members, None)
    }

    /// As [`split`](Self::split), with `options` in place of this communicator's. If the ranks were
    /// created together, the first member to call sets the options of all.
    #[doc(hidden)]
    pub fn split_with(&self, members: &[u32], options: Option<&Options>) -> Result<Self> {
        let (rank, world, own) = (&self.rank, &*self.rank.world, self.rank());
        rank.ensure_ready()?;
        rank.require_native("splitting: adopt a communicator from HcclCreateSubCommConfig")?;
        members.iter().try_for_each(|&member| rank.require_peer("member", member))?;
        require!(members.contains(&own), "rank {own} is not one of the members {members:?}");
        let mut splits = self.splits.lock();
        let number = splits.requests.get(&(members.to_vec(), own)).copied().unwrap_or(0);
        let key = |member| (members.to_vec(), number, member);
        if world.job.session.is_none() && !splits.unclaimed.contains_key(&key(own)) {
            let endpoints = members.iter().map(|&member| world.endpoint(member));
            let places = Vec::from_iter(
                endpoints.map(|at| (at.device.clone(), options.unwrap_or(&at.options).clone())),
            );
            let created = Self::create_on(&places, &rank.context.kernel.kernel)?;
            splits.unclaimed.extend(members.iter().copied().map(key).zip(created));
        }
        splits.requests.insert((members.to_vec(), own), number + 1);
        let created = splits.unclaimed.remove(&key(own));
        drop(splits);
        self.drop_unclaimed_splits();
        let options = options.unwrap_or(&rank.context.options);
        created.map_or_else(|| self.split_by_joining(members, number, options), Ok)
    }

    /// Forms sub-communicator `number` of `members` through a rendezvous that the first of them
    /// starts.
    fn split_by_joining(&self, members: &[u32], number: u64, options: &Options) -> Result<Self> {
        let (job, context, first) = (&self.rank.world.job, &self.rank.context, members[0]);
        for (index, member) in members.iter().enumerate() {
            require!(!members[..index].contains(member), "rank {member} is a member twice");
        }
        if let Some(session) = job.session.as_ref().filter(|_| first == self.rank()) {
            let root_info = session.start_rendezvous()?.to_string();
            job.announce(first, Event::Split { members: members.into(), number, root_info })?;
        }
        let started = |state: &mut State| {
            let never = state.left[first as usize] || state.failure.is_some();
            state.splits.remove(&(members.to_vec(), number)).map(Some).or(never.then_some(None))
        };
        let limit = context.options.connect_timeout;
        let root_info = job.state.wait_for(Some(limit), started);
        let timed_out = root_info.is_none();
        job.ensure_peers_alive()?;
        let Some(root_info) = root_info.flatten() else {
            let mut message =
                format!("rank {first} did not ask for the sub-communicator {members:?}");
            if timed_out {
                message += &format!(" within {limit:?}; {LIMIT_HINT}");
            }
            return Err(Error::Failed(
                Diagnosis::plain(CauseKind::Absent, [first], message).into(),
            ));
        };
        let index = members.iter().position(|&member| member == self.rank()).unwrap_or(0);
        let join = Join::root_info(&root_info.parse()?, index as u32, members.len() as u32);
        Self::join(self.device(), join, &context.kernel.kernel, options)
    }
}

/// Creates what the `local` ranks share. Each gets a clone of its device that counts what it holds.
fn new_world(job: Job, local: &[(u32, &Device, &Options)]) -> Result<Arc<World>> {
    static CREATED: AtomicU64 = AtomicU64::new(0);
    let (number, ranks) = (CREATED.fetch_add(1, Ordering::Relaxed) + 1, job.size());
    let devices = Vec::from_iter(local.iter().map(|(rank, device, _)| {
        device.held_by(format!("communicator {number} (rank {rank} of {ranks})"))
    }));
    let local = local.iter().zip(&devices).map(|(&(rank, _, options), own)| (rank, own, options));
    World::new(job, &Vec::from_iter(local))
}

/// Creates a local rank, and lets the other ranks' diagnoses inspect it.
fn new_rank(world: &Arc<World>, number: u32, kernel: &Kernel) -> Result<Arc<Rank>> {
    let rank = Rank::new(world, number, kernel)?;
    world.ranks.lock().insert(number, Arc::downgrade(&rank) as _);
    Ok(rank)
}

fn new_splits(device: &Device) -> Arc<Lock<Splits>> {
    Arc::new(Lock::new(device.runtime(), Splits::default()))
}
