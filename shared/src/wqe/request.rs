//! The checked encoding of a request, its name, and how a long transfer is split.

use core::fmt;

use super::entry::{Request, Verb, Wqe};
use super::fields::{Flags, Place, Sge, TOKEN_ID_BITS, TPN_BITS};
use crate::sqe::{EncodeError, fits};

impl Request {
    /// Checks the fields, and builds the WQE with its owner bit clear. See [`Wqe::at`].
    pub fn encode(&self) -> Result<Wqe, EncodeError> {
        if self.flags.contains(Flags::RELAXED | Flags::STRONG) {
            return Err(EncodeError::Reserved { field: "order", value: 3 });
        }
        fits("tpn", self.peer.tpn, TPN_BITS)?;
        fits("token_id", self.remote.token_id, TOKEN_ID_BITS)?;
        let (local, reduce) = match self.verb {
            Verb::Inline { len: 0, .. } => {
                return Err(EncodeError::Zero { field: "inline length" });
            }
            Verb::Inline { len: len @ 17.., .. } => {
                return Err(EncodeError::Reserved { field: "inline length", value: len.into() });
            }
            Verb::Inline { .. } => return Ok(self.build()),
            Verb::Read { local, reduce } => (local, reduce),
            Verb::Write { local, reduce, notify } => {
                fits("notify_token_id", notify.map_or(0, |it| it.0.token_id), TOKEN_ID_BITS)?;
                (local, reduce)
            }
        };
        let element = reduce.map_or(1, |reduce| reduce.data_type().size());
        match local.len {
            0 => Err(EncodeError::Zero { field: "len" }),
            len if (local.address | self.remote.address | u64::from(len)) & (element - 1) != 0 => {
                Err(EncodeError::Misaligned { element })
            }
            _ => Ok(self.build()),
        }
    }

    /// The piece of a transfer that starts `offset` bytes after this request's addresses, and has
    /// `len` bytes. Only the last piece has the notify.
    #[inline(always)]
    pub fn piece(mut self, offset: u64, len: u32, is_last: bool) -> Self {
        self.remote.address = self.remote.address.wrapping_add(offset);
        if let Verb::Write { local, .. } | Verb::Read { local, .. } = &mut self.verb {
            (local.address, local.len) = (local.address.wrapping_add(offset), len);
        }
        if let Verb::Write { notify, .. } = &mut self.verb {
            *notify = notify.filter(|_| is_last);
        }
        self
    }

    /// Splits a transfer of `len` bytes from this request's addresses on, and orders the pieces as
    /// HCOMM does for one call. `is_fenced` says that a fence came just before.
    pub fn pieces(self, len: u64, max_len: u32, is_fenced: bool) -> impl Iterator<Item = Self> {
        let (step, count) = (u64::from(max_len), len.div_ceil(max_len.max(1).into()));
        (0..count).map(move |index| {
            let (offset, is_last) = (index * step, index + 1 == count);
            let flags = match index {
                _ if is_last => Flags::LAST,
                _ if is_fenced => Flags::ORDERED,
                0 => Flags::RELAXED | Flags::COMPLETES_IN_ORDER | Flags::FENCE,
                _ => Flags::RELAXED,
            };
            Self { flags, ..self.piece(offset, step.min(len - offset) as u32, is_last) }
        })
    }

    /// The kind's name in `aicpu wqe`.
    pub fn kind(&self) -> &'static str {
        match self.verb {
            Verb::Write { reduce: None, notify: None, .. } => "ub_write",
            Verb::Write { reduce: Some(_), notify: None, .. } => "ub_write_reduce",
            Verb::Write { reduce: None, .. } => "ub_write_notify",
            Verb::Write { .. } => "ub_write_reduce_notify",
            Verb::Read { reduce: None, .. } => "ub_read",
            Verb::Read { .. } => "ub_read_reduce",
            Verb::Inline { .. } => "ub_write_inline",
        }
    }

    /// The kind and its fields as `name=value`. Token values are passwords, so they are left out
    /// unless `with_secrets` is set.
    pub fn display(&self, with_secrets: bool) -> impl fmt::Display {
        let request @ Self { flags, peer, remote, verb } = *self;
        let token = move |f: &mut fmt::Formatter, prefix, Place { token_id, token_value, .. }| {
            write!(f, " {prefix}token_id={token_id}")?;
            if with_secrets { write!(f, " {prefix}token_value={token_value}") } else { Ok(()) }
        };
        fmt::from_fn(move |f| {
            write!(f, "{} remote_addr={:#x}", request.kind(), remote.address)?;
            token(f, "", remote)?;
            match verb {
                Verb::Inline { data, len } => {
                    f.write_str(" data=")?;
                    data.iter().take(len.into()).try_for_each(|byte| write!(f, "{byte:02x}"))?;
                }
                Verb::Write { local, reduce, .. } | Verb::Read { local, reduce } => {
                    let Sge { address, len, token_id } = local;
                    write!(f, " local_addr={address:#x} local_token_id={token_id} len={len}")?;
                    if let Some(reduce) = reduce {
                        write!(f, " op={} dtype={}", reduce.op().name(), reduce.data_type())?;
                    }
                }
            }
            if let Verb::Write { notify: Some((place, value)), .. } = verb {
                write!(f, " notify_addr={:#x} notify_value={value:#x}", place.address)?;
                token(f, "notify_", place)?;
            }
            let [in_order, fence, cqe] =
                [Flags::COMPLETES_IN_ORDER, Flags::FENCE, Flags::COMPLETION]
                    .map(|flag| u8::from(flags.contains(flag)));
            write!(f, " order={} comp_order={in_order} fence={fence} cqe={cqe}", flags.order())?;
            write!(f, " tpn={} eid={}", peer.tpn, peer.eid())
        })
    }
}
