//! The operations on a channel, as values.

use crate::queue::dma::Dma;
use crate::raw::slice::check_same_len;
use crate::{Fault, Local, NotifyIndex, Reduction, Remote, Result};

/// One step of [`Thread::transfer`](crate::Thread::transfer).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's line uses its fields")]
pub enum Primitive<'a> {
    /// Copies or `reduce`s local `source` into the peer's `destination`, then sets its `notify`.
    Write {
        destination: Remote<'a>,
        source: Local<'a>,
        reduce: Option<Reduction>,
        notify: Option<NotifyIndex>,
    },
    /// Copies or `reduce`s the peer's `source` into local `destination`.
    Read { destination: Local<'a>, source: Remote<'a>, reduce: Option<Reduction> },
    /// Sets a notify of the peer.
    Record(NotifyIndex),
}

impl Primitive<'_> {
    #[inline(always)]
    pub(crate) fn is_write(&self) -> bool {
        matches!(self, Self::Write { .. })
    }

    /// Refuses a step whose remote memory does not belong to `peer`.
    #[inline(always)]
    pub(crate) fn check_peer(&self, peer: u32) -> Result {
        match *self {
            Self::Write { destination: remote, .. } | Self::Read { source: remote, .. }
                if remote.owner() != peer =>
            {
                Err(Fault::WrongChannel { owner: remote.owner().into(), peer: peer.into() })
            }
            _ => Ok(()),
        }
    }
}

/// A [`Primitive`] whose operands have been checked.
pub struct Step {
    /// The data that it moves, if any, and whether that goes to the peer.
    pub dma: Option<Dma>,
    pub is_write: bool,
    /// The peer's notify that it then sets.
    pub notify: Option<NotifyIndex>,
}

impl Step {
    pub fn of(primitive: &Primitive) -> Result<Self> {
        let (dma, notify) = match *primitive {
            Primitive::Write { destination: to, source: from, reduce, notify } => {
                (Some(check_same_len(to, from).and(Dma::new(to, from, reduce))?), notify)
            }
            Primitive::Read { destination: to, source: from, reduce } => {
                (Some(check_same_len(to, from).and(Dma::new(to, from, reduce))?), None)
            }
            Primitive::Record(index) => (None, Some(index)),
        };
        Ok(Self { dma, is_write: primitive.is_write(), notify })
    }
}
