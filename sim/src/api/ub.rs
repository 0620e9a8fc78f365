//! The calls that set up UB. Each reports a failure under the name of the function that it models.

use aicpu_runtime::calls::{DeviceId, Result, Side, code};
use aicpu_runtime::ub::{JettyInfo, JettyOffer, PortAddress, UbCalls, UbDevice, UbHandle, UbPath};
use aicpu_shared::launch::{Range, hash};
use aicpu_shared::wqe::Eid;
use slotmap::KeyData;

use super::call::{Call, handle};
use super::process::Process;
use crate::exec::ub::{MAX_LEN, die_and_function};
use crate::hw::ub::{Connection, FIRST_JETTY_ID, Jetty, Kind, PORTS, Port, Segment, UbKey};
use crate::hw::{
    CallResult, Event, Machine, Pages, invalid, is_register, register_address, split_address,
};

const PAGE_BYTES: u64 = 4096;

impl UbCalls for Process {
    fn open_ub(&self, device: DeviceId) -> Result<UbDevice> {
        self.call("RaInit", device, |call| {
            let machine = call.machine.ipc.machine_id;
            let ports = (0..PORTS).map(|index| Ok(call.port(index)?.eid(machine).0));
            let place = [machine, call.owner.device as u64, self.id.0.into()];
            let token_value = hash(zerocopy::IntoBytes::as_bytes(&place)) as u32;
            Ok(UbDevice { ports: ports.collect::<CallResult<_>>()?, token_value })
        })
    }

    fn ub_paths(&self, device: DeviceId, peer_ports: &[PortAddress]) -> Result<Vec<UbPath>> {
        self.call("RaGetTpInfoListAsync", device, |call| {
            let Machine { ipc, topology, .. } = &*call.machine;
            let path = |(peer_port, &eid)| {
                let theirs = Port::at(Eid(eid), ipc.machine_id, topology)?;
                let own = call.port_towards(theirs)?;
                Some(UbPath { port: own.index, peer_port, handle: path_handle([own, theirs]) })
            };
            Ok((0..).zip(peer_ports).filter_map(path).collect())
        })
    }

    fn create_jetty(
        &self,
        device: DeviceId,
        port: u32,
        blocks: u32,
        token_value: u32,
    ) -> Result<JettyInfo> {
        self.call("RaCtxQpCreate", device, |call| {
            let (port, depth) = (call.port(port)?, call.machine.config.queue_depth);
            // Short queues come with short jetties, so that even short runs fill them.
            let blocks = blocks.clamp(4, (8 * depth).next_power_of_two().min(1 << 15));
            let blocks = blocks.next_power_of_two();
            let pages = Pages::new(64 * u64::from(blocks));
            let pages = pages.map_err(|error| (code::OUT_OF_MEMORY, error.to_string()))?;
            let ring = pages.address();
            let jetty = Jetty {
                pages,
                blocks,
                token_value,
                released: 0,
                submitted: 0,
                is_suspended: false,
            };
            let Some((key, id)) = call.machine.ub.add(call.owner, port, Kind::Jetty(jetty)) else {
                let owners = call.machine.ub.jetty_owners(port.device);
                return Err((code::OUT_OF_JETTIES, self.none_free("jetty", owners)));
            };
            let (die, function) = die_and_function(port);
            Ok(JettyInfo {
                handle: UbHandle(handle(key)),
                key: call.key_of(key),
                id: FIRST_JETTY_ID + id,
                die: die.into(),
                function: function.into(),
                ring,
                blocks,
                max_len: MAX_LEN,
            })
        })
    }

    fn import_jetty(
        &self,
        device: DeviceId,
        port: u32,
        (path, first_packet): (u64, u32),
        peer: &JettyOffer,
    ) -> Result<(UbHandle, u32)> {
        self.call("RaCtxQpImport", device, |call| {
            let (own, jetty) = (call.port(port)?, call.exported(&peer.key)?);
            let theirs = call.machine.ub.objects[jetty].port;
            if call.machine.ub.jetty(jetty).is_none_or(|it| it.token_value != peer.token_value) {
                return invalid("the key names no jetty, or the token value is wrong");
            }
            let paths = [[own, theirs], [theirs, own]].map(path_handle);
            if call.port_towards(theirs) != Some(own) || paths != [path, peer.path] {
                return invalid("those are not the paths between the two ports");
            }
            let first_packets = [first_packet, peer.first_packet];
            call.add_object(
                own,
                Kind::Connection(Connection { ports: [own, theirs], first_packets }),
            )
        })
    }

    fn allocate_token(&self, device: DeviceId, port: u32) -> Result<(UbHandle, u32)> {
        self.call("RaCtxTokenIdAlloc", device, |call| {
            let (handle, id) = call.add_object(call.port(port)?, Kind::Token(None))?;
            Ok((handle, id << 8))
        })
    }

