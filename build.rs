//! Builds the standard kernel and its traced twin, which the library embeds, and the bundle of
//! sources, which the command embeds.

use aicpu_linker::Build;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

fn main() -> Result {
    Build::new("aicpu_standard").max_code_bytes(128 << 10).build()?;
    Build::new("aicpu_traced").traced().build()?;
    #[cfg(feature = "cli")]
    bundle_sources()?;
    Ok(())
}

/// Packs our library crates, laid out as in the checkout, wherever cargo has put each.
#[cfg(feature = "cli")]
fn bundle_sources() -> Result {
    use std::path::PathBuf;
    use std::{env, fs};

    use aicpu_linker::tooling::{Files, copy_crate, tar_gz};

    const MEMBERS: [&str; 5] = ["host", "kernel", "linker", "shared", "sim"];

    let root = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let mut crates = vec![(String::new(), root.clone(), "")];
    for member in MEMBERS {
        let folder = env::var(format!("DEP_AICPU_{}_SOURCE", member.to_uppercase()))?;
        crates.push((format!("{member}/"), folder.into(), "../"));
    }
    let mut bundle = Files::new();
    for (prefix, folder, to_root) in crates {
        let place = |name: &str| {
            let member = name.strip_prefix("aicpu-").filter(|member| MEMBERS.contains(member))?;
            Some(format!("{to_root}{member}"))
        };
        let files = copy_crate(&folder, place)?;
        bundle.extend(files.into_iter().map(|(name, bytes)| (format!("{prefix}{name}"), bytes)));
        for input in ["Cargo.toml", "build.rs", "src"] {
            println!("cargo::rerun-if-changed={}", folder.join(input).display());
        }
    }
    let lock = root.ancestors().map(|folder| folder.join("Cargo.lock")).find(|lock| lock.exists());
    let lock = lock.ok_or("there is no Cargo.lock to bundle")?;
    println!("cargo::rerun-if-changed={}", lock.display());
    bundle.insert("Cargo.lock".into(), fs::read(lock)?);
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("sources.tar.gz"), tar_gz(&bundle)?)?)
}
