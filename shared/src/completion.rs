//! The completion entry that the driver returns when a task has failed.

use bitflags::bitflags;

bitflags! {
    /// The kinds of error that a completion entry reports.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct ErrorType: u8 {
        /// The engine raised an exception.
        const EXCEPTION = 1 << 0;
        /// A trap on A2/A3, a bus error on A5.
        const TRAP = 1 << 1;
        /// The task ran out of time.
        const TIMEOUT = 1 << 2;
        /// The entry was malformed.
        const BAD_SQE = 1 << 3;
        /// Two tasks wanted one resource.
        const CONFLICT = 1 << 4;
        /// Firmware reported a failure.
        const SOFTWARE = 1 << 5;
        /// The task succeeded, with a warning.
        const WARNING = 1 << 6;
    }
}

/// SDMA error code: memory returned an error on a read.
pub const SDMA_READ_ERROR: u32 = 0x8;
/// SDMA error code: a write got no answer, or its address did not decode.
pub const SDMA_WRITE_UNANSWERED: u32 = 0x9;
/// SDMA error code: a read got no answer, or hit bad memory.
pub const SDMA_READ_UNANSWERED: u32 = 0xA;

/// Why a UB doorbell has failed. It is the low byte of the error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`reason` describes each")]
pub enum UbStatus {
    UnsupportedOpcode = 1,
    LocalError,
    RemoteError,
    RetriesExhausted,
    NoAcknowledgement,
    Flushed,
}

impl UbStatus {
    /// The status in the error code of a doorbell.
    pub fn of(error_code: u32) -> Option<Self> {
        use UbStatus::*;
        let all = [
            UnsupportedOpcode,
            LocalError,
            RemoteError,
            RetriesExhausted,
            NoAcknowledgement,
            Flushed,
        ];
        all.into_iter().find(|&status| status as u8 == error_code as u8)
    }

    /// What it means.
    pub fn reason(self) -> &'static str {
        match self {
            Self::UnsupportedOpcode => "the port does not support a WQE's opcode",
            Self::LocalError => "the port refused a WQE, its local memory or the doorbell",
            Self::RemoteError => {
                "the peer refused a token, or an address outside the token's segment"
            }
            Self::RetriesExhausted => "the port used up its retries",
            Self::NoAcknowledgement => "the peer did not acknowledge",
            Self::Flushed => "the jetty is suspended, and has flushed its WQEs",
        }
    }
}

wire_structs! {
    /// A logical completion entry (`rtLogicCqReport_t`).
    pub struct Completion {
        /// Bytes 4 to 7 of the SQE.
        pub id: u32,
        /// The error code from the engine or the firmware.
        pub error_code: u32,
        /// [`ErrorType`] bits.
        pub error_type: u8,
        /// The SQE's type; an expired notify wait shows as a placeholder.
        pub sqe_type: u8,
        /// The submission queue's id.
        pub sq_id: u16,
        /// The queue's head.
        pub sq_head: u16,
        /// Match, drop, error and engine-error bits.
        pub flags: u16,
        /// The time of the failure.
        pub timestamp: u64,
        /// Zero.
        pub reserved: u64,
    }
}
pin_sizes!(Completion = 32);

impl Completion {
    /// Whether this is an error and not just a warning.
    pub fn failed(&self) -> bool {
        !ErrorType::from_bits_truncate(self.error_type).difference(ErrorType::WARNING).is_empty()
    }
}
