//! The errors of a kernel. The device stores them as numbers, and only the host formats them.

use core::fmt;

use crate::mc2_server::problem::{Number, Problem};
use crate::{driver, hosted};

wire_structs! {
    /// A [`Fault`] in device memory. Code 0 is none.
    pub struct FaultRecord {
        code: u64,
        values: [u64; 3],
    }
}
pin_sizes!(FaultRecord = 32);

macro_rules! faults {
    ($($code:literal $name:ident { $($field:ident),* } $text:literal)*) => {
        /// Why a kernel stopped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Fault {$(
            #[doc = concat!("`", $text, "`")]
            #[allow(missing_docs, reason = "the message shows each field's meaning")]
            $name { $($field: u64),* },
        )*}

        impl From<Fault> for FaultRecord {
            fn from(fault: Fault) -> Self {
                match fault {$(
                    Fault::$name { $($field),* } => Self::new($code, &[$($field),*]),
                )*}
            }
        }

        impl FaultRecord {
            /// The fault, unless the record is empty.
            pub fn fault(&self) -> Option<Fault> {
                match self.code {
                    $($code => {
                        let [$($field,)* ..] = self.values;
                        Some(Fault::$name { $($field),* })
                    })*
                    _ => None,
                }
            }
        }

        impl fmt::Display for Fault {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                if let Some(written) = self.write_with_name(f) {
                    return written;
                }
                match self {$(Self::$name { $($field),* } => write!(f, $text),)*}
            }
        }
    };
}

faults! {
    1 BadBlock { found, expected }
        "a block from the host is stamped {found:#018x} where the kernel expects {expected:#018x}: the two were built from different sources"
    2 BadArgument { index, value } "launch argument {index} has the invalid value {value}"
    3 MissingArgument { index, count } "the kernel asked for item {index} of a launch that has {count}"
    4 Driver { call, code } "driver call {call} returned {code}"
    5 BadQueue { depth, head, tail } "the driver reports a queue of depth {depth} with head {head} and tail {tail}"
    6 FieldTooWide { value, bits } "{value:#x} does not fit the {bits} bits of its SQE field"
    7 QueueFull { seconds, depth } "a queue of depth {depth} stayed full for {seconds} s"
    8 TaskFailed { error_type, error_code, sqe_type }
        "a task of type {sqe_type} failed with error type {error_type:#x}, code {error_code:#x}"
    9 TurnTimeout { seconds } "an MC2 or count wait lasted {seconds} s"
    10 Busy { seconds } "another launch held the communicator for {seconds} s"
    11 Aborted {} "the host aborted the communicator"
    12 Suspended {} "the communicator is suspended"
    13 NoSuchThread { handle } "thread {handle:#x} is stale or belongs to another communicator"
    14 NoSuchNotify { index, count } "notify {index} was asked of a thread or channel that has {count}"
    15 NoSuchChannel { peer, lane } "channel {lane} to rank {peer} is not connected"
    16 OutOfBounds { offset, len, size } "{len} bytes at offset {offset} leave a slice of {size} bytes"
    17 LengthMismatch { destination, source } "a transfer has {source} bytes of source for {destination} of destination"
    18 Misaligned { address, len, element } "{len} bytes at {address:#x} are not whole, aligned elements of {element} bytes"
    19 UnsupportedReduce { data_type, op } "the copy engine cannot reduce data type {data_type} with operator {op}"
    20 StagingTooSmall { bytes, needed } "a staging buffer of {bytes} bytes cannot hold the {needed} that one step needs"
    21 BadTurn { repeat, step, steps } "MC2 has no step {step} of {steps} in repeat {repeat}"
    22 BadPacing { steps, step_size, repeats } "MC2 cannot pace {repeats} repeats of {steps} steps in groups of {step_size}"
    23 WrongTag { open, given } "batch {open:#x} is open, but the call names {given:#x}"
    24 NeedsA5 {} "count notifies exist only on A5"
    25 JoinTimeout { seconds } "a queue did not drain within {seconds} s"
    26 CacheMismatch { range, recorded, given } "cached tasks were recorded with {recorded} bytes in range {range}, not {given}"
    27 CacheBusy {} "the task cache is already recording"
    28 Custom { code } "the kernel gave up with its own code {code}"
    29 NotCacheable { sqe_type } "a task of type {sqe_type} cannot be cached"
    30 TagTooLong { len, limit } "a cache tag of {len} bytes is longer than {limit}"
    31 DrainNeedsNic {} "draining a channel needs UB or a RoCE NIC, and this is a mapped link"
    32 HostThread { handle } "thread {handle:#x} runs on the host: a kernel can only record its notifies"
    33 Panic {} "the kernel panicked"
    34 NoLaunchSlot { slots } "more than {slots} launches are running at once"
    35 NullArgument {} "a primitive was given a null pointer or handle"
    36 UnknownEnum { value } "a primitive was given the unknown data type, operator or kind of transfer {value}"
    37 StaleChannel { handle } "channel {handle:#x} is stale or belongs to another communicator or engine"
    38 NoSuchChannelNotify { index, count } "notify {index} was asked of a channel that has {count}"
    39 Abandoned {} "it returned without HcommBatchModeEnd or HcommReleaseComm"
    40 WrongChannel { owner, peer } "memory of rank {owner} was used with the channel to rank {peer}"
    41 PollTimeout { address, bytes, seen }
        "a poll of the {bytes} bytes at {address:#x} timed out, and last saw {seen:#x}"
    42 EndlessLoads { address }
        "it kept loading from {address:#x}, which did not change before the timeout; on a device this loop would never end, so use Launch::poll"
    43 Primitive { call, code } "primitive {call} of HCCL returned {code}"
    44 NoPrimitive { call } "the device has no primitive {call} of HCCL"
    45 NativeOnly { feature } "the hosted transport does not have feature {feature}"
    46 BadMessage { message, problem, value } "MC2 message {message} has problem {problem}, with the value {value}"
    47 MessageOutOfBounds { message, turn, address }
        "turn {turn} of MC2 message {message} uses memory at {address:#x} that leaves the buffers and windows of the server's launch"
    48 NoMessage { message, seconds }
        "the compute kernel did not post MC2 message {message} within {seconds} s, and has not finalized"
    49 NoCommit { message, turn, seconds }
        "the compute kernel did not commit turn {turn} of MC2 message {message} within {seconds} s"
    50 GroupSyncTimeout { message, handle, turn }
        "MC2 message {message} waits for turn {turn} of handle {handle} of another group, and did not see that finish"
    51 GroupBehind { group, seconds }
        "MC2 group {group} did not reach its wait for this group within {seconds} s of this group's Finalize"
    52 NoSuchExpert { token, expert, experts } "token {token} is routed to expert {expert} of {experts}"
    53 TooFewRows { needed, rows }
        "{needed} rows are routed to this rank's experts, but the buffer for their rows holds {rows}"
    54 NoSuchRank { rank, ranks } "the window of rank {rank} was asked for, but there are {ranks} ranks"
    55 JettyFull { seconds, blocks } "a jetty of {blocks} blocks stayed full for {seconds} s"
    56 NoJetty { handle } "thread {handle:#x} has no jetty on the channel's port"
    57 NoSegment { address, peer } "rank {peer} has registered no memory at {address:#x} for this channel"
}

