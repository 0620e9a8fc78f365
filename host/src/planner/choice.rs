//! Chooses a collective's algorithm, and remembers the choice.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use aicpu_shared::algorithms::{Cut, Helpers, Method};
use parking_lot::Mutex;

use super::peers::peers;
use super::problem::{Machine, Shape};
use super::tune::{Tuning, tune};
use crate::transport::unmappable;
use crate::{Algorithm, Collective, Error, Layout, Result};

/// An algorithm that needs channels to more peers is chosen only if no other will do. Each channel
/// takes notifies on the device, and time to connect. Two levels on 128 servers of 8 need 134.
const MOST_PEERS: usize = 160;
/// A job repeats few shapes of call, so a cache that grows past this is simply emptied.
const CACHED_CHOICES: usize = 256;

/// How one rank runs one call.
pub struct Plan {
    pub algorithm: Algorithm,
    /// Whether the ranks read each other's inputs.
    pub offloads: bool,
    pub cut: Cut,
    /// See [`Shape::chain`].
    pub chain: u32,
    /// Those of each pipeline.
    pub helpers: Helpers,
    /// The ranks that this one needs a channel to.
    pub peers: Arc<BTreeSet<u32>>,
}

/// An algorithm that can run a call.
#[derive(Clone, Copy)]
struct Candidate {
    algorithm: Algorithm,
    offloads: bool,
    method: Method,
}

/// The order in which candidates are tried.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Preference {
    Requested,
    FewPeers,
    ManyPeers,
}

struct Choice {
    candidate: Candidate,
    tuning: Tuning,
    /// By rank, for those that have asked.
    peers: HashMap<u32, Arc<BTreeSet<u32>>>,
}

/// The choices that the ranks of one communicator have made in this process.
#[derive(Default)]
pub struct Choices(Mutex<HashMap<Shape, Choice>>);

impl Choices {
    /// The plan of `rank`. If the staging buffers are too small for any, `refuse` makes the error
    /// from the bytes that they need.
    pub fn plan(
        &self,
        (machine, rank): (&Machine, u32),
        mut shape: Shape,
        refuse: &dyn Fn(u64) -> Error,
    ) -> Result<Plan> {
        // No rank knows the others' blocks, so all cut them as they would the blocks of a large call.
        if shape.collective == Collective::AllToAllV {
            shape.bytes = machine.staging_bytes / u64::from(machine.layout.ranks());
        }
        let class = Shape { bytes: size_class(shape.bytes, shape.data_type.size()), ..shape };
        let mut known = self.0.lock();
        if known.len() > CACHED_CHOICES {
            known.clear();
        }
        let Choice { candidate, tuning, peers: by_rank } = match known.entry(class) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(choose(machine, &class, refuse)?),
        };
        let own_peers = || peers(candidate.method, &class.call(machine.layout, rank)).into();
        Ok(Plan {
            algorithm: candidate.algorithm,
            offloads: candidate.offloads,
            cut: tuning.cut(shape.bytes.max(1), shape.data_type),
            chain: tuning.chain,
            helpers: tuning.helpers,
            peers: by_rank.entry(rank).or_insert_with(own_peers).clone(),
        })
    }
}

/// Rounds a size up by at most an eighth, so that calls of similar sizes share a choice.
fn size_class(bytes: u64, element: u64) -> u64 {
    let bytes = bytes.max(element);
    bytes.next_multiple_of(element.max((1 << bytes.ilog2()) / 8))
}

/// Takes the requested algorithm, or else the fastest of those with few enough peers, or else the
/// fastest of the rest. It passes over those that do not fit the staging buffers.
fn choose(machine: &Machine, shape: &Shape, refuse: &dyn Fn(u64) -> Error) -> Result<Choice> {
    let preference = |candidate: &Candidate| {
        if Some(candidate.algorithm) == shape.requested {
            return Preference::Requested;
        }
        let peers = peers(candidate.method, &shape.call(machine.layout, shape.root));
        if peers.len() <= MOST_PEERS { Preference::FewPeers } else { Preference::ManyPeers }
    };
    let mut by_preference = BTreeMap::<Preference, Vec<Candidate>>::new();
    for candidate in candidates(shape, machine.layout)? {
        by_preference.entry(preference(&candidate)).or_default().push(candidate);
    }
    let mut needed = u64::MAX;
    for candidates in by_preference.into_values() {
        let tuned = candidates.into_iter().filter_map(|candidate| {
            let tuning = tune((machine, shape, candidate.method));
            Some((candidate, tuning.map_err(|bytes| needed = needed.min(bytes)).ok()?))
        });
        if let Some((candidate, tuning)) = tuned.min_by(|a, b| a.1.micros.total_cmp(&b.1.micros)) {
            tracing::debug!("{shape:?} takes {} with {tuning:?}", candidate.algorithm);
            return Ok(Choice { candidate, tuning, peers: HashMap::new() });
        }
    }
    Err(refuse(needed))
}

/// The collective's algorithms that keep the order asked for, and need no impossible channel.
fn candidates(shape: &Shape, layout: &Layout) -> Result<Vec<Candidate>> {
    let (collective, mut usable, mut blocked) = (shape.collective, Vec::new(), None);
    for &algorithm in collective.algorithms() {
        let definition = algorithm.definition();
        let offloaded = definition.method(collective, true).filter(|_| shape.may_offload);
        let method = offloaded.or(definition.method(collective, false));
        let Some(method) = method.filter(|_| definition.keeps_rank_order || !shape.is_strict)
        else {
            continue;
        };
        match unmappable_pair(method, shape, layout) {
            Some(pair) => blocked = blocked.or(Some(pair)),
            None => usable.push(Candidate { algorithm, offloads: offloaded.is_some(), method }),
        }
    }
    match blocked {
        Some(pair) if usable.is_empty() => Err(unmappable(collective.name(), pair)),
        _ => Ok(usable),
    }
}

/// Finds two ranks that `method` connects, but that cannot have a channel.
fn unmappable_pair(method: Method, shape: &Shape, layout: &Layout) -> Option<(u32, u32)> {
    let mut known = HashMap::new();
    layout.unmappable().find(|&(rank, peer)| {
        known
            .entry(rank)
            .or_insert_with(|| peers(method, &shape.call(layout, rank)))
            .contains(&peer)
    })
}
