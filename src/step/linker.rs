//! Stands between GCC's driver and its linker, under both engines, as `gcc -wrapper`.
//!
//! Only the whole line shows which C++ runtime a program needs, and which device links overlap.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, ExitCode, Output},
};

use super::{
    base_name, dryrun, elf,
    error::{At, Result, fail},
    host, relink, words,
};

/// Starts the runner's first argument. The pinned GCC's folder follows, unless the toolchain is the
/// user's.
pub const OPTION: &str = "--wrap-linker=";

/// NVIDIA's libraries that need no C++ runtime, and load none but the driver's.
const NVIDIA_RUNTIMES: [&str; 7] = [
    "libcuda.so.1",
    "libcudart.so.",
    "libcudart_static.a",
    "libnvidia-ml.so.1",
    "libnvptxcompiler_static.a",
    "stubs/libcuda.so",
    "stubs/libnvidia-ml.so",
];
const LOADERS: [&str; 2] = ["dlopen", "dlmopen"];
/// glibc unwinds the stack for these, with `libgcc_s`.
const THREAD_EXITS: [&str; 2] = ["pthread_cancel", "pthread_exit"];

/// How much of the C++ runtime is loaded from shared libraries, of which a process has one copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Nothing,
    Unwinder,
    Everything,
}

struct Link<'a> {
    program: &'a str,
    line: Vec<String>,
    output: String,
    /// The pinned GCC's folder.
    root: &'a str,
    /// Holds our own files until the link is over.
    folder: String,
}

impl Link<'_> {
    fn has(&self, option: &str) -> bool {
        self.line.iter().any(|word| word == option)
    }

    fn is_users(&self, text: &str) -> bool {
        !text.contains(self.root) && !NVIDIA_RUNTIMES.iter().any(|name| text.contains(name))
    }

    /// The file that `word` makes the linker read, if it is an input or `-l`.
    fn file(word: &str, folders: &[&str]) -> Option<String> {
        let Some(name) = word.strip_prefix("-l") else {
            return (!word.starts_with('-') && Path::new(word).is_file()).then(|| word.to_owned());
        };
        let names = match name.strip_prefix(':') {
            Some(file) => words![file],
            None => words![format!("lib{name}.so"), format!("lib{name}.a")],
        };
        let paths = |folder| names.iter().map(move |name| format!("{folder}/{name}"));
        folders.iter().flat_map(paths).find(|path| Path::new(path).exists())
    }

    /// A guess, which spares most such programs a second link.
    fn has_shared_library(&self) -> bool {
        let folders: Vec<&str> =
            self.line.iter().filter_map(|word| word.strip_prefix("-L")).collect();
        let mut is_static = false;
        self.line.windows(2).any(|pair| {
            let (before, word) = (pair[0].as_str(), pair[1].as_str());
            is_static = word == "-Bstatic" || is_static && word != "-Bdynamic";
            let file = Self::file(word, &folders).filter(|file| self.is_users(file));
            let is_input = !is_static && !["-dynamic-linker", "-o", "-plugin"].contains(&before);
            is_input
                && file.is_some_and(|file| base_name(&file).split('.').any(|part| part == "so"))
        })
    }

    /// The line with the runtime's shared parts in the place of its static ones.
    ///
    /// What old releases of libstdc++ lack is linked statically, so any of them serves. A copy that an
    /// SDK brings must therefore come after ours.
    fn with_runtime(&self, shared: Shared) -> Vec<String> {
        let file = |name| format!("{}/lib/runtime/{name}", self.root);
        let as_needed = |name| words!["--push-state", "--as-needed", file(name), "--pop-state"];
        let (mut line, mut copies) = (Vec::new(), Vec::new());
        for word in &self.line {
            let name = base_name(word).trim_start_matches("-l:");
            match (name, shared) {
                ("-lgcc_eh", Shared::Unwinder | Shared::Everything) => {
                    line.extend(as_needed("libgcc_s.so.1"))
                }
                (_, Shared::Everything) if word == host::STATIC_CXX_LIBRARY => {
                    line.push(file("libstdc++_nonshared.a"));
                    line.extend(as_needed("libstdc++.so.6"));
                }
                ("-lstdc++", Shared::Everything) => {}
                // Alone, the name is the value of an option.
                ("libstdc++.a", Shared::Everything) if word != name => {}
                ("libstdc++.so.6" | "libgcc_s.so.1", _) => copies.push(word.clone()),
                _ => line.push(word.clone()),
            }
        }
        [line, copies].concat()
    }

    fn run(&self, line: &[String]) -> Result<Output> {
        let file = format!("{}/line", self.folder);
        fs::write(&file, host::response_file(line)).at(&file)?;
        Command::new(self.program).arg(format!("@{file}")).output().at(self.program)
    }

    /// What the linker's message `line` asks for, if it is about a symbol that we trace.
    fn traced(&self, line: &str) -> Option<Shared> {
        let (start, symbol) = line.rsplit_once(' ')?;
        let asked = match symbol {
            _ if LOADERS.contains(&symbol) => Shared::Everything,
            _ if THREAD_EXITS.contains(&symbol) => Shared::Unwinder,
            _ => return None,
        };
        let Some(start) = start.strip_suffix(": reference to") else {
            return start.ends_with("definition of").then_some(Shared::Nothing);
        };
        // The linker's own path comes before the file's.
        Some(if self.is_users(start.rsplit(": ").next()?) { asked } else { Shared::Nothing })
    }

    /// Links statically, and returns what the result and the calls in the user's code ask for instead.
    fn try_static(&self) -> Result<(Output, Shared)> {
        let symbols = LOADERS.iter().chain(&THREAD_EXITS);
        let traces = symbols.map(|symbol| format!("--trace-symbol={symbol}"));
        let mut output = self.run(&Vec::from_iter(self.line.iter().cloned().chain(traces)))?;
        let mut shared = Shared::Nothing;
        for stream in [&mut output.stdout, &mut output.stderr] {
            let text = String::from_utf8_lossy(&std::mem::take(stream)).into_owned();
            for line in text.lines() {
                match self.traced(line) {
                    Some(asked) => shared = shared.max(asked),
                    None => stream.extend(line.bytes().chain(*b"\n")),
                }
            }
        }
        if output.status.success() {
            let glibc = Path::new(self.root).join("sysroot/lib64");
            let is_users = |name: &String| self.is_users(name) && !glibc.join(name).exists();
            if elf::needed_libraries(&self.output)?.iter().any(is_users) {
                shared = Shared::Everything;
            }
        }
        Ok((output, shared))
    }

    fn complete(&mut self) -> Result<Output> {
        let wanted = relink::join_device_links(&mut self.line, &self.folder)?;
        self.line.extend(wanted.iter().map(|symbol| format!("--undefined={symbol}")));
        if self.root.is_empty() || self.has("-r") {
            return self.run(&self.line);
        }
        // Code reaches its data with 32 bits, so gigabytes of device code must not lie between them.
        let has_own_layout = |word: &String| {
            ["-T", "--script", "-fuse-ld="].iter().any(|start| word.starts_with(start))
        };
        if !self.line.iter().any(has_own_layout) {
            self.line.push(format!("--script={}/lib/runtime/device_code_last.ld", self.root));
        }
        let shared = if self.has("-static") {
            Shared::Nothing
        } else if self.has("-shared") || self.has_shared_library() {
            Shared::Everything
        } else {
            match self.try_static()? {
                (output, Shared::Nothing) => return Ok(output),
                (_, shared) => shared,
            }
        };
        let options = env::var("COLLECT_GCC_OPTIONS").unwrap_or_default();
        let is_static = options.contains("'-static-libstdc++'");
        self.run(&self.with_runtime(if is_static { shared.min(Shared::Unwinder) } else { shared }))
    }
}

