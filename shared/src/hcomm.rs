//! The types that `libhcomm` on the host and `libccl_kernel` on the device share.

use crate::control::LANES;
use crate::launch::{Range, entry_points};
use crate::{DataType, Fault, ReduceOp, ThreadId};

/// The device's library, which C kernels link.
pub const LIBRARY: &str = "libccl_kernel.so";
/// The size of a device's table of the communicators that C kernels can use.
pub const MAX_COMMUNICATORS: usize = 256;

/// The [`Window::port`] of memory that is mapped.
pub const NOT_OVER_UB: u32 = u32::MAX;

wire_structs! {
    /// Adds a communicator to that table, and writes its index as a `u64` to local range 0. The
    /// index is [`MAX_COMMUNICATORS`] if the table is full.
    pub struct Attach {
        /// The [`hash`](crate::launch::hash) of its name.
        pub name: u64,
        /// Distinguishes its channels from those of an earlier communicator at the same index.
        pub serial: u64,
    }

    /// Removes a communicator from the table, which makes its handles stale.
    pub struct Detach {
        /// The index that [`Attach`] returned.
        pub comm_index: u64,
    }

    /// Lets a communicator's kernels reach a [`Window`], and all those before it.
    pub struct OpenWindows {
        /// The index that [`Attach`] returned.
        pub comm_index: u64,
        /// The address of the newest window.
        pub newest: u64,
    }

    /// The argument of the two kernels that `HcclAicpuKernelLaunch` puts around the caller's.
    /// `aicpu_hand_over` makes `thread` record the notify `index` of `target`, or wait for its own
    /// if `target` is 0.
    pub struct HandOver {
        /// An AICPU thread.
        pub thread: Handle,
        /// A host thread, or 0.
        pub target: Handle,
        /// The notify's index.
        pub index: u64,
    }

    /// A range of memory that a peer has registered. Windows form a linked list in device memory
    /// that only grows, so a kernel can walk it while the host adds to it.
    pub struct Window {
        /// The address of the previous window, or 0.
        pub earlier: u64,
        /// The rank that owns the memory.
        pub peer: u32,
        /// Over UB, the [port](crate::control::UbChannel::port) for which it is registered.
        /// Otherwise it is [`NOT_OVER_UB`].
        pub port: u32,
        /// Over UB, its token id there.
        pub token_id: u64,
        /// The memory, at the address that this rank uses for it.
        pub range: Range,
    }

    /// A `ThreadHandle` or `ChannelHandle`. A primitive is passed no communicator, so the top byte
    /// is the communicator's index in the table.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct Handle(pub u64);
}
pin_sizes!(Attach = 16, Detach = 8, OpenWindows = 16, HandOver = 24, Window = 40, Handle = 8);
entry_points! {
    Attach => "aicpu_attach",
    Detach => "aicpu_detach",
    OpenWindows => "aicpu_open_windows",
    HandOver => "aicpu_hand_over",
}

impl Handle {
    const CHANNEL: u64 = 1 << 55;
    const HOST_CHANNEL: u64 = 1 << 54;

    /// The handle of a thread.
    pub const fn of_thread(comm_index: u8, thread: ThreadId) -> Self {
        Self((comm_index as u64) << 56 | thread.0)
    }

    /// The handle of the channel to `peer` on `lane`. The lane after the kernel's is for host threads.
    pub const fn of_channel(comm_index: u8, serial: u64, peer: u32, lane: u32) -> Self {
        let place = if lane < LANES {
            (peer * LANES + lane) as u64
        } else {
            Self::HOST_CHANNEL | peer as u64
        };
        Self((comm_index as u64) << 56 | Self::CHANNEL | serial << 16 | place)
    }

    /// The index of its communicator.
    #[inline(always)]
    pub const fn comm_index(self) -> u8 {
        (self.0 >> 56) as u8
    }

    /// The thread's id, if this is a thread's handle.
    #[inline(always)]
    pub const fn thread(self) -> ThreadId {
        ThreadId(self.0 << 8 >> 8)
    }

    /// Whether it is a channel for host threads.
    pub const fn is_host_channel(self) -> bool {
        self.0 & Self::HOST_CHANNEL != 0
    }

    /// Its place in the kernel's table of channels, if it is the handle of a channel for kernels in
    /// that communicator.
    #[inline(always)]
    pub const fn channel_slot(self, comm_index: u8, serial: u64) -> Option<usize> {
        let slot = self.0 ^ Self::of_channel(comm_index, serial, 0, 0).0;
        if slot >> 16 == 0 { Some(slot as usize) } else { None }
    }
}

/// Checks the C arguments of a reduction of `count` elements, and returns its data type, its
/// operator and its length in bytes.
pub fn reduction(count: u64, data_type: u32, op: u32) -> Result<(DataType, ReduceOp, u64), Fault> {
    let unknown = |value: u32| Fault::UnknownEnum { value: value.into() };
    let known_op = u8::try_from(op).ok().and_then(ReduceOp::from_code).ok_or(unknown(op))?;
    let known_type = match data_type {
        // 128-bit integers and the 8-bit floats.
        12 | 14..=17 => {
            return Err(Fault::UnsupportedReduce { data_type: data_type.into(), op: op.into() });
        }
        _ => {
            u8::try_from(data_type).ok().and_then(DataType::from_code).ok_or(unknown(data_type))?
        }
    };
    let too_many =
        Fault::FieldTooWide { value: count, bits: 64 - known_type.size().trailing_zeros() as u64 };
    Ok((known_type, known_op, count.checked_mul(known_type.size()).ok_or(too_many)?))
}

/// Converts a C timeout in seconds, where 0 means never. A fraction is rounded up, so that it never
/// turns into 0.
pub fn timeout(seconds: f32) -> Option<crate::Timeout> {
    let whole = seconds as u32;
    (0.0..u32::MAX as f32).contains(&seconds).then(|| {
        crate::Timeout::from_wire(whole.saturating_add(u32::from((whole as f32) < seconds)))
    })
}
