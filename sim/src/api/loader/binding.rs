//! Makes a library bind to the symbols that it would find on a device.
//!
//! Each device has its own copy of each library, and none of the host program's symbols. Here the
//! dynamic linker would give all devices one copy, and would prefer the program's symbols, which
//! include `libhcomm`'s primitives. `RTLD_DEEPBIND` solves only the second problem, and crashes a
//! kernel that uses `std::cout`. So we link a device's libraries to each other ourselves, in their
//! bytes, and leave only the system's libraries to the dynamic linker.

use std::ffi::c_void;

use object::elf::{
    DT_CHECKSUM, DT_NEEDED, DT_SONAME, FileHeader64, SHN_ABS, SHT_DYNSYM, STB_GNU_UNIQUE,
    STB_LOCAL, STB_WEAK, STT_TLS, STV_PROTECTED, Sym64,
};
use object::read::elf::{Dyn, FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, U16, U64, pod};

/// The names in a library's dynamic tables, each with the file offset of its entry.
#[derive(Default)]
pub struct Linkage<'a> {
    bytes: &'a [u8],
    soname: Option<usize>,
    /// The libraries that it links. Those with symbol versions are left out, as the system's.
    pub needed: Vec<(&'a str, usize)>,
    pub imports: Vec<(&'a str, usize)>,
    pub exports: Vec<(&'a str, usize)>,
}

impl<'a> Linkage<'a> {
    /// Finds nothing in a file that is not a library. The dynamic linker says what is wrong with it.
    pub fn of(bytes: &'a [u8]) -> Self {
        Self::parse(bytes).unwrap_or(Self { bytes, ..Self::default() })
    }

    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let sections = FileHeader64::<LE>::parse(bytes).ok()?.sections(LE, bytes).ok()?;
        let symbols = sections.symbols(LE, bytes, SHT_DYNSYM).ok()?;
        let strings = symbols.strings();
        let text = |name: object::Result<&'a [u8]>| str::from_utf8(name.ok()?).ok();
        let mut linkage = Self { bytes, ..Self::default() };

        let mut versioned = Vec::new();
        if let Some((mut files, _)) = sections.gnu_verneed(LE, bytes).ok()? {
            while let Some((file, _)) = files.next().ok()? {
                versioned.push(text(file.file(LE, strings))?);
            }
        }
        for entry in sections.dynamic(LE, bytes).ok()??.0 {
            let at = std::ptr::from_ref(entry).addr() - bytes.as_ptr().addr();
            match entry.tag32(LE) {
                Some(DT_SONAME) => linkage.soname = Some(at),
                Some(DT_NEEDED) => linkage.needed.push((text(entry.string(LE, strings))?, at)),
                _ => {}
            }
        }
        linkage.needed.retain(|(name, _)| !versioned.contains(name));

        let table = sections.section(symbols.section()).ok()?.sh_offset(LE) as usize;
        for (index, symbol) in symbols.iter().enumerate() {
            let entry = (text(symbol.name(LE, strings))?, table + index * size_of_val(symbol));
            match symbol.is_undefined(LE) {
                _ if symbol.st_bind() == STB_LOCAL => {}
                // A thread-local has no one address to bind to.
                true if symbol.st_type() == STT_TLS => {}
                true => linkage.imports.push(entry),
                false => linkage.exports.push(entry),
            }
        }
        Some(linkage)
    }

    /// Returns the file, rewritten to prefer its own definitions, and to use the addresses that
    /// `resolve` gives for its imports and `overrule` for its weak definitions. It no longer needs
    /// the libraries that `is_on_device`.
    pub fn bind(
        &self,
        is_on_device: impl Fn(&str) -> bool,
        resolve: impl Fn(&str) -> Option<*mut c_void>,
        overrule: impl Fn(&str) -> Option<*mut c_void>,
    ) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        // Without its name, this copy cannot be mistaken for a library that the host asks for.
        let linked = self.needed.iter().filter(|(name, _)| is_on_device(name)).map(|&(_, at)| at);
        for at in linked.chain(self.soname) {
            // The dynamic linker ignores this tag.
            bytes[at..][..8].copy_from_slice(&u64::from(DT_CHECKSUM).to_le_bytes());
        }
        for &(name, at) in &self.exports {
            let symbol = symbol_at(&mut bytes, at);
            let is_weak = matches!(symbol.st_bind(), STB_WEAK | STB_GNU_UNIQUE);
            match overrule(name).filter(|_| is_weak && symbol.st_type() != STT_TLS) {
                Some(address) => fix(symbol, address),
                None => symbol.st_other |= STV_PROTECTED,
            }
        }
        for &(name, at) in &self.imports {
            resolve(name).into_iter().for_each(|address| fix(symbol_at(&mut bytes, at), address));
        }
        bytes
    }
}

/// Gives a symbol its address. A local symbol is not looked up, and an absolute one is not moved
/// with the library.
fn fix(symbol: &mut Sym64<LE>, address: *mut c_void) {
    symbol.set_st_info(STB_LOCAL, symbol.st_type());
    symbol.st_shndx = U16::new(LE, SHN_ABS);
    symbol.st_value = U64::new(LE, address.expose_provenance() as u64);
}

fn symbol_at(bytes: &mut [u8], at: usize) -> &mut Sym64<LE> {
    pod::from_bytes_mut(&mut bytes[at..]).expect("the symbol was parsed from these bytes").0
}

/// The libraries that the library in `bytes` links, other than the system's.
pub fn needed_libraries(bytes: &[u8]) -> Vec<&str> {
    Linkage::of(bytes).needed.into_iter().map(|(name, _)| name).collect()
}
