//! Reads version 2.0, which lists the ranks, each with its addresses in every layer of the network.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use super::node::{Node, Unique};
use super::numbering::{MAX_DEVICE_ID, Numbering, Place, Rank};

const LAYERS: u32 = 8;
/// The `local_id` of a spare device, which stands in for another.
const SPARE: u32 = 64;

pub(super) fn places(top: &Node) -> Option<Vec<Place>> {
    let mut numbering = Numbering::new();
    let mut network = Network::default();
    let mut local_ids = Unique::new();
    for entry in numbering.checked_list(top.required("rank_count"), top.required("rank_list"))? {
        let Some(entry) = numbering.entry(&entry) else { continue };
        let device_id = entry.required("device_id").and_then(|id| id.number(0..=MAX_DEVICE_ID));
        let local_id = local_id(&entry);
        entry.check_tcp_ports(&["device_port", "host_port"]);
        let server = network.add_rank(&entry);
        if let Some((server, (id, node))) = server.zip(local_id) {
            local_ids.insert((server, id), &node);
        }
        numbering.add(&entry, server, device_id);
    }
    network.check_address_counts();
    numbering.finish()?.iter().map(Rank::place).collect()
}

/// Reads a rank's slot in its server. A spare device takes the slot of the one that it replaces.
fn local_id<'a>(entry: &Node<'a>) -> Option<(u32, Node<'a>)> {
    let node = entry.required("local_id")?;
    match node.number(0..=SPARE)? {
        SPARE => {
            let node = entry.required("replaced_local_id")?;
            Some((node.number(0..=SPARE - 1)?, node))
        }
        id => Some((id, node)),
    }
}

/// The network instances that the ranks belong to. An instance of layer 0 is a server.
#[derive(Default)]
struct Network<'a> {
    /// Each instance's index, by its layer and name.
    instances: HashMap<(u32, &'a str), usize>,
    /// Each instance's `rank_addr_list`s, with their lengths.
    address_lists: Vec<Vec<(usize, Node<'a>)>>,
}

impl<'a> Network<'a> {
    /// Checks a rank's levels, and returns its instance of layer 0.
    fn add_rank(&mut self, entry: &Node<'a>) -> Option<u32> {
        let mut server = None;
        let mut previous = None;
        let mut in_order = true;
        let levels = entry.required("level_list")?.list(1..=LAYERS as usize)?;
        for (position, level) in levels.iter().enumerate() {
            let Some(level) = level.object() else { continue };
            let layer = level.required("net_layer").and_then(|node| {
                let layer = node.number(0..=LAYERS - 1)?;
                let fits = if position == 0 { layer == 0 } else { Some(layer) > previous };
                if in_order && !fits {
                    node.fault(format!("is {layer}, but the layers must ascend from 0"));
                }
                in_order &= fits;
                previous = Some(layer);
                in_order.then_some(layer)
            });
            let instance = self.add_level(&level, layer);
            if layer == Some(0) {
                server = instance.map(|instance| instance as u32);
            }
        }
        server
    }

    fn add_level(&mut self, level: &Node<'a>, layer: Option<u32>) -> Option<usize> {
        let name = level.required("net_instance_id").and_then(|id| id.name(1024));
        if let Some(kind) = level.optional("net_type") {
            kind.one_of(match layer {
                Some(0) => &["TOPO_FILE_DESC"],
                _ => &["TOPO_FILE_DESC", "CLOS"],
            });
        }
        let addresses = level.required("rank_addr_list").and_then(|list| {
            let addresses = list.list(0..=24)?;
            let mut ports = Unique::new();
            for address in addresses.iter().filter_map(Node::object) {
                check_address(&address, &mut ports);
            }
            Some((addresses.len(), list))
        });
        let instance = *self.instances.entry((layer?, name?)).or_insert_with(|| {
            self.address_lists.push(Vec::new());
            self.address_lists.len() - 1
        });
        self.address_lists[instance].extend(addresses);
        Some(instance)
    }

    /// Checks that the ranks of an instance have equally many addresses. The most common count is
    /// taken as the right one.
    fn check_address_counts(&self) {
        for lists in &self.address_lists {
            let mut votes = HashMap::new();
            for (length, _) in lists {
                *votes.entry(length).or_insert(0) += 1;
            }
            let Some((usual, model)) = lists.iter().rev().max_by_key(|(length, _)| votes[length])
            else {
                continue;
            };
            for (length, list) in lists.iter().filter(|(length, _)| length != usual) {
                let model = model.path();
                list.fault(format!("has {length}, but {model} of the same instance has {usual}"));
            }
        }
    }
}

fn check_address<'a>(address: &Node<'a>, ports: &mut Unique<&'a str>) {
    let kind = address.required("addr_type").and_then(|kind| kind.one_of(&["EID", "IPV4", "IPV6"]));
    if let Some((addr, kind)) = address.required("addr").zip(kind) {
        let (what, valid): (_, fn(&str) -> bool) = match kind {
            "IPV4" => ("an IPv4 address", |text| text.parse::<Ipv4Addr>().is_ok()),
            "IPV6" => ("an IPv6 address", |text| text.parse::<Ipv6Addr>().is_ok()),
            _ => ("an EID of 32 hexadecimal digits", |text| {
                text.len() == 32 && text.bytes().all(|c| c.is_ascii_hexdigit())
            }),
        };
        addr.parsed(what, |text| valid(text).then_some(()));
    }
    for port in address.required("ports").and_then(|list| list.list(1..=16)).unwrap_or_default() {
        if let Some(name) = port.name(32) {
            ports.insert(name, &port);
        }
    }
    if let Some(plane) = address.optional("plane_id") {
        plane.name(1024);
    }
}
