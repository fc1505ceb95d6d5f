//! The `gpubuild-out` folder: one build at a time, and nothing trusted that a killed one wrote.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::workspace::analysis::{OUT, SDK_FOLDER, info::Info};

pub const BIN: &str = "gpubuild-bin";
const LOCK: &str = "gpubuild-out/lock";
/// Exists while Ninja runs.
const RUNNING: &str = "gpubuild-out/running";
const BAZEL_STOP: &str =
    "DONT_FOLLOW_SYMLINKS_WHEN_TRAVERSING_THIS_DIRECTORY_VIA_A_RECURSIVE_TARGET_PATTERN";

/// The output folder of a workspace, locked for as long as this value lives.
pub struct OutputTree {
    pub root: PathBuf,
    pub lock: File,
}

fn remove(path: &Path) -> Result<()> {
    let result = match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    result.with_context(|| format!("cannot remove {}", path.display()))
}

impl OutputTree {
    pub fn lock(root: &Path) -> Result<Self> {
        let open =
            || fs::create_dir_all(root.join(OUT)).and_then(|()| File::create(root.join(LOCK)));
        let lock =
            open().with_context(|| format!("cannot write to {}", root.join(OUT).display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            eprintln!("Waiting for another gpubuild in this workspace");
        }
        lock.lock()?;
        let tree = Self { root: root.to_owned(), lock };
        tree.write(&format!("{OUT}/.gitignore"), "*\n")?;
        tree.write(&format!("{SDK_FOLDER}/{BAZEL_STOP}"), "")?;
        tree.discard_unrecorded()?;
        Ok(tree)
    }

    /// A killed build may have replaced outputs without Ninja's log learning of it.
    fn discard_unrecorded(&self) -> Result<()> {
        let Ok(start) = fs::metadata(self.root.join(RUNNING)).and_then(|marker| marker.modified())
        else {
            return Ok(());
        };
        let outputs = WalkDir::new(self.root.join(OUT))
            .min_depth(3)
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        let log = super::log::read(&self.root);
        for entry in outputs.iter().filter(|entry| entry.file_type().is_file()) {
            let date = entry.metadata()?.modified()?;
            let record = log.get(entry.path().strip_prefix(&self.root)?.to_string_lossy().as_ref());
            if date >= start && record.is_none_or(|record| date > record.date) {
                remove(entry.path())?;
            }
        }
        remove(&self.root.join(RUNNING))
    }

    /// Runs `build`, which says whether Ninja lived to record all that was written.
    pub fn guarded<T>(&self, build: impl FnOnce() -> Result<(T, bool)>) -> Result<T> {
        fs::write(self.root.join(RUNNING), "")?;
        let (result, is_recorded) = build()?;
        if is_recorded {
            remove(&self.root.join(RUNNING))?;
        }
        Ok(result)
    }

    fn place(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&self.root)).map(|()| path)
    }

    pub fn holds(&self, name: &str, text: &str) -> bool {
        fs::read(self.root.join(name)).is_ok_and(|present| present == text.as_bytes())
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        if self.holds(name, text) {
            return Ok(());
        }
        self.place(name)
            .and_then(|path| fs::write(path, text))
            .with_context(|| format!("cannot write {name}"))
    }

    /// Makes `name` a link to `target`, which is absolute or relative to the workspace.
    pub fn link(&self, name: &str, target: &Path) -> Result<()> {
        let target = Path::new(&"../".repeat(name.matches('/').count())).join(target);
        if fs::read_link(self.root.join(name)).is_ok_and(|present| present == target) {
            return Ok(());
        }
        remove(&self.root.join(name))?;
        self.place(name)
            .and_then(|path| symlink(target, path))
            .with_context(|| format!("cannot link {name}"))
    }

    pub fn link_bin(&self, output_root: &str) -> Result<()> {
        let bin = self.root.join(BIN);
        ensure!(
            bin.is_symlink() || !bin.exists(),
            "{} is in the way of the link to the outputs; move it",
            bin.display()
        );
        self.link(BIN, Path::new(output_root))
    }

    /// Lays a program's `data` out beside it, as Bazel does, and returns the folder to run it in.
    pub fn link_runfiles(&self, program: &Info) -> Result<PathBuf> {
        let folder = format!("{}.runfiles", program.files[0].path);
        remove(&self.root.join(&folder))?;
        for file in program.files.iter().chain(program.runfiles.to_vec()) {
            let name = file
                .short_path
                .strip_prefix("../")
                .map_or_else(|| format!("_main/{}", file.short_path), str::to_owned);
            self.link(&format!("{folder}/{name}"), Path::new(&file.path))?;
        }
        Ok(self.root.join(folder).join("_main"))
    }

    /// Removes every output. The lock stays, for builds that wait on it.
    pub fn clean(self) -> Result<()> {
        for entry in fs::read_dir(self.root.join(OUT))? {
            let path = entry?.path();
            if !path.ends_with(LOCK) && !path.ends_with(".gitignore") {
                remove(&path)?;
            }
        }
        if self.root.join(BIN).is_symlink() {
            remove(&self.root.join(BIN))?;
        }
        Ok(())
    }
}
