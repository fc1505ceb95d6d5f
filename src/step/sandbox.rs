//! The private folder in which an action's tools run.
//!
//! Sources, SDKs and intermediates have the same relative paths in it on every machine and under
//! both engines, so no tool can write a path of the machine into its output.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{ErrorKind, Write},
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use super::{
    complete, diagnostics,
    error::{At, Error, Result, fail},
    own_toolchain,
    request::Request,
};

/// Holds a link to each SDK.
pub const SDK: &str = "_gpu_sdk";
/// Holds intermediates. An output is left here under the name of its role.
pub const TMP: &str = "_gpu_tmp";
/// What the compilers take for their working folder: they trust `PWD` if it leads there.
pub const CWD: &str = "/proc/self/cwd";

/// Compilers grow their heap and then exit, so it grows in large steps and never shrinks. Huge pages
/// are left off: a virtual machine that hands free memory back is very slow to provide them.
const MALLOC_TUNING: &str = "glibc.malloc.top_pad=16777216:\
    glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824";

pub fn tmp(name: &str) -> String {
    format!("{TMP}/{name}")
}

pub struct Sandbox<'a> {
    pub request: &'a Request,
    root: PathBuf,
    /// What the tools printed although they succeeded.
    warnings: RefCell<Vec<String>>,
    preloaded: RefCell<Option<String>>,
}

