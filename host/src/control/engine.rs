//! Which engine's threads get which kind of stream.

use crate::{Error, Result};

/// What issues a thread's tasks, numbered as `CommEngine`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// The host.
    Cpu = 0,
    /// The host, through the task scheduler.
    CpuTs = 1,
    /// A kernel.
    Aicpu = 2,
    /// A kernel, through the task scheduler.
    AicpuTs = 3,
    /// The vector cores; their threads are the host's.
    Aiv = 4,
    /// The collective unit; its threads are the host's.
    Ccu = 5,
}

/// A thread's kind of stream. Its notifies are for use by the same side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamType {
    /// The host queues its tasks.
    Online = 1,
    /// Only a kernel does.
    Device = 2,
}

impl Engine {
    /// What a thread gets when only the engine is named.
    pub fn stream_type(self) -> Result<StreamType> {
        match self {
            Self::Cpu | Self::CpuTs | Self::Ccu => Ok(StreamType::Online),
            Self::Aicpu | Self::AicpuTs => Ok(StreamType::Device),
            Self::Aiv => {
                Err(Error::Invalid("AIV threads can only be acquired from a communicator".into()))
            }
        }
    }

    /// What a thread gets when the engine is paired with the task scheduler.
    pub fn task_scheduler_stream_type(self) -> Result<StreamType> {
        match self {
            Self::Cpu | Self::Aiv | Self::Ccu => Ok(StreamType::Online),
            Self::Aicpu => Ok(StreamType::Device),
            Self::CpuTs | Self::AicpuTs => {
                Err(Error::Invalid(format!("engine {self:?} already names the task scheduler")))
            }
        }
    }

    /// Whether its threads may run on a user's stream.
    pub fn wraps_streams(self) -> bool {
        matches!(self, Self::Cpu | Self::CpuTs | Self::Ccu)
    }

    pub(crate) fn without_task_scheduler(self) -> Self {
        match self {
            Self::CpuTs => Self::Cpu,
            Self::AicpuTs => Self::Aicpu,
            other => other,
        }
    }
}
