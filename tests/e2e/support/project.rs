//! A workspace that a test writes files into and builds with one engine.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, MutexGuard, Once, PoisonError},
};

use gpubuild::sdk::{request::Request, tag::SdkTag};
use walkdir::WalkDir;

use super::{GPUBUILD, Outcome, bazel, repository, run, scratch, tools};

const LOADS: &str = r#"load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_import", "cc_library", "cc_shared_library", "cc_test")
load("@rules_gpu//rules:defs.bzl", "cuda_binary", "cuda_device_code", "cuda_library", "cuda_objects", "cuda_test", "hip_binary", "hip_bitcode", "hip_device_code", "hip_library", "hip_objects", "hip_test", "openmp_binary", "openmp_library", "openmp_objects")"#;
const PUBLIC: &str = r#"package(default_visibility = ["//visibility:public"])"#;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Gpubuild,
    Bazel,
}

pub struct Project {
    pub root: PathBuf,
    pub engine: Engine,
    pub bazel_version: &'static str,
    /// Held while a test uses a shared workspace.
    turn: Option<MutexGuard<'static, ()>>,
}

/// Bazel may not use the network here, so it takes the SDKs from `gpubuild`'s cache.
fn fetch_for_bazel() {
    static FETCHED: Once = Once::new();
    FETCHED.call_once(|| {
        let tags = |versions: &[&str]| {
            versions.iter().map(|version| SdkTag::of_version(version)).collect()
        };
        let request = Request {
            cuda: tags(&["12.9", "13.2"]),
            openmp: tags(&["19"]),
            rocm: tags(&["6.4"]),
            lock: None,
        };
        for sdk in request.all_sdks().unwrap() {
            let runtimes = sdk.targets.iter().filter(|(name, _)| name.ends_with("_runtime"));
            let runtimes = runtimes.map(|(_, target)| sdk.component_of(target));
            for id in [sdk.toolkit(), sdk.gcc(), sdk.clang()]
                .into_iter()
                .chain(runtimes)
                .chain([sdk.clang_profile()])
                .chain(sdk.clang_libomp())
            {
                tools::component(&id.recipe, &id.version);
            }
        }
    });
}

impl Project {
    fn at(name: &str, engine: Engine) -> Self {
        if engine == Engine::Bazel {
            fetch_for_bazel();
        }
        Self {
            root: scratch().join("projects").join(name),
            engine,
            bazel_version: bazel::CURRENT,
            turn: None,
        }
    }

    /// An empty workspace with the examples' `MODULE.bazel`.
    pub fn new(name: &str, engine: Engine) -> Self {
        let project = Self::at(name, engine);
        project.reset();
        project
    }

    fn reset(&self) {
        if self.root.exists() {
            fs::remove_dir_all(&self.root).unwrap();
        }
        let module = fs::read_to_string(repository().join("examples/MODULE.bazel")).unwrap();
        self.write(
            "MODULE.bazel",
            module.replace("\"..\"", &format!("\"{}\"", repository().display())),
        );
    }

    /// The workspace that tests take turns in, so that they share Bazel's start and precompiled headers.
    pub fn shared(engine: Engine) -> Self {
        static TURNS: [(Mutex<()>, Once); 2] = [const { (Mutex::new(()), Once::new()) }; 2];
        let (turn, started) = &TURNS[engine as usize];
        let mut project = Self::at(&format!("shared-{engine:?}"), engine);
        project.turn = Some(turn.lock().unwrap_or_else(PoisonError::into_inner));
        started.call_once(|| project.reset());
        project
    }

    /// Replaces the SDKs of `MODULE.bazel` with `tags`, pinned in `gpu.lock.json`.
    pub fn pin(&self, tags: &str) -> &Self {
        let module = fs::read_to_string(self.root.join("MODULE.bazel")).unwrap();
        let kept: String = module
            .lines()
            .filter(|line| !line.starts_with("gpu."))
            .flat_map(|line| [line, "\n"])
            .collect();
        self.write("MODULE.bazel", format!("{kept}{tags}\ngpu.lock(file = '//:gpu.lock.json')\n"))
    }

