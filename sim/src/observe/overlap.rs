//! Measures how much of a device's communication its compute tasks have hidden.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use crate::engine::{Time, micros};

/// How one device's computation and communication overlapped, in microseconds of modelled time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Overlap {
    /// The device.
    pub device: u32,
    /// How long its compute tasks were at work, and not waiting.
    pub compute_us: f64,
    /// How long at least one copy, reduction or transfer of its kernels was running.
    pub communication_us: f64,
    /// The part of that communication during which it also computed.
    pub hidden_us: f64,
}

/// A time in which a device was busy.
pub type Busy = (u32, Range<Time>);

/// The overlap on each device that has computed.
pub fn overlaps(
    computing: impl Iterator<Item = Busy>,
    communicating: impl Iterator<Item = Busy>,
) -> Vec<Overlap> {
    let mut devices = BTreeMap::<u32, [Vec<Range<Time>>; 2]>::new();
    computing.for_each(|(device, time)| devices.entry(device).or_default()[0].push(time));
    for (device, time) in communicating {
        devices.entry(device).and_modify(|[_, known]| known.push(time));
    }
    let overlap = |(device, [computing, communicating]): (u32, [Vec<_>; 2])| {
        let either = covered([&computing[..], &communicating].concat());
        let (compute, communication) = (covered(computing), covered(communicating));
        Overlap {
            device,
            compute_us: micros(compute),
            communication_us: micros(communication),
            hidden_us: micros(compute + communication - either),
        }
    };
    devices.into_iter().map(overlap).collect()
}

/// The length of the union of `times`.
fn covered(mut times: Vec<Range<Time>>) -> Time {
    times.sort_by_key(|time| time.start);
    let add = |(total, reached): (Time, Time), time: &Range<Time>| {
        (total + time.end.saturating_sub(time.start.max(reached)), time.end.max(reached))
    };
    times.iter().fold((0, 0), add).0
}
