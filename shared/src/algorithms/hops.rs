//! The parts that schedules share. In each **hop**, the data moves once within a group.
//!
//! A reduction writes and a gather reads, because then neither stages the caller's buffer.

use super::group::Group;
use super::piece::Piece;
use super::span::{Span, Transfer};
use super::steps::Access::{Read, Write, WriteReduce};
use super::steps::Result;

/// How a vector is divided among the members of a group. The last shares may be short or empty.
#[derive(Clone, Copy)]
pub struct Shares {
    /// The length of a whole share.
    pub bytes: u64,
    group: Group,
    /// The member that has the first share.
    first: u32,
}

impl Shares {
    /// Divides up to `len` bytes. With a `root`, the member in its position gets none, unless it is
    /// the only one: the root's links are busy with the whole vector already.
    #[inline(always)]
    pub fn new(piece: &Piece, group: Group, len: u64, root: Option<u32>) -> Self {
        let first = root.map_or(0, |root| group.index_of(root) + 1);
        let (owners, data_type) = (group.size - u32::from(root.is_some()), piece.call.data_type);
        let bytes = len.div_ceil(owners.max(1).into()).wrapping_add(data_type.size() - 1);
        Self { bytes: data_type.round_down(bytes), group, first }
    }

    /// Gives each member `bytes`.
    pub fn blocks(group: Group, bytes: u64) -> Self {
        Self { bytes, group, first: 0 }
    }

    /// The share of `member` in `vector`.
    #[inline(always)]
    pub fn of(self, vector: Span, member: u32) -> Span {
        let wrapped = if member < self.first { member + self.group.size } else { member };
        vector.block(self.bytes, wrapped - self.first)
    }
}

/// Gives each member the reduction of every member's `share` for it, and returns where this
/// rank's is. No share has more than `longest` bytes. See [`Call::chain`](super::Call::chain).
#[inline(never)]
pub fn reduce_scatter(
    piece: &mut Piece,
    (group, chain): (Group, u32),
    longest: u64,
    share: &dyn Fn(u32) -> Span,
) -> Result<Span> {
    let own = share(group.own);
    if group.size == 1 {
        return Ok(own);
    }
    let chain = chain.min(group.size).max(1);
    let slots = piece.staging(group.size.div_ceil(chain), longest);
    // Chained operands are numbered so that two members send to each other in the same stage.
    let slot_and_turn = |from: u32, to: u32| match chain {
        ..=1 => (from, 0),
        _ => {
            let number = (from + to).checked_rem(group.size).unwrap_or(0);
            (number / chain, number % chain)
        }
    };
    for turn in 0..chain {
        let destination = |from, to, share| {
            let (slot, its_turn) = slot_and_turn(from, to);
            (its_turn == turn).then(|| slots.slot(share, slot))
        };
        piece.next_stage()?;
        piece.exchange(
            (if turn == 0 { Write } else { WriteReduce }, group),
            longest,
            &|from, to| {
                let share = share(to);
                Transfer::new(destination(from, to, share)?, share)
            },
        )?;
        match destination(group.own, group.own, own) {
            Some(slot) if turn == 0 => piece.copy(slot, own)?,
            Some(slot) => piece.reduce(slot, own)?,
            None => {}
        }
    }
    let sum = slots.slot(own, 0);
    fold(piece, sum.joined(), slots.rows).map(|()| sum)
}

/// Reduces `count` operands into the `first` of them. They lie side by side, in rank order.
fn fold(piece: &mut Piece, first: Span, count: u32) -> Result {
    piece.next_stage()?;
    let mut left = count;
    while left > 1 {
        // Folding the upper half onto the lower takes the fewest tasks.
        let (start, folded) = match piece.call.is_strict {
            true => (count - left + 1, 1),
            false => (left.div_ceil(2), left / 2),
        };
        let operands = |start| first.row(start).repeated(folded, first.len).joined();
        piece.reduce(operands(0), operands(start))?;
        left -= folded;
    }
    Ok(())
}

/// Collects each member's `own` share in `vector`, which is staging memory. Only the members for
/// which `wants` holds get them.
#[inline(never)]
pub fn gather_in_staging(
    piece: &mut Piece,
    (vector, shares): (Span, Shares),
    longest: u64,
    own: Span,
    wants: &dyn Fn(u32) -> bool,
) -> Result {
    let group = shares.group;
    piece.next_stage()?;
    piece.exchange((Write, group), longest, &|from, to| {
        let share = shares.of(vector, from);
        Transfer::new(share, own.slot(share, 0)).filter(|_| wants(to))
    })?;
    if wants(group.own) { piece.copy(shares.of(vector, group.own), own) } else { Ok(()) }
}

/// Fills each member's part of the `output` from that member's memory at `staged`. Only the members
/// for which `wants` holds get them. No part has more than `longest` bytes.
#[inline(always)]
pub fn gather_to_output(
    piece: &mut Piece,
    (group, staged): (Group, Span),
    longest: u64,
    output: impl Fn(u32) -> Span,
    wants: impl Fn(u32) -> bool,
) -> Result {
    piece.next_stage()?;
    piece.exchange((Read, group), longest, &|from, to| {
        let output = output(from);
        Transfer::new(output, staged.slot(output, 0)).filter(|_| wants(to))
    })?;
    let own = output(group.own);
    if wants(group.own) { piece.copy(own, staged.slot(own, 0)) } else { Ok(()) }
}
