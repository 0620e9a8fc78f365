//! The calls that set up UB, with the values that HCOMM gives an AICPU's channel.

use zerocopy::FromZeros;

use super::backend::Cann;
use super::hccp::abi::{self, Handle};
use super::hccp::{Context, Object, Service, hccp};
use super::invoke::{output, unsupported};
use crate::calls::{Calls, DeviceId, NotifyHandle, Result, RuntimeError, code};
use crate::ub::{JettyInfo, JettyOffer, PortAddress, UbCalls, UbDevice, UbHandle, UbPath};

/// A jetty's depth counts WQEs of the largest size, which is four blocks.
const BLOCKS_PER_WQE: u32 = 4;

impl Cann {
    /// Makes `device` current, and runs `calls` on its HCCP.
    fn with_hccp<T>(
        &self,
        device: DeviceId,
        calls: impl FnOnce(&mut Service) -> Result<T>,
    ) -> Result<T> {
        self.bind(device)?;
        calls(&mut self.hccp.get(device)?.lock())
    }

    /// Unmaps the register of a notify that is about to be destroyed, if HCCP has it mapped.
    pub(super) fn unmap_notify(&self, device: DeviceId, notify: NotifyHandle) -> Result {
        if self.hccp.get(device).is_err() {
            return Ok(());
        }
        let id = self.notify_id(device, notify)?;
        self.with_hccp(device, |service| match service.mapped_notifies.remove(&id) {
            true => hccp!(service.rt, rtReleaseDevResAddress(&abi::notify_resource(id))),
            false => Ok(()),
        })
    }
}

impl Service {
    /// Has `create` make an object in a context, and notes how to release it.
    fn create(
        &mut self,
        (object, context): (Object, Handle),
        create: impl FnOnce(&abi::Ra, &mut Handle) -> Result,
    ) -> Result<UbHandle> {
        let handle = output(|handle| create(&self.ra, handle))?;
        self.objects.insert(handle, (object, context));
        Ok(UbHandle(handle))
    }

    fn object(&self, UbHandle(handle): UbHandle) -> Result<(Object, Handle)> {
        let unknown = || RuntimeError::new("HCCP", code::BAD_HANDLE, "the handle names nothing");
        self.objects.get(&handle).copied().ok_or_else(unknown)
    }
}

/// Puts a peer's key into a field of `N` bytes, and returns that and the key's length.
fn key_field<const N: usize>(call: &'static str, key: &[u8]) -> Result<([u8; N], u8)> {
    let mut field = [0; N];
    let too_long = || RuntimeError::new(call, code::BAD_PARAMETER, "the peer's key is too long");
    field.get_mut(..key.len()).ok_or_else(too_long)?.copy_from_slice(key);
    Ok((field, key.len() as u8))
}

fn key_of(field: &[u8], bytes: u8) -> Vec<u8> {
    field.iter().take(bytes.into()).copied().collect()
}

impl UbCalls for Cann {
    fn open_ub(&self, device: DeviceId) -> Result<UbDevice> {
        if !self.may_start_hccp {
            let why = "native UB is off, because starting it can break a communicator that HCCL \
                       makes later in this process; set AICPU_NATIVE_UB=1 to allow it";
            return Err(unsupported("RaInit", why.into()));
        }
        let service = self.hccp.open(&self.api, device, self.bind(device)?.physical_id)?;
        Ok(service.lock().describe())
    }

    fn ub_paths(&self, device: DeviceId, peer_ports: &[PortAddress]) -> Result<Vec<UbPath>> {
        self.with_hccp(device, |service| service.paths(peer_ports))
    }

    fn create_jetty(
        &self,
        device: DeviceId,
        port: u32,
        blocks: u32,
        token_value: u32,
    ) -> Result<JettyInfo> {
        const FILLED_BY_KERNEL: u32 = 3;
        // Without this, a peer's error on a fenced WQE hangs the hardware.
        const SUSPENDS_ON_ERROR: u32 = 2;
        self.with_hccp(device, |service| {
            let Context { handle: context, completions, limits, priority } =
                *service.context(port)?;
            let depth = 1 << (blocks / BLOCKS_PER_WQE).min(limits.depth).max(1).ilog2();
            let mut attributes = abi::JettyAttributes {
                completion_queues: [completions; 3],
                depth,
                receive_depth: 256,
                transport: abi::RELIABLE_MESSAGE,
                mode: FILLED_BY_KERNEL,
                flags: 1,
                send_flags: SUSPENDS_ON_ERROR,
                token_value,
                priority: priority.unwrap_or(2),
                retries: 7,
                error_timeout: 8,
                ring_bytes: 64 * BLOCKS_PER_WQE * depth,
                ring_depth: depth,
                ..FromZeros::new_zeroed()
            };
            let mut created = abi::CreatedJetty::new_zeroed();
            let handle = service.create((Object::Jetty, context), |ra, handle| {
                hccp!(ra, RaCtxQpCreate(context, &mut attributes, &mut created, handle))
            })?;
            Ok(JettyInfo {
                handle,
                key: key_of(&created.key, created.key_bytes),
                id: created.id,
                die: limits.die,
                function: limits.function,
                ring: created.ring,
                blocks: BLOCKS_PER_WQE * depth,
                max_len: limits.read_bytes.min(limits.write_bytes),
            })
        })
    }

