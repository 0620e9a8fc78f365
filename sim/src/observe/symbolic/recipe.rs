//! The steps that would have made a range's bytes. Following them gives a host what it would have
//! read after a real run, rounding included, and computes only what it reads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use zerocopy::IntoBytes;

use super::segments::Segments;
use crate::hw::{Memory, Reduction, Snapshot, Transfer, reduce_bytes};

/// A long read is computed in parts of this size, so that its operands stay in the cache.
const PART_BYTES: usize = 128 << 10;

enum Recipe {
    /// Real bytes. An offset into them is their address.
    Bytes(Arc<Snapshot>),
    /// A reduction of two operands, each with the offset of its first byte. `depth` is above that of
    /// both. The operands are missing only while this is being dropped.
    Reduced { reduction: Reduction, operands: Vec<(Arc<Recipe>, u64)>, depth: u64 },
    /// A reduction of parts of elements.
    Unknown,
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Recipe {
    fn depth(&self) -> u64 {
        if let Self::Reduced { depth, .. } = self { *depth } else { 0 }
    }

    fn take_operands(&mut self) -> Vec<(Arc<Self>, u64)> {
        if let Self::Reduced { operands, .. } = self {
            std::mem::take(operands)
        } else {
            Vec::new()
        }
    }
}

/// Repeated reductions in place make a chain that is too long to drop by recursion.
impl Drop for Recipe {
    fn drop(&mut self) {
        let mut left = self.take_operands();
        while let Some((operand, _)) = left.pop() {
            left.extend(Arc::into_inner(operand).iter_mut().flat_map(Self::take_operands));
        }
    }
}

/// The recipe of each symbolic range.
#[derive(Default)]
pub struct Recipes(Segments<Arc<Recipe>>);

impl Recipes {
    /// Takes snapshots of the parts of a range that have real bytes.
    pub fn keep_bytes(&mut self, memory: &Memory, address: u64, len: u64) {
        for (range, _) in self.0.pieces(address, len).into_iter().filter(|it| it.1.is_none()) {
            let snapshot = memory.snapshot(range.start, range.end - range.start);
            self.0.set(range, (Recipe::Bytes(snapshot).into(), 0));
        }
    }

    pub fn clear(&mut self, address: u64, len: u64) {
        self.0.clear(address, len);
    }

    /// Follows a transfer of which at least one side is symbolic.
    pub fn transfer(&mut self, memory: &Memory, transfer: Transfer) {
        let Transfer { destination, source, len, reduce } = transfer;
        let Some(reduction) = reduce else { return self.0.copy(destination, source, len) };
        self.0.combine((destination, source, len), |range, operands| {
            let len = range.end - range.start;
            if (range.start | len) % reduction.0.size() != 0 {
                return (Recipe::Unknown.into(), 0);
            }
            let addresses = [range.start, range.start - destination + source];
            let operands = operands.into_iter().zip(addresses).map(|(operand, at)| match operand {
                Some((recipe, offset)) => (recipe.clone(), offset),
                None => (Recipe::Bytes(memory.snapshot(at, len)).into(), at),
            });
            let operands = Vec::from_iter(operands);
            let depth = 1 + operands[0].0.depth().max(operands[1].0.depth());
            (Recipe::Reduced { reduction, operands, depth }.into(), 0)
        });
    }

    /// Computes the symbolic parts of `bytes`, which are those at `address`.
    pub fn compute(&self, memory: &Memory, address: u64, bytes: &mut [u8]) -> Option<()> {
        for (range, placed) in self.0.pieces(address, bytes.len() as u64) {
            let Some((recipe, shift)) = placed else { continue };
            let piece =
                &mut bytes[(range.start - address) as usize..(range.end - address) as usize];
            let offsets = (range.start.wrapping_add(shift)..).step_by(PART_BYTES);
            for (offset, part) in offsets.zip(piece.chunks_mut(PART_BYTES)) {
                compute(memory, Part { recipe: &recipe, offset, len: part.len() as u64 }, part)?;
            }
        }
        Some(())
    }
}

/// Some of the bytes that a recipe makes.
#[derive(Clone, Copy)]
struct Part<'a> {
    recipe: &'a Recipe,
    offset: u64,
    len: u64,
}

