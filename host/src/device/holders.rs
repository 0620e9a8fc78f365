//! Counts the streams, notifies and jetties of each communicator, so that running out can say who
//! has them.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::runtime::{DeviceId, Runtime};

/// A report names this many communicators.
const NAMED: usize = 3;

/// It is static because a device can be opened many times, and all who open it share its limits.
static HOLDERS: Mutex<Vec<Weak<Holder>>> = Mutex::new(Vec::new());

/// What a device has a limited number of.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each is what it names")]
pub enum Limited {
    Streams,
    Notifies,
    Jetties,
}

/// One rank of a communicator, and how much it holds of its device.
pub struct Holder {
    name: String,
    /// The runtime's identity, and the device.
    place: (usize, DeviceId),
    counts: [AtomicU64; 3],
}

impl Holder {
    pub fn new(runtime: &Runtime, device: DeviceId, name: String) -> Arc<Self> {
        let place = (runtime.identity(), device);
        let holder = Arc::new(Self { name, place, counts: Default::default() });
        let mut all = HOLDERS.lock();
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&holder));
        holder
    }

    pub fn add(&self, resource: Limited, change: i64) {
        self.counts[resource as usize].fetch_add(change as u64, Relaxed);
    }
}

/// Says how much of `resource` this process's communicators hold on a device, and which hold most.
pub fn describe_holders(runtime: &Runtime, device: DeviceId, resource: Limited) -> String {
    let all = Vec::from_iter(HOLDERS.lock().iter().filter_map(Weak::upgrade));
    let here = all.iter().filter(|holder| holder.place == (runtime.identity(), device));
    let mut held = Vec::from_iter(
        here.map(|holder| (holder.counts[resource as usize].load(Relaxed), &holder.name)),
    );
    held.retain(|&(count, _)| count > 0);
    held.sort_by_key(|&(count, _)| Reverse(count));
    let total: u64 = held.iter().map(|(count, _)| count).sum();
    let largest = held.iter().take(NAMED).map(|(count, name)| format!("{name} holds {count}"));
    let largest = Vec::from_iter(largest).join(", ");
    let communicators = match held.len() {
        0 => "no communicator holds any".into(),
        1 => largest,
        count => format!("{count} communicators hold {total} ({largest})"),
    };
    format!("in this process {communicators}, and the program created any others itself")
}
