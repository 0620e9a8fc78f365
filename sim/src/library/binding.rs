//! Binding a C kernel as a device would.
//!
//! A device has its own `libccl_kernel`, and none of the program's symbols. Here the dynamic linker
//! would give every device one copy, and would prefer the program's names: `libhcomm`'s primitives
//! among them. `RTLD_DEEPBIND` mends only the second, and crashes a kernel that uses `std::cout`.
//! So the names are changed in the bytes that are loaded.

use aicpu_shared::hcomm::{LIBRARY, PREFIXES};
use object::Endianness;
use object::elf::{DT_NEEDED, DT_SONAME, FileHeader64, SHT_DYNSYM, STV_PROTECTED, Sym64};
use object::read::elf::{Dyn, FileHeader, SectionHeader, Sym};

/// In place of the `Hc` that begins each of [`PREFIXES`]. It has the same GNU hash, so the library's
/// table still finds each name.
const DEVICE_START: &str = "IB";

/// A message of the dynamic linker's, with the names that the user knows.
pub fn with_true_names(message: String) -> String {
    PREFIXES.iter().fold(message, |message, prefix| {
        message.replace(&prefix.replacen("Hc", DEVICE_START, 1), prefix)
    })
}

/// A name for one device's copy, as long as [`LIBRARY`].
pub fn new_library_name() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(LIBRARY.len()).collect()
}

/// Where in a file the names and symbols are that have to change.
#[derive(Default)]
pub struct Places {
    /// Its own name or a dependency's, if that is [`LIBRARY`].
    library: Vec<usize>,
    /// The names of the primitives that it has or wants.
    primitives: Vec<usize>,
    /// The visibility of each symbol that it defines.
    definitions: Vec<usize>,
}

impl Places {
    /// `None` if the file has nothing to do with `libccl_kernel`, or is no library.
    pub fn find(bytes: &[u8], is_the_library: bool) -> Option<Self> {
        let header = FileHeader64::<Endianness>::parse(bytes).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, bytes).ok()?;
        let symbols = sections.symbols(endian, bytes, SHT_DYNSYM).ok()?;
        let start = |index| Some(sections.section(index).ok()?.sh_offset(endian) as usize);
        let (table, strings) = (start(symbols.section())?, start(symbols.string_section())?);

        let mut places = Self::default();
        for entry in sections.dynamic(endian, bytes).ok()??.0 {
            if matches!(entry.tag32(endian), Some(DT_NEEDED | DT_SONAME))
                && entry.string(endian, symbols.strings()) == Ok(LIBRARY.as_bytes())
            {
                places.library.push(strings + entry.d_val(endian) as usize);
            }
        }
        for (index, symbol) in symbols.iter().enumerate() {
            let (name, defined) =
                (symbols.symbol_name(endian, symbol).ok()?, !symbol.is_undefined(endian));
            let is_primitive = PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
            if is_primitive && defined == is_the_library {
                places.primitives.push(strings + symbol.st_name(endian) as usize);
            }
            if defined {
                let visibility = std::mem::offset_of!(Sym64<Endianness>, st_other);
                places.definitions.push(table + index * size_of_val(symbol) + visibility);
            }
        }
        (!places.library.is_empty() || !places.primitives.is_empty()).then_some(places)
    }

    /// The file, bound to the copy of the library called `library_name`, and else to itself first.
    pub fn bind(&self, bytes: &[u8], library_name: &str) -> Result<Vec<u8>, String> {
        if self.library.is_empty() {
            return Err("it calls Hcomm primitives, but was not linked with -lccl_kernel".into());
        }
        let mut bytes = bytes.to_vec();
        for (places, name) in [(&self.library, library_name), (&self.primitives, DEVICE_START)] {
            places
                .iter()
                .for_each(|&at| bytes[at..][..name.len()].copy_from_slice(name.as_bytes()));
        }
        self.definitions.iter().for_each(|&at| bytes[at] |= STV_PROTECTED);
        Ok(bytes)
    }
}
