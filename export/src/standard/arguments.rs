//! Converts a C caller's enum values and addresses to data types and buffers.

use std::fmt;

use aicpu_host::{Buffer, Communicator, DataType, Element, ReduceOp, foreign};

use crate::ensure;
use crate::ffi::{Code, Result};

/// HCCL's limit on the elements of one call.
const MAX_COUNT: u64 = 0x7_FFFF_FFFF;

/// Decodes the `HcclDataType` of an operator that only copies its elements.
pub fn copy_type(code: u32) -> Result<DataType> {
    decode("HcclDataType", code, DataType::of_copied_code)
}

/// Decodes the `HcclDataType` and `HcclReduceOp` of a reduction.
pub fn reduction(code: u32, op: u32) -> Result<(DataType, ReduceOp)> {
    let data_type = decode("reducing HcclDataType", code, DataType::from_code)?;
    Ok((data_type, decode("HcclReduceOp", op, ReduceOp::from_code)?))
}

pub fn decode<T>(what: &str, code: u32, from_code: fn(u8) -> Option<T>) -> Result<T> {
    let found = u8::try_from(code).ok().and_then(from_code);
    found.ok_or_else(|| Code::NotSupport.because(format!("{what} {code} is not supported")))
}

/// Evaluates `$body` with `$T` as the Rust type of a [`DataType`].
macro_rules! with_type {
    ($data_type:expr, |$T:ident| $body:expr) => {
        with_type!(@ $data_type, $T, $body; I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32,
            I64 i64, U64 u64, F16 aicpu_host::f16, Bf16 aicpu_host::bf16, F32 f32, F64 f64)
    };
    (@ $data_type:expr, $T:ident, $body:expr; $($name:ident $type:ty),*) => {
        match $data_type {
            $(aicpu_host::DataType::$name => {
                type $T = $type;
                Ok($body?)
            })*
            other => Err($crate::ffi::Code::NotSupport.because(format!("{other} is not supported"))),
        }
    };
}
pub(super) use with_type;

/// What a buffer is to its call. It displays as the name of the C argument.
#[derive(Clone, Copy)]
pub enum Role {
    Input,
    Output,
    /// The one buffer of a broadcast.
    InPlace,
    SentTo(u32),
    ReceivedFrom(u32),
    /// An argument of a user's function.
    Named(&'static str),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Input => "sendBuf",
            Self::Output => "recvBuf",
            Self::Named(name) => name,
            Self::InPlace | Self::SentTo(_) | Self::ReceivedFrom(_) => "the buffer",
        })
    }
}

/// A range of the caller's device memory. Its address may be null only if it is empty.
#[derive(Clone, Copy)]
pub struct UserBuffer {
    role: Role,
    address: u64,
    bytes: u64,
}

impl UserBuffer {
    /// Checks a buffer of `count` elements.
    pub fn new(what: Role, address: u64, count: u64, data_type: DataType) -> Result<Self> {
        ensure!(address != 0 || count == 0, Ptr, "{what} is null");
        ensure!(count <= MAX_COUNT, Para, "{what} has more than {MAX_COUNT} elements");
        let bytes = count * data_type.size();
        ensure!(bytes <= u64::MAX - address, Para, "{what}, at {address:#x}, is not in memory");
        Ok(Self { role: what, address, bytes })
    }

    /// Like [`new`](Self::new), but also requires the alignment that a reduction needs.
    pub fn aligned(what: Role, address: u64, count: u64, data_type: DataType) -> Result<Self> {
        let aligned = address.is_multiple_of(data_type.size());
        ensure!(aligned, Para, "{what}, at {address:#x}, is not aligned for {data_type}");
        Self::new(what, address, count, data_type)
    }

    /// Borrows the range as a [`Buffer`] on the communicator's device, unless that cannot access it.
    pub fn on<T: Element>(self, comm: &Communicator) -> Result<Buffer<T>> {
        let role = fmt::from_fn(|f| match self.role {
            Role::Input => write!(f, "input"),
            Role::Output => write!(f, "output"),
            Role::Named(name) => write!(f, "{name}"),
            Role::InPlace => write!(f, "buffer"),
            Role::SentTo(peer) => write!(f, "input to rank {peer}"),
            Role::ReceivedFrom(peer) => write!(f, "output from rank {peer}"),
        });
        foreign::check_buffer(comm, role, self.address, self.bytes)?;
        // SAFETY: HCCL's interface makes the program keep its buffers until the operation has run.
        Ok(unsafe { foreign::buffer(comm.device(), self.address, self.bytes) })
    }
}
