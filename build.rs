//! Builds the standard kernel, which the library embeds.

fn main() -> Result<(), aicpu_linker::Error> {
    aicpu_linker::Build::new("aicpu_standard").max_code_bytes(64 << 10).build()?;
    Ok(())
}
