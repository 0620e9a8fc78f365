//! How long a wait may last.

use core::{fmt, num::NonZeroU32, time::Duration};

/// A limit on a wait. The hardware counts whole seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timeout {
    /// Wait for ever.
    Never,
    /// Give up after this many seconds.
    Seconds(NonZeroU32),
}

impl Timeout {
    /// HCCL's limit on a notify wait, 1836 s.
    pub const DEFAULT: Self = Self::from_wire(1836);

    /// The longest finite limit that the vendor allows, in seconds.
    pub const MAX_SECONDS: u32 = i32::MAX as u32;

    /// A timeout of at least `duration`. It is rounded up to whole seconds, so that a short one
    /// never turns into [`Never`](Self::Never), and capped at [`MAX_SECONDS`](Self::MAX_SECONDS).
    pub fn after(duration: Duration) -> Self {
        let seconds = duration.as_nanos().div_ceil(1_000_000_000);
        Self::from_wire(seconds.clamp(1, Self::MAX_SECONDS.into()) as u32)
    }

    /// Shorthand for [`after`](Self::after) so many seconds.
    pub fn seconds(seconds: u32) -> Self {
        Self::after(Duration::from_secs(seconds.into()))
    }

    /// The limit, if there is one.
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::Never => None,
            Self::Seconds(seconds) => Some(Duration::from_secs(seconds.get().into())),
        }
    }

    /// This limit plus a margin. `Never` stays `Never`.
    #[doc(hidden)]
    pub fn extended(self, margin_seconds: u32) -> Self {
        match self {
            Self::Never => Self::Never,
            Self::Seconds(seconds) => Self::seconds(seconds.get().saturating_add(margin_seconds)),
        }
    }

    /// Reads the vendor's form, in which 0 is never.
    #[doc(hidden)]
    pub const fn from_wire(seconds: u32) -> Self {
        match NonZeroU32::new(seconds) {
            Some(seconds) => Self::Seconds(seconds),
            None => Self::Never,
        }
    }

    /// The vendor's form, in which 0 is never.
    #[doc(hidden)]
    pub const fn to_wire(self) -> u32 {
        match self {
            Self::Never => 0,
            Self::Seconds(seconds) => seconds.get(),
        }
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.write_str("never"),
            Self::Seconds(seconds) => write!(f, "{seconds} s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn l6_fractions_round_up_and_huge_values_saturate() {
        assert_eq!(Timeout::after(Duration::from_millis(500)).to_wire(), 1);
        assert_eq!(Timeout::after(Duration::ZERO).to_wire(), 1);
        assert_eq!(Timeout::after(Duration::from_millis(2001)).to_wire(), 3);
        assert_eq!(Timeout::after(Duration::from_secs(1 << 32)).to_wire(), 0x7FFF_FFFF);
    }

    #[test]
    fn margins_saturate_and_keep_never() {
        assert_eq!(Timeout::DEFAULT.extended(50).to_wire(), 1886);
        assert_eq!(Timeout::seconds(u32::MAX).extended(50).to_wire(), 0x7FFF_FFFF);
        assert_eq!(Timeout::Never.extended(50), Timeout::Never);
    }
}
