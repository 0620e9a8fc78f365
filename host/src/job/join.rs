//! The ways for a rank to find the others.

use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::ToSocketAddrs;

use super::message::MAX_RANKS;
use super::{RankTable, RootInfo};
use crate::options::variable;
use crate::runtime::wire::Address;
use crate::runtime::{VISIBLE_DEVICES, visible_devices};
use crate::{Device, Error, Result, Runtime, require};

/// The environment variables that together tell one job on a machine from another.
const JOB_VARIABLES: [&str; 7] = [
    "AICPU_TOKEN",
    "TORCHELASTIC_RUN_ID",
    "MASTER_PORT",
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

/// A rank's number in a job, and how it finds the other ranks. See
/// [`Communicator::join`](crate::Communicator::join).
///
/// ```
/// # use aicpu::{sim::*, *};
/// # let runtime = VirtualNpu::new(Config::new(Soc::A3, 1))?.runtime();
/// let join = Join::root_info(&RootInfo::new()?, 0, 1);
/// let device = join.device(&runtime)?;
/// let comm = Communicator::join(&device, join, &standard_kernel(), &Options::default())?;
/// assert_eq!(comm.ranks(), 1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Join {
    rank: u32,
    ranks: u32,
    local_rank: u32,
    pub(super) method: Method,
}

#[derive(Clone, Debug)]
pub(super) enum Method {
    RootInfo(RootInfo),
    /// Rank 0 starts a rendezvous whose address every rank derives from the environment and this
    /// table.
    Job(Option<RankTable>),
}

impl Join {
    /// Joins through a [`RootInfo`] that the program has passed to every rank.
    pub fn root_info(root_info: &RootInfo, rank: u32, ranks: u32) -> Self {
        Self { rank, ranks, local_rank: rank, method: Method::RootInfo(root_info.clone()) }
    }

    /// Joins through the program's own `broadcast`, such as `MPI_Bcast`, which must copy rank 0's
    /// bytes to every rank.
    pub fn exchange<E: Display>(
        rank: u32,
        ranks: u32,
        broadcast: impl FnOnce(&mut [u8]) -> std::result::Result<(), E>,
    ) -> Result<Self> {
        // Rank 0 broadcasts even if it has failed, or the other ranks would wait for ever.
        let own = (rank == 0).then(RootInfo::new).transpose();
        let mut bytes =
            own.iter().flatten().flat_map(|own| own.to_string().into_bytes()).collect::<Vec<_>>();
        bytes.resize(RootInfo::MAX_BYTES, 0);
        broadcast(&mut bytes).map_err(|error| {
            Error::Rendezvous(format!("the program's exchange failed: {error}"))
        })?;
        own?;
        Ok(Self::root_info(&String::from_utf8_lossy(&bytes).parse()?, rank, ranks))
    }

    /// Joins as `rank` of a rank table. The table's addresses are never used.
    pub fn rank_table(table: &RankTable, rank: u32) -> Self {
        let local_rank = table.device_id(rank).unwrap_or(rank);
        Self { rank, ranks: table.ranks(), local_rank, method: Method::Job(Some(table.clone())) }
    }

    /// Joins as the rank that `torchrun`, `mpirun` or `srun` has put in the environment.
    pub fn from_env() -> Result<Self> {
        let [rank, ranks, local_rank] = aicpu_runtime::env::launcher_ranks()?;
        Ok(Self { rank, ranks, local_rank, method: Method::Job(None) })
    }

    /// The rank table, if the rank joins by one.
    pub(crate) fn table(&self) -> Option<&RankTable> {
        if let Method::Job(table) = &self.method { table.as_ref() } else { None }
    }

    /// This rank's number.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks there are.
    pub fn ranks(&self) -> u32 {
        self.ranks
    }

    /// The device that this rank would usually open: the launcher's local rank, or the table's
    /// device id, or else the rank.
    pub fn local_rank(&self) -> u32 {
        self.local_rank
    }

