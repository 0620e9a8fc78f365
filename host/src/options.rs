//! The settings that a communicator is created with.

use std::time::Duration;

pub(crate) use aicpu_runtime::env::variable;

use crate::{Algorithm, Result, Timeout};

/// The longest connect timeout. A rendezvous also waits this long for its first rank.
pub const LONGEST_CONNECT_TIMEOUT: Duration = Duration::from_secs(7200);

/// Who writes the tasks of an [adopted](crate::Communicator::adopt) communicator into the hardware's
/// queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Our kernel does, on queues and channels of its own. It needs links that map memory, or UB.
    Native,
    /// HCCL does, when our kernel calls its primitives. It works on the links that HCCL has.
    Hosted,
    /// The native transport if every rank can use it, and otherwise the hosted one, with a warning.
    NativeOrHosted,
}

/// The settings of one rank of a communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) staging_bytes: u64,
    pub(crate) timeout: Timeout,
    queue_timeout: Option<Timeout>,
    pub(crate) connect_timeout: Duration,
    pub(crate) task_cache_bytes: u64,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) offload: bool,
    pub(crate) strict: bool,
    pub(crate) transport: Transport,
}

/// HCCL's defaults. The environment is not read.
impl Default for Options {
    fn default() -> Self {
        Self {
            staging_bytes: 400 << 20,
            timeout: Timeout::DEFAULT,
            queue_timeout: None,
            connect_timeout: Duration::from_secs(120),
            task_cache_bytes: 10 << 20,
            algorithm: None,
            offload: false,
            strict: false,
            transport: Transport::Hosted,
        }
    }
}

impl Options {
    /// Returns the defaults, changed by `HCCL_BUFFSIZE`, `HCCL_EXEC_TIMEOUT`,
    /// `HCCL_CONNECT_TIMEOUT`, `HCCL_DETERMINISTIC` and `AICPU_TRANSPORT`.
    pub fn from_env() -> Result<Self> {
        let megabytes = |text: &str| text.parse::<u32>().ok().filter(|&megabytes| megabytes > 0);
        let expected = "a whole number of MiB, from 1 to 4294967295";
        let staging = variable("HCCL_BUFFSIZE", expected, megabytes)?;
        let expected = "seconds up to 2147483647 with at most two decimals, or 0 for never";
        let timeout = variable("HCCL_EXEC_TIMEOUT", expected, parse_timeout)?;
        let seconds = |text: &str| text.parse().ok().filter(|seconds| (1..=7200).contains(seconds));
        let connect = variable("HCCL_CONNECT_TIMEOUT", "1 to 7200 whole seconds", seconds)?;
        // Results are always the same from run to run, so `false` and `true` are alike.
        let level = |text: &str| {
            ["false", "true", "strict"].into_iter().find(|level| level.eq_ignore_ascii_case(text))
        };
        let level = variable("HCCL_DETERMINISTIC", "false, true or strict", level)?;
        let transport =
            variable("AICPU_TRANSPORT", "native, hosted or native-or-hosted", |text| match text {
                "native" => Some(Transport::Native),
                "hosted" => Some(Transport::Hosted),
                "native-or-hosted" => Some(Transport::NativeOrHosted),
                _ => None,
            })?;
        let default = Self::default();
        Ok(Self {
            staging_bytes: staging.map_or(default.staging_bytes, |mib| 2 * (u64::from(mib) << 20)),
            timeout: timeout.unwrap_or(default.timeout),
            connect_timeout: connect.map_or(default.connect_timeout, Duration::from_secs),
            strict: level == Some("strict"),
            transport: transport.unwrap_or(default.transport),
            ..default
        })
    }

    /// Sets the size of the staging buffer, which op-base transfers pass through in slices. The
    /// default is 400 MiB.
    pub fn staging_bytes(self, staging_bytes: u64) -> Self {
        Self { staging_bytes, ..self }
    }

    /// Sets the limit on each notify wait and MC2 wait. The default is 1836 s.
    pub fn timeout(self, timeout: Timeout) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long the kernel waits for room in a full queue. The default is 20 s more than the
    /// timeout.
    pub fn queue_timeout(self, timeout: Timeout) -> Self {
        Self { queue_timeout: Some(timeout), ..self }
    }

    /// Sets how long a joining rank waits for the others, and later for any answer from their
    /// processes. The default is 120 s, and the maximum 2 h.
    pub fn connect_timeout(self, limit: Duration) -> Self {
        let connect_timeout = limit.clamp(Duration::from_millis(1), LONGEST_CONNECT_TIMEOUT);
        Self { connect_timeout, ..self }
    }

    /// Sets the size of the kernel's task cache in device memory. The default is 10 MiB. Collectives
    /// that repeat are replayed from the room that kernels leave in it.
    pub fn task_cache_bytes(self, task_cache_bytes: u64) -> Self {
        Self { task_cache_bytes, ..self }
    }

    /// Uses `algorithm` for every collective that has it, instead of the one with the lowest
    /// estimated time. All ranks must choose the same.
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm: Some(algorithm), ..self }
    }

    /// Lets collectives that do not reduce read peers' inputs directly. Such a call blocks until
    /// every rank has made it and registered its input. All ranks must choose the same.
    pub fn offload(self, offload: bool) -> Self {
        Self { offload, ..self }
    }

    /// Reduces every element in rank order, whatever the size, so that the bits are those of a
    /// plain loop over the ranks. Reductions then use only one-shot or two-shot.
    pub fn strict_order(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Chooses the transport of a communicator that is [adopted](crate::Communicator::adopt). The
    /// default is the hosted one. The other ways of making a communicator ignore this.
    pub fn transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// The limit that [`timeout`](Self::timeout) or the environment has set.
    #[doc(hidden)]
    pub fn notify_timeout(&self) -> Timeout {
        self.timeout
    }

    // The margins of these two limits let the wait that is nearest to the cause run out first.

    pub(crate) fn queue_limit(&self) -> Timeout {
        self.queue_timeout.unwrap_or(self.timeout.extended(20))
    }

    pub(crate) fn host_limit(&self) -> Timeout {
        self.timeout.extended(50)
    }
}

/// Reads seconds as HCCL takes them. The hardware counts whole seconds, so a fraction rounds up.
fn parse_timeout(text: &str) -> Option<Timeout> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let is_valid = matches!(fraction.len(), 1 | 2) && fraction.bytes().all(|c| c.is_ascii_digit());
    let rounds_up = fraction.bytes().any(|digit| digit != b'0');
    let seconds = whole.parse::<u32>().ok()?.checked_add(rounds_up.into())?;
    (is_valid && seconds <= Timeout::MAX_SECONDS).then_some(Timeout::from_wire(seconds))
}
