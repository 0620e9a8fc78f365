//! An operator's types and buffers, from a C caller's numbers and addresses.

use aicpu_host::{Buffer, DataType, Element, ReduceOp, foreign};

use super::{Code, Comm, Result, present};

/// HCCL's limit on the elements of one call.
const MAX_COUNT: u64 = 0x7_FFFF_FFFF;

/// The type that elements of an `HcclDataType` are moved as.
pub fn moved(code: u32) -> Result<DataType> {
    match code {
        // The 8-bit floating-point types.
        14..=17 => Ok(DataType::U8),
        _ => known("HcclDataType", code, DataType::from_code),
    }
}

pub fn reduced(code: u32, op: u32) -> Result<(DataType, ReduceOp)> {
    Ok((
        known("reducing HcclDataType", code, DataType::from_code)?,
        known("HcclReduceOp", op, ReduceOp::from_code)?,
    ))
}

fn known<T>(what: &str, code: u32, from_code: fn(u8) -> Option<T>) -> Result<T> {
    let found = u8::try_from(code).ok().and_then(from_code);
    found.ok_or_else(|| Code::NotSupport.because(format!("{what} {code} is not supported")))
}

/// Evaluates `$body` with `$T` as the Rust type of a [`DataType`].
macro_rules! typed {
    ($data_type:expr, |$T:ident| $body:expr) => {
        $crate::hccl::data::typed!(@ $data_type, $T, $body; I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32,
            I64 i64, U64 u64, F16 aicpu_host::f16, Bf16 aicpu_host::bf16, F32 f32, F64 f64)
    };
    (@ $data_type:expr, $T:ident, $body:expr; $($name:ident $type:ty),*) => {
        match $data_type {
            $(aicpu_host::DataType::$name => {
                type $T = $type;
                Ok($body?)
            })*
            other => Err($crate::hccl::Code::NotSupport.because(format!("{other} is not supported"))),
        }
    };
}
pub(super) use typed;

/// Some elements at a caller's address, which may be null only if there are none.
#[derive(Clone, Copy)]
pub struct Span {
    address: u64,
    bytes: u64,
}

impl Span {
    pub fn new(what: &str, address: u64, count: u64, data_type: DataType) -> Result<Self> {
        present(what, (address != 0 || count == 0).then_some(()))?;
        if count > MAX_COUNT {
            return Err(Code::Para.because(format!("{what} has more than {MAX_COUNT} elements")));
        }
        let bytes = count * data_type.size();
        match address.checked_add(bytes) {
            Some(_) => Ok(Self { address, bytes }),
            None => Err(Code::Para.because(format!("{what}, at {address:#x}, is not in memory"))),
        }
    }

    /// As [`new`](Self::new), for a reduction.
    pub fn aligned(what: &str, address: u64, count: u64, data_type: DataType) -> Result<Self> {
        if !address.is_multiple_of(data_type.size()) {
            return Err(Code::Para
                .because(format!("{what}, at {address:#x}, is not aligned for {data_type}")));
        }
        Self::new(what, address, count, data_type)
    }

    pub fn on<T: Element>(self, comm: &Comm) -> Buffer<T> {
        foreign::buffer(comm.device(), self.address, self.bytes)
    }
}
