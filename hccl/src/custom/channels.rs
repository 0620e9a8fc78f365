//! Acquires channels, and returns the staging buffers (HCCL buffers) at their two ends.

use aicpu_host::Engine;
use aicpu_host::custom::{self, ChannelRequest, Registered};
use aicpu_shared::control::MAX_CHANNEL_NOTIFIES;
use aicpu_shared::hcomm::Handle;

use super::abi::{AbiHeader, engine};
use super::state::links::{Endpoint, layers_between, protocol, protocol_in};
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

    /// Checks the request, and decodes it.
    ///
    /// # Safety
    /// `memories` is null, or points to `memory_count` handles.
    unsafe fn check(&self, comm: &Comm) -> Result<ChannelRequest> {
        use protocol::{HCCS, HCCS_ONLY, LAST, PCIE, ROCE, SIO};
        let Self { peer, protocol: wanted, notifies, .. } = *self;
        self.header.check(Self::MAGIC, "HcclChannelDescInit")?;
        ensure!((0..=LAST).contains(&wanted), Para, "{wanted} is not a CommProtocol");
        // The description has no layer, but its endpoint names one if it comes from a link.
        let (ranks, [own_end, _]) = ([comm.rank(), peer], &self.endpoints);
        let layers = layers_between(comm, ranks)?;
        let named = own_end.layer(comm, comm.rank()).ok().filter(|layer| layers.contains(layer));
        let layer = named.unwrap_or(*layers.start());
        let actual = protocol_in(comm, layer, ranks)?;
        // Operators use any of these four names for a link over mapped memory.
        let mapped = matches!(wanted, HCCS | PCIE | SIO | HCCS_ONLY);
        let usable = wanted == actual || (mapped && actual != ROCE);
        ensure!(usable, NotSupport, "the link to rank {peer} has protocol {actual}, not {wanted}");
        ensure!(
            notifies as usize <= MAX_CHANNEL_NOTIFIES,
            Para,
            "a channel has at most {MAX_CHANNEL_NOTIFIES} notifies, not {notifies}"
        );
        let handles = match self.memory_count {
            0 => &[],
            // SAFETY: the caller guarantees it.
            count => unsafe { c_slice("memHandles", self.memories, count as usize) }?,
        };
        let memories = handles.iter().map(|&handle| registered_memory(comm, handle));
        let (is_second, memories) = (layer > *layers.start(), memories.collect::<Result<_>>()?);
        Ok(ChannelRequest { peer, is_second, notifies, memories })
    }
}

/// Looks up an `HcclMemHandle`.
fn registered_memory(comm: &Comm, handle: u64) -> Result<Registered> {
    resources::of(comm).registered.lock().get(&handle).cloned().ok_or_else(|| {
        Code::NotFound.because(format!("{handle:#x} is not registered with this communicator"))
    })
}

fn acquire(comm: &Comm, engine: Engine, requests: &[ChannelRequest]) -> Result<Vec<Handle>> {
    let on_host = matches!(engine, Engine::Cpu | Engine::CpuTs);
    let (attachment, own) = (resources::attachment(comm)?, resources::of(comm));
    let note = std::mem::take(&mut own.exchange.lock().own);
    let ends = custom::connect(comm, requests, &note, on_host)?;
    own.exchange.lock().unread.extend(ends.iter().map(|end| (end.key.0, end.clone())));
    let mut channels = own.channels.lock();
    let add = |end: custom::ChannelEnd| {
        let (peer, lane) = end.key;
        let handle = Handle::of_channel(attachment.comm_index, attachment.serial, peer, lane);
        channels.entry(handle).or_insert_with(|| Channel::new(end).into());
        handle
    };
    Ok(ends.into_iter().map(add).collect())
}

export! { "hcomm":
    fn HcclGetHcclBuffer(comm: HcclComm, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        write_out_range(address, bytes, || Ok(custom::staging(&**communicator(comm)?)))
    }

    fn HcclChannelAcquire(comm: HcclComm, kind: i32, descriptions: *const ChannelDesc, count: u32, channels: *mut Handle) {
        ensure!((1..=MAX_PER_CALL).contains(&count), Para, "one call takes 1 to {MAX_PER_CALL} channels, not {count}");
        let descriptions = c_slice("the array of descriptions", descriptions, count as usize)?;
        let (comm, engine) = (communicator(comm)?, engine(kind)?);
        let requests = descriptions.iter().map(|description| description.check(&comm)).collect::<Result<Vec<_>>>()?;
        write_out_array(channels, || acquire(&comm, engine, &requests))
    }

    fn HcclChannelGetHcclBuffer(comm: HcclComm, channel: Handle, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        write_out_range(address, bytes, || Ok(resources::channel(&*communicator(comm)?, channel)?.end.peer_staging()))
    }
}
