//! The way to one peer.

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
