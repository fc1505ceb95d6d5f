//! The per-user store of checked archives and unpacked components.
//!
//! An entry is made under a lock and a temporary name, and renamed when it is whole.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use rayon::prelude::*;
use url::Url;
use walkdir::{WalkDir, os::unix::MetadataExt};

use super::{
    Addresses, Downloader, download,
    lock::{Archive, Component},
    unpack,
};
use crate::text;

/// Downloads wait on the network, so there are more of them than cores.
const PARALLEL_DOWNLOADS: usize = 6;
const RUNNER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gpustep"));

pub struct Cache {
    root: PathBuf,
    addresses: Addresses,
    downloader: Downloader,
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Waits until no other process is making `entry`.
fn lock(entry: &Path) -> Result<File> {
    let take = || {
        fs::create_dir_all(entry.parent().unwrap_or(entry))?;
        let file = File::create(with_suffix(entry, ".lock"))?;
        file.lock().map(|()| file)
    };
    take().with_context(|| {
        format!("cannot write {}; set GPUBUILD_CACHE to a writable folder", entry.display())
    })
}

/// The date of an entry's lock is that of its last use. A read-only cache keeps none.
fn note_use(entry: &Path) {
    let _ = File::open(with_suffix(entry, ".lock"))
        .and_then(|lock| lock.set_modified(SystemTime::now()));
}

/// Changes when a file of the tree is added, removed or rewritten.
fn seal(tree: &Path) -> Option<String> {
    let mut listing = Vec::new();
    for entry in WalkDir::new(tree).min_depth(1).sort_by_file_name() {
        let entry = entry.ok()?;
        let metadata = entry.metadata().ok()?;
        listing.extend(entry.file_name().as_encoded_bytes());
        if metadata.is_file() {
            listing.extend([metadata.len().to_le_bytes(), metadata.mtime().to_le_bytes()].concat());
        }
    }
    Some(text::short_hash(listing))
}

fn is_sealed(tree: &Path) -> bool {
    let recorded = fs::read_to_string(with_suffix(tree, ".seal"));
    recorded.is_ok_and(|recorded| seal(tree) == Some(recorded))
}

/// Writes the step runner to `path`, unless it is there already.
pub fn write_runner(path: &Path) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == RUNNER) {
        return Ok(());
    }
    let partial = with_suffix(path, ".partial");
    fs::write(&partial, RUNNER)
        .and_then(|()| fs::set_permissions(&partial, fs::Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn runner_hash() -> String {
    text::short_hash(RUNNER)
}

impl Cache {
    pub fn open(offline: bool) -> Result<Self> {
        let root = match env::var_os("GPUBUILD_CACHE").filter(|folder| !folder.is_empty()) {
            Some(folder) => std::path::absolute(folder)?,
            None => dirs::cache_dir()
                .context("there is no home folder; set GPUBUILD_CACHE")?
                .join("gpubuild"),
        };
        Ok(Self {
            root,
            addresses: Addresses::from_environment()?,
            downloader: Downloader::new(offline),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn archive_path(&self, archive: &Archive) -> PathBuf {
        self.root.join("archives").join(&archive.sha256).join(archive.file_name())
    }

    pub fn component_path(&self, component: &Component) -> PathBuf {
        self.root.join("sdks").join(format!("{}-{}", component.id, component.hash()))
    }

    /// Makes sure that the archives are in the cache and have their pinned checksums.
    pub fn fetch_archives(&self, archives: &[&Archive]) -> Result<()> {
        let is_missing =
            |archive: &&&Archive| !download::is_intact(&self.archive_path(archive), archive);
        let mut missing: Vec<&Archive> = archives.par_iter().filter(is_missing).copied().collect();
        missing.sort_by_key(|archive| (std::cmp::Reverse(archive.size), &archive.sha256));
        missing.dedup();
        if missing.is_empty() {
            return Ok(());
        }
        let total = missing.iter().map(|archive| archive.size).sum();
        eprintln!("Downloading {} archives, {}", missing.len(), HumanBytes(total));
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
        let progress = ProgressBar::new(total).with_style(style);
        let pool = rayon::ThreadPoolBuilder::new().num_threads(PARALLEL_DOWNLOADS).build()?;
        let result = pool.install(|| {
            missing.iter().par_bridge().try_for_each(|archive| self.download(archive, &progress))
        });
        progress.finish_and_clear();
        result
    }

    fn download(&self, archive: &Archive, progress: &ProgressBar) -> Result<()> {
        let path = self.archive_path(archive);
        let _lock = lock(&path)?;
        if download::is_intact(&path, archive) {
            return Ok(());
        }
        let partial = with_suffix(&path, ".partial");
        let file = File::create(&partial)
            .with_context(|| format!("cannot write {}", partial.display()))?;
        let result = self
            .addresses
            .of(archive)
            .and_then(|urls| self.downloader.archive(archive, &urls, &file, progress));
        if result.is_err() {
            fs::remove_file(&partial)?;
        }
        result.and_then(|()| Ok(fs::rename(&partial, &path)?))
    }

    /// Makes sure that each component is unpacked, whole, at its [`Self::component_path`].
    pub fn fetch(&self, components: &[Component]) -> Result<()> {
        for component in components {
            let archives = component.archives.iter().map(|archive| self.archive_path(archive));
            archives.chain([self.component_path(component)]).for_each(|entry| note_use(&entry));
        }
        let is_missing = |component: &&Component| !is_sealed(&self.component_path(component));
        let missing: Vec<&Component> = components.par_iter().filter(is_missing).collect();
        let archives: Vec<&Archive> =
            missing.iter().flat_map(|component| &component.archives).collect();
        self.fetch_archives(&archives)?;
        missing.into_iter().try_for_each(|component| self.unpack(component))
    }

    fn unpack(&self, component: &Component) -> Result<()> {
        let path = self.component_path(component);
        let _lock = lock(&path)?;
        if is_sealed(&path) {
            return Ok(());
        }
        eprintln!("Unpacking {}", component.id);
        let partial = with_suffix(&path, ".partial");
        for leftover in [&partial, &path].into_iter().filter(|folder| folder.exists()) {
            fs::remove_dir_all(leftover)
                .with_context(|| format!("cannot remove {}", leftover.display()))?;
        }
        if let Err(error) =
            unpack::checked(component, |archive| self.archive_path(archive), &partial)
        {
            let _ = fs::remove_dir_all(&partial);
            return Err(error.context(format!(
                "cannot unpack {} into {}",
                component.id,
                self.root.display()
            )));
        }
        fs::rename(&partial, &path)?;
        Ok(fs::write(with_suffix(&path, ".seal"), seal(&path).unwrap_or_default())?)
    }

    /// The addresses that another downloader, Bazel's, should try for `archive`.
    pub fn addresses(&self, archive: &Archive) -> Result<Vec<Url>> {
        let path = self.archive_path(archive);
        let cached = Url::from_file_path(&path).ok().context("the cache's path is not absolute")?;
        let others = self.addresses.of(archive).unwrap_or_default();
        // Listed in any case: Bazel looks into `--distdir` only if some address is not blocked.
        let order = if download::is_intact(&path, archive) {
            [vec![cached], others]
        } else {
            [others, vec![cached]]
        };
        Ok(order.concat())
    }

    /// Every archive and component in the cache.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for (folder, depth) in [("archives", 2), ("sdks", 1)] {
            let found = WalkDir::new(self.root.join(folder))
                .min_depth(depth)
                .max_depth(depth)
                .sort_by_file_name();
            for lock in found
                .into_iter()
                .flatten()
                .filter(|entry| entry.path().extension() == Some("lock".as_ref()))
            {
                let path = lock.path().with_extension("");
                let parts = [path.clone(), with_suffix(&path, ".partial")];
                let files = parts
                    .iter()
                    .flat_map(WalkDir::new)
                    .flatten()
                    .filter_map(|entry| entry.metadata().ok());
                let size = files.map(|metadata| metadata.len()).sum();
                if size > 0 {
                    entries.push(Entry {
                        path,
                        size,
                        unused_for: lock.metadata()?.modified()?.elapsed().unwrap_or_default(),
                    });
                }
            }
        }
        Ok(entries)
    }
}

pub struct Entry {
    pub path: PathBuf,
    pub size: u64,
    pub unused_for: Duration,
}

impl Entry {
    /// Removes the entry. Its lock stays, for processes that wait on it.
    pub fn remove(&self) -> Result<()> {
        let _lock = lock(&self.path)?;
        for path in [".seal", ".partial", ""]
            .map(|suffix| with_suffix(&self.path, suffix))
            .iter()
            .filter(|path| path.exists())
        {
            let result =
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            result.with_context(|| format!("cannot remove {}", path.display()))?;
        }
        Ok(())
    }
}
