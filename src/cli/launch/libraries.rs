//! Chooses the C libraries that a launched command loads.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use aicpu_linker::tooling::{PROVING_LIBRARY, REAL_LIBRARY, c_header};
use object::elf::{DT_RUNPATH, FileHeader64, SHT_DYNSYM};
use object::read::elf::{Dyn, FileHeader};
use object::{LittleEndian as LE, ReadCache};

/// Writes our C libraries into `root`, and puts them on the command's library path.
///
/// They come before the user's own path, so that they take the place of a real CANN. Only our
/// `libhccl` comes after it, so that a user can bring their own.
pub fn add(command: &mut Command, root: &Path) -> anyhow::Result<()> {
    crate::sysroot::write(root)?;
    let first = root.join("first");
    std::fs::create_dir(&first)?;
    for library in std::fs::read_dir(root.join("lib64")).into_iter().flatten() {
        let library = library?;
        if library.file_name() != "libhccl.so" {
            std::os::unix::fs::symlink(library.path(), first.join(library.file_name()))?;
        }
    }
    let users = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let folders = [first].into_iter().chain(users.iter().flat_map(env::split_paths));
    let words = [command.get_program()].into_iter().chain(command.get_args());
    let linked = Vec::from_iter(words.flat_map(own_hccl_folder));
    let folders = folders.chain(linked).chain([root.join("lib64")]);
    command.env("LD_LIBRARY_PATH", env::join_paths(folders)?);
    let is_unset = |name| env::var_os(name).is_none_or(|value| value.is_empty());
    if is_unset("ASCEND_OPP_PATH") {
        command.env("ASCEND_OPP_PATH", root.join("opp"));
    }
    // Starting HCCP harms nothing on the virtual NPU. A real CANN still needs the user's consent.
    let home = PathBuf::from(env::var_os("ASCEND_HOME_PATH").unwrap_or_default());
    let is_virtual = is_unset("ASCEND_HOME_PATH") || home.join("lib64").join(REAL_LIBRARY).exists();
    if is_virtual && is_unset("AICPU_NATIVE_UB") {
        command.env("AICPU_NATIVE_UB", "1");
    }
    if is_unset("ASCEND_HOME_PATH") {
        command.env("ASCEND_HOME_PATH", root);
        // Nothing is installed there, so a program uploads the build of its kernel that it embeds.
        if is_unset("AICPU_LOAD_MODE") {
            command.env("AICPU_LOAD_MODE", "2");
        }
    }
    Ok(())
}

/// Returns the folder in which the program `word` was linked to find a `libhccl.so` of its own. The
/// library path comes before a program's `RUNPATH`, so ours would silently take that one's place.
fn own_hccl_folder(word: &OsStr) -> Option<PathBuf> {
    let program = Path::new(word).canonicalize().ok().filter(|path| path.is_file())?;
    let file = &ReadCache::new(File::open(&program).ok()?);
    let sections = FileHeader64::<LE>::parse(file).ok()?.sections(LE, file).ok()?;
    let strings = sections.symbols(LE, file, SHT_DYNSYM).ok()?.strings();
    let entries = sections.dynamic(LE, file).ok()??.0;
    let entry = entries.iter().find(|entry| entry.tag32(LE) == Some(DT_RUNPATH))?;
    let list = str::from_utf8(strings.get(entry.val32(LE)?).ok()?).ok()?;
    let origin = program.parent()?.to_str()?;
    let list = list.replace("${ORIGIN}", origin).replace("$ORIGIN", origin);
    let first = env::split_paths(&list).find(|folder| folder.join("libhccl.so").exists())?;
    // A folder that has `libhcomm` too is a whole installation, which ours replaces.
    Some(first).filter(|folder| !folder.join("libhcomm.so").exists())
}

/// Puts our wrappers of HCCL's operators in front of whoever implements them. The library is found
/// on the library path, because `LD_PRELOAD` cannot hold a path with a space. The user's own
/// libraries come first, as a sanitizer's must, except those that export operators.
pub fn preload_wrappers(command: &mut Command) {
    let users = env::var_os("LD_PRELOAD").unwrap_or_default();
    let users = users.as_bytes().split(|byte| b" :".contains(byte)).map(OsStr::from_bytes);
    let (operators, others) = users.partition::<Vec<_>, _>(|library| has_operators(library));
    let libraries = [others, vec![PROVING_LIBRARY.as_ref()], operators].concat();
    command.env("LD_PRELOAD", libraries.join(" ".as_ref()));
}

/// Whether a preloaded library uses `aicpu::export!`. In front of the wrappers, its operators would
/// not be proved, and the calls that it passes on would come back to it.
fn has_operators(library: &OsStr) -> bool {
    let path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = match library.as_bytes().contains(&b'/') {
        true => vec![PathBuf::new()],
        false => env::split_paths(&path).collect(),
    };
    let bytes = folders.iter().find_map(|folder| std::fs::read(folder.join(library)).ok());
    bytes.is_some_and(|bytes| c_header(&bytes).is_some())
}
