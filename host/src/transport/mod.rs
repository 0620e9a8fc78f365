//! How a rank's channels and memory reach its peers. Communicator code uses an [`Endpoint`] and
//! [`Channel`]s, and does not know which transport is behind them.
//!
//! Lowest first: `handles` (what ranks exchange to connect), `interface` (the traits), `import`
//! (mappings of other processes' memory), `mapped` (the transport over mapped memory), `hosted`
//! (the one over HCCL's channels), and `endpoint` (which chooses a transport for each peer).
//!
//! To add a transport, implement `Transport` and [`Channel`] in a file beside `mapped`, add what
//! its peers exchange to `handles`, and route peers to it in [`Endpoint::new`].

mod endpoint;
mod handles;
mod hosted;
mod import;
mod interface;
mod mapped;

pub use endpoint::{Endpoint, check_peers};
pub use handles::{ConnectInfo, ExportedMemory, PeerInfo, unmappable};
pub use interface::{Bootstrap, Channel, ChannelKey, HOST_LANE, on_lane};
