//! The archive that CANN sends to a device, and the JSON that names a library's entry points.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::LoadMode;
use crate::Kernel;
use crate::calls::KernelImage;

/// The only top-level folder of an archive.
pub const FOLDER: &str = "aicpu_kernels_device";
/// The file in that folder that lists the digests of the others.
pub const MANIFEST: &str = "bin_hash.cfg";
/// The prefix of our archives' names, which keeps them apart from others in CANN's allow-list.
const PREFIX: &str = "aicpu_rs_";
const MAX_BYTES: u64 = 256 << 20;

/// The file name of a kernel's archive or JSON, without the extension.
pub fn stem(name: &str) -> Result<String, String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if plain && (1..=64).contains(&name.len()) {
        return Ok(format!("{PREFIX}{name}"));
    }
    Err(format!("the package name {name:?} must be 1 to 64 letters, digits and _"))
}

/// The kernel's name, if `archive` is named as ours are.
pub(super) fn name_of(archive: &Path) -> Option<&str> {
    archive.file_name()?.to_str()?.strip_prefix(PREFIX)?.strip_suffix(".tar.gz")
}

/// The SHA-256 digest of `bytes`, in lower-case hex.
pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// The value of `opKernelLib` in a description for this mode.
pub fn library_kind(mode: LoadMode) -> &'static str {
    if mode == LoadMode::Installed { "AICPUKernel" } else { "CUSTAICPUKernel" }
}

/// The JSON from which CANN learns a library's file name and entry points.
pub(super) fn description(image: KernelImage, mode: LoadMode) -> String {
    let entry = |name: &String| {
        let info = json!({"opKernelLib": library_kind(mode), "kernelSo": image.file_name, "functionName": name});
        (name.clone(), json!({"opInfo": info}))
    };
    format!("{:#}\n", Value::from_iter(image.entry_points.iter().map(entry)))
}

/// Unpacks an archive, and checks its files against its manifest. Returns them by base name.
pub fn unpack(archive: impl Read) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let fault = |reason: String| Err(io::Error::other(reason));
    let mut tar = Vec::new();
    let len = flate2::read::GzDecoder::new(archive).take(MAX_BYTES).read_to_end(&mut tar)?;
    if len as u64 == MAX_BYTES {
        return fault(format!("it unpacks to more than {} MiB", MAX_BYTES >> 20));
    }
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(tar.as_slice()).entries()? {
        let mut entry = entry?;
        let (path, kind) = (entry.path()?.into_owned(), entry.header().entry_type());
        let inside = path.strip_prefix(".").unwrap_or(&path);
        match inside.file_name().filter(|_| inside.parent() == Some(FOLDER.as_ref())) {
            Some(name) if kind.is_file() => {
                let mut bytes = Vec::new();
                entry.read_to_end(&mut bytes)?;
                files.insert(name.to_string_lossy().into_owned(), bytes);
            }
            _ if kind.is_dir() && inside == Path::new(FOLDER) => {}
            _ => return fault(format!("{path:?} is not a file in {FOLDER}")),
        }
    }
    let Some(manifest) = files.remove(MANIFEST) else {
        return fault(format!("it has no {MANIFEST}"));
    };
    let manifest = String::from_utf8_lossy(&manifest);
    let digests: BTreeMap<&str, &str> =
        manifest.lines().filter_map(|line| line.split_once('=')).collect();
    for name in files.keys().map(String::as_str).chain(digests.keys().copied()) {
        if files.get(name).map(|bytes| sha256(bytes)).as_deref() != digests.get(name).copied() {
            return fault(format!("{name:?} does not agree with {MANIFEST}"));
        }
    }
    Ok(files)
}

/// One kernel, as `aicpu package` packs it.
pub struct Package {
    /// The kernel in the archive.
    pub kernel: Kernel,
}

impl Package {
    /// Reads and checks the archive of the kernel `name`.
    ///
    /// # Safety
    /// As for [`Kernel::from_bytes`].
    pub unsafe fn parse(name: &str, archive: impl Read) -> io::Result<Self> {
        let files = Vec::from_iter(unpack(archive)?);
        let [(file_name, bytes)] =
            files.try_into().map_err(|_| io::Error::other("it must have exactly one library"))?;
        // SAFETY: the caller vouches for the library.
        let kernel = unsafe { Kernel::from_bytes(name, bytes) }.map_err(io::Error::other)?;
        if kernel.file_name() != file_name {
            let reason = format!("its library is named {file_name:?}, not {kernel:?}");
            return Err(io::Error::other(reason));
        }
        Ok(Self { kernel })
    }

    pub(super) fn read(path: &Path) -> Result<Self, String> {
        std::fs::File::open(path)
            // SAFETY: packages come from where the environment says, like any shared library.
            .and_then(|file| unsafe { Self::parse(name_of(path).unwrap_or_default(), file) })
            .map_err(|error| format!("{} is damaged: {error}", path.display()))
    }

    /// The text of [`MANIFEST`].
    pub fn manifest(&self) -> String {
        format!("{}={}\n", self.kernel.file_name(), sha256(self.kernel.bytes()))
    }

    /// The JSON description that is installed beside the archive.
    pub fn description(&self) -> String {
        description(self.kernel.image(), LoadMode::Installed)
    }
}