    /// Opens the device of [`local_rank`](Self::local_rank), modulo the number of devices that this
    /// process sees. That matters when the ranks of several servers run on one machine, as they do
    /// under `aicpu launch`.
    ///
    /// A rank table has physical ids, so with one this opens the visible device that has that id.
    pub fn device(&self, runtime: &Runtime) -> Result<Device> {
        let count = runtime.device_count().unwrap_or(0);
        let usual = self.local_rank.checked_rem(count).unwrap_or(self.local_rank);
        Device::open(runtime, self.listed_ordinal(runtime).unwrap_or(usual))
    }

    /// Finds the device that the rank table gives this rank, if there is a table and it is visible.
    fn listed_ordinal(&self, runtime: &Runtime) -> Option<u32> {
        let Method::Job(Some(table)) = &self.method else { return None };
        let listed = table.device_id(self.rank)?;
        // The ids repeat on each server of a virtual cluster.
        let earlier = (0..self.rank).filter(|&rank| table.device_id(rank) == Some(listed)).count();
        Device::ordinals_of(runtime, listed).into_iter().cycle().nth(earlier)
    }

    /// Refuses a rank or a size that is out of range, or a device other than the rank table's.
    pub(crate) fn check(&self, device: &Device) -> Result {
        let Self { rank, ranks, local_rank: listed, .. } = *self;
        require_size(ranks as usize)?;
        require!(rank < ranks, "there is no rank {rank} among {ranks}");
        let (physical, ordinal) = (device.physical_id().number(), device.ordinal());
        if !matches!(self.method, Method::Job(Some(_))) || listed == physical {
            return Ok(());
        }
        let fault = format!(
            "the rank table puts rank {rank} on device {listed}, but it is on device {physical}"
        );
        let own = format!("a table has physical ids, and this process calls that device {ordinal}");
        match visible_devices() {
            _ if physical == ordinal => Err(Error::Invalid(fault)),
            Some(list) => Err(Error::Invalid(format!(
                "{fault}: {own}, because {VISIBLE_DEVICES} is {list:?}"
            ))),
            // This happens in a container, and in a process that sees a whole virtual cluster.
            None if listed == ordinal => aicpu_runtime::tolerate(format!("{fault}: {own}")),
            None => Err(Error::Invalid(format!("{fault}: {own}"))),
        }
    }
}

/// Refuses a communicator that is too large.
pub fn require_size(ranks: usize) -> Result {
    let fits = ranks <= MAX_RANKS as usize;
    require!(fits, "a communicator cannot have {ranks} ranks: the limit is {MAX_RANKS}");
    Ok(())
}

/// Derives the root info of a job from its environment, with the same result on every rank.
pub(super) fn job_root_info(table: Option<&RankTable>) -> Result<RootInfo> {
    let address = |text: &str| text.to_socket_addrs().ok()?.next();
    if let Some(address) = variable("AICPU_RENDEZVOUS", "a HOST:PORT of rank 0's", address)? {
        let token = std::env::var("AICPU_TOKEN").unwrap_or_default();
        require!(
            (16..=128).contains(&token.len()),
            "AICPU_RENDEZVOUS needs AICPU_TOKEN, a secret of 16 to 128 bytes that every rank has"
        );
        return Ok(RootInfo { address: Address::Tcp(address), token });
    }
    let job = JOB_VARIABLES.map(std::env::var_os);
    require!(
        table.is_some() || job.iter().any(Option::is_some),
        "nothing in the environment tells this job from another: give all its ranks one AICPU_TOKEN"
    );
    let digest = |purpose: &str| {
        let mut hasher = DefaultHasher::new();
        (purpose, &job, table, rustix::process::geteuid().as_raw()).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    let address = Address::Local(format!("aicpu-{}", digest("name")));
    Ok(RootInfo { address, token: digest("token") })
}