    pub fn add_examples(&self) -> &Self {
        let examples = repository().join("examples");
        let is_source = |entry: &walkdir::DirEntry| {
            !["gpubuild-", "bazel-"]
                .iter()
                .any(|start| entry.file_name().to_string_lossy().starts_with(start))
        };
        for entry in WalkDir::new(&examples).into_iter().filter_entry(is_source).map(Result::unwrap)
        {
            if entry.depth() > 1 && entry.file_type().is_file() {
                self.write(
                    entry.path().strip_prefix(&examples).unwrap(),
                    fs::read(entry.path()).unwrap(),
                );
            }
        }
        self
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    /// Writes a package: its `rules` from line 4 of the BUILD file on, and its other files.
    pub fn package(&self, package: &str, rules: &str, files: &[(&str, &str)]) -> &Self {
        let rules: Vec<&str> = rules.trim().lines().map(str::trim).collect();
        let build_file = if rules.iter().any(|line| line.contains(", **")) {
            // Bazel allows `**` in macros only.
            let body = rules.join("\n    ").replace("glob(", "native.glob(");
            self.write(
                Path::new(package).join("all.bzl"),
                format!("{LOADS}\ndef declare():\n    {body}\n"),
            );
            format!("load(':all.bzl', 'declare')\n{PUBLIC}\ndeclare()\n")
        } else {
            format!("{LOADS}\n{PUBLIC}\n{}\n", rules.join("\n"))
        };
        self.write(Path::new(package).join("BUILD.bazel"), build_file);
        for (name, content) in files {
            self.write(Path::new(package).join(name), format!("{content}\n"));
        }
        self
    }

    pub fn gpubuild(&self) -> Command {
        let mut command = Command::new(GPUBUILD);
        command.current_dir(&self.root);
        command
    }

    pub fn bazel(&self) -> Command {
        let mut command = bazel::command(self.bazel_version);
        command.current_dir(&self.root);
        command
    }

    /// A command of this project's engine. Options are spelled as for `gpubuild`, with `=`.
    pub fn command(&self, args: &[&str]) -> Command {
        let for_bazel = |arg: &&str| match arg.split_once('=') {
            Some((name, value))
                if name.starts_with("--cuda-")
                    || name.starts_with("--hip-")
                    || name.starts_with("--rocm-") =>
            {
                format!("--@rules_gpu//:{}={value}", name[2..].replace('-', "_"))
            }
            Some(("--cpu", cpu)) => format!("--platforms=@rules_gpu//:linux_{cpu}"),
            _ => (*arg).to_owned(),
        };
        let (mut command, args): (Command, Vec<String>) = match self.engine {
            Engine::Gpubuild => {
                (self.gpubuild(), args.iter().map(|arg| (*arg).to_owned()).collect())
            }
            Engine::Bazel => (self.bazel(), args.iter().map(for_bazel).collect()),
        };
        command.args(args);
        command
    }

    pub fn build(&self, args: &[&str]) -> Outcome {
        run(&mut self.command(&[&["build"], args].concat()))
    }

    /// Builds, and returns the mnemonic of each action that ran.
    pub fn actions_run(&self, args: &[&str]) -> Vec<String> {
        let (option, start) =
            if self.engine == Engine::Bazel { ("-s", "SUBCOMMAND: ") } else { ("-v", "Ran ") };
        let output = self.build(&[&[option], args].concat()).ok();
        let titles = output.lines().filter_map(|line| line.strip_prefix(start));
        let titles =
            titles.map(|title| title.split_once("[action '").map_or(title, |(_, rest)| rest));
        titles.map(|title| title.split(' ').next().unwrap().to_owned()).collect()
    }

    /// The path of an output of the last build.
    pub fn bin(&self, path: &str) -> PathBuf {
        self.root
            .join(if self.engine == Engine::Bazel { "bazel-bin" } else { "gpubuild-bin" })
            .join(path)
    }

    #[track_caller]
    pub fn read(&self, output: &str) -> Vec<u8> {
        fs::read(self.bin(output)).unwrap_or_else(|error| panic!("{output}: {error}"))
    }

    #[track_caller]
    pub fn read_text(&self, output: &str) -> String {
        String::from_utf8(self.read(output)).unwrap()
    }

    /// Runs a built program with an empty environment, and returns what it prints.
    #[track_caller]
    pub fn execute(&self, program: &str) -> String {
        run(Command::new(self.bin(program)).env_clear().current_dir(&self.root)).ok()
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if self.engine == Engine::Bazel && self.turn.is_none() {
            run(self.bazel().args(["clean", "--expunge"]));
        }
    }
}
