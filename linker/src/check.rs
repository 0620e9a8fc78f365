//! Checks what a kernel library exports, imports and maps.

use object::elf::{PF_W, PF_X};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::error::{Error, Result};

const EXPORT_PREFIX: &str = "aicpu_";

/// The panic handler calls this undefined symbol, so a library imports it only if it can panic.
const PANIC_MARKER: &str = "a_panic_is_reachable";

/// The allowed imports. Every version of the driver or of glibc has them, which matters because
/// the device's versions are not documented.
const IMPORTS: &[&str] = &[
    "drvGetLocalDevIDByHostDevID",
    "halCqReportRecv",
    "halSqCqConfig",
    "halSqCqQuery",
    "bcmp",
    "getauxval",
    "memcmp",
    "memcpy",
    "memmove",
    "memset",
    "pthread_self",
];

/// The starts of the imports that a device may lack: HCCL's primitives, the virtual NPU's hooks,
/// and some driver calls. They must be weak symbols.
const OPTIONAL_IMPORTS: &[&str] = &[
    "HcclDfxRegOpInfoByCommId",
    "Hcomm",
    "aicpuHook",
    "halResAddrMap",
    "halResourceIdCheck",
    "halResourceIdInfoGet",
    "halResourceIdRestore",
];

/// Facts about a library that passed the checks.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The size of its executable sections.
    pub code_bytes: u64,
}

/// Checks a kernel library: no reachable panic, only prefixed exports, only known imports, and no
/// segment that is both writable and executable. The error lists every fault.
pub fn check(library: &[u8]) -> Result<Summary> {
    check_exporting(library, "aicpu_init", EXPORT_PREFIX)
}

/// Checks a library that must export `needed`, and may also export names with `other_prefix`.
pub(crate) fn check_exporting(library: &[u8], needed: &str, other_prefix: &str) -> Result<Summary> {
    let elf = ElfFile64::<Endianness>::parse(library)
        .map_err(|error| Error::Unfit(vec![format!("it is not a 64-bit ELF file: {error}")]))?;
    let mut faults = Vec::new();
    let mut has_needed = false;
    for symbol in elf.dynamic_symbols().filter(|symbol| symbol.is_global()) {
        let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
        if !symbol.is_undefined() {
            has_needed |= name == needed;
            if !name.starts_with(EXPORT_PREFIX) && !name.starts_with(other_prefix) {
                faults
                    .push(format!("it exports {name}, which does not begin with {EXPORT_PREFIX}"));
            }
        } else if name == PANIC_MARKER {
            faults.push(
                "a panic is reachable: look for indexing, unwrap, or division by a variable".into(),
            );
        } else if OPTIONAL_IMPORTS.iter().any(|start| name.starts_with(start)) {
            if !symbol.is_weak() {
                faults.push(format!("it needs {name}, which a device may lack"));
            }
        } else if !IMPORTS.contains(&&*name) {
            faults
                .push(format!("it imports {name}, which is neither a driver call nor plain libc"));
        }
    }
    if !has_needed {
        faults.push(format!("it does not export {needed}"));
    }
    if elf
        .elf_program_headers()
        .iter()
        .any(|segment| segment.p_flags(elf.endian()) & (PF_W | PF_X) == PF_W | PF_X)
    {
        faults.push("a segment is both writable and executable".into());
    }
    if !faults.is_empty() {
        return Err(Error::Unfit(faults));
    }
    let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    Ok(Summary { code_bytes: code.map(|section| section.size()).sum() })
}
