//! The linters of the languages other than Rust.

use std::process::Command;

use crate::support::{repository, run, tools};

#[test]
fn starlark_is_formatted_and_clean() {
    let files = ["BUILD.bazel", "MODULE.bazel", "benches", "examples", "rules", "toolchains"];
    let buildifier = tools::conda_program("buildifier", "buildifier");
    run(Command::new(buildifier)
        .args(["-mode=check", "-lint=warn", "-r"])
        .args(files)
        .current_dir(repository()))
    .ok();
}

#[test]
fn shell_scripts_are_clean() {
    let shellcheck = tools::conda_program("shellcheck", "shellcheck");
    run(Command::new(shellcheck)
        .args([".ci/run", "release/package.sh", "tests/fixtures/remote-exec.sh"])
        .current_dir(repository()))
    .ok();
}
