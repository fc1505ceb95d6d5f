//! Mirrors, credentials, and everything that can go wrong on the way into the cache.

use std::{
    fs::{self, File},
    io::Write,
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use walkdir::WalkDir;

use crate::support::{
    Engine, GPUBUILD, Outcome, Project,
    archives::{self, Member, sha256, text},
    assert_has, run,
    server::{Server, head, send},
    tools,
};

const BITCODE: &str = "nvvm/libdevice/libdevice.10.bc";

/// A workspace with its own cache, and an SDK that is one small archive which only mirrors have.
struct Fetcher {
    project: Project,
    archive: Vec<u8>,
    cache: PathBuf,
}

fn sdk_files(more: &[Member]) -> Vec<Member> {
    [
        &[
            text("include/cuda_runtime_api.h", "#define CUDART_VERSION 12090"),
            text(BITCODE, "bitcode"),
        ],
        more,
    ]
    .concat()
}

/// Pins the archive `file` as the workspace's CUDA. The rest stays as it is built in.
fn pin_archive(project: &Project, file: &Path, sum: &str) {
    project.pin(&format!(
        "gpu.cuda(version = '12.9', source = 'archives', archives = {{'file://{}': '{sum}'}})",
        file.display()
    ));
    run(project.gpubuild().arg("lock")).ok();
}

impl Fetcher {
    fn new(name: &str) -> Self {
        Self::of(name, "sdk.tar", archives::tar(&sdk_files(&[])))
    }

    fn of(name: &str, file_name: &str, archive: Vec<u8>) -> Self {
        let project = Project::new(&format!("fetch-{name}"), Engine::Gpubuild);
        let file = project.write(file_name, &archive).root.join(file_name);
        pin_archive(&project, &file, &sha256(&archive));
        fs::remove_file(file).unwrap();
        Self { cache: project.root.join("cache"), project, archive }
    }

    fn arguments<'a>(&self, command: &'a mut Command, mirrors: &[&str]) -> &'a mut Command {
        let ninja = tools::installed("ninja-mirror", |folder| {
            let project = Project::new("fetch-ninja", Engine::Gpubuild);
            run(project.package("", "", &[]).gpubuild().args(["fetch", "--to"]).arg(folder)).ok();
        });
        command.args(["fetch", "@cuda//:libdevice"]).current_dir(&self.project.root);
        command.env("GPUBUILD_CACHE", &self.cache).env("GPUBUILD_TIMEOUT", "1");
        command.env("GPUBUILD_MIRROR", [&[ninja.to_str().unwrap()], mirrors].concat().join(","))
    }

    fn command(&self, mirrors: &[&str]) -> Command {
        let mut command = Command::new(GPUBUILD);
        self.arguments(&mut command, mirrors);
        command
    }

    fn fetch(&self, mirrors: &[&str]) -> Outcome {
        run(&mut self.command(mirrors))
    }

    fn healthy_server(&self) -> Server {
        let archive = self.archive.clone();
        Server::new(move |_, _, stream| send(stream, 200, &archive))
    }

    fn find(&self, matches: impl Fn(&str) -> bool) -> Option<PathBuf> {
        let paths =
            WalkDir::new(&self.cache).into_iter().flatten().map(walkdir::DirEntry::into_path);
        paths.into_iter().find(|path| matches(path.to_str().unwrap()))
    }

    fn bitcode(&self) -> Option<PathBuf> {
        self.find(|path| path.ends_with(BITCODE) && !path.contains(".partial"))
    }

    /// Nothing half-made is in use, and a run with a healthy server mends everything.
    #[track_caller]
    fn assert_recovers(&self) {
        assert_eq!(self.bitcode(), None);
        self.fetch(&[&self.healthy_server().url]).ok();
        assert_eq!(fs::read_to_string(self.bitcode().unwrap()).unwrap(), "bitcode");
        assert_eq!(self.find(|path| path.contains(".partial")), None);
    }

    fn kill_when(&self, mirror: &str, matches: impl Fn(&str) -> bool + Copy) {
        let mut child = self
            .command(&[mirror])
            .env("GPUBUILD_TIMEOUT", "30")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let appears = (0..20_000).any(|_| {
            thread::sleep(Duration::from_millis(1));
            self.find(matches).is_some()
        });
        child.kill().unwrap();
        assert!(appears && !child.wait().unwrap().success());
    }
}

fn send_start(stream: &mut TcpStream, archive: &[u8]) {
    stream.write_all(&[head(200, archive.len()).as_bytes(), &archive[..100]].concat()).unwrap();
}

