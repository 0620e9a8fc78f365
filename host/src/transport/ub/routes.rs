//! Which of a rank's ports reaches each peer, and the connection between the two ports.
//!
//! A WQE names a path and the peer's port, and no jetty of the peer's. So two ranks connect once,
//! through a jetty that sends nothing, and the jetties of all their threads then use that path.

use std::collections::BTreeMap;
use std::sync::Arc;

use aicpu_runtime::ub::{JettyOffer, PortAddress, UbPath};
use aicpu_shared::control::UB_PORTS;
use aicpu_shared::operator::NETWORK_LANE;
use parking_lot::Mutex;

use crate::device::{Device, Jetty, Port, UbObject};
use crate::runtime::wire;
use crate::transport::handles::PeerInfo;
use crate::transport::interface::ChannelKey;
use crate::{Error, Result};

/// The ring of a jetty that only gets imported.
const IDLE_BLOCKS: u32 = 64;

/// The way to one of a peer's ports.
pub struct Route {
    pub port: Port,
    /// That port's place in [`Routes::ports`].
    pub slot: u32,
    /// The index and the address of the peer's port.
    pub peer_port: (u32, PortAddress),
    pub max_len: u32,
    pub offer: JettyOffer,
    /// The import of the peer's jetty, and the number of the path.
    connection: Mutex<Option<(UbObject, u32)>>,
}

impl Route {
    /// Opens this end of the connection unless it is open, and returns the number of its path.
    pub fn connect(&self, peer: &JettyOffer) -> Result<u32> {
        let mut connection = self.connection.lock();
        let (_, tpn) = match &*connection {
            Some(open) => open,
            None => connection.insert(self.port.import_jetty(&self.offer, peer)?),
        };
        Ok(*tpn)
    }
}

pub struct Routes {
    device: Device,
    rank: u32,
    peers: Arc<[PeerInfo]>,
    token_value: u32,
    /// By peer, and by whether it is the second route to that peer.
    known: Mutex<BTreeMap<(u32, bool), Arc<Route>>>,
    /// The ports in use, each with the jetty that peers import.
    ports: Mutex<Vec<(Port, Jetty)>>,
}

impl Routes {
    /// Refuses if this rank, or one of the peers that it reaches `over_ub`, cannot use UB.
    pub fn new(
        device: &Device,
        rank: u32,
        peers: &Arc<[PeerInfo]>,
        over_ub: &[u32],
    ) -> Result<Self> {
        for &member in [rank].iter().chain(over_ub) {
            if let Err(why) = &peers[member as usize].ub_ports {
                let other = if member == rank { over_ub[0] } else { rank };
                return Err(Error::Unsupported(format!(
                    "rank {member} reaches rank {other} only over UB, which it cannot use: {why}; \
                     the hosted transport reaches UB through HCCL"
                )));
            }
        }
        let token_value = device.call(|calls, id| calls.open_ub(id))?.token_value;
        let (device, peers, (known, ports)) = (device.clone(), peers.clone(), Default::default());
        let routes = Self { device, rank, peers, token_value, known, ports };
        // Servers that nothing joins are refused now, and not at the first operation.
        let is_far =
            |&&peer: &&u32| routes.peers[peer as usize].machine != routes.device.info().machine;
        over_ub.iter().find(is_far).map(|&peer| routes.path(peer, false)).transpose()?;
        Ok(routes)
    }

    /// The ports in use, in the order in which they were first needed.
    pub fn ports(&self) -> Vec<Port> {
        self.ports.lock().iter().map(|(port, _)| port.clone()).collect()
    }

    /// The route of a channel.
    pub fn to(&self, (peer, lane): ChannelKey) -> Result<Arc<Route>> {
        let (key, mut known) = ((peer, lane == NETWORK_LANE), self.known.lock());
        if let Some(route) = known.get(&key) {
            return Ok(route.clone());
        }
        let route = Arc::new(self.new_route(key)?);
        known.insert(key, route.clone());
        Ok(route)
    }

    fn new_route(&self, (peer, is_second): (u32, bool)) -> Result<Route> {
        let (UbPath { port: index, peer_port, handle }, address) = self.path(peer, is_second)?;
        let mut ports = self.ports.lock();
        let slot = ports.iter().position(|(port, _)| port.index == index).unwrap_or(ports.len());
        if slot == UB_PORTS {
            return Err(Error::exhausted(
                format!("rank {}", self.rank),
                "UB ports",
                UB_PORTS as u64,
            ));
        }
        if slot == ports.len() {
            let port = Port { device: self.device.clone(), index, token_value: self.token_value };
            ports.push((port.clone(), port.jetty(IDLE_BLOCKS)?));
        }
        let (port, Jetty { info, .. }) = &ports[slot];
        let first_packet = u32::from_str_radix(&wire::secret()[..6], 16).expect("it is hex");
        let (key, token_value) = (info.key.clone(), self.token_value);
        Ok(Route {
            port: port.clone(),
            slot: slot as u32,
            peer_port: (peer_port, address),
            max_len: info.max_len,
            offer: JettyOffer { key, token_value, path: handle, first_packet },
            connection: Mutex::default(),
        })
    }

    /// Chooses the first path to `peer`, or for its second route the last. Both ranks sort the paths
    /// alike, so they choose the same two ports.
    fn path(&self, peer: u32, is_second: bool) -> Result<(UbPath, PortAddress)> {
        let theirs = self.peers[peer as usize].ub_ports.as_deref().unwrap_or_default();
        let mut paths = self.device.call(|calls, id| calls.ub_paths(id, theirs))?;
        paths.sort_by_key(|&UbPath { port, peer_port, .. }| match self.rank < peer {
            true => (port, peer_port),
            false => (peer_port, port),
        });
        let chosen = if is_second { paths.last() } else { paths.first() };
        chosen.map(|&path| (path, theirs[path.peer_port as usize])).ok_or_else(|| {
            let own = self.rank;
            Error::Unsupported(format!(
                "no UB path joins ranks {own} and {peer}; if they are on two virtual NPUs, \
                 processes share one only under `aicpu launch`"
            ))
        })
    }
}
