//! Channels, and the staging buffers at their two ends.

use aicpu_host::Engine;
use aicpu_host::custom::{self, Registered};
use aicpu_shared::control::CHANNEL_NOTIFIES;
use aicpu_shared::hcomm::Handle;

use super::endpoints::{Endpoint, protocol, protocol_between};
use super::memories::{self, Channel};
use super::{AbiHeader, engine, give_all, give_range, resources};
use crate::hccl::{self, Code, Comm, Result, communicator, export_hccl, items, unsupported_hccl};

const MAX_PER_CALL: u32 = 1 << 20;

/// `HcclChannelDesc`.
#[repr(C)]
struct Description {
    header: AbiHeader,
    peer: u32,
    protocol: i32,
    endpoints: [Endpoint; 2],
    notifies: u32,
    memories: *const u64,
    memory_count: u32,
    attributes: [u8; 128],
}
const _: () = assert!(size_of::<Description>() == 496);

impl Description {
    const MAGIC: u32 = 0x0f0f_0f0f;

    /// The peer, and what it is offered.
    ///
    /// # Safety
    /// `memories` is null, or has `memory_count` handles.
    unsafe fn checked(&self, comm: &Comm) -> Result<(u32, Vec<Registered>)> {
        self.header.require(Self::MAGIC, "HcclChannelDescInit")?;
        let refuse = |reason: String| Err(Code::NotSupport.because(reason));
        if !(0..=protocol::LAST).contains(&self.protocol) {
            return Err(Code::Para.because(format!("{} is no CommProtocol", self.protocol)));
        }
        let actual = protocol_between(comm, [comm.rank(), self.peer])?;
        // Operators name any of these for a link over mapped memory.
        let mapped = matches!(
            self.protocol,
            protocol::HCCS | protocol::PCIE | protocol::SIO | protocol::HCCS_ONLY
        );
        if self.protocol != actual && (!mapped || actual == protocol::ROCE) {
            return refuse(format!(
                "the link to rank {} has protocol {actual}, not {}",
                self.peer, self.protocol
            ));
        }
        if self.notifies as usize > CHANNEL_NOTIFIES {
            return refuse(format!(
                "a channel has at most {CHANNEL_NOTIFIES} notifies, not {}",
                self.notifies
            ));
        }
        let handles = match self.memory_count {
            0 => &[],
            // SAFETY: the caller's promise.
            count => unsafe { items("memHandles", self.memories, count as usize) }?,
        };
        Ok((
            self.peer,
            handles
                .iter()
                .map(|&handle| memories::registered(comm, handle))
                .collect::<Result<_>>()?,
        ))
    }
}

fn acquire(comm: &Comm, engine: Engine, peers: &[(u32, Vec<Registered>)]) -> Result<Vec<Handle>> {
    let on_host = matches!(engine, Engine::Cpu | Engine::CpuTs);
    let (attachment, ends) = (resources::attachment(comm)?, custom::connect(comm, peers, on_host)?);
    let handle = |&(peer, _): &(u32, _)| {
        Handle::of_channel(attachment.place, attachment.serial, peer as u16, on_host)
    };
    let handles = Vec::from_iter(peers.iter().map(handle));
    let mut channels = resources::of(comm).channels.lock();
    for (&handle, end) in handles.iter().zip(ends) {
        channels.entry(handle).or_insert_with(|| Channel::new(end).into());
    }
    Ok(handles)
}

export_hccl! { "hcomm":
    fn HcclGetHcclBuffer(comm: hccl::Handle, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        give_range(address, bytes, || Ok(custom::staging(&**communicator(comm)?)))
    }

    fn HcclChannelAcquire(comm: hccl::Handle, kind: i32, descriptions: *const Description, count: u32, channels: *mut Handle) {
        if !(1..=MAX_PER_CALL).contains(&count) {
            return Err(Code::Para.because(format!("one call takes 1 to {MAX_PER_CALL} channels, not {count}")));
        }
        let descriptions = items("the array of descriptions", descriptions, count as usize)?;
        let (comm, engine) = (communicator(comm)?, engine(kind)?);
        let peers = descriptions.iter().map(|description| description.checked(&comm)).collect::<Result<Vec<_>>>()?;
        give_all(channels, || acquire(&comm, engine, &peers))
    }

    fn HcclChannelGetHcclBuffer(comm: hccl::Handle, channel: Handle, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        give_range(address, bytes, || Ok(resources::channel(&*communicator(comm)?, channel)?.end.peer_staging()))
    }
}

unsupported_hccl! { "hcomm":
    HcclChannelAcquireWithConfig HcclChannelConfigCreate HcclChannelConfigDestroy
    HcclChannelConfigSetInt HcclChannelConfigSetStr HcclChannelDestroy HcclChannelQuery
    HcclGetHcclBufferCleared HcclGetRemoteIpcHcclBuf
}
