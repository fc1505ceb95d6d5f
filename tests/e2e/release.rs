//! The release package serves a workspace that has neither this checkout nor Rust.

use std::{fs, process::Command};

use crate::support::{Engine, GPUBUILD, Project, assert_has, repository, run};

#[test]
fn the_examples_build_from_the_package() {
    let project = Project::new("released", Engine::Bazel);
    let out = tempfile::tempdir().unwrap();
    let url = format!("file://{}", out.path().display());
    run(Command::new(repository().join("release/package.sh"))
        .arg(&url)
        .arg(out.path())
        .env("GPUBUILD_TOOL", GPUBUILD))
    .ok();
    let source = fs::read(
        out.path()
            .join(format!("registry/modules/rules_gpu/{}/source.json", env!("CARGO_PKG_VERSION"))),
    )
    .unwrap();
    let source: serde_json::Value = serde_json::from_slice(&source).unwrap();

    let module = fs::read_to_string(repository().join("examples/MODULE.bazel")).unwrap();
    let archive = format!(
        "urls = [{}], integrity = {}, strip_prefix = {}",
        source["url"], source["integrity"], source["strip_prefix"]
    );
    project.add_examples().write(
        "MODULE.bazel",
        module
            .replace("local_path_override", "archive_override")
            .replace("path = \"..\"", &archive),
    );
    let mut bazel = project.command(&["test", "//saxpy_cuda:all", "//saxpy_hip:all"]);
    assert_has(
        &run(bazel.env_remove("GPUBUILD_TOOL").env("PATH", "/usr/bin:/bin")).ok(),
        &["2 tests pass"],
    );
}
