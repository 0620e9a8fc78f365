//! Builds the standard kernel and its traced twin, which the library embeds.

use aicpu_linker::{Build, Error};

fn main() -> Result<(), Error> {
    Build::new("aicpu_standard").max_code_bytes(128 << 10).build()?;
    Build::new("aicpu_traced").traced().build()?;
    Ok(())
}
