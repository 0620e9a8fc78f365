//! The arguments of the hooks through which a kernel tells the virtual NPU what hardware would not
//! show it. A device has no such hooks.

use crate::status::SourceLine;
use crate::{DataType, ReduceOp};

/// An access that the AICPU makes to device memory itself.
#[repr(C)]
pub struct Access<'a> {
    /// What the AICPU does.
    pub kind: AccessKind,
    /// Where the bytes start.
    pub address: u64,
    /// How many bytes there are.
    pub len: u64,
    /// The line that makes the access, if the kernel is traced.
    pub line: Option<&'a SourceLine>,
    /// Makes the access, given `context`. The virtual NPU calls it while nothing else touches
    /// memory, or never if it only tracks where the bytes came from.
    pub perform: unsafe extern "C" fn(context: *mut u8),
    /// The argument of `perform`.
    pub context: *mut u8,
}

/// The kinds of [`Access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, u32)]
pub enum AccessKind {
    /// A load.
    Load,
    /// A load that is meant to race with a writer, and orders the kernel after the write it sees.
    Poll,
    /// A store.
    Store,
    /// A store to memory that others may read at any time, so it is never a race.
    Publish,
    /// A reduction into the bytes.
    Reduce {
        /// The address of the second operand, which is as long as the first.
        source: u64,
        /// The type of the elements.
        data_type: DataType,
        /// How two elements are combined.
        op: ReduceOp,
    },
}

/// The name under which findings and traces show one of a rank's resources.
#[repr(C)]
pub struct Label<'a> {
    /// The rank whose kernel gives the name.
    pub rank: u32,
    /// What has the name.
    pub subject: Subject,
    /// The name. Each `{}` or `{x}` in it stands for the next of `numbers`, in decimal or in hex,
    /// and `{name}` for `name`. A kernel has no room for formatting code.
    pub pattern: Text<'a>,
    /// A name that the kernel's author chose.
    pub name: Text<'a>,
    /// The numbers in the name.
    pub numbers: [u64; 2],
}

/// What a [`Label`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, u32)]
pub enum Subject {
    /// A range of this device's memory.
    Memory {
        /// Where it starts.
        address: u64,
        /// Its length in bytes.
        len: u64,
    },
    /// The submission queue of this device that has this id.
    Queue(u32),
    /// The notify of this device that has this id.
    Notify(u32),
}

/// A `&str` with a fixed layout, since a kernel may come from another compiler version.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text<'a> {
    /// The first byte of its UTF-8.
    pub bytes: *const u8,
    /// How many bytes there are.
    pub len: usize,
    borrow: core::marker::PhantomData<&'a str>,
}

impl<'a> From<&'a str> for Text<'a> {
    fn from(text: &'a str) -> Self {
        Self { bytes: text.as_ptr(), len: text.len(), borrow: core::marker::PhantomData }
    }
}