impl Fault {
    /// Writes a fault whose numbers stand for something else, such as the name of a call.
    fn write_with_name(self, f: &mut fmt::Formatter<'_>) -> Option<fmt::Result> {
        let name = |names: &[&'static str], number: u64| names.get(number as usize).copied();
        Some(match self {
            Self::Driver { call, code } => {
                write!(
                    f,
                    "the driver's {} returned {code}",
                    name(driver::Call::NAMES.as_slice(), call)?
                )
            }
            Self::Primitive { call, code } => {
                write!(f, "HCCL's {} returned {code}", name(hosted::Call::NAMES, call)?)
            }
            Self::NoPrimitive { call } => write!(
                f,
                "the kernel library found no {}: HCCL's libccl_kernel.so must be on the device \
                 before it, so make a hosted communicator before any native one",
                name(hosted::Call::NAMES, call)?
            ),
            Self::NativeOnly { feature } => write!(
                f,
                "the hosted transport does not support {}",
                name(hosted::NativeOnly::NAMES, feature)?
            ),
            Self::BadMessage { message, problem, value } => {
                let problem = Problem::from_code(problem as u8)?;
                write!(f, "{} cannot start its turn 1, because ", Number(message))
                    .and_then(|()| problem.write(f, value))
            }
            Self::MessageOutOfBounds { message, turn, address } => write!(
                f,
                "turn {turn} of {} uses memory at {address:#x} that leaves the buffers and windows \
                 of the server's launch",
                Number(message)
            ),
            Self::NoMessage { message, seconds } => write!(
                f,
                "the compute kernel did not post {} within {seconds} s, and has not finalized",
                Number(message)
            ),
            Self::NoSuchExpert { token, expert, experts } => write!(
                f,
                "token {token} is routed to expert {}, but the {experts} experts have the ids 0 to \
                 {}, and -1 sends nothing",
                expert as i64,
                experts.saturating_sub(1)
            ),
            _ => return None,
        })
    }
}

impl core::error::Error for Fault {}

impl FaultRecord {
    /// No fault.
    pub const NONE: Self = Self { code: 0, values: [0; 3] };

    fn new(code: u64, fields: &[u64]) -> Self {
        Self { code, values: core::array::from_fn(|i| fields.get(i).copied().unwrap_or(0)) }
    }
}

impl Problem {
    /// The fault of the message with this `number`, in which `value` is what is wrong.
    pub fn of(self, number: u32, value: impl Into<u64>) -> Fault {
        Fault::BadMessage { message: number.into(), problem: self as u64, value: value.into() }
    }
}

impl From<hosted::NativeOnly> for Fault {
    fn from(feature: hosted::NativeOnly) -> Self {
        Self::NativeOnly { feature: feature as u64 }
    }
}
