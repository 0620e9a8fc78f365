//! `ASCEND_RT_VISIBLE_DEVICES`: which of its server's devices a process sees.

use std::ops::Range;

use aicpu_runtime::calls::VISIBLE_DEVICES;

use crate::config::Topology;

/// Picks the devices that `list` names out of `all`, or says why it leaves none. As in CANN, the
/// list ends at the first item that is not a number or not a device, and must strictly ascend.
pub fn select(list: &str, all: Range<usize>) -> Result<Vec<usize>, String> {
    let device = |item: &str| {
        let is_number = item.bytes().all(|byte| byte.is_ascii_digit());
        all.clone().nth(item.parse().ok().filter(|_| is_number)?)
    };
    let devices = Vec::from_iter(list.split(',').map_while(device).take(all.len()));
    let rule = if devices.is_empty() {
        format!("start with a device from 0 to {}", all.len() - 1)
    } else if !devices.is_sorted_by(|a, b| a < b) {
        "list its devices in ascending order, each once".into()
    } else {
        return Ok(devices);
    };
    Err(format!("no device is visible: {VISIBLE_DEVICES} is {list:?}, but must {rule}"))
}

/// Returns the server on which `rank` runs. Ranks fill the servers in order, one for each device.
/// If the whole job was started with a `list`, only the devices that it leaves are counted.
pub fn server_of_rank(topology: &Topology, rank: usize, list: Option<&str>) -> usize {
    let visible = |server| select(list?, topology.devices_of(server)).ok();
    let device = (0..topology.servers()).filter_map(visible).flatten().nth(rank);
    topology.server_of(device.unwrap_or(rank % topology.devices() as usize))
}
