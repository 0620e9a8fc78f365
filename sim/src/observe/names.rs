//! The names that kernels have given to queues, notifies and memory.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use slotmap::SecondaryMap;

use crate::engine::QueueKey;
use crate::hw::{Event, Labelled, SignalKey};

/// An address, as an offset into something that has a name.
#[derive(Clone)]
pub struct Place {
    name: Arc<str>,
    offset: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} of {}", self.offset, self.name)
    }
}

/// Each name includes its rank, as in `rank 0 helper 1` and `rank 2's input`.
#[derive(Default)]
pub struct Names {
    pub queues: SecondaryMap<QueueKey, Arc<str>>,
    pub notifies: SecondaryMap<SignalKey, Arc<str>>,
    /// The rank of the last kernel that each stream has launched.
    pub ranks: SecondaryMap<QueueKey, u32>,
    /// Ranges that do not overlap, keyed by their start. Each has its end and its start's place.
    memory: BTreeMap<u64, (u64, Place)>,
}

impl Names {
    pub fn observe(&mut self, event: &Event) {
        match *event {
            Event::Labelled { stream, rank, subject, name } => {
                self.ranks.insert(stream, rank);
                let owned = || format!("rank {rank}'s {name}").into();
                match subject {
                    Labelled::Queue(key) => {
                        _ = self.queues.insert(key, format!("rank {rank} {name}").into())
                    }
                    Labelled::Notify(key) => _ = self.notifies.insert(key, owned()),
                    Labelled::Memory { len: 0, .. } => {}
                    Labelled::Memory { address, len } => {
                        self.forget(address..address + len);
                        self.memory
                            .insert(address, (address + len, Place { name: owned(), offset: 0 }));
                    }
                }
            }
            Event::Freed { address, len, .. } => self.forget(address..address + len),
            _ => {}
        }
    }

    fn forget(&mut self, range: Range<u64>) {
        for address in [range.start, range.end] {
            if let Some(place) = self.place(address)
                && let Some((_, (end, _))) = self.memory.range_mut(..address).next_back()
                && *end > address
            {
                let end = std::mem::replace(end, address);
                self.memory.insert(address, (end, place));
            }
        }
        self.memory.extract_if(range, |_, _| true).for_each(drop);
    }

    /// The last name that was given to the memory at `address`.
    pub fn place(&self, address: u64) -> Option<Place> {
        let (start, (end, place)) = self.memory.range(..=address).next_back()?;
        (address < *end)
            .then(|| Place { name: place.name.clone(), offset: place.offset + (address - start) })
    }

    /// An address in words, or in hex if its memory has no name.
    pub fn at(&self, address: u64) -> String {
        self.place(address).map_or_else(|| format!("{address:#x}"), |place| place.to_string())
    }

    /// A range in words, such as `16 bytes at offset 32 of rank 0's input`.
    pub fn extent(&self, range: &Range<u64>) -> String {
        format!("{} bytes at {}", range.end - range.start, self.at(range.start))
    }
}
