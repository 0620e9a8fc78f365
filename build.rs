//! Builds what this package embeds. The library embeds the standard kernel and its traced build.
//! The command embeds the sources of our crates, the C headers and `libccl_kernel`.

use aicpu_linker::Build;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    println!("cargo::rerun-if-changed=build.rs");
    if cfg!(any(feature = "cli", not(feature = "own-kernel-only"))) {
        Build::new("aicpu_standard").max_code_bytes(232 << 10).build()?;
        Build::new("aicpu_traced").traced().build()?;
    }
    #[cfg(feature = "virtual-hccl")]
    aicpu_linker::build_ccl_kernel()?;
    #[cfg(feature = "cli")]
    command::build()?;
    Ok(())
}

#[cfg(feature = "cli")]
mod command {
    use std::path::{Path, PathBuf};
    use std::{env, fs};

    use aicpu_linker::tooling::{Files, copy_crate, pass_on_c_compiler, tar_gz};

    use super::Result;

    /// Our library crates. Each is the package `aicpu-NAME`, in the folder `NAME` of a checkout.
    const MEMBERS: [&str; 10] =
        ["capi", "embed", "export", "hccl", "host", "kernel", "linker", "runtime", "shared", "sim"];

    pub fn build() -> Result {
        let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
        let out = PathBuf::from(env::var("OUT_DIR")?);
        let mut sources = Files::new();
        add_crate(&mut sources, &root, "", "")?;
        for member in MEMBERS {
            // Outside a checkout, cargo has put the crate where its build script says.
            let announced = env::var(format!("DEP_AICPU_{}_SOURCE", member.to_uppercase()))?;
            let folder = Some(root.join(member)).filter(|folder| folder.exists());
            add_crate(
                &mut sources,
                &folder.unwrap_or(announced.into()),
                &format!("{member}/"),
                "../",
            )?;
        }
        let mut locks = root.ancestors().map(|folder| folder.join("Cargo.lock"));
        let lock = locks.find(|lock| lock.exists()).ok_or("there is no Cargo.lock to bundle")?;
        println!("cargo::rerun-if-changed={}", lock.display());
        sources.insert("Cargo.lock".into(), fs::read(lock)?);
        fs::write(out.join("sources.tar.gz"), tar_gz(&sources)?)?;
        list_sysroot_files(&sources, &out)?;
        Ok(pass_on_c_compiler()?)
    }

    /// Adds a crate under `prefix`, from where `to_root` leads back to the root of the sources.
    fn add_crate(sources: &mut Files, folder: &Path, prefix: &str, to_root: &str) -> Result {
        let place = |name: &str| {
            let member = name.strip_prefix("aicpu-").filter(|member| MEMBERS.contains(member))?;
            Some(format!("{to_root}{member}"))
        };
        for (name, bytes) in copy_crate(folder, place)? {
            sources.insert(format!("{prefix}{name}"), bytes);
        }
        for input in ["Cargo.toml", "build.rs", "src"] {
            println!("cargo::rerun-if-changed={}", folder.join(input).display());
        }
        Ok(())
    }

    /// Lists `libccl_kernel`, `libc_sec` and every crate's `src/include` for `include!`, by their
    /// paths in a sysroot. They are not compressed, since every `aicpu launch` writes them.
    fn list_sysroot_files(sources: &Files, out: &Path) -> Result {
        let mut list = String::new();
        for library in ["ccl_kernel", "c_sec"] {
            let path = env::var(format!("DEP_AICPU_CAPI_{}", library.to_uppercase()))?;
            list += &format!("(\"lib64/lib{library}.so\", include_bytes!({path:?})),\n");
        }
        for (path, bytes) in sources {
            if let Some((_, header)) = path.split_once("/src/include/") {
                let text = str::from_utf8(bytes)?;
                list += &format!("(\"include/{header}\", {text:?}.as_bytes()),\n");
            }
        }
        Ok(fs::write(out.join("sysroot.rs"), format!("&[{list}]"))?)
    }
}
