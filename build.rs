//! Builds the standard kernel and its traced twin, which the library embeds, and the bundle of
//! sources and the C libraries, which the command embeds.

use aicpu_linker::Build;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    Build::new("aicpu_standard").max_code_bytes(128 << 10).build()?;
    Build::new("aicpu_traced").traced().build()?;
    #[cfg(feature = "cli")]
    command::build()?;
    Ok(())
}

#[cfg(feature = "cli")]
mod command {
    use std::collections::BTreeMap;
    use std::path::{Path, PathBuf};
    use std::{env, fs};

    use aicpu_linker::tooling::{Files, c_libraries, copy_crate, tar_gz};

    use super::Result;

    const MEMBERS: [&str; 8] =
        ["capi", "hccl", "host", "kernel", "linker", "runtime", "shared", "sim"];

    /// Our library crates, wherever cargo has put each.
    type Members = BTreeMap<&'static str, PathBuf>;

    pub fn build() -> Result {
        let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
        let out = PathBuf::from(env::var("OUT_DIR")?);
        let mut members = Members::new();
        for member in MEMBERS {
            let folder = env::var(format!("DEP_AICPU_{}_SOURCE", member.to_uppercase()))?;
            members.insert(member, folder.into());
        }
        let lock =
            root.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists());
        let lock = lock.ok_or("there is no Cargo.lock to bundle")?;
        println!("cargo::rerun-if-changed={}", lock.display());
        bundle_sources(&root, &members, &lock, &out)?;
        let mut sysroot = c_libraries(&members, &lock)?;
        sysroot.insert(
            "lib64/libccl_kernel.so".into(),
            fs::read(env::var("DEP_AICPU_CAPI_CCL_KERNEL")?)?,
        );
        embed_sysroot(&sysroot, &out)
    }

    /// Packs the crates, laid out as in the checkout.
    fn bundle_sources(root: &Path, members: &Members, lock: &Path, out: &Path) -> Result {
        let others =
            members.iter().map(|(member, folder)| (format!("{member}/"), &**folder, "../"));
        let mut bundle = Files::new();
        for (prefix, folder, to_root) in others.chain([(String::new(), root, "")]) {
            let place = |name: &str| {
                let member =
                    name.strip_prefix("aicpu-").filter(|member| MEMBERS.contains(member))?;
                Some(format!("{to_root}{member}"))
            };
            let files = copy_crate(folder, place)?;
            bundle
                .extend(files.into_iter().map(|(name, bytes)| (format!("{prefix}{name}"), bytes)));
            for input in ["Cargo.toml", "build.rs", "src"] {
                println!("cargo::rerun-if-changed={}", folder.join(input).display());
            }
        }
        bundle.insert("Cargo.lock".into(), fs::read(lock)?);
        Ok(fs::write(out.join("sources.tar.gz"), tar_gz(&bundle)?)?)
    }

    /// Lists the files for `include!`. They are not compressed, since every launch writes them.
    fn embed_sysroot(files: &Files, out: &Path) -> Result {
        let mut list = String::new();
        for (number, (name, bytes)) in files.iter().enumerate() {
            let file = format!("sysroot-{number}");
            fs::write(out.join(&file), bytes)?;
            list += &format!("({name:?}, include_bytes!({file:?})),\n");
        }
        Ok(fs::write(out.join("sysroot.rs"), format!("&[{list}]"))?)
    }
}
