//! The probes that only UB needs.

use aicpu::runtime::{DeviceId, Runtime};
use aicpu::{Communicator, Device, Engine, LinkType, Soc, TaskLoader, TransferOptions};
use aicpu_shared::operator::Probe;
use anyhow::{Context, Result, ensure};
use zerocopy::IntoBytes;

use super::journal::Journal;
use super::rig::{
    Skip, TIME_LIMIT, create, on_each, options, pattern, require_two_devices, verify, zeros,
};

/// Whether UB is the link between devices 0 and 1. Asking does not start HCCP.
pub fn joins_first_two(runtime: &Runtime) -> Result<bool> {
    require_two_devices(runtime)?;
    let device = Device::open(runtime, 0)?;
    // SAFETY: no handle is passed.
    #[allow(unsafe_code)]
    let calls = unsafe { runtime.calls() };
    let link = || calls.link(DeviceId(0), calls.physical_id(DeviceId(1))?);
    Ok(device.soc() == Soc::A5 && link()? == LinkType::Ub)
}

/// Starts HCCP on both devices, finds a path between their ports, and creates a jetty on it.
pub fn ports(runtime: &Runtime, journal: &Journal) -> Result<()> {
    /// The largest ring that a communicator asks for.
    const RING_BLOCKS: u32 = 32768;
    ensure!(joins_first_two(runtime)?, Skip("devices 0 and 1 are not joined by UB".into()));
    let is_forbidden = std::env::var("AICPU_NATIVE_UB").is_ok_and(|value| value.trim() == "0");
    ensure!(!is_forbidden, Skip("AICPU_NATIVE_UB is 0, which forbids starting HCCP".into()));

    let _open = [Device::open(runtime, 0)?, Device::open(runtime, 1)?];
    // SAFETY: the only handle that is passed is that of the jetty created here.
    #[allow(unsafe_code)]
    let (calls, id) = (unsafe { runtime.calls() }, DeviceId(0));
    let (own, peer) = (calls.open_ub(id)?, calls.open_ub(DeviceId(1))?);
    journal.note("ports", [own.ports.len(), peer.ports.len()])?;
    let paths = calls.ub_paths(id, &peer.ports)?;
    journal.note("joined_ports", Vec::from_iter(paths.iter().map(|it| [it.port, it.peer_port])))?;
    let path = paths.first().context("no path joins a port of device 0 to one of device 1")?;
    let jetty = calls.create_jetty(id, path.port, RING_BLOCKS, own.token_value)?;
    journal.note("ring_blocks", jetty.blocks)?;
    journal.note("most_bytes_per_wqe", jetty.max_len)?;
    Ok(calls.release_ub(id, jetty.handle)?)
}

/// Runs a write, a read and a reduction in each direction, as one list under one doorbell.
pub fn list(runtime: &Runtime) -> Result<()> {
    const PART: usize = 4096;
    // Each part holds the multiples of one factor, so the sums are exact.
    let parts = |factors: &[usize]| {
        let part = |&factor: &usize| (0..PART).map(move |at| (at * factor) as f32);
        Vec::from_iter(factors.iter().flat_map(part)).as_bytes().to_vec()
    };
    let (ranks, before) = (create(runtime, 2, TIME_LIMIT)?, parts(&[1, 2, 3, 4]));
    let far = TaskLoader::new(&ranks[1]).staging().slice(..before.len())?;
    far.write(&before)?;
    on_each(ranks, |comm, stream| {
        if comm.rank() == 1 {
            return Ok(());
        }
        let upload = |factors| comm.device().upload(&parts(factors));
        let (near, source) = (upload(&[10, 20])?, upload(&[100])?);
        let list = Probe { experiment: Probe::LIST, data_type: 0, op: 0, reserved: 0, peer: 1 };
        comm.probe(list, &[&near, &source], stream)?;
        stream.synchronize()?;
        verify(&far, &parts(&[100, 102, 3, 4]), "the writes")?;
        verify(&near, &parts(&[3, 24]), "the reads")
    })
}

/// Sends one message in so many slices that the jetties of both ranks wrap around. It runs on a
/// helper thread, whose ring of 4096 blocks is much shorter than the main thread's.
pub fn wrap(runtime: &Runtime, journal: &Journal) -> Result<()> {
    /// Each slice takes two WQEs of the sender, and one of the receiver.
    const SLICES: usize = 4500;
    const SLICE_BYTES: usize = 64;
    let options = options(TIME_LIMIT).staging_bytes(SLICE_BYTES as u64);
    let ranks = Communicator::create(runtime, 2, &aicpu::standard_kernel(), &options)?;
    let data = pattern(3, SLICES * SLICE_BYTES);
    on_each(ranks, |comm, stream| {
        let helper =
            TransferOptions::default().thread(comm.threads().alloc(Engine::Aicpu, &[1])?[0]);
        if comm.rank() == 0 {
            comm.send_with(&comm.device().upload(&data)?, 1, helper, stream)?;
            return Ok(stream.synchronize()?);
        }
        let result = zeros(comm.device(), data.len())?;
        comm.recv_with(&result, 0, helper, stream)?;
        stream.synchronize()?;
        verify(&result, &data, "the message")
    })?;
    journal.note("slices", SLICES)
}
