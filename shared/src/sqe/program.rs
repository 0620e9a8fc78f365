//! The twelve-word programs inside MC2 entries, for a small RISC-V-like engine.

use super::ADDRESS_BITS;

/// A whole program.
pub type Words = [u32; 12];

const LOAD: u32 = 0x07;
const NOP: u32 = 0x13;
const STORE: u32 = 0x27;
const IMMEDIATE: u32 = 0x5B;
const BRANCH: u32 = 0x63;

/// The first word of a two-word instruction, which carries bits 48:32 of its operand.
const fn wide(opcode: u32, function: u32, register: u32, operand: u64) -> u32 {
    opcode | register << 7 | function << 12 | ((operand >> 32) as u32) << 15
}

const fn load_u16(register: u32, address: u64) -> [u32; 2] {
    [wide(LOAD, 5, register, address), address as u32]
}

const fn set(register: u32, value: u64) -> [u32; 3] {
    let high = IMMEDIATE | register << 7 | ((value >> ADDRESS_BITS) as u32) << 17;
    [wide(IMMEDIATE, 1, register, value), value as u32, high]
}

const fn store_u16(address_register: u32, value_register: u32) -> u32 {
    STORE | 1 << 12 | address_register << 15 | value_register << 20
}

/// Spins until the `u16` at `counter` is at least the one at `threshold`; with `reset`, then
/// zeroes the counter.
#[inline]
pub const fn wait(counter: u64, threshold: u64, reset: bool) -> Words {
    let [t0, t1] = load_u16(3, threshold);
    let [c0, c1] = load_u16(2, counter);
    let again_if_below = BRANCH | 2 << 7 | 6 << 12 | 2 << 15 | 3 << 20;
    let ([a0, a1, a2], store) =
        if reset { (set(1, counter), store_u16(1, 0)) } else { ([NOP; 3], NOP) };
    [t0, t1, c0, c1, again_if_below, a0, a1, a2, store, NOP, NOP, NOP]
}

/// Copies the `u16` at `value` to `counter`.
#[inline]
pub const fn write(counter: u64, value: u64) -> Words {
    let [v0, v1] = load_u16(1, value);
    let [a0, a1, a2] = set(2, counter);
    [v0, v1, a0, a1, a2, store_u16(2, 1), NOP, NOP, NOP, NOP, NOP, NOP]
}

/// How a branch compares its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comparison(u32);

impl Comparison {
    /// Whether the branch is taken.
    pub fn holds(self, left: u64, right: u64) -> bool {
        let base = match self.0 >> 1 {
            0 => left == right,
            2 => (left as i64) < right as i64,
            _ => left < right,
        };
        base != (self.0 & 1 == 1)
    }
}

/// One instruction. Registers are numbered 0 to 7, and register 0 reads as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum Instruction {
    /// `register` = `bytes` bytes at `address`, sign-extended if `signed`.
    Load { register: usize, address: u64, bytes: usize, signed: bool },
    /// Bits 48:0 of `register` = `value`.
    SetLow { register: usize, value: u64 },
    /// Bits 63:49 of `register` = `value`.
    SetHigh { register: usize, value: u64 },
    /// Goes to word `target` if `comparison` holds between registers `left` and `right`.
    Branch { comparison: Comparison, left: usize, right: usize, target: usize },
    /// `bytes` bytes at register `base` + `offset` = register `value`.
    Store { base: usize, offset: i64, value: usize, bytes: usize },
    /// Nothing.
    Nop,
}

impl Instruction {
    /// The instruction at word `at` and the word after it, or `None` if there is no valid one.
    pub fn decode(words: &Words, at: usize) -> Option<(Self, usize)> {
        let word = *words.get(at)?;
        let register_at = |bit: u32| (word >> bit & 7) as usize;
        let (function, register) = (word >> 12 & 7, register_at(7));
        let bytes = 1 << (function & 3);
        let operand = || Some(u64::from(word >> 15) << 32 | u64::from(*words.get(at + 1)?));
        let (instruction, length) = match (word & 0x7F, function) {
            (LOAD, 0..=6) => {
                (Self::Load { register, address: operand()?, bytes, signed: function < 4 }, 2)
            }
            (IMMEDIATE, 1) => (Self::SetLow { register, value: operand()? }, 2),
            (IMMEDIATE, 0) => (Self::SetHigh { register, value: (word >> 17).into() }, 1),
            (BRANCH, 0 | 1 | 4..=7) => {
                let (left, right, target) =
                    (register_at(15), register_at(20), (word >> 7 & 0xF) as usize);
                (Self::Branch { comparison: Comparison(function), left, right, target }, 1)
            }
            (STORE, 0..=3) => {
                let offset = i64::from(word as i32 >> 25) << 5 | i64::from(word >> 7 & 0x1F);
                (Self::Store { base: register_at(15), offset, value: register_at(20), bytes }, 1)
            }
            (NOP, 0) => (Self::Nop, 1),
            _ => return None,
        };
        Some((instruction, at + length))
    }
}