/// `args` with the content of each response file in its place.
fn expanded(args: &[String]) -> Result<Vec<String>> {
    let expand =
        |word: &String| match word.strip_prefix('@').filter(|file| Path::new(file).is_file()) {
            Some(file) => Ok(dryrun::split_response_file(&fs::read_to_string(file).at(file)?)),
            None => Ok(vec![word.clone()]),
        };
    Ok(args.iter().map(expand).collect::<Result<Vec<_>>>()?.concat())
}

/// Runs `command`, one of the driver's. `root` is what follows [`OPTION`].
pub fn wrap(root: &str, command: &[String]) -> Result<ExitCode> {
    let Some((program, args)) = command.split_first() else {
        return fail!("{OPTION} needs a command");
    };
    if base_name(program) != "collect2" {
        return Err(Command::new(program).args(args).exec()).at(program);
    }
    let line = expanded(args)?;
    let output = line.iter().skip_while(|word| *word != "-o").nth(1).map_or("a.out", |path| path);
    // Under Bazel, the one place that a link may write to is beside its output.
    let folder = match output.starts_with("/dev/") {
        true => env::temp_dir().join(format!("link-{}", std::process::id())).display().to_string(),
        false => format!("{output}.link.tmp"),
    };
    fs::create_dir_all(&folder).at(&folder)?;
    let mut job = Link { program, output: output.to_owned(), line, root, folder };
    let result = job.complete();
    fs::remove_dir_all(&job.folder).at(&job.folder)?;
    let output = result?;
    io::stdout().write_all(&output.stdout).at("standard output")?;
    io::stderr().write_all(&output.stderr).at("standard error")?;
    Ok(if output.status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
