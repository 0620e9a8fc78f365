//! Fuzzes the parsing of topologies, both as shapes and as files.

use std::time::Duration;

use aicpu_runtime::calls::{DeviceId, Side, StreamTask};
use aicpu_runtime::{Error, Figures, Result, Soc};
use aicpu_shared::LinkType;
use fastrand::Rng;
use serde_json::{Value, json};

use super::cases::{fuzz, odd_number};
use super::json::{damage_bytes, damage_value};
use crate::{Config, Topology, VirtualNpu};

/// Parses a random shape. Also returns its number of devices, unless the text was damaged.
fn shape(random: &mut Rng) -> (Result<Topology>, Option<u128>) {
    let mut number =
        || if random.u8(..6) == 0 { odd_number(random, 1024) } else { random.u64(1..9) };
    let terms = [(); 3].map(|()| (number(), number()));
    let terms = &terms[random.usize(..3)..];
    let text = terms.iter().map(|term| match term {
        (1, devices) => devices.to_string(),
        (servers, devices) => format!("{servers}x{devices}"),
    });
    let (mut bytes, damaged) = (Vec::from_iter(text).join("+").into_bytes(), random.u8(..4) == 0);
    if damaged {
        damage_bytes(&mut bytes, random);
    }
    let devices = terms.iter().map(|&(servers, devices)| u128::from(servers) * u128::from(devices));
    let devices = devices.fold(0, u128::saturating_add);
    (String::from_utf8_lossy(&bytes).parse(), (!damaged).then_some(devices))
}

fn file(random: &mut Rng) -> (Result<Topology>, Option<u128>) {
    let figures = Figures::new(Soc::A3, LinkType::Hccs);
    let mut file = json!({"version": 1, "servers": [2, 1, 4], "figures": figures});
    (0..random.u8(1..3)).for_each(|_| damage_value(&mut file, random));
    let mut bytes = file.to_string().into_bytes();
    if random.u8(..4) == 0 {
        damage_bytes(&mut bytes, random);
    }
    let text = String::from_utf8_lossy(&bytes);
    let devices = serde_json::from_str::<Value>(&text).ok().and_then(|file| {
        file["servers"].as_array()?.iter().map(|devices| devices.as_u64().map(u128::from)).sum()
    });
    (Topology::from_json(&text), devices)
}

#[test]
fn fuzz_topologies() {
    fuzz((1000, 1), &[("accepted", 20), ("refused", 20)], |random| {
        let (topology, devices) = if random.bool() { shape(random) } else { file(random) };
        let topology = match topology {
            Ok(topology) => topology,
            Err(Error::Invalid(_)) => return "refused",
            Err(other) => panic!("{other}"),
        };
        assert!(devices.is_none_or(|devices| devices == topology.devices().into()), "{topology:?}");
        // Whatever is accepted makes a machine, on which a copy ends.
        let runtime = VirtualNpu::new(Config::cluster(Soc::A3, &topology)).unwrap().runtime();
        // SAFETY: the copy stays inside its own allocation.
        #[allow(unsafe_code)]
        let runtime = unsafe { runtime.calls() };
        let last = DeviceId(topology.devices() - 1);
        let source = runtime.open_device(last).and(runtime.allocate(last, 128)).unwrap();
        let copy = StreamTask::Copy { destination: source + 64, source, bytes: 64, reduce: None };
        let stream = runtime.create_stream(last, Side::Host).unwrap();
        runtime.enqueue(last, stream, copy).unwrap();
        assert_eq!(runtime.synchronize(last, stream, Some(Duration::MAX)), Ok(true));
        "accepted"
    });
}
