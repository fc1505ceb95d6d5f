//! Remote execution and caching, against a real server on loopback.

use std::{
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
    process::Command,
};

use walkdir::WalkDir;

use crate::support::{Engine, GPUBUILD, Project, assert_has, repository, run, scratch};

struct Server {
    folder: PathBuf,
    port: u16,
}

impl Server {
    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(repository().join("tests/fixtures/remote-exec.sh"));
        command.arg(action).arg(&self.folder).arg(self.port.to_string());
        command
    }

    fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { folder: scratch().join("tools/buildbox"), port };
        run(&mut server.script("stop")).ok();
        if server.folder.join("cache").exists() {
            fs::remove_dir_all(server.folder.join("cache")).unwrap();
        }
        run(&mut server.script("start")).ok();
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        run(&mut self.script("stop"));
    }
}

/// The line in which Bazel counts its actions by where they ran.
fn processes(output: &str) -> &str {
    output.lines().find(|line| line.contains(" processes: ")).unwrap()
}

#[test]
fn every_action_runs_remotely_and_a_second_checkout_runs_none() {
    let server = Server::start();
    let test = |name: &str| {
        let project = Project::new(name, Engine::Bazel);
        let tool = project.add_examples().root.join("gpubuild");
        fs::copy(GPUBUILD, &tool).unwrap();
        let mut bazel = project.bazel();
        bazel.args([
            "test",
            "--spawn_strategy=remote",
            "--jobs=2",
            "--remote_download_minimal",
            "--experimental_output_paths=strip",
        ]);
        run(bazel
            .arg(format!("--remote_executor=grpc://127.0.0.1:{}", server.port))
            .arg("//...")
            .env("GPUBUILD_TOOL", tool))
        .ok()
    };
    let (first, second) = (test("remote"), test("remote-in/another/folder"));
    for output in [&first, &second] {
        assert_has(output, &["9 tests pass"]);
    }
    let ran = |output| {
        processes(output)
            .split([':', ',', '.'])
            .skip(2)
            .filter_map(|part| Some(part.trim().split_once(' ')?.1))
            .collect::<Vec<_>>()
    };
    assert!(
        ran(&first).contains(&"remote")
            && ran(&first).iter().all(|place| place.starts_with("remote") || *place == "internal"),
        "{}",
        processes(&first)
    );
    assert_eq!(ran(&second), ["remote cache hit", "internal"], "{}", processes(&second));
}

/// The runner is the only part of `gpubuild` that actions see, so equal runners give equal keys.
#[test]
fn another_checkout_builds_the_same_runner() {
    let checkout = tempfile::tempdir().unwrap();
    let sources = WalkDir::new(repository().join("src/step"))
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file());
    for source in sources
        .map(walkdir::DirEntry::into_path)
        .chain(["build.rs", "Cargo.lock"].map(|name| repository().join(name)))
    {
        let copy = checkout.path().join(source.strip_prefix(repository()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(source, copy).unwrap();
    }
    let manifest = "[package]\nname = 'other'\nedition = '2024'\n[workspace]\n\
        [dependencies]\nobject = { version = '0.41', default-features = false, features = ['read_core'] }\n\
        [build-dependencies]\nserde_json = '*'\n";
    fs::write(checkout.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(checkout.path().join("src/lib.rs"), "").unwrap();
    run(Command::new(env!("CARGO"))
        .args(["build", "--offline", "--target-dir=target"])
        .current_dir(&checkout))
    .ok();
    let is_runner = |path: &Path| path.ends_with("out/gpustep");
    let theirs = WalkDir::new(checkout.path())
        .into_iter()
        .map(|entry| entry.unwrap().into_path())
        .find(|path| is_runner(path))
        .unwrap();

    let ours = checkout.path().join("ours");
    run(Command::new(GPUBUILD).args(["bazel", "runner"]).arg(&ours)).ok();
    assert!(fs::read(ours).unwrap() == fs::read(theirs).unwrap());
}