#[test]
fn each_bad_answer_is_named_retried_within_bounds_and_survived() {
    type Answer = fn(&mut TcpStream, &[u8]);
    let faults: [(&str, usize, Answer); 7] = [
        ("wrong checksum: its SHA-256 is", 1, |stream, archive| {
            send(stream, 200, &vec![0; archive.len()]);
        }),
        ("more than the pinned", 1, |stream, archive| send(stream, 200, &archive.repeat(2))),
        ("the transfer broke off", 3, send_start),
        ("the transfer broke off", 3, |stream, archive| {
            send_start(stream, archive);
            thread::sleep(Duration::from_secs(3));
        }),
        ("HTTP 404", 1, |stream, _| send(stream, 404, b"")),
        ("HTTP 429", 3, |stream, _| send(stream, 429, b"")),
        ("HTTP 503", 3, |stream, _| send(stream, 503, b"")),
    ];
    let fetcher = Fetcher::new("faults");
    for (message, attempts, answer) in faults {
        let archive = fetcher.archive.clone();
        let server = Server::new(move |_, _, stream| answer(stream, &archive));
        fetcher.fetch(&[&server.url]).fails_with(&[
            "cannot download sdk.tar",
            message,
            "GPUBUILD_MIRROR",
        ]);
        assert_eq!(
            (server.requests().len(), fetcher.find(|path| path.ends_with("sdk.tar"))),
            (attempts, None),
            "{message}"
        );
    }
    fetcher.assert_recovers();
}

#[test]
fn a_passing_fault_is_retried_and_a_lasting_one_leads_to_the_next_address() {
    let fetcher = Fetcher::new("retry");
    let archive = fetcher.archive.clone();
    let broken = Server::new(|_, _, stream| send(stream, 500, b""));
    let flaky = Server::new(move |number, _, stream| {
        if number == 0 { send_start(stream, &archive) } else { send(stream, 200, &archive) }
    });
    fetcher.fetch(&[&broken.url, &flaky.url]).ok();
    assert_eq!((broken.requests().len(), flaky.requests().len()), (3, 2));
}

#[test]
fn a_full_disk_is_named() {
    let fetcher = Fetcher::new("full");
    fs::create_dir_all(&fetcher.cache).unwrap();
    // Too small for the archives, and then for what they unpack to.
    for megabytes in [1, 12] {
        let mut small = Command::new(tools::conda_program("bubblewrap", "bwrap"));
        small
            .args(["--dev-bind", "/", "/", "--size", &(megabytes << 20).to_string(), "--tmpfs"])
            .arg(&fetcher.cache)
            .arg(GPUBUILD);
        run(fetcher.arguments(&mut small, &[&fetcher.healthy_server().url]))
            .fails_with(&["No space left on device"]);
    }
    fetcher.assert_recovers();
}

#[test]
fn a_kill_leaves_nothing_in_use() {
    let headers: Vec<Member> =
        (0..8000).map(|index| text(&format!("include/{index}.h"), "")).collect();
    let fetcher = Fetcher::of("kill", "sdk.tar", archives::tar(&sdk_files(&headers)));
    let archive = fetcher.archive.clone();
    let stalling = Server::new(move |_, _, stream| {
        send_start(stream, &archive);
        thread::sleep(Duration::from_secs(20));
    });
    fetcher.kill_when(&stalling.url, |path| path.ends_with("sdk.tar.partial"));
    fetcher.kill_when(&fetcher.healthy_server().url, |path| {
        path.contains("sdks/cuda") && path.contains(".partial")
    });
    fetcher.assert_recovers();
}

#[test]
fn two_processes_download_once_and_damage_is_mended() {
    let fetcher = Fetcher::new("damage");
    let archive = fetcher.archive.clone();
    let slow = Server::new(move |_, _, stream| {
        thread::sleep(Duration::from_millis(500));
        send(stream, 200, &archive);
    });
    let children =
        [0, 1].map(|_| fetcher.command(&[&slow.url]).stderr(Stdio::null()).spawn().unwrap());
    assert!(
        children.map(|mut child| child.wait().unwrap().success()) == [true; 2]
            && slow.requests().len() == 1
    );

    fs::remove_file(fetcher.bitcode().unwrap()).unwrap();
    fs::write(fetcher.find(|path| path.ends_with("sdk.tar")).unwrap(), "damaged").unwrap();
    fetcher.assert_recovers();

    let cache = |args: &[&str]| {
        run(Command::new(GPUBUILD).arg("cache").args(args).env("GPUBUILD_CACHE", &fetcher.cache))
            .stdout()
    };
    assert_has(&cache(&[]), &["sdk.tar", "cuda-12.9-archives"]);
    assert!(
        !cache(&["--prune", "1"]).contains("removed")
            && cache(&["--prune", "0"]).contains(" 0 B  in ")
    );
    fetcher.assert_recovers();
}

