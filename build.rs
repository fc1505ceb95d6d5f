//! Builds the step runner, which `gpubuild` carries inside itself.
//!
//! The runner is an input of every action. As a package of its own, its bytes depend on `src/step`
//! and the locked crates that it uses, and not on Cargo's profile or on any folder's path.

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MANIFEST: &str = r#"
[package]
name = "gpustep"
edition = "2024"

[workspace]

[dependencies]
object = { version = "0.41", default-features = false, features = ["read_core", "elf", "archive", "std", "unaligned"] }

[profile.runner]
inherits = "release"
codegen-units = 1
debug = false
lto = true
opt-level = 2
panic = "abort"
strip = true

[lints.rust]
dead_code = "allow"
"#;

/// Runs Cargo on the runner's package, and returns what it prints.
fn cargo(package: &Path, args: &[&str], rustc_flags: &[String]) -> Result<Vec<u8>> {
    let output = Command::new(env::var("CARGO")?)
        .args(args)
        .arg("--manifest-path")
        .arg(package.join("Cargo.toml"))
        .env("CARGO_TARGET_DIR", package.join("target"))
        .env("CARGO_BUILD_BUILD_DIR", package.join("target"))
        .env("CARGO_ENCODED_RUSTFLAGS", rustc_flags.join("\x1f"))
        .env_remove("RUSTC_BOOTSTRAP")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stderr(Stdio::inherit())
        .output()?;
    output.status.success().then_some(output.stdout).ok_or("Cargo failed on the step runner".into())
}

/// Options that keep each crate's folder out of the messages of its panics.
fn without_folders(package: &Path, target: &str) -> Result<Vec<String>> {
    let query = ["metadata", "--format-version=1", "--filter-platform", target];
    // The outer build has downloaded the same crates, unless it is an install without `--locked`.
    let offline = cargo(package, &[&query[..], &["--offline"]].concat(), &[]);
    let metadata = offline.or_else(|_| cargo(package, &query, &[]))?;
    let metadata: serde_json::Value = serde_json::from_slice(&metadata)?;
    let remap = |member: &serde_json::Value| {
        let folder = Path::new(member["manifest_path"].as_str()?).parent()?;
        Some(format!("--remap-path-prefix={}={}", folder.display(), member["name"].as_str()?))
    };
    Ok(metadata["packages"].as_array().into_iter().flatten().filter_map(remap).collect())
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=src/step");
    println!("cargo::rerun-if-changed=Cargo.lock");
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("TARGET")?);
    let package = out.join("runner");
    fs::create_dir_all(&package)?;
    fs::write(package.join("Cargo.toml"), MANIFEST)?;
    fs::write(package.join("Cargo.lock"), fs::read("Cargo.lock")?)?;
    // Checkouts may share a target folder, so nothing of an earlier runner is kept.
    let _ = fs::remove_file(package.join("src"));
    std::os::unix::fs::symlink(fs::canonicalize("src/step")?, package.join("src"))?;

    let flags = without_folders(&package, &target)?;
    let options = ["--offline", "--package=gpustep", "--profile=runner", "--target", &target];
    for command in ["clean", "build"] {
        cargo(&package, &[&[command], &options[..]].concat(), &flags)?;
    }
    fs::copy(package.join("target").join(&target).join("runner/gpustep"), out.join("gpustep"))?;
    Ok(())
}
