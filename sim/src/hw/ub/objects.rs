//! The jetties, connections, tokens and segments that processes have set up.

use aicpu_runtime::calls::ProcessId;
use aicpu_runtime::ub::JETTY_LIMIT;
use aicpu_shared::launch::Range;
use aicpu_shared::wqe::{Block, TOKEN_ID_BITS, TPN_BITS, Wqe};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::ports::Port;
use crate::hw::device::{IdTable, Owner};
use crate::hw::memory::Pages;

/// The lower ids are for other kinds of jetty.
pub const FIRST_JETTY_ID: u32 = 5312;

slotmap::new_key_type! {
    /// Identifies any [`Object`].
    pub struct UbKey;
}

/// Something that a process has created on one of its device's ports.
pub struct Object {
    pub owner: Owner,
    pub port: Port,
    /// Its place in its device's table of such objects, if there is one.
    pub id: u32,
    pub kind: Kind,
}

pub enum Kind {
    Jetty(Jetty),
    Connection(Connection),
    /// A token id, with the segment that has been registered under it.
    Token(Option<UbKey>),
    Segment(Segment),
    /// The import of this segment.
    Import(UbKey),
}

pub struct Jetty {
    pub pages: Pages,
    pub blocks: u32,
    pub token_value: u32,
    /// The producer index of the last doorbell that has run, and of the last that a kernel has
    /// submitted.
    pub released: u16,
    pub submitted: u16,
    /// Whether one of its WQEs has failed.
    pub is_suspended: bool,
}

impl Jetty {
    /// Reads the WQE that starts at a producer index.
    pub fn wqe(&self, pi: u16) -> Wqe {
        let block = |pi: u16| Block(self.pages.entry(u32::from(pi) % self.blocks).0);
        let first = block(pi);
        Wqe([first, if first.wqe_blocks() == 2 { block(pi.wrapping_add(1)) } else { Block::EMPTY }])
    }
}

/// An imported jetty, which opens one direction of a transport path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Connection {
    /// This end's port and the peer's.
    pub ports: [Port; 2],
    /// The sequence number of each end's first packet.
    pub first_packets: [u32; 2],
}

pub struct Segment {
    pub token: UbKey,
    pub range: Range,
    pub token_value: u32,
}

/// The objects of one device, by the ids that doorbells and WQEs have.
struct Tables {
    jetties: IdTable<UbKey>,
    connections: IdTable<UbKey>,
    tokens: IdTable<UbKey>,
}

pub struct Ub {
    pub objects: SlotMap<UbKey, Object>,
    tables: Vec<Tables>,
    /// How many objects there are of each connection, and of each port's import of a segment.
    connections: FxHashMap<Connection, u32>,
    imports: FxHashMap<(UbKey, Port), u32>,
}

/// Counts one more or one fewer of `key`.
fn count<K: Copy + Eq + std::hash::Hash>(counts: &mut FxHashMap<K, u32>, key: K, change: i32) {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add_signed(change);
    if *count == 0 {
        counts.remove(&key);
    }
}

impl Ub {
    pub fn new(devices: usize) -> Self {
        let tables = |_| Tables {
            jetties: IdTable::new(JETTY_LIMIT),
            connections: IdTable::new(1 << TPN_BITS),
            tokens: IdTable::new(1 << TOKEN_ID_BITS),
        };
        let (objects, connections, imports) = Default::default();
        Self { objects, tables: (0..devices).map(tables).collect(), connections, imports }
    }

    fn table<'t>(tables: &'t mut Tables, kind: &Kind) -> Option<&'t mut IdTable<UbKey>> {
        match kind {
            Kind::Jetty(_) => Some(&mut tables.jetties),
            Kind::Connection(_) => Some(&mut tables.connections),
            Kind::Token(_) => Some(&mut tables.tokens),
            Kind::Segment(_) | Kind::Import(_) => None,
        }
    }

    /// Adds an object and returns its key and its id, unless the device has no id left for it.
    pub fn add(&mut self, owner: Owner, port: Port, kind: Kind) -> Option<(UbKey, u32)> {
        let mut table = Self::table(&mut self.tables[owner.device], &kind);
        let id = table.as_mut().map_or(Some(0), |table| table.next_free())?;
        let key = self.objects.insert(Object { owner, port, id, kind });
        table.into_iter().for_each(|table| table.insert(id, key));
        self.link(key, true);
        Some((key, id))
    }

    pub fn remove(&mut self, key: UbKey) -> Option<Kind> {
        self.objects.contains_key(key).then(|| self.link(key, false))?;
        let Object { owner, id, kind, .. } = self.objects.remove(key)?;
        Self::table(&mut self.tables[owner.device], &kind).and_then(|table| table.remove(id));
        Some(kind)
    }

    /// Updates what refers to an object that has come or is going.
    fn link(&mut self, key: UbKey, has_come: bool) {
        let (Object { port, kind, .. }, change) =
            (&self.objects[key], if has_come { 1 } else { -1 });
        match *kind {
            Kind::Connection(connection) => count(&mut self.connections, connection, change),
            Kind::Import(segment) => count(&mut self.imports, (segment, *port), change),
            Kind::Segment(Segment { token, .. }) => {
                if let Some(token) = self.objects.get_mut(token) {
                    token.kind = Kind::Token(has_come.then_some(key));
                }
            }
            Kind::Jetty(_) | Kind::Token(_) => {}
        }
    }

    pub fn of_process(&self, process: ProcessId) -> Vec<UbKey> {
        let owned = self.objects.iter().filter(|(_, object)| object.owner.process == process);
        owned.map(|(key, _)| key).collect()
    }

    /// The owner of each jetty of a device.
    pub fn jetty_owners(&self, device: usize) -> impl Iterator<Item = Owner> {
        self.tables[device].jetties.values().map(|key| self.objects[key].owner)
    }

    /// Finds the jetty that a doorbell of `owner` names.
    pub fn find_jetty(&self, owner: Owner, id: u16) -> Option<UbKey> {
        let key =
            self.tables[owner.device].jetties.get(u32::from(id).checked_sub(FIRST_JETTY_ID)?)?;
        (self.objects[key].owner == owner).then_some(key)
    }

    pub fn jetty(&mut self, key: UbKey) -> Option<&mut Jetty> {
        if let Kind::Jetty(jetty) = &mut self.objects.get_mut(key)?.kind {
            Some(jetty)
        } else {
            None
        }
    }

    /// Finds the connection that a WQE on `port` names by its path's number.
    pub fn connection(&self, port: Port, tpn: u32) -> Option<Connection> {
        match self.objects[self.tables[port.device].connections.get(tpn)?].kind {
            Kind::Connection(found) if found.ports[0] == port => Some(found),
            _ => None,
        }
    }

    /// Whether the peer has opened its direction of a connection, with the same sequence numbers.
    pub fn is_answered(&self, mut connection: Connection) -> bool {
        connection.ports.reverse();
        connection.first_packets.reverse();
        self.connections.contains_key(&connection)
    }

    /// Finds the segment that has a token id on the port `at`, if the port `from` has imported it.
    pub fn segment(&self, [from, at]: [Port; 2], token_id: u32) -> Option<(Owner, &Segment)> {
        let token = &self.objects[self.tables[at.device].tokens.get(token_id)?];
        let Kind::Token(Some(key)) = token.kind else { return None };
        let Kind::Segment(segment) = &self.objects[key].kind else { return None };
        (token.port == at && self.imports.contains_key(&(key, from)))
            .then_some((token.owner, segment))
    }
}
