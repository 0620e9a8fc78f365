//! Acquires channels, and returns the staging buffers (HCCL buffers) at their two ends.

use aicpu_host::Engine;
use aicpu_host::custom::{self, Registered};
use aicpu_shared::control::CHANNEL_NOTIFIES;
use aicpu_shared::hcomm::Handle;

use super::abi::{AbiHeader, engine};
use super::state::links::{Endpoint, protocol, protocol_between};
use super::state::{channel::Channel, resources};
use crate::ffi::{Code, Result, c_slice, ensure, export, write_out_array, write_out_range};
use crate::registry::{Comm, HcclComm, communicator};

const MAX_PER_CALL: u32 = 1 << 20;

/// `HcclChannelDesc`: a request for one channel.
#[repr(C)]
struct ChannelDesc {
    header: AbiHeader,
    peer: u32,
    protocol: i32,
    endpoints: [Endpoint; 2],
    notifies: u32,
    memories: *const u64,
    memory_count: u32,
    attributes: [u8; 128],
}
const _: () = assert!(size_of::<ChannelDesc>() == 496);

impl ChannelDesc {
    const MAGIC: u32 = 0x0f0f_0f0f;

    /// Checks the request, and returns the peer and the registered memory that it may access.
    ///
    /// # Safety
    /// `memories` is null, or points to `memory_count` handles.
    unsafe fn check(&self, comm: &Comm) -> Result<(u32, Vec<Registered>)> {
        use protocol::{HCCS, HCCS_ONLY, LAST, PCIE, ROCE, SIO};
        let Self { peer, protocol: wanted, notifies, .. } = *self;
        self.header.check(Self::MAGIC, "HcclChannelDescInit")?;
        ensure!((0..=LAST).contains(&wanted), Para, "{wanted} is not a CommProtocol");
        let actual = protocol_between(comm, [comm.rank(), peer])?;
        // Operators use any of these four names for a link over mapped memory.
        let mapped = matches!(wanted, HCCS | PCIE | SIO | HCCS_ONLY);
        let usable = wanted == actual || (mapped && actual != ROCE);
        ensure!(usable, NotSupport, "the link to rank {peer} has protocol {actual}, not {wanted}");
        ensure!(
            notifies as usize <= CHANNEL_NOTIFIES,
            NotSupport,
            "a channel has at most {CHANNEL_NOTIFIES} notifies, not {notifies}"
        );
        let handles = match self.memory_count {
            0 => &[],
            // SAFETY: the caller guarantees it.
            count => unsafe { c_slice("memHandles", self.memories, count as usize) }?,
        };
        let memories = handles.iter().map(|&handle| registered_memory(comm, handle));
        Ok((peer, memories.collect::<Result<_>>()?))
    }
}

/// Looks up an `HcclMemHandle`.
fn registered_memory(comm: &Comm, handle: u64) -> Result<Registered> {
    resources::of(comm).registered.lock().get(&handle).cloned().ok_or_else(|| {
        Code::NotFound.because(format!("{handle:#x} is not registered with this communicator"))
    })
}

fn acquire(comm: &Comm, engine: Engine, peers: &[(u32, Vec<Registered>)]) -> Result<Vec<Handle>> {
    let on_host = matches!(engine, Engine::Cpu | Engine::CpuTs);
    let (attachment, ends) = (resources::attachment(comm)?, custom::connect(comm, peers, on_host)?);
    let handle = |&(peer, _): &(u32, _)| {
        Handle::of_channel(attachment.comm_index, attachment.serial, peer as u16, on_host)
    };
    let handles = Vec::from_iter(peers.iter().map(handle));
    let mut channels = resources::of(comm).channels.lock();
    for (&handle, end) in handles.iter().zip(ends) {
        channels.entry(handle).or_insert_with(|| Channel::new(end).into());
    }
    Ok(handles)
}

export! { "hcomm":
    fn HcclGetHcclBuffer(comm: HcclComm, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        write_out_range(address, bytes, || Ok(custom::staging(&**communicator(comm)?)))
    }

    fn HcclChannelAcquire(comm: HcclComm, kind: i32, descriptions: *const ChannelDesc, count: u32, channels: *mut Handle) {
        ensure!((1..=MAX_PER_CALL).contains(&count), Para, "one call takes 1 to {MAX_PER_CALL} channels, not {count}");
        let descriptions = c_slice("the array of descriptions", descriptions, count as usize)?;
        let (comm, engine) = (communicator(comm)?, engine(kind)?);
        let peers = descriptions.iter().map(|description| description.check(&comm)).collect::<Result<Vec<_>>>()?;
        write_out_array(channels, || acquire(&comm, engine, &peers))
    }

    fn HcclChannelGetHcclBuffer(comm: HcclComm, channel: Handle, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        write_out_range(address, bytes, || Ok(resources::channel(&*communicator(comm)?, channel)?.end.peer_staging()))
    }
}
