//! Creating and destroying communicators.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use aicpu_host::{Communicator, Device, Join, Kernel, RankTable, RootInfo};

use super::config::{Config, Header};
use super::group::{self, Creation, Kind};
use super::{Code, Handle, Result, communicator, export_hccl, handles, items, present, text};
use crate::process;

/// `HcclRootInfo`: the text of a [`RootInfo`], padded with zeros.
type RootBytes = [u8; 4108];

/// The `subCommId` of a rank that is no member.
const NO_SUB_COMMUNICATOR: u64 = 0xFFFF_FFFF;

static KERNEL: LazyLock<Kernel> = LazyLock::new(|| {
    let library = include_bytes!(concat!(env!("OUT_DIR"), "/libaicpu_standard.so"));
    Kernel::new("aicpu_standard", library.as_slice()).expect("the build script has checked it")
});

/// Does what blocks until every rank has come: now, or at the end of the group. The caller keeps
/// `output` until then.
fn create(
    name: CString,
    output: &'static mut Handle,
    meet: impl FnOnce() -> aicpu_host::Result<Communicator> + Send + 'static,
) -> Result {
    let creation: Creation = Box::new(move || {
        *output = handles::insert(meet()?, name);
        Ok(())
    });
    if group::admits(Kind::Creation)? {
        group::defer_creation(creation);
        return Ok(());
    }
    creation()
}

fn arrive(
    join: Join,
    Config { options, name }: Config,
    default_name: String,
    output: &'static mut Handle,
) -> Result {
    let device = Device::open(&process::runtime()?, process::current_device()?.0)?;
    let name = handles::new_name(&device, name, default_name)?;
    create(name, output, move || Communicator::join(&device, join, &KERNEL, &options))
}

fn by_root(
    ranks: u32,
    root: Option<&RootBytes>,
    rank: u32,
    config: Config,
    output: Option<&'static mut Handle>,
) -> Result {
    let (root, output) = (present("the root info", root)?, present("the output", output)?);
    let text = String::from_utf8_lossy(root);
    let join = Join::root_info(&text.parse()?, rank, ranks);
    // Only a little of a hash, since the text holds a secret and names end up in logs.
    arrive(join, config, format!("comm_{:08x}", aicpu_shared::launch::hash(root) >> 32), output)
}

fn by_table(path: &CStr, rank: u32, config: Config, output: Option<&'static mut Handle>) -> Result {
    let output = present("the output", output)?;
    let table = RankTable::read(OsStr::from_bytes(path.to_bytes()))?;
    arrive(Join::rank_table(&table, rank), config, "hccl_world_group".into(), output)
}

export_hccl! { "hcomm":
    fn HcclGetRootInfo(root: Option<&mut RootBytes>) {
        let root = present("the root info", root)?;
        let text = RootInfo::new()?.to_string();
        root.fill(0);
        root[..text.len()].copy_from_slice(text.as_bytes());
        Ok(())
    }

    fn HcclCommInitRootInfo(ranks: u32, root: Option<&RootBytes>, rank: u32, comm: Option<&'static mut Handle>) {
        by_root(ranks, root, rank, Config::from_env()?, comm)
    }

    fn HcclCommInitRootInfoConfig(ranks: u32, root: Option<&RootBytes>, rank: u32, config: *const Header, comm: Option<&'static mut Handle>) {
        by_root(ranks, root, rank, Config::read(config)?, comm)
    }

    fn HcclCommInitClusterInfo(path: *const c_char, rank: u32, comm: Option<&'static mut Handle>) {
        by_table(text("the path", path)?, rank, Config::from_env()?, comm)
    }

    fn HcclCommInitClusterInfoConfig(path: *const c_char, rank: u32, config: *const Header, comm: Option<&'static mut Handle>) {
        by_table(text("the path", path)?, rank, Config::read(config)?, comm)
    }

    fn HcclCommInitAll(count: u32, devices: *const u32, comms: *mut Handle) {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let devices = items("the list of devices", devices, count as usize)?;
        present("the output", comms.as_ref())?;
        let (runtime, options) = (process::runtime()?, Config::from_env()?.options);
        let members = devices.iter().map(|&device| Ok((Device::open(&runtime, device)?, options.clone())));
        let ranks = Communicator::create_on(&members.collect::<Result<Vec<_>>>()?, &KERNEL)?;
        let name = format!("comm_all_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let names = ranks.iter().map(|rank| handles::new_name(rank.device(), None, name.clone()));
        for (index, (name, rank)) in names.collect::<Result<Vec<_>>>()?.into_iter().zip(ranks).enumerate() {
            comms.add(index).write(handles::insert(rank, name));
        }
        Ok(())
    }

    fn HcclCreateSubCommConfig(parent: Option<&Handle>, count: u32, members: *const u32, id: u64, rank: u32, config: *const Header, comm: Option<&'static mut Handle>) {
        let output = present("the output", comm)?;
        if members.is_null() && id == NO_SUB_COMMUNICATOR {
            return Ok(());
        }
        let parent = communicator(*present("the parent", parent)?)?;
        let (members, config) = (items("the list of ranks", members, count as usize)?, Config::read(config)?);
        if members.get(rank as usize) != Some(&parent.rank()) {
            return Err(Code::Para.because(format!("rank {} is not at place {rank} of {members:?}", parent.rank())));
        }
        let name = handles::new_name(parent.device(), config.name, format!("{}_sub_{id}", parent.name.to_string_lossy()))?;
        let members = members.to_vec();
        create(name, output, move || parent.split(&members))
    }

    fn HcclCommDestroy(comm: Handle) {
        handles::remove(comm).map(drop)
    }
}
