//! Chooses a collective's algorithm, and remembers the choice.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use aicpu_shared::algorithms::{Cut, Helpers, Method};
use parking_lot::Mutex;

use super::peers::peers;
use super::problem::{Machine, Shape};
use super::tune::{Tuning, tune};
use crate::transport::unmappable;
use crate::{Algorithm, Collective, Layout, Result};

/// An algorithm that needs channels to more peers is chosen only if no other will do. Each channel
/// takes notifies on the device, and time to connect.
const MOST_PEERS: usize = 128;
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

struct Choice {
    algorithm: Algorithm,
    offloads: bool,
    method: Method,
    tuning: Tuning,
    /// By rank, for those that have asked.
    peers: HashMap<u32, Arc<BTreeSet<u32>>>,
}

/// The choices that the ranks of one communicator have made in this process.
#[derive(Default)]
pub struct Choices(Mutex<HashMap<Shape, Choice>>);

impl Choices {
    /// The plan of `rank`. If the staging buffers are too small for any, the inner error says how
    /// many bytes they need.
    pub fn plan(
        &self,
        machine: &Machine,
        mut shape: Shape,
        rank: u32,
    ) -> Result<std::result::Result<Plan, u64>> {
        // No rank knows the others' blocks, so all cut them as they would the blocks of a large call.
        if shape.collective == Collective::AllToAllV {
            shape.bytes = machine.staging_bytes / u64::from(machine.layout.ranks());
        }
        let class = Shape { bytes: size_class(shape.bytes, shape.data_type.size()), ..shape };
        let mut known = self.0.lock();
        if !known.contains_key(&class) {
            if known.len() == CACHED_CHOICES {
                known.clear();
            }
            match choose(machine, &class)? {
                Ok(choice) => known.insert(class, choice),
                Err(needed) => return Ok(Err(needed)),
            };
        }
        let Choice { algorithm, offloads, method, tuning, peers: all } =
            known.get_mut(&class).expect("it has just been inserted");
        let own = || peers(*method, &class.call(machine.layout, rank)).into();
        Ok(Ok(Plan {
            algorithm: *algorithm,
            offloads: *offloads,
            cut: tuning.cut(shape.bytes.max(1), shape.data_type),
            chain: tuning.chain,
            helpers: tuning.helpers,
            peers: all.entry(rank).or_insert_with(own).clone(),
        }))
    }
}

/// Rounds a size up by at most an eighth, so that calls of similar sizes share a choice.
fn size_class(bytes: u64, element: u64) -> u64 {
    let bytes = bytes.max(element);
    bytes.next_multiple_of(element.max((1 << bytes.ilog2()) / 8))
}

fn choose(machine: &Machine, shape: &Shape) -> Result<std::result::Result<Choice, u64>> {
    let (collective, layout) = (shape.collective, machine.layout);
    let mut candidates = Vec::new();
    for &algorithm in collective.algorithms() {
        let definition = algorithm.definition();
        let offloaded = definition.method(collective, true).filter(|_| shape.may_offload);
        if let Some(method) = offloaded.or(definition.method(collective, false))
            && (definition.keeps_rank_order || !shape.is_strict)
        {
            candidates.push((algorithm, offloaded.is_some(), method));
        }
    }
    let mut blocked = None;
    candidates.retain(|&(_, _, method)| {
        let pair = unmappable_pair(method, shape, layout);
        blocked = blocked.or(pair);
        pair.is_none()
    });
    if let Some(pair) = blocked.filter(|_| candidates.is_empty()) {
        return Err(unmappable(collective.name(), pair));
    }

    // The first of these classes in which something fits the staging buffers wins.
    let class_of = |algorithm, method| match Some(algorithm) == shape.requested {
        true => 0,
        false => 1 + u32::from(peers(method, &shape.call(layout, shape.root)).len() > MOST_PEERS),
    };
    let mut needed = u64::MAX;
    for class in 0..3 {
        let mut best: Option<Choice> = None;
        for &(algorithm, offloads, method) in &candidates {
            if class_of(algorithm, method) != class {
                continue;
            }
            match tune((machine, shape, method)) {
                Err(bytes) => needed = needed.min(bytes),
                Ok(tuning)
                    if best.as_ref().is_none_or(|best| tuning.micros < best.tuning.micros) =>
                {
                    let peers = HashMap::new();
                    best = Some(Choice { algorithm, offloads, method, tuning, peers });
                }
                Ok(_) => {}
            }
        }
        if let Some(choice) = best {
            tracing::debug!("{shape:?} takes {} with {:?}", choice.algorithm, choice.tuning);
            let mut choice = choice; //EXPERIMENT
            if let Ok(v) = std::env::var("TUNE") {
                let v: Vec<u64> = v.split(',').map(|x| x.parse().unwrap()).collect();
                let t = &mut choice.tuning;
                t.helpers = Helpers { near: v[0] as u32, far: v[1] as u32 };
                t.pipelines = v[2] as u32;
                t.pieces = v[3];
                t.share = v[4];
                t.chain = v[5] as u32;
            } //EXPERIMENT
            if std::env::var("SHOW").is_ok() {
                let t = &choice.tuning;
                eprintln!(
                    "TUNING {} {},{},{},{},{},{} {:.1}",
                    choice.algorithm,
                    t.helpers.near,
                    t.helpers.far,
                    t.pipelines,
                    t.pieces,
                    t.share,
                    t.chain,
                    t.micros
                );
            } //EXPERIMENT
            return Ok(Ok(choice));
        }
    }
    Ok(Err(needed))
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
