//! Each way to install serves a workspace that does not know this checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{Engine, GPUBUILD, Project, assert_has, repository, run, scratch};

const EXAMPLES: [&str; 3] = ["test", "//saxpy_cuda:all", "//saxpy_hip:all"];

/// The examples, with `rules_gpu` from the override `function` with these `arguments`.
fn examples_with(name: &str, function: &str, arguments: &str) -> Project {
    let module = fs::read_to_string(repository().join("examples/MODULE.bazel")).unwrap();
    let project = Project::new(name, Engine::Bazel);
    project.add_examples().write(
        "MODULE.bazel",
        module.replace("local_path_override", function).replace("path = \"..\"", arguments),
    );
    project
}

#[test]
fn the_examples_build_from_the_package() {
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

    let archive = format!(
        "urls = [{}], integrity = {}, strip_prefix = {}",
        source["url"], source["integrity"], source["strip_prefix"]
    );
    let project = examples_with("released", "archive_override", &archive);
    let mut bazel = project.command(&EXAMPLES);
    assert_has(
        &run(bazel.env_remove("GPUBUILD_TOOL").env("PATH", "/usr/bin:/bin")).ok(),
        &["2 tests pass"],
    );
}

/// Commits this checkout's files to a new repository in `folder`, and returns the commit.
fn commit_copy(folder: &Path) -> String {
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .arg("--git-dir")
            .arg(folder.join(".git"));
        run(git.args(args).current_dir(repository())).stdout()
    };
    run(Command::new("git").args(["init", "-q"]).arg(folder)).ok();
    git(&["--work-tree=.", "add", "-A"]);
    git(&["--work-tree=.", "commit", "-qm", "Copy"]);
    let commit = git(&["rev-parse", "HEAD"]).trim().to_owned();
    run(Command::new("git").args(["reset", "-q", "--hard"]).current_dir(folder)).ok();
    commit
}

/// A target folder that starts with the dependencies which Cargo built for these tests.
fn warm_target(folder: &Path) -> PathBuf {
    let (built, target) = (Path::new(GPUBUILD).parent().unwrap(), folder.join("target"));
    fs::create_dir_all(target.join("release")).unwrap();
    for (name, options) in [("deps", "-al"), ("build", "-a"), (".fingerprint", "-a")] {
        run(Command::new("cp").arg(options).arg(built.join(name)).arg(target.join("release"))).ok();
    }
    target
}

#[test]
fn the_examples_build_from_git_and_from_cargos_package() {
    let folder = tempfile::tempdir_in(scratch()).unwrap();
    let (origin, target) = (folder.path().join("origin"), warm_target(folder.path()));
    let (commit, url) = (commit_copy(&origin), format!("file://{}", origin.display()));

    // Bazel builds gpubuild itself.
    let project = examples_with(
        "from-git",
        "git_override",
        &format!("remote = '{url}', commit = '{commit}'"),
    );
    let mut bazel = project.command(&EXAMPLES);
    assert_has(
        &run(bazel.env_remove("GPUBUILD_TOOL").env("CARGO_TARGET_DIR", &target)).ok(),
        &["2 tests pass"],
    );

    let cargo = |args: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        // Only to save time.
        cargo
            .args(args)
            .args(["--locked", "--config=profile.release.package.gpubuild.opt-level=0"]);
        run(cargo
            .env("CARGO_TARGET_DIR", &target)
            .env("CARGO_INSTALL_ROOT", folder.path())
            .current_dir(&origin))
        .ok();
    };
    cargo(&["package", "--no-verify"]);
    let name = concat!("gpubuild-", env!("CARGO_PKG_VERSION"));
    let unpacked = tempfile::tempdir().unwrap();
    let packed = fs::File::open(target.join(format!("package/{name}.crate"))).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(packed)).unpack(&unpacked).unwrap();
    for source in [["--git", &url], ["--path", unpacked.path().join(name).to_str().unwrap()]] {
        cargo(&[&["install"], &source[..]].concat());
        let installed = folder.path().join("bin/gpubuild");
        assert_has(
            &run(Command::new(&installed).args(EXAMPLES).current_dir(&project.root)).ok(),
            &["2 passed"],
        );
        cargo(&["uninstall", "gpubuild"]);
    }
}