    fn import_jetty(
        &self,
        device: DeviceId,
        port: u32,
        (own_path, own_packet): (u64, u32),
        peer: &JettyOffer,
    ) -> Result<(UbHandle, u32)> {
        let (key, key_bytes) = key_field("RaCtxQpImport", &peer.key)?;
        let mut import = abi::JettyImport {
            key,
            key_bytes,
            mode: 1,
            token_value: peer.token_value,
            kind: 1,
            flags: 1,
            own_path,
            peer_path: peer.path,
            own_packet,
            peer_packet: peer.first_packet,
            path_type: abi::COMPACT_TRANSPORT,
            ..FromZeros::new_zeroed()
        };
        self.with_hccp(device, |service| {
            let context = service.context(port)?.handle;
            let handle = service.create((Object::ImportedJetty, context), |ra, handle| {
                hccp!(ra, RaCtxQpImport(context, &mut import, handle))
            })?;
            Ok((handle, import.tpn))
        })
    }

    fn allocate_token(&self, device: DeviceId, port: u32) -> Result<(UbHandle, u32)> {
        self.with_hccp(device, |service| {
            let (context, mut id) = (service.context(port)?.handle, 0);
            let handle = service.create((Object::Token, context), |ra, handle| {
                hccp!(ra, RaCtxTokenIdAlloc(context, &mut id, handle))
            })?;
            Ok((handle, id))
        })
    }

    fn notify_register(&self, device: DeviceId, notify_id: u32) -> Result<u64> {
        let (notify, mut address, mut bytes) = (abi::notify_resource(notify_id), 0, 0);
        self.with_hccp(device, |service| {
            let mut outputs = abi::AddressOutputs(&mut address, &mut bytes);
            hccp!(service.rt, rtGetDevResAddress(&notify, &mut outputs))?;
            service.mapped_notifies.insert(notify_id);
            Ok(address)
        })
    }

    fn register_segment(
        &self,
        device: DeviceId,
        token: UbHandle,
        (address, bytes): (u64, u64),
        token_value: u32,
    ) -> Result<(UbHandle, Vec<u8>)> {
        let mut segment = abi::Registration {
            address,
            bytes,
            flags: 0x29C1,
            token_value,
            token: token.0,
            ..FromZeros::new_zeroed()
        };
        self.with_hccp(device, |service| {
            let (_, context) = service.object(token)?;
            let handle = service.create((Object::Segment, context), |ra, handle| {
                hccp!(ra, RaCtxLmemRegister(context, &mut segment, handle))
            })?;
            Ok((handle, key_of(&segment.key, segment.key_bytes)))
        })
    }

    fn import_segment(
        &self,
        device: DeviceId,
        port: u32,
        key: &[u8],
        token_value: u32,
    ) -> Result<UbHandle> {
        let (key, key_bytes) = key_field("RaCtxRmemImport", key)?;
        let mut import = abi::SegmentImport {
            key,
            key_bytes,
            flags: 0x1C,
            token_value,
            ..FromZeros::new_zeroed()
        };
        self.with_hccp(device, |service| {
            let context = service.context(port)?.handle;
            service.create((Object::ImportedSegment, context), |ra, handle| {
                hccp!(ra, RaCtxRmemImport(context, &mut import, handle))
            })
        })
    }

    fn release_ub(&self, device: DeviceId, own @ UbHandle(handle): UbHandle) -> Result {
        self.with_hccp(device, |service| {
            let (object, context) = service.object(own)?;
            service.objects.remove(&handle);
            match object {
                Object::Jetty => hccp!(service.ra, RaCtxQpDestroy(handle)),
                Object::ImportedJetty => hccp!(service.ra, RaCtxQpUnimport(context, handle)),
                Object::Token => hccp!(service.ra, RaCtxTokenIdFree(context, handle)),
                Object::Segment => hccp!(service.ra, RaCtxLmemUnregister(context, handle)),
                Object::ImportedSegment => hccp!(service.ra, RaCtxRmemUnimport(context, handle)),
            }
        })
    }
}
