//! Creates and destroys communicators.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_host::{Communicator, Device, Join, Kernel, RankTable, RootInfo};

use super::config::{Config, ConfigHeader};
use super::variables;
use crate::callbacks::{self, Change};
use crate::ffi::{Result, c_slice, c_str, ensure, export, non_null};
use crate::ops::group;
use crate::platform::platform;
use crate::registry::{self, HcclComm, communicator};

/// The text of a [`RootInfo`], padded with zeros.
type HcclRootInfo = [u8; 4108];

/// Where a new communicator's handle goes. Inside a group it is written by `HcclGroupEnd`, so the
/// caller must keep it valid until then.
type Output = &'static mut HcclComm;

/// The `subCommId` that a rank passes when it is not a member of the sub-communicator.
const NO_SUB_COMMUNICATOR: u64 = 0xFFFF_FFFF;

static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
    // SAFETY: whoever installed the platform vouches for the library.
    unsafe { Kernel::from_bytes("aicpu_standard", platform().standard_kernel) }
        .expect("it was checked when built")
});

/// Creates a communicator with `rendezvous`, which blocks until every rank has joined. Inside a
/// group, that is deferred until the group ends.
fn create(
    name: CString,
    output: Output,
    rendezvous: impl FnOnce() -> aicpu_host::Result<Communicator> + Send + 'static,
) -> Result {
    group::run_or_defer_init(move || {
        *output = registry::insert(rendezvous()?, name);
        Ok(())
    })
}

/// Creates one rank of a communicator on the calling thread's device.
fn init_rank(join: Join, config: Config, default_name: String, output: Output) -> Result {
    let device = Device::open(&(platform().runtime)()?, (platform().current_device)()?.0)?;
    variables::check(device.soc())?;
    let name = registry::unique_name(&device, config.name, default_name)?;
    create(name, output, move || Communicator::join(&device, join, &KERNEL, &config.options))
}

fn init_from_root_info(
    ranks: u32,
    root: Option<&HcclRootInfo>,
    rank: u32,
    config: Config,
    output: Option<Output>,
) -> Result {
    let (root, output) = (non_null("the root info", root)?, non_null("the output", output)?);
    let join = Join::root_info(&String::from_utf8_lossy(root).parse()?, rank, ranks);
    // The root info holds a secret and names end up in logs, so the name has only part of its hash.
    init_rank(join, config, format!("comm_{:08x}", aicpu_shared::launch::hash(root) >> 32), output)
}

fn init_from_rank_table(path: &CStr, rank: u32, config: Config, output: Option<Output>) -> Result {
    let output = non_null("the output", output)?;
    let table = RankTable::read(OsStr::from_bytes(path.to_bytes()))?;
    init_rank(Join::rank_table(&table, rank), config, "hccl_world_group".into(), output)
}

export! { "hcomm":
    fn HcclGetRootInfo(root: Option<&mut HcclRootInfo>) {
        let root = non_null("the root info", root)?;
        let text = RootInfo::new()?.to_string();
        root.fill(0);
        root[..text.len()].copy_from_slice(text.as_bytes());
        Ok(())
    }

    fn HcclCommInitRootInfo(ranks: u32, root: Option<&HcclRootInfo>, rank: u32, comm: Option<Output>) {
        init_from_root_info(ranks, root, rank, Config::from_env()?, comm)
    }

    fn HcclCommInitRootInfoConfig(ranks: u32, root: Option<&HcclRootInfo>, rank: u32, config: *const ConfigHeader, comm: Option<Output>) {
        init_from_root_info(ranks, root, rank, Config::read(config)?, comm)
    }

    fn HcclCommInitClusterInfo(path: *const c_char, rank: u32, comm: Option<Output>) {
        init_from_rank_table(c_str("the path", path)?, rank, Config::from_env()?, comm)
    }

    fn HcclCommInitClusterInfoConfig(path: *const c_char, rank: u32, config: *const ConfigHeader, comm: Option<Output>) {
        init_from_rank_table(c_str("the path", path)?, rank, Config::read(config)?, comm)
    }

    fn HcclCommInitAll(count: u32, devices: *const u32, comms: *mut HcclComm) {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let devices = c_slice("the list of devices", devices, count as usize)?;
        non_null("the output", comms.as_ref())?;
        let (runtime, options) = ((platform().runtime)()?, Config::from_env()?.options);
        let members = devices.iter().map(|&device| Ok((Device::open(&runtime, device)?, options.clone())));
        let members = members.collect::<Result<Vec<_>>>()?;
        members.first().map_or(Ok(()), |(device, _)| variables::check(device.soc()))?;
        let ranks = Communicator::create_on(&members, &KERNEL)?;
        let name = format!("comm_all_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let names = ranks.iter().map(|rank| registry::unique_name(rank.device(), None, name.clone()));
        for (index, (name, rank)) in names.collect::<Result<Vec<_>>>()?.into_iter().zip(ranks).enumerate() {
            comms.add(index).write(registry::insert(rank, name));
        }
        Ok(())
    }

    fn HcclCreateSubCommConfig(parent: Option<&HcclComm>, count: u32, members: *const u32, id: u64, rank: u32, config: *const ConfigHeader, comm: Option<Output>) {
        let output = non_null("the output", comm)?;
        if members.is_null() && id == NO_SUB_COMMUNICATOR {
            return Ok(());
        }
        let parent = communicator(*non_null("the parent", parent)?)?;
        let (members, config) = (c_slice("the list of ranks", members, count as usize)?, Config::read(config)?);
        let listed = members.get(rank as usize) == Some(&parent.rank());
        ensure!(listed, Para, "rank {} is not at index {rank} of {members:?}", parent.rank());
        let name = registry::unique_name(parent.device(), config.name, format!("{}_sub_{id}", parent.name.to_string_lossy()))?;
        let members = members.to_vec();
        create(name, output, move || parent.split_with(&members, Some(&config.options)))
    }

    fn HcclCommDestroy(comm: HcclComm) {
        registry::communicator(comm)?;
        callbacks::around(comm, Change::Destroy, || registry::remove(comm).map(drop))
    }
}
