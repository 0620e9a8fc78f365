//! Links a kernel's static library into a shared one. The C compiler does this, because rustc's
//! export list for a `cdylib` breaks on defmt's symbol names.

use std::path::Path;
use std::process::Command;

use crate::error::{Error, Result};
use crate::os::{read, run, write};

pub(crate) fn c_compiler(choice: &mut cc::Build) -> Result<Command> {
    let compiler = choice.cargo_metadata(false).try_get_compiler();
    let failed =
        |error| Error::Tool { program: "the C compiler".into(), output: format!("{error}") };
    Ok(compiler.map_err(failed)?.to_command())
}

/// Links a kernel library in the folder `work`, and returns its bytes.
pub(crate) fn kernel(
    mut cc: Command,
    archive: &Path,
    digest: &str,
    work: &Path,
) -> Result<Vec<u8>> {
    // The host finds the device's build of the same sources by this symbol.
    cc.arg(format!("-Wl,--defsym=aicpu_sources_{digest}=aicpu_init")).args(["-u", "aicpu_init"]);
    library(cc, archive, include_str!("exports.map"), work)
}

/// Links any library for the device, with the version script `exports`, and returns its bytes.
pub(crate) fn library(
    mut cc: Command,
    archive: &Path,
    exports: &str,
    work: &Path,
) -> Result<Vec<u8>> {
    write(&work.join("kernel.ld"), include_str!("kernel.ld"))?;
    write(&work.join("exports.map"), exports)?;
    cc.current_dir(work).args(["-shared", "-nostartfiles", "-o", "library.so"]).arg(archive);
    cc.arg("-Wl,-T,kernel.ld,--version-script=exports.map,--gc-sections,--strip-debug,-z,noexecstack,-z,now");
    run(&mut cc)?;
    read(&work.join("library.so"))
}
