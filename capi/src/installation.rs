//! Lays a folder out as a CANN installation, for tests that load the library directly.

use std::io;
use std::path::Path;

/// Links the runtime's library names under `root` to `library`, and creates an empty allow-list.
pub fn link_as_cann(library: &Path, root: &Path) -> io::Result<()> {
    let (library, folder) = (library.canonicalize()?, root.join("lib64"));
    std::fs::create_dir_all(&folder)?;
    let list = root.join(aicpu_host::runtime::allow_list::PATH);
    std::fs::create_dir_all(list.parent().unwrap_or(root))?;
    std::fs::File::options().create(true).append(true).open(list)?;
    ["libacl_rt.so", "libascendcl.so", "libra.so", "libruntime.so"]
        .iter()
        .try_for_each(|name| std::os::unix::fs::symlink(&library, folder.join(name)))
}
