//! The arguments that are not buffers.

use aicpu_host::{DataType, ReduceOp};

use crate::ffi::Result;
use crate::standard::arguments::decode;

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of an exported function",
    note = "use an integer, `f32`, `f64`, `DataType`, `ReduceOp`, or a buffer such as `[f32; count]`"
)]
pub trait Scalar: Sized {
    /// What the C caller passes.
    type Raw: Copy;
    /// The type in a C declaration, with the space after it.
    const C_TYPE: &str;

    fn decode(raw: Self::Raw) -> Result<Self>;
}

macro_rules! scalars {
    ($($type:ty: $raw:ty, $name:literal, $decode:expr;)*) => {$(
        impl Scalar for $type {
            type Raw = $raw;
            const C_TYPE: &str = concat!($name, " ");

            fn decode(raw: $raw) -> Result<Self> {
                $decode(raw)
            }
        }
    )*};
}

scalars! {
    i8: i8, "int8_t", Ok;
    u8: u8, "uint8_t", Ok;
    i16: i16, "int16_t", Ok;
    u16: u16, "uint16_t", Ok;
    i32: i32, "int32_t", Ok;
    u32: u32, "uint32_t", Ok;
    i64: i64, "int64_t", Ok;
    u64: u64, "uint64_t", Ok;
    f32: f32, "float", Ok;
    f64: f64, "double", Ok;
    DataType: u32, "HcclDataType", |code| decode("HcclDataType", code, DataType::from_code);
    ReduceOp: u32, "HcclReduceOp", |code| decode("HcclReduceOp", code, ReduceOp::from_code);
}
