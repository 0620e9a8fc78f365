//! The traits between communicator code and a transport.

use std::collections::BTreeMap;
use std::sync::Arc;

use aicpu_shared::control::ChannelDescriptor;

use super::handles::{ConnectInfo, ConnectRequest, ExportedMemory};
use crate::device::{HostTask, Notify, Region};
use crate::{Error, LinkType, Result, Timeout};

/// The lane of the channel that host streams use. The lanes below it are the kernel's.
pub const HOST_LANE: u32 = aicpu_shared::control::LANES;

/// A peer and a lane. Two ranks have a separate channel on each lane.
pub type ChannelKey = (u32, u32);

/// A rank's staging buffers. Peers write to the inbox and read from the outbox, which are the same
/// memory unless the rank has links of both kinds.
pub struct Staging {
    pub inbox: Region,
    pub outbox: Region,
}

/// One way for one rank to reach some of its peers. It owns that rank's end of each channel, and
/// lives until every rank has gone, because their queues may still touch those resources.
pub trait Transport: Send + Sync {
    /// The link that carries the data to `peer`.
    fn link(&self, peer: u32) -> LinkType;

    /// Creates this rank's end of a channel unless it exists, and describes it and the requested
    /// notifies for the peer. It runs on any OS thread when the peer connects, whether or
    /// not this rank has asked for the channel.
    fn accept(
        &self,
        key: ChannelKey,
        request: ConnectRequest,
        staging: &Staging,
    ) -> Result<ConnectInfo>;

    /// Connects all the new channels that one operation needs, and returns them in order. They come
    /// in one call so that a transport whose set-up waits for its peers can start them together.
    /// One that host streams cannot drive refuses [`HOST_LANE`].
    fn connect(&self, keys: &[ChannelKey], peers: &dyn Bootstrap) -> Result<Vec<Arc<dyn Channel>>>;

    /// Notes that the channels about to be connected will need `count` notifies, for a transport
    /// that cannot add them later.
    fn expect_notifies(&self, _count: u32) {}

    /// Gives a connected channel at least `count` notifies at each end, and returns whether that
    /// has added any.
    fn add_notifies(&self, key: ChannelKey, count: usize, peers: &dyn Bootstrap) -> Result<bool>;

    /// Lets the peer of a channel access `region`, and adds to `exported` what it needs for that.
    fn export(&self, region: &Region, key: ChannelKey, exported: &mut ExportedMemory) -> Result;

    /// As [`export`](Self::export), for one peer.
    fn exported(&self, region: &Region, key: ChannelKey) -> Result<ExportedMemory> {
        let mut exported = ExportedMemory::new(region);
        self.export(region, key, &mut exported).map(|()| exported)
    }

    /// Makes memory that the peer of a channel has exported usable by this rank's tasks there.
    fn import(&self, key: ChannelKey, exported: &ExportedMemory) -> Result<Region>;

    /// The channel ends that exist, each with the local notifies that the host knows of. A
    /// diagnosis finds the peer of a wait through them.
    fn ends(&self) -> BTreeMap<ChannelKey, Vec<Arc<Notify>>>;

    /// Forgets every record that this rank's channel ends have received, once no rank can make
    /// another. It returns the notifies that it has given up instead of resetting them. The caller
    /// keeps those until every rank has called [`reconnect`](Self::reconnect).
    fn clear_ends(&self) -> Result<Vec<Arc<Notify>>>;

    /// Makes the connected channels usable again, once every rank has cleared its ends.
    fn reconnect(&self, peers: &dyn Bootstrap) -> Result;

    /// Whether a small write to `target`, which `peer` has exported, is lost on the link.
    fn link_is_down(&self, peer: u32, target: &ExportedMemory) -> bool;
}

/// A connected channel, as one of its two ranks sees it.
pub trait Channel: Send + Sync {
    /// What the kernel needs in order to use this channel.
    fn descriptor(&self) -> Result<ChannelDescriptor>;
    /// The peer's staging buffers, at addresses that this rank's tasks can use.
    fn peer_staging(&self) -> &Staging;
    /// The number of notifies at each end.
    fn notifies(&self) -> usize;
    /// The task with which a host stream records the peer's notify `index`.
    fn record(&self, index: usize) -> HostTask;
    /// The task with which a host stream waits for this end's notify `index`.
    fn wait(&self, index: usize, timeout: Timeout) -> HostTask;
}

/// The out-of-band path to a transport's peers, in this process or in another.
pub trait Bootstrap {
    /// Runs [`Transport::accept`] on `rank`.
    fn accept(&self, rank: u32, key: ChannelKey, request: ConnectRequest) -> Result<ConnectInfo>;
    /// Replaces an error in reaching `peer` with the communicator's failure, if there is one. The
    /// real cause may be that the peer's process has just ended.
    fn root_cause(&self, peer: u32, error: Error) -> Error;
}