    fn notify_register(&self, device: DeviceId, id: u32) -> Result<u64> {
        self.call("rtGetDevResAddress", device, |call| {
            if call.device().notifies.get(id).is_none_or(|slot| slot.side != Side::Device) {
                return invalid(format!("this device has no notify {id} for device use"));
            }
            Ok(register_address(call.owner.device, call.owner.device, id))
        })
    }

    fn register_segment(
        &self,
        device: DeviceId,
        token: UbHandle,
        (address, len): (u64, u64),
        token_value: u32,
    ) -> Result<(UbHandle, Vec<u8>)> {
        self.call("RaCtxLmemRegister", device, |call| {
            let (token, own) = (call.object(token)?, call.owner.device);
            if !matches!(call.machine.ub.objects[token].kind, Kind::Token(None)) {
                return invalid("the handle names no token that is free");
            }
            if len == 0 || !address.is_multiple_of(PAGE_BYTES) {
                return invalid("a segment starts at a page, and is not empty");
            }
            let is_own_register = is_register(address)
                && len <= PAGE_BYTES
                && address == register_address(own, own, split_address(address).1);
            if !is_own_register {
                call.check_owns(address, len)?;
            }
            let segment = Segment { token, range: Range { address, len }, token_value };
            let (handle, _) =
                call.add_object(call.machine.ub.objects[token].port, Kind::Segment(segment))?;
            Ok((handle, call.key_of(call.object(handle)?)))
        })
    }

    fn import_segment(
        &self,
        device: DeviceId,
        port: u32,
        key: &[u8],
        token_value: u32,
    ) -> Result<UbHandle> {
        self.call("RaCtxRmemImport", device, |call| {
            let (port, key) = (call.port(port)?, call.exported(key)?);
            match &call.machine.ub.objects[key].kind {
                Kind::Segment(segment) if segment.token_value == token_value => {
                    call.add_object(port, Kind::Import(key)).map(|(handle, _)| handle)
                }
                _ => invalid("the key names no segment, or the token value is wrong"),
            }
        })
    }

    fn release_ub(&self, device: DeviceId, handle: UbHandle) -> Result {
        self.call("HCCP", device, |call| {
            let key = call.object(handle)?;
            if let Kind::Token(Some(_)) = call.machine.ub.objects[key].kind {
                return invalid("a segment is still registered under the token");
            }
            if let Kind::Import(segment) = call.machine.ub.objects[key].kind
                && let Some(Kind::Segment(segment)) =
                    call.machine.ub.objects.get(segment).map(|found| &found.kind)
            {
                let (device, address) = (call.owner.device, segment.range.address);
                call.machine.emit(Event::ImportClosed { device, address });
            }
            call.machine.remove_ub(key);
            Ok(())
        })
    }
}

/// Stands for the transport path from the first port to the second.
fn path_handle(ports: [Port; 2]) -> u64 {
    let number = |port: Port| port.device as u64 * u64::from(PORTS) + u64::from(port.index) + 1;
    number(ports[0]) << 32 | number(ports[1])
}

impl Call<'_> {
    fn port(&self, index: u32) -> CallResult<Port> {
        match index {
            _ if !self.machine.is_a5() => {
                Err((code::UNSUPPORTED, "only an A5 has UB ports".into()))
            }
            ..PORTS => Ok(Port { device: self.owner.device, index }),
            _ => invalid(format!("there is no port {index}")),
        }
    }

    fn port_towards(&self, theirs: Port) -> Option<Port> {
        theirs.reached_from(self.owner.device, &self.machine.config, &self.machine.topology)
    }

    fn add_object(&mut self, port: Port, kind: Kind) -> CallResult<(UbHandle, u32)> {
        let added = self.machine.ub.add(self.owner, port, kind);
        let (key, id) = added.ok_or((code::OUT_OF_MEMORY, "the device has no id left".into()))?;
        Ok((UbHandle(handle(key)), id))
    }

    /// Finds one of the caller's objects.
    fn object(&self, UbHandle(handle): UbHandle) -> CallResult<UbKey> {
        let key = KeyData::from_ffi(handle).into();
        match self.machine.ub.objects.get(key) {
            Some(object) if object.owner == self.owner => Ok(key),
            _ => Err((code::BAD_HANDLE, "the handle names nothing of this device's UB".into())),
        }
    }

    /// The key by which a peer imports an object.
    fn key_of(&self, key: UbKey) -> Vec<u8> {
        [self.machine.ipc.machine_id, handle(key)].map(u64::to_le_bytes).concat()
    }

    /// The inverse of [`key_of`](Self::key_of).
    fn exported(&self, bytes: &[u8]) -> CallResult<UbKey> {
        let key =
            bytes.last_chunk().map(|&last| KeyData::from_ffi(u64::from_le_bytes(last)).into());
        match key.filter(|&key| self.machine.ub.objects.contains_key(key)) {
            Some(key) if self.key_of(key) == bytes => Ok(key),
            _ => invalid("nothing has that key on this virtual NPU"),
        }
    }
}
