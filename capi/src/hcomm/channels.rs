//! Channels, and the staging buffers at their two ends.

use aicpu_host::{Engine, Soc, custom};
use aicpu_shared::control::CHANNEL_NOTIFIES;
use aicpu_shared::hcomm::Handle;

use super::rank_graph::{Endpoint, protocol};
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
    memories: u64,
    memory_count: u32,
    attributes: [u8; 128],
}
const _: () = assert!(size_of::<Description>() == 496);

impl Description {
    const MAGIC: u32 = 0x0f0f_0f0f;

    fn checked_peer(&self, comm: &Comm) -> Result<u32> {
        self.header.require(Self::MAGIC, "HcclChannelDescInit")?;
        let refuse = |reason: String| Err(Code::NotSupport.because(reason));
        match self.protocol {
            protocol::HCCS | protocol::PCIE | protocol::SIO | protocol::HCCS_ONLY => {}
            protocol::UB_CTP if comm.device().soc() == Soc::A5 => {}
            known @ 0..=protocol::LAST => {
                return refuse(format!(
                    "protocol {known} needs a NIC, and these ranks have mapped links"
                ));
            }
            unknown => return Err(Code::Para.because(format!("{unknown} is no CommProtocol"))),
        }
        if self.notifies as usize > CHANNEL_NOTIFIES {
            return refuse(format!(
                "a channel has at most {CHANNEL_NOTIFIES} notifies, not {}",
                self.notifies
            ));
        }
        if self.memory_count != 0 {
            return refuse(
                "a channel reaches only the peer's HCCL buffer, and takes no memHandles".into(),
            );
        }
        Ok(self.peer)
    }
}

fn acquire(comm: &Comm, engine: Engine, descriptions: &[Description]) -> Result<Vec<Handle>> {
    let on_host = match engine {
        Engine::Cpu | Engine::CpuTs => true,
        Engine::Aicpu | Engine::AicpuTs => false,
        _ => return Err(Code::NotSupport.because(format!("engine {engine:?} has no channels"))),
    };
    let peers = descriptions.iter().map(|description| description.checked_peer(comm));
    let peers = peers.collect::<Result<Vec<_>>>()?;
    let (ends, attachment) =
        (custom::connect(comm, &peers, on_host)?, resources::attachment(comm)?);
    let handle =
        |&peer| Handle::of_channel(attachment.place, attachment.serial, peer as u16, on_host);
    let handles = Vec::from_iter(peers.iter().map(handle));
    resources::of(comm).channels.lock().extend(handles.iter().copied().zip(ends));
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
        give_all(channels, || acquire(&*communicator(comm)?, engine(kind)?, descriptions))
    }

    fn HcclChannelGetHcclBuffer(comm: hccl::Handle, channel: Handle, address: Option<&mut u64>, bytes: Option<&mut u64>) {
        give_range(address, bytes, || Ok(resources::channel(&*communicator(comm)?, channel)?.peer_staging()))
    }
}

unsupported_hccl! { "hcomm":
    HcclChannelAcquireWithConfig HcclChannelConfigCreate HcclChannelConfigDestroy
    HcclChannelConfigSetInt HcclChannelConfigSetStr HcclChannelDestroy HcclChannelGetRemoteMems
    HcclChannelQuery HcclCommMemReg HcclGetHcclBufferCleared HcclGetRemoteIpcHcclBuf
}
