//! The address of a rendezvous, and the secret that admits a rank to it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use super::lobby;
use crate::options::variable;
use crate::runtime::wire::{self, Address};
use crate::{Error, Result};

const PREFIX: &str = "aicpu-root-1";

/// The address and secret of a rendezvous, like NCCL's unique id. One process creates it, and
/// passes it as text to every rank of one communicator. Whoever has it can join, so keep it within
/// the job.
#[derive(Clone)]
pub struct RootInfo {
    pub(super) address: Address,
    pub(super) token: String,
}

impl RootInfo {
    /// The greatest length of its text, in bytes.
    pub const MAX_BYTES: usize = 256;

    /// Starts a rendezvous in this process, which must outlive the communicator. Only this user on
    /// this machine can reach it, unless `HCCL_IF_IP` names an address to listen on.
    pub fn new() -> Result<Self> {
        let ip = |text: &str| text.parse::<IpAddr>().ok().filter(|ip| !ip.is_unspecified());
        Self::on(variable("HCCL_IF_IP", "an IP address of this machine", ip)?)
    }

    /// Starts a rendezvous on a network interface, or for this machine only.
    pub(super) fn on(interface: Option<IpAddr>) -> Result<Self> {
        let token = wire::secret();
        Ok(Self { address: lobby::start_on(interface, &token)?, token })
    }
}

impl fmt::Display for RootInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX},{},{}", self.address, self.token)
    }
}

/// Leaves out the secret.
impl fmt::Debug for RootInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rendezvous at {}", self.address)
    }
}

impl FromStr for RootInfo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0' || c == '\u{feff}');
        match Vec::from_iter(text.splitn(3, ','))[..] {
            [PREFIX, address, token] if text.len() <= Self::MAX_BYTES => {
                Address::parse(address).map(|address| Self { address, token: token.into() })
            }
            _ => None,
        }
        .ok_or_else(|| Error::Invalid("this is not the root info that the root made".into()))
    }
}