#[test]
fn members_stay_inside_and_within_the_limit() {
    let mut header = tar::Header::new_old();
    header.as_old_mut().name[..22].copy_from_slice(b"include/../../escape.h");
    header.set_size(0);
    header.set_mode(0o644);
    header.set_cksum();
    let escaping =
        Fetcher::of("escape", "sdk.tar", [header.as_bytes().as_slice(), &[0; 1024]].concat());
    let huge = Fetcher::of(
        "huge",
        "sdk.tar.zst",
        archives::pack(".zst", &sdk_files(&[("zeros".to_owned(), 0o644, vec![0; 100 << 20])])),
    );
    for (fetcher, message) in [
        (escaping, "`include/../../escape.h` points outside"),
        (huge, "the limit for an archive of its size"),
    ] {
        fetcher.fetch(&[&fetcher.healthy_server().url]).fails_with(&[message]);
        assert_eq!(
            fetcher.find(|path| path.contains("escape.h")
                || path.contains("sdks/cuda") && !path.contains(".lock")),
            None
        );
    }
}

#[test]
fn memory_stays_flat_on_two_gigabytes() {
    const SIZE: u64 = 2 << 30;
    let fetcher = Fetcher::new("large");
    let path = fetcher.project.root.join("large.tar");
    let mut header = tar::Header::new_gnu();
    header.set_path("nvvm/bin/cicc").unwrap();
    header.set_size(SIZE);
    header.set_mode(0o755);
    header.set_cksum();
    fs::write(&path, header.as_bytes()).unwrap();
    let mut file = File::options().append(true).open(&path).unwrap();
    file.set_len(512 + SIZE).and_then(|()| file.write_all(&fetcher.archive)).unwrap();
    pin_archive(&fetcher.project, &path, &run(Command::new("sha256sum").arg(&path)).stdout()[..64]);

    let mut time = Command::new(tools::conda_program("time", "time"));
    let output = run(fetcher.arguments(time.args(["-f", "%M", GPUBUILD]), &[])).ok();
    fs::remove_dir_all(&fetcher.project.root).unwrap();
    let kilobytes: u64 = output.lines().last().unwrap().parse().unwrap();
    assert!(kilobytes < 150_000, "{output}");
}

#[test]
fn credentials_reach_their_own_host_only() {
    let fetcher = Fetcher::new("credentials");
    let elsewhere = fetcher.healthy_server();
    let target = elsewhere.url.replace("127.0.0.1", "localhost");
    let redirecting = Server::new(move |_, path, stream| {
        write!(stream, "HTTP/1.1 302 X\r\nLocation: {target}{path}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
    });
    let refusing = Server::new(|_, _, stream| send(stream, 401, b""));
    let message =
        fetcher.fetch(&[&refusing.url.replace("://", "://name:secret@")]).fails_with(&["HTTP 401"]);
    assert!(!message.contains("secret"));

    fetcher.project.write(
        "netrc",
        "machine 127.0.0.1 login name password secret\ndefault login any password other\n",
    );
    run(fetcher.command(&[&redirecting.url]).env("NETRC", fetcher.project.root.join("netrc"))).ok();
    let has_login = |server: &Server| server.requests()[0].contains("Basic bmFtZTpzZWNyZXQ=");
    assert!(
        has_login(&refusing)
            && has_login(&redirecting)
            && !elsewhere.requests()[0].contains("Basic")
    );
}

#[test]
fn a_proxy_is_used_and_offline_uses_nothing() {
    let fetcher = Fetcher::new("proxy");
    let (proxy, origin) = (fetcher.healthy_server(), fetcher.healthy_server());
    run(fetcher.command(&[&origin.url]).arg("--offline")).fails_with(&["because of --offline"]);
    run(fetcher
        .command(&[&origin.url])
        .env("http_proxy", &proxy.url)
        .env_remove("no_proxy")
        .env_remove("NO_PROXY"))
    .ok();
    assert!(
        proxy.requests()[0].starts_with(&format!("GET {}/sdk.tar", origin.url))
            && origin.requests().is_empty()
    );
}

#[test]
fn bazel_builds_from_a_distdir_and_then_from_its_repository_cache() {
    let project = Project::new("distdir", Engine::Bazel);
    project.package(
        "",
        "cc_binary(name = 'main', srcs = ['main.c'])",
        &[("main.c", "int main() {}")],
    );
    let (mirror, repository_cache) =
        (project.root.join("mirror"), project.root.join("repository-cache"));
    run(project.gpubuild().args(["fetch", "--to"]).arg(&mirror)).ok();
    let build = || {
        let options = [
            format!("--distdir={}", mirror.display()),
            format!("--repository_cache={}", repository_cache.display()),
        ];
        run(project
            .command(&["build", "//:main"])
            .args(options)
            .env("GPUBUILD_CACHE", project.root.join("empty")))
        .ok();
        project.execute("main");
    };
    build();
    run(project.bazel().args(["clean", "--expunge"])).ok();
    fs::remove_dir_all(&mirror).unwrap();
    build();
}
