//! How a rank's channels and memory reach its peers. Communicator code uses an [`Endpoint`] and
//! [`Channel`]s, and does not know which transport is behind them.
//!
//! Lowest first: `handles` (what ranks exchange to connect), `interface` (the traits), `descriptor`
//! (a channel as the kernel gets it), `import` (mappings of other processes' memory), `mapped` (the
//! transport over mapped memory), `ub` (the one over an A5's UB), `hosted` (the one over HCCL's
//! channels), and `endpoint` (which chooses a transport for each channel).
//!
//! To add a transport, implement `Transport` and [`Channel`] in a file beside `mapped`, add what
//! its peers exchange to `handles`, and route channels to it in [`Endpoint::transport`].

mod descriptor;
mod endpoint;
mod handles;
mod hosted;
mod import;
mod interface;
mod mapped;
mod ub;

pub use endpoint::{Endpoint, check_peers};
pub use handles::{ConnectInfo, ConnectRequest, ExportedMemory, PeerInfo, ub_ports, unmappable};
pub use interface::{Bootstrap, Channel, ChannelKey, HOST_LANE};
