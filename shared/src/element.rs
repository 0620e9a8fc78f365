//! The Rust type of each [`DataType`].

use half::{bf16, f16};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::DataType;

/// A type that device buffers hold.
pub trait Element:
    FromBytes + IntoBytes + Immutable + Copy + Send + Sync + sealed::Sealed + 'static
{
    /// The [`DataType`] that stands for this type.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $name:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$name;
        }
    )*};
}
elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64, u64 => U64);
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
