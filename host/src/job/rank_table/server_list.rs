//! Reads versions 1.0 and 1.2, which list servers with their devices. 1.2 adds super-pods of
//! servers.

use std::collections::HashMap;
use std::net::IpAddr;

use super::node::{Node, Unique};
use super::numbering::{MAX_DEVICE_ID, MAX_RANKS, Numbering, Place, Rank, interleavings};

const MAX_SERVER_ID_BYTES: usize = 64;

/// Checks a table, and returns each rank's place. `has_pods` is true for version 1.2.
pub(super) fn places(top: &Node, has_pods: bool) -> Option<Vec<Place>> {
    let mut numbering = Numbering::new();
    let entries = numbering.checked_list(top.optional("server_count"), top.required("server_list"));
    let pods = has_pods.then(|| top.optional("super_pod_list")?.list(0..=MAX_RANKS));
    let pods = pods.flatten().unwrap_or_default();
    let ip_needed = match has_pods {
        true => (pods.len() > 1).then_some("missing, and needed with several super pods"),
        false => {
            (entries.as_ref()?.len() > 1).then_some("missing, and needed with several servers")
        }
    };
    let mut reader = Reader {
        has_pods,
        ip_needed,
        numbering,
        server_ids: Unique::new(),
        device_ips: Unique::new(),
        families: [Vec::new(), Vec::new()],
    };
    let servers = Vec::from_iter((0..).zip(entries?).map(|(index, e)| reader.server(index, e)));
    reader.check_one_family();
    if !pods.is_empty() {
        check_pods(&pods, &servers);
    }

    let ranks = reader.numbering.finish()?;
    let server_by_rank: Vec<_> = ranks.iter().map(|rank| rank.server).collect::<Option<_>>()?;
    for rank in interleavings(&server_by_rank) {
        let (node, before) = (&ranks[rank].node, rank - 1);
        let other = servers[server_by_rank[before] as usize].node.path();
        node.fault(format!(
            "a server's ranks must be consecutive, but rank {before} is in {other}"
        ));
    }
    ranks.iter().map(Rank::place).collect()
}

struct Server<'a> {
    node: Node<'a>,
    id: Option<&'a str>,
    super_device_ids: Vec<(u32, Node<'a>)>,
}

struct Reader<'a> {
    has_pods: bool,
    /// If devices need an IP address, the fault to report for one that has none.
    ip_needed: Option<&'static str>,
    numbering: Numbering<'a>,
    server_ids: Unique<&'a str>,
    device_ips: Unique<IpAddr>,
    /// The IPv4 and the IPv6 addresses of devices.
    families: [Vec<Node<'a>>; 2],
}

impl<'a> Reader<'a> {
    fn server(&mut self, index: u32, node: Node<'a>) -> Server<'a> {
        let mut server = Server { node, id: None, super_device_ids: Vec::new() };
        let devices = server.node.object().and_then(|node| {
            server.id = node.required("server_id").and_then(|id| {
                id.name(MAX_SERVER_ID_BYTES).filter(|name| self.server_ids.insert(name, &id))
            });
            if let Some(ip) = node.optional("host_ip") {
                ip.parsed("an IP address", |text| text.parse::<IpAddr>().ok());
            }
            node.required("device")?.list(1..=MAX_DEVICE_ID as usize + 1)
        });
        self.numbering.incomplete |= devices.is_none();

        let mut device_ids = Unique::new();
        for device in devices.unwrap_or_default() {
            let Some(device) = self.numbering.entry(&device) else { continue };
            let device_id = device.required("device_id").and_then(|node| {
                node.number(0..=MAX_DEVICE_ID).filter(|&id| device_ids.insert(id, &node))
            });
            self.numbering.add(&device, Some(index), device_id);
            self.check_device_ip(&device);
            device.check_tcp_ports(&["device_port", "host_port"]);
            if self.has_pods {
                device.check_tcp_ports(&["backup_device_port"]);
                if let Some(backup) = device.optional("backup_device_ip") {
                    addresses(&backup);
                }
                if let Some(node) = device.optional("super_device_id") {
                    server.super_device_ids.extend(node.number(0..=u32::MAX - 1).zip(Some(node)));
                }
            }
        }
        server
    }

    fn check_device_ip(&mut self, device: &Node<'a>) {
        if let Some(message) = self.ip_needed
            && !device.has("device_ip")
        {
            device.missing("device_ip", message);
        }
        if let Some(node) = device.optional("device_ip")
            && let Some(ips) = addresses(&node)
            && ips.iter().all(|&ip| self.device_ips.insert(ip, &node))
        {
            self.families[usize::from(ips[0].is_ipv6())].push(node);
        }
    }

    /// Checks that devices do not mix IPv4 and IPv6. The rarer family is reported as the fault.
    fn check_one_family(&self) {
        let [v4, v6] = &self.families;
        let (odd, usual) = if v6.len() <= v4.len() { (v6, "IPv4") } else { (v4, "IPv6") };
        for node in odd {
            node.expected(format_args!("an {usual} address, as the other devices have"));
        }
    }
}

/// Reads a device's IP addresses. A device with several ports lists them with commas between.
fn addresses(node: &Node) -> Option<Vec<IpAddr>> {
    node.parsed("an IP address", |text| {
        text.split_terminator(',').map(|address| address.trim().parse().ok()).collect()
    })
}

fn check_pods(pods: &[Node], servers: &[Server]) {
    let named = servers.iter().enumerate().filter_map(|(index, server)| Some((server.id?, index)));
    let indices: HashMap<_, _> = named.collect();
    let every_server_named = indices.len() == servers.len();
    let mut every_member_known = true;
    let mut pod_by_server = vec![None; servers.len()];
    let (mut pod_ids, mut members) = (Unique::new(), Unique::new());
    for (pod_index, pod) in (0..).zip(pods) {
        let entries = pod.object().and_then(|pod| {
            if let Some(node) = pod.required("super_pod_id")
                && let Some(id) = node.parsed("a name", |id| (!id.is_empty()).then_some(id))
            {
                pod_ids.insert(id, &node);
            }
            pod.required("server_list")?.list(1..=MAX_RANKS)
        });
        every_member_known &= entries.is_some();
        let mut super_device_ids = Unique::new();
        for entry in entries.unwrap_or_default() {
            let index = entry.object().and_then(|entry| {
                let node = entry.required("server_id")?;
                let index = indices.get(node.text()?).copied();
                if !every_server_named {
                    // An unknown name is no fault here: it may mean the server whose own id is
                    // faulty.
                    return index.filter(|&index| pod_by_server[index].is_none());
                }
                if index.is_none() {
                    node.expected("the id of a server in $.server_list");
                }
                index.filter(|&index| members.insert(index, &node))
            });
            every_member_known &= index.is_some();
            let Some(index) = index else { continue };
            pod_by_server[index] = Some(pod_index);
            for (id, node) in &servers[index].super_device_ids {
                super_device_ids.insert(*id, node);
            }
        }
    }

    for (server, pod) in servers.iter().zip(&pod_by_server) {
        if every_member_known && server.id.is_some() && pod.is_none() {
            server.node.fault("is in no super pod");
        }
    }
    let pod_by_server: Option<Vec<u32>> = pod_by_server.into_iter().collect();
    for index in interleavings(&pod_by_server.unwrap_or_default()) {
        servers[index].node.fault("is apart from the earlier servers of its super pod");
    }
}
