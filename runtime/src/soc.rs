//! The families of chips, and their fixed properties.

use aicpu_shared::LinkType;
use aicpu_shared::sqe::Generation;

/// A family of chips.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Soc {
    /// Atlas A2, the 910B.
    A2,
    /// Atlas A3, the 910_93.
    A3,
    /// Ascend 950.
    A5,
}

impl Soc {
    /// How many streams a device can have, those of the host and of kernels together.
    #[doc(hidden)]
    pub const fn stream_limit(self) -> u32 {
        1984
    }

    /// How many notifies a device can have.
    #[doc(hidden)]
    pub const fn notify_limit(self) -> u32 {
        match self {
            Self::A2 | Self::A3 => 8192,
            Self::A5 => 65535,
        }
    }

    /// How many devices a full server has. Each of an A3's two dies counts as a device.
    pub const fn server_devices(self) -> u32 {
        if matches!(self, Self::A3) { 16 } else { 8 }
    }

    /// The kind of link between servers with this chip.
    pub const fn network(self) -> LinkType {
        match self {
            Self::A2 => LinkType::Roce,
            Self::A3 => LinkType::SwitchedHccs,
            Self::A5 => LinkType::Ub,
        }
    }

    /// The format of this chip's submission queue entries.
    pub const fn generation(self) -> Generation {
        match self {
            Self::A2 | Self::A3 => Generation::A3,
            Self::A5 => Generation::A5,
        }
    }

    #[doc(hidden)]
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            // Without a suffix, this is a first-generation chip, whose queues differ.
            "Ascend910B" => None,
            _ if name.starts_with("Ascend910B") => Some(Self::A2),
            _ if name.starts_with("Ascend910_93") => Some(Self::A3),
            _ if name.starts_with("Ascend950") => Some(Self::A5),
            _ => None,
        }
    }
}
