//! HCCL's engines, and the kind of stream that each gives its threads.

use crate::{Error, Result};

/// The engine that issues a thread's tasks. The numbers are those of HCCL's `CommEngine`.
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
    /// The vector cores. Their threads are host threads.
    Aiv = 4,
    /// The collective communication unit. Its threads are host threads.
    Ccu = 5,
}

/// The kind of stream behind a thread. The thread's notifies are for use by the same side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamType {
    /// The host queues the thread's tasks.
    Online = 1,
    /// Only a kernel queues the thread's tasks.
    Device = 2,
}

impl Engine {
    /// The kind of stream that a thread gets when only the engine is named.
    pub fn stream_type(self) -> Result<StreamType> {
        match self {
            Self::Cpu | Self::CpuTs | Self::Ccu => Ok(StreamType::Online),
            Self::Aicpu | Self::AicpuTs => Ok(StreamType::Device),
            Self::Aiv => {
                Err(Error::Invalid("AIV threads can only be acquired from a communicator".into()))
            }
        }
    }

    /// The kind of stream that a thread gets when the engine is paired with the task scheduler.
    pub fn task_scheduler_stream_type(self) -> Result<StreamType> {
        match self {
            Self::Cpu | Self::Aiv | Self::Ccu => Ok(StreamType::Online),
            Self::Aicpu => Ok(StreamType::Device),
            Self::CpuTs | Self::AicpuTs => {
                Err(Error::Invalid(format!("engine {self:?} already names the task scheduler")))
            }
        }
    }

    /// Whether this engine's threads may run on a user's stream.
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
