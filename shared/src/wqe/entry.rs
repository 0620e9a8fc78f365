//! The bit layout of a WQE.

use super::fields::{Flags, Peer, Place, Reduce, Sge};

pub(super) const WRITE: u64 = 3;
pub(super) const WRITE_WITH_NOTIFY: u64 = 5;
pub(super) const READ: u64 = 6;
pub(super) const OPCODE_SHIFT: u32 = 40;
pub(super) const INLINE_LEN_SHIFT: u32 = 54;
pub(super) const REDUCE_SHIFT: u32 = 40;

pub(super) const IS_INLINE: u64 = 1 << 22;
pub(super) const REDUCES: u64 = 1 << 23;
pub(super) const OWNER: u64 = 1 << 31;
const CHECKS_TOKEN: u64 = 1 << 28;
/// Every WQE is solicited, has its token checked, and goes to a jetty.
const ALWAYS: u64 = 1 << 20 | CHECKS_TOKEN | 1 << 29;
/// An inline write counts one SGE too.
const ONE_SGE: u64 = 1 << 24;

/// The meaning of a WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// How it is ordered.
    pub flags: Flags,
    /// Where it goes.
    pub peer: Peer,
    /// The peer's bytes that it writes or reads.
    pub remote: Place,
    /// What it does with them.
    pub verb: Verb,
}

/// What a [`Request`] does with the peer's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum Verb {
    /// Copies or `reduce`s `local` into them. With `notify`, it then stores that value at that place.
    Write { local: Sge, reduce: Option<Reduce>, notify: Option<(Place, u64)> },
    /// Copies or `reduce`s them into `local`.
    Read { local: Sge, reduce: Option<Reduce> },
    /// Stores the first `len` bytes of `data`, of which the rest are 0.
    Inline { data: [u8; 16], len: u8 },
}

impl Verb {
    /// Records a notify, by storing the `u32` 1 in its register.
    pub const RECORD: Self = Self::Inline { data: 1_u128.to_le_bytes(), len: 4 };
}

wire_structs! {
    /// One block of a jetty's ring, as eight little-endian words.
    pub struct Block(pub [u64; 8]);

    /// A WQE's blocks. If it has only one, the second is zeros.
    pub struct Wqe(pub [Block; 2]);
}
pin_sizes!(Block = 64, Wqe = 128);

impl Request {
    /// Builds the WQE with its owner bit clear, and checks nothing.
    #[inline(always)]
    pub fn build(&self) -> Wqe {
        let Self { flags, peer: Peer { tpn, eid }, remote, verb } = *self;
        let sge =
            |local: Sge| [u64::from(local.len) | u64::from(local.token_id) << 32, local.address];
        let (kind, reduce, body, second) = match verb {
            Verb::Write { local, reduce, notify: None } => {
                (WRITE << OPCODE_SHIFT, reduce, sge(local), [0; 4])
            }
            Verb::Write { local, reduce, notify: Some((place, value)) } => {
                let token = u64::from(place.token_id) | u64::from(place.token_value) << 32;
                let [len, address] = sge(local);
                let kind = WRITE_WITH_NOTIFY << OPCODE_SHIFT;
                (kind, reduce, [token, place.address], [value, 0, len, address])
            }
            Verb::Read { local, reduce } => (READ << OPCODE_SHIFT, reduce, sge(local), [0; 4]),
            Verb::Inline { data, len } => {
                let kind = WRITE << OPCODE_SHIFT | IS_INLINE | u64::from(len) << INLINE_LEN_SHIFT;
                (kind, None, zerocopy::transmute!(data), [0; 4])
            }
        };
        let (reduces, how) = reduce.map_or((0, 0), |Reduce(byte)| (REDUCES, u64::from(byte)));
        let first = [
            ALWAYS | u64::from(flags.bits()) | kind | reduces,
            u64::from(tpn) | ONE_SGE | u64::from(remote.token_id) << 32,
            eid[0],
            eid[1],
            u64::from(remote.token_value) | how << REDUCE_SHIFT,
            remote.address,
            body[0],
            body[1],
        ];
        let [a, b, c, d] = second;
        Wqe([Block(first), Block([a, b, c, d, 0, 0, 0, 0])])
    }
}

impl Block {
    /// A block that has never been written.
    pub const EMPTY: Self = Self([0; 8]);

    /// Whether it can be the start of a WQE.
    pub const fn is_first(&self) -> bool {
        self.0[0] & CHECKS_TOKEN != 0
    }

    /// The flags of the WQE that it starts.
    pub const fn flags(&self) -> Flags {
        Flags::from_bits_truncate(self.0[0] as u32)
    }

    /// The port that its WQE goes to, and the path.
    pub const fn peer(&self) -> Peer {
        let [_, path, low, high, ..] = self.0;
        Peer { tpn: path as u32 & (ONE_SGE as u32 - 1), eid: [low, high] }
    }

    /// The peer's bytes that its WQE writes or reads.
    pub const fn remote(&self) -> Place {
        let [_, path, _, _, token, address, ..] = self.0;
        Place { address, token_id: (path >> 32) as u32, token_value: token as u32 }
    }

    /// Takes a plain write of no bytes, and makes it a write or a read of `len`, at `offset` from its
    /// remote address and at the address `local`. The length must fit 32 bits.
    #[inline(always)]
    pub const fn filled(mut self, writes: bool, [offset, local]: [u64; 2], len: u64) -> Self {
        if !writes {
            self.0[0] ^= (WRITE ^ READ) << OPCODE_SHIFT;
        }
        (self.0[5], self.0[6], self.0[7]) =
            (self.0[5].wrapping_add(offset), self.0[6] | len, local);
        self
    }

    /// The token id of the local side, if it is a plain write or read.
    pub const fn local_token_id(&self) -> u32 {
        (self.0[6] >> 32) as u32
    }

    /// The number of blocks of the WQE that it starts.
    pub const fn wqe_blocks(&self) -> u16 {
        if self.0[0] >> OPCODE_SHIFT & 0xFF == WRITE_WITH_NOTIFY { 2 } else { 1 }
    }
}

impl Wqe {
    /// Its one or two blocks.
    pub fn blocks(&self) -> &[Block] {
        &self.0[..self.0[0].wqe_blocks() as usize]
    }

    /// The same WQE for the producer index `pi` of a ring of `depth` blocks. As HCOMM does, this
    /// sets the owner bit only when the 16-bit index is that of the ring's last slot.
    pub const fn at(mut self, pi: u16, depth: u32) -> Self {
        let owner = if pi as u32 + 1 == depth { OWNER } else { 0 };
        self.0[0].0[0] = self.0[0].0[0] & !OWNER | owner;
        self
    }

    /// The address of its local side, and the length. An inline write has none.
    pub fn local_mut(&mut self) -> Option<(&mut u64, u64)> {
        let [Block([header, .., len, address]), Block([_, _, later_len, later_address, ..])] =
            &mut self.0;
        match *header >> OPCODE_SHIFT & 0xFF {
            _ if *header & IS_INLINE != 0 => None,
            WRITE_WITH_NOTIFY => Some((later_address, *later_len & 0xFFFF_FFFF)),
            _ => Some((address, *len & 0xFFFF_FFFF)),
        }
    }

    /// The address at which it stores a value of its own, as a record of a notify does.
    pub const fn signalled_address(&self) -> Option<u64> {
        let first = &self.0[0];
        match first.wqe_blocks() {
            2 => Some(first.0[7]),
            _ if first.0[0] & IS_INLINE != 0 => Some(first.0[5]),
            _ => None,
        }
    }
}
