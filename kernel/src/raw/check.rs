//! Checks on values that come from the host or from a kernel's arguments.

use aicpu_shared::launch::Stamp;

use crate::{Fault, Result};

/// Refuses a block whose layout is not the one that this kernel was built for.
pub fn expect_stamp(Stamp(found): Stamp, Stamp(expected): Stamp) -> Result {
    if found == expected { Ok(()) } else { Err(Fault::BadBlock { found, expected }) }
}

/// Returns `value` if it fits an SQE field of `bits` bits.
pub fn check_width(value: u64, bits: u64) -> Result<u64> {
    if value >> bits == 0 { Ok(value) } else { Err(Fault::FieldTooWide { value, bits }) }
}