impl<'a> Sandbox<'a> {
    /// Makes the folder beside the first output, the one place that every engine lets us write.
    pub fn new(request: &'a Request) -> Result<Self> {
        let Some((_, first_output)) = request.pairs("out").next() else {
            return fail!("the action has no output");
        };
        let root = std::path::absolute(format!("{first_output}.tmp")).at(first_output)?;
        match fs::remove_dir_all(&root) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error).at(root),
            _ => fs::create_dir_all(root.join(TMP)).at(&root)?,
        }
        let sandbox =
            Self { request, root, warnings: RefCell::default(), preloaded: RefCell::default() };
        for (name, path) in request.pairs("sdk") {
            sandbox.link(path, &format!("{SDK}/{name}"))?;
        }
        own_toolchain::link_files(&sandbox)?;
        for log in request.inputs("log") {
            let text = fs::read_to_string(log.path).at(log.path)?;
            sandbox.warnings.borrow_mut().push(text);
        }
        Ok(sandbox)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The path of `name`, with its folder made.
    pub fn place(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.root)).at(&path)?;
        Ok(path)
    }

    /// Makes a file of the engine's visible as `name`.
    pub fn link(&self, file: &str, name: &str) -> Result<()> {
        let target = std::path::absolute(file).at(file)?;
        match symlink(target, self.place(name)?) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            result => result.at(name),
        }
    }

    /// Makes the input of `role` visible as the intermediate `name`, and returns that path.
    pub fn link_input(&self, role: &str, name: &str) -> Result<String> {
        self.link(self.request.input(role)?, &tmp(name))?;
        Ok(tmp(name))
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        fs::read(self.path(name)).at(name)
    }

    pub fn read_input(&self, role: &str) -> Result<Vec<u8>> {
        let path = self.request.input(role)?;
        fs::read(path).at(path)
    }

    pub fn read_text(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name)?).into_owned())
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.place(name)?, content).at(name)
    }

    /// Writes a command's words as the output of `role`.
    pub fn write_words(&self, role: &str, words: &[String]) -> Result<()> {
        self.write(&tmp(role), words.join("\n"))
    }

    /// Reads the words that an earlier stage wrote for `role`.
    pub fn read_words(&self, role: &str) -> Result<Vec<String>> {
        let path = self.request.input(role)?;
        match fs::read_to_string(path).at(path)?.as_str() {
            "" => fail!("clang rejects this target's options for its {role}; check its `copts`"),
            words => Ok(words.lines().map(str::to_owned).collect()),
        }
    }

    /// Writes a source with a fixed date, which keeps `__TIMESTAMP__` fixed. Dates differ between
    /// files because GCC's `#pragma once` takes two with equal date and content for one.
    pub fn write_dated(&self, name: &str, content: &[u8]) -> Result<()> {
        let date = Duration::from_secs(1 + super::stable_hash(name) % 1_000_000_000);
        let mut file = match File::create_new(self.place(name)?) {
            // Written before, or linked as a file of the C++ toolchain, which must stay untouched.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(()),
            file => file.at(name)?,
        };
        file.write_all(content).at(name)?;
        file.set_modified(SystemTime::UNIX_EPOCH + date).at(name)
    }

    /// Gives each of `names` the same `content`. Thousands may be asked for, so they are links.
    pub fn write_copies(&self, names: &[String], content: &str) -> Result<()> {
        /// Below every file system's limit on the links to one file.
        const LINKS: usize = 1000;
        let mut folder = None;
        for (index, names) in names.chunks(LINKS).enumerate() {
            let original = tmp(&format!("copied{index}"));
            self.write_dated(&original, content.as_bytes())?;
            for name in names {
                if folder.replace(Path::new(name).parent()) != Some(Path::new(name).parent()) {
                    self.place(name)?;
                }
                match fs::hard_link(self.path(&original), self.path(name)) {
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    result => result.at(name)?,
                }
            }
        }
        Ok(())
    }

    /// Declares that the file `name` is the output of `role`.
    pub fn keep(&self, name: &str, role: &str) -> Result<()> {
        fs::rename(self.path(name), self.path(&tmp(role))).at(name)
    }

    /// Starts every later tool with the shared `library`.
    pub fn preload(&self, library: String) {
        self.preloaded.replace(Some(library));
    }

    /// Runs a tool; what it prints is passed on as warnings.
    pub fn run(&self, command: &[String]) -> Result<()> {
        self.capture(command).map(|output| self.warn(&output))
    }

    /// Passes on what a tool printed although it succeeded.
    pub fn warn(&self, output: &str) {
        self.warnings.borrow_mut().push(diagnostics::tidy(output));
    }

    /// Runs a tool and returns what it prints.
    pub fn capture(&self, command: &[String]) -> Result<String> {
        let Some((program, args)) = command.split_first() else {
            return fail!("a compiler driver printed an empty command");
        };
        // The tools find their own parts from the name they were started with, which must be
        // relative. Rust leaves it unspecified what a relative program is relative to.
        let output = Command::new(self.path(program))
            .arg0(program)
            .args(args)
            .current_dir(&self.root)
            .env_clear()
            .env("PATH", format!("{SDK}/gcc/bin:{SDK}/cuda/bin:{TMP}"))
            .env("LD_LIBRARY_PATH", format!("{SDK}/gcc/lib"))
            .env("NVVMIR_LIBRARY_DIR", format!("{SDK}/cuda/nvvm/libdevice"))
            .envs([("PWD", CWD), ("TMPDIR", TMP), ("LC_ALL", "C"), ("TZ", "UTC0")])
            .env("SOURCE_DATE_EPOCH", "0")
            .env("GLIBC_TUNABLES", MALLOC_TUNING)
            .envs(own_toolchain::environment(self.request))
            .envs(self.preloaded.borrow().iter().map(|library| ("LD_PRELOAD", library)))
            .stdin(Stdio::null())
            .output()
            .at(program)?;
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        match output.status.code() {
            Some(0) => Ok(text),
            // A shell or a driver reports a death with a code from 126 up. ptxas rejects with 255.
            Some(1..126 | 255) if !diagnostics::is_crash(&text) => {
                Err(Error::Rejected(diagnostics::explain(self.request, &text)))
            }
            _ => fail!("{} ended with {}\n{text}", super::base_name(program), output.status),
        }
    }

    /// Moves the outputs into place. An unchanged one keeps its date, which ends Ninja's rebuild.
    pub fn publish(self) -> Result<()> {
        let warnings = diagnostics::distinct(&self.warnings.borrow());
        // Every pass over a source repeats its warnings. The last stage prints them, once.
        if self.request.output("log").is_some() {
            self.write(&tmp("log"), warnings)?;
        } else {
            eprint!("{warnings}");
        }
        let mut outputs = self.request.pairs("out");
        outputs.try_for_each(|(role, _)| complete::check(role, &self.path(&tmp(role))))?;
        for (role, path) in self.request.pairs("out") {
            let made = self.path(&tmp(role));
            if !same_content(&made, Path::new(path)) {
                fs::rename(&made, path).at(path)?;
            }
        }
        Ok(())
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        // A folder that stays behind is removed by the next run of this action.
        let _ = fs::remove_dir_all(&self.root);
    }
}

fn same_content(a: &Path, b: &Path) -> bool {
    let size = |path| fs::metadata(path).map(|metadata| metadata.len()).ok();
    size(a) == size(b) && matches!((fs::read(a), fs::read(b)), (Ok(a), Ok(b)) if a == b)
}
