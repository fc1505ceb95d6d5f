//! Builds the step runner, which `gpubuild` carries inside itself.
//!
//! The runner is an input of every action. Calling rustc directly keeps its bytes independent of
//! Cargo's profile, of the checkout's path and of every change outside `src/step`.

use std::{env, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=src/step");
    let variable = |name| env::var_os(name).expect("Cargo sets this for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["src/step/main.rs", "--edition=2024", "--crate-name=gpustep"])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["-Ccodegen-units=1", "-Adead_code", "--target"])
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("gpustep"))
        .env_remove("RUSTC_BOOTSTRAP")
        .status()
        .expect("rustc starts");
    assert!(status.success(), "the step runner does not compile");
}
