//! Decodes a WQE's bytes into a [`Request`].

use zerocopy::IntoBytes;

use super::entry::{
    Block, INLINE_LEN_SHIFT, IS_INLINE, OPCODE_SHIFT, OWNER, READ, REDUCE_SHIFT, REDUCES, Request,
    Verb, WRITE, WRITE_WITH_NOTIFY, Wqe,
};
use super::fields::{Place, Reduce, Sge};
use crate::sqe::EncodeError;

/// The result of decoding a WQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decoded {
    /// What the WQE asks for.
    pub request: Request,
    /// Its owner bit, which hardware seems to ignore.
    pub owner: bool,
    /// The offset of the first other byte that differs from the encoding of `request`.
    pub unusual_byte: Option<usize>,
}

/// Why a WQE cannot be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DecodeError {
    #[error("WQE opcode {0} is not one that AICPU code writes")]
    UnknownOpcode(u8),
    #[error("{0:#04x} is not a known reduction")]
    UnknownReduction(u8),
    #[error(transparent)]
    Invalid(#[from] EncodeError),
}

impl Wqe {
    /// Decodes the WQE.
    pub fn decode(&self) -> Result<Decoded, DecodeError> {
        let (flags, verb) = (self.0[0].flags(), self.verb()?);
        let request = Request { flags, peer: self.0[0].peer(), remote: self.0[0].remote(), verb };
        let (mut usual, owner) = (request.encode()?, self.0[0].0[0] & OWNER);
        usual.0[0].0[0] |= owner;
        let (own, usual) = (self.blocks().as_bytes(), usual.blocks().as_bytes());
        let first_difference = || own.iter().zip(usual).position(|(a, b)| a != b);
        let unusual_byte = (own != usual).then(first_difference).flatten();
        Ok(Decoded { request, owner: owner != 0, unusual_byte })
    }

    fn verb(&self) -> Result<Verb, DecodeError> {
        let [Block([header, _, _, _, token, _, w6, w7]), Block([value, _, w10, w11, ..])] = self.0;
        let byte = (token >> REDUCE_SHIFT) as u8;
        let known = || Reduce::from_byte(byte).ok_or(DecodeError::UnknownReduction(byte));
        let reduce = (header & REDUCES != 0).then(known).transpose()?;
        let sge =
            |word: u64, address| Sge { address, len: word as u32, token_id: (word >> 32) as u32 };
        Ok(match header >> OPCODE_SHIFT & 0xFF {
            WRITE if header & IS_INLINE != 0 => {
                let len = (header >> INLINE_LEN_SHIFT).min(u8::MAX.into()) as u8;
                let mut data: [u8; 16] = zerocopy::transmute!([w6, w7]);
                data.iter_mut().skip(len.into()).for_each(|byte| *byte = 0);
                Verb::Inline { data, len }
            }
            WRITE => Verb::Write { local: sge(w6, w7), reduce, notify: None },
            WRITE_WITH_NOTIFY => {
                let place =
                    Place { address: w7, token_id: w6 as u32, token_value: (w6 >> 32) as u32 };
                Verb::Write { local: sge(w10, w11), reduce, notify: Some((place, value)) }
            }
            READ => Verb::Read { local: sge(w6, w7), reduce },
            other => return Err(DecodeError::UnknownOpcode(other as u8)),
        })
    }
}
