//! The way to one peer.

use aicpu_shared::operator::{batch_lane, send_lane};

use crate::raw::twin::ChannelEnd;
use crate::{LinkType, Remote};

/// Joins this rank to a peer, with four notifies at each end. A [`Thread`](crate::Thread)
/// transfers and signals through it.
#[derive(Clone, Copy)]
pub struct Channel<'a>(pub(crate) &'a ChannelEnd);

impl<'a> Channel<'a> {
    /// The rank at the other end.
    pub fn peer(self) -> u32 {
        self.0.peer
    }

    /// What it runs over.
    #[inline(always)]
    pub fn link(self) -> LinkType {
        self.0.link
    }

    /// The peer's staging buffer for what others write to it.
    #[inline(always)]
    pub fn inbox(self) -> Remote<'a> {
        Remote::new(self.0.inbox)
    }

    /// The peer's staging buffer for what others read from it. It may be its inbox.
    #[inline(always)]
    pub fn outbox(self) -> Remote<'a> {
        Remote::new(self.0.outbox)
    }
}

/// A kind of point-to-point message. Each kind has its own [`Channel`] to a peer, so unrelated
/// calls cannot complete each other's handshakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lane {
    /// This rank's Send. The peer's end is its `Recv`.
    Send,
    /// This rank's Recv.
    Recv,
    /// This rank's sends in a BatchSendRecv. The peer's end is its `BatchRecv`.
    BatchSend,
    /// This rank's receives in a BatchSendRecv.
    BatchRecv,
}

impl Lane {
    /// The number under which the host connected this lane.
    #[inline(always)]
    pub(crate) fn number(self, rank: u32, peer: u32) -> u32 {
        match self {
            Self::Send => send_lane(rank, peer),
            Self::Recv => send_lane(peer, rank),
            Self::BatchSend => batch_lane(rank, peer),
            Self::BatchRecv => batch_lane(peer, rank),
        }
    }
}
