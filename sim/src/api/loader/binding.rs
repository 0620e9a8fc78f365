//! Makes a C kernel bind to the symbols that it would find on a device.
//!
//! Each device has its own `libccl_kernel`, and none of the host program's symbols. Here the
//! dynamic linker would give all devices one copy, and would prefer the program's symbols, which
//! include `libhcomm`'s primitives. `RTLD_DEEPBIND` solves only the second problem, and crashes a
//! kernel that uses `std::cout`. So the names are rewritten in the library's bytes before it is
//! loaded.

use aicpu_shared::hcomm::{LIBRARY, PREFIXES};
use object::Endianness;
use object::elf::{DT_NEEDED, DT_SONAME, FileHeader64, SHT_DYNSYM, STV_PROTECTED, Sym64};
use object::read::elf::{Dyn, FileHeader, SectionHeader, Sym};

/// Replaces the `Hc` that begins each of [`PREFIXES`]. It has the same GNU hash, so the library's
/// hash table still finds each name.
const DEVICE_PREFIX: &str = "IB";

/// Puts the original names back into an error message from the dynamic linker.
pub fn restore_names(message: String) -> String {
    PREFIXES.iter().fold(message, |message, prefix| {
        message.replace(&prefix.replacen("Hc", DEVICE_PREFIX, 1), prefix)
    })
}

/// Returns a name for one device's copy of [`LIBRARY`], of the same length.
pub fn random_library_name() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(LIBRARY.len()).collect()
}

/// The file offsets of the names and symbols that must be rewritten.
#[derive(Default)]
pub struct Patches {
    /// Each place where the file names [`LIBRARY`], as itself or as a dependency.
    library: Vec<usize>,
    /// The names of the primitives that it defines or imports.
    primitives: Vec<usize>,
    /// The visibility of each symbol that it defines.
    definitions: Vec<usize>,
}

impl Patches {
    /// Returns `None` if the file is not a library, or neither is nor uses `libccl_kernel`.
    pub fn find(bytes: &[u8], is_the_library: bool) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, bytes).ok()?;
        let symbols = sections.symbols(endian, bytes, SHT_DYNSYM).ok()?;
        let start = |index| Some(sections.section(index).ok()?.sh_offset(endian) as usize);
        let (table, strings) = (start(symbols.section())?, start(symbols.string_section())?);

        let mut patches = Self::default();
        for entry in sections.dynamic(endian, bytes).ok()??.0 {
            if matches!(entry.tag32(endian), Some(DT_NEEDED | DT_SONAME))
                && entry.string(endian, symbols.strings()) == Ok(LIBRARY.as_bytes())
            {
                patches.library.push(strings + entry.d_val(endian) as usize);
            }
        }
        for (index, symbol) in symbols.iter().enumerate() {
            let (name, defined) =
                (symbols.symbol_name(endian, symbol).ok()?, !symbol.is_undefined(endian));
            let is_primitive = PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
            if is_primitive && defined == is_the_library {
                patches.primitives.push(strings + symbol.st_name(endian) as usize);
            }
            if defined {
                let visibility = std::mem::offset_of!(Sym64<Endianness>, st_other);
                patches.definitions.push(table + index * size_of_val(symbol) + visibility);
            }
        }
        (!patches.library.is_empty() || !patches.primitives.is_empty()).then_some(patches)
    }

    /// Returns the file, rewritten to use the copy of the library called `library_name` and to
    /// prefer its own definitions of all other symbols.
    pub fn bind(&self, bytes: &[u8], library_name: &str) -> Result<Vec<u8>, String> {
        if self.library.is_empty() {
            return Err("it calls Hcomm primitives, but was not linked with -lccl_kernel".into());
        }
        let mut bytes = bytes.to_vec();
        for (patches, name) in [(&self.library, library_name), (&self.primitives, DEVICE_PREFIX)] {
            for &at in patches {
                bytes[at..][..name.len()].copy_from_slice(name.as_bytes());
            }
        }
        self.definitions.iter().for_each(|&at| bytes[at] |= STV_PROTECTED);
        Ok(bytes)
    }
}
