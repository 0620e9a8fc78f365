//! Where the ranks are: layer 0 is inside a server, and layer 1 between servers.

use aicpu_shared::control::Place;

use crate::{Fault, Launch, LinkType, Local, Result};

impl Launch<'_> {
    /// 2 if the ranks are on several servers, else 1.
    pub fn layers(&self) -> u32 {
        self.context.layers
    }

    /// The server of `rank`, counted from 0 in the order of their first ranks.
    pub fn server(&self, rank: u32) -> Result<u32> {
        Ok(self.place(rank)?.server.into())
    }

    /// What joins this rank to `peer`, whether or not they have a channel.
    pub fn link(&self, peer: u32) -> Result<LinkType> {
        let link = self.place(peer)?.link;
        LinkType::from_code(link as u8).ok_or(Fault::BadArgument { index: 0, value: link.into() })
    }

    /// The ranks that this one reaches within `layer`, itself included, in order.
    pub fn group(&self, layer: u32) -> impl Iterator<Item = u32> {
        let own = self.server(self.rank());
        (0..self.ranks()).filter(move |&rank| layer > 0 || self.server(rank) == own)
    }

    fn place(&self, rank: u32) -> Result<Place> {
        Local::new(self.context.places).load(4 + 4 * u64::from(rank))
    }
}