/// Identifies a part. Its operands have lower keys.
type Key = (u64, usize, u64, u64);

impl<'a> Part<'a> {
    /// Widens a reduction's part to whole elements.
    fn widened(self) -> Self {
        let Recipe::Reduced { reduction, .. } = self.recipe else { return self };
        let offset = reduction.0.round_down(self.offset);
        let end = (self.offset + self.len).next_multiple_of(reduction.0.size());
        Self { offset, len: end - offset, ..self }
    }

    fn key(self) -> Key {
        let Self { recipe, offset, len } = self.widened();
        (recipe.depth(), std::ptr::from_ref(recipe).addr(), offset, len)
    }

    /// Where this part is in the bytes of the widened one.
    fn place(self) -> Range<usize> {
        let start = (self.offset - self.widened().offset) as usize;
        start..start + self.len as usize
    }

    fn operands(self) -> impl Iterator<Item = Self> {
        let operands = match self.recipe {
            Recipe::Reduced { operands, .. } => &operands[..],
            _ => &[],
        };
        operands.iter().map(move |(recipe, first)| Self {
            recipe,
            offset: first + self.offset,
            ..self
        })
    }
}

/// Computes each reduction that `wanted` needs once, from the inputs upwards.
fn compute(memory: &Memory, wanted: Part, bytes: &mut [u8]) -> Option<()> {
    let (mut left, mut steps) = (BTreeMap::new(), Vec::new());
    let need = |left: &mut BTreeMap<_, _>, part| {
        if let Part { recipe: Recipe::Reduced { .. }, .. } = part {
            left.entry(part.key()).or_insert((part.widened(), 0_u64)).1 += 1;
        }
    };
    need(&mut left, wanted);
    while let Some((_, (part, uses))) = left.pop_last() {
        part.operands().for_each(|operand| need(&mut left, operand));
        steps.push((part, uses));
    }
    let mut results = Results { memory, done: FxHashMap::default(), spare: Vec::new() };
    for (part, uses) in steps.into_iter().rev() {
        let Recipe::Reduced { reduction, .. } = *part.recipe else { continue };
        let (mut operands, len) = (part.operands(), part.len as usize);
        let (mut to, from) = (results.take(operands.next()?)?, results.take(operands.next()?)?);
        reduce_bytes(&mut to.as_mut_bytes()[..len], &from.as_bytes()[..len], reduction);
        results.spare.push(from);
        results.done.insert(part.key(), (to, uses));
    }
    bytes.copy_from_slice(&results.take(wanted)?.as_bytes()[..bytes.len()]);
    Some(())
}

/// Buffers are words, so that they are aligned for every type.
struct Results<'a> {
    memory: &'a Memory,
    /// The reductions that have been computed, each with the number of its remaining uses.
    done: FxHashMap<Key, (Vec<u64>, u64)>,
    spare: Vec<Vec<u64>>,
}

impl Results<'_> {
    /// Returns a buffer that starts with the bytes of `part`.
    fn take(&mut self, part: Part) -> Option<Vec<u64>> {
        let (mut buffer, len) = (self.spare.pop().unwrap_or_default(), part.len as usize);
        if let Recipe::Bytes(snapshot) = part.recipe {
            buffer.resize(len.div_ceil(8), 0);
            self.memory.read_snapshot(snapshot, part.offset, &mut buffer.as_mut_bytes()[..len]);
            return Some(buffer);
        }
        let (result, uses) = self.done.get_mut(&part.key())?;
        *uses -= 1;
        if *uses > 0 {
            buffer.clone_from(result);
        } else {
            self.spare.push(std::mem::replace(&mut buffer, std::mem::take(result)));
        }
        if part.place().start > 0 {
            buffer.as_mut_bytes().copy_within(part.place(), 0);
        }
        Some(buffer)
    }
}
