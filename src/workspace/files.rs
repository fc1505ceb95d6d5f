//! Finds packages and files in the workspace's folders.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet};
use walkdir::{DirEntry, WalkDir};

use crate::text;

pub fn build_file(folder: &Path) -> Option<PathBuf> {
    ["BUILD.bazel", "BUILD"].iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// Whether `entry` is where one of the two engines keeps its outputs, or Git its history.
fn is_tool_folder(root: &Path, entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_output = name == "gpubuild-out"
        || entry.path_is_symlink() && (name == "gpubuild-bin" || name.starts_with("bazel-"));
    name == ".git" || is_output && entry.path().parent() == Some(root)
}

/// Walks `folder`, passing over links that lead nowhere or in a circle.
fn walk(
    folder: &Path,
    depth: usize,
    enters: impl FnMut(&DirEntry) -> bool,
) -> impl Iterator<Item = Result<DirEntry>> {
    let entries = WalkDir::new(folder)
        .max_depth(depth)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(enters);
    let is_bad_link = |error: &walkdir::Error| {
        error.io_error().is_none_or(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    entries.filter(move |entry| !entry.as_ref().is_err_and(is_bad_link)).map(|entry| Ok(entry?))
}

pub fn packages_below(root: &Path, folder: &str) -> Result<Vec<String>> {
    let ignore_file = root.join(".bazelignore");
    let ignored = if ignore_file.exists() { text::read(&ignore_file)? } else { String::new() };
    let ignored: Vec<PathBuf> = ignored
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(|line| root.join(line))
        .collect();
    let enters = |entry: &DirEntry| {
        entry.file_type().is_dir()
            && !is_tool_folder(root, entry)
            && !ignored.iter().any(|path| path == entry.path())
    };
    let mut packages = Vec::new();
    for entry in walk(&root.join(folder), usize::MAX, enters) {
        let entry = entry?;
        if build_file(entry.path()).is_some() {
            packages.push(entry.path().strip_prefix(root)?.to_string_lossy().into_owned());
        }
    }
    Ok(packages)
}

/// Bazel's patterns, in which only `*`, `**` and `?` are special.
fn glob_set(patterns: &[String]) -> Result<GlobSet> {
    let glob = |pattern: &String| {
        let is_inside = pattern.split('/').all(|part| !matches!(part, "" | "." | ".."));
        ensure!(is_inside, "the glob pattern `{pattern}` has an empty, `.` or `..` part");
        let escaped: String = pattern
            .chars()
            .map(|c| if "[]{}".contains(c) { format!("[{c}]") } else { c.to_string() })
            .collect();
        GlobBuilder::new(&escaped)
            .literal_separator(true)
            .build()
            .with_context(|| format!("cannot read the glob pattern `{pattern}`"))
    };
    Ok(GlobSet::new(patterns.iter().map(glob).collect::<Result<Vec<_>>>()?)?)
}

/// The files of `package` that match, without those of its subpackages.
pub fn glob(
    root: &Path,
    package: &str,
    include: &[String],
    exclude: &[String],
) -> Result<Vec<String>> {
    let folder = root.join(package);
    let (included, excluded) = (glob_set(include)?, glob_set(exclude)?);
    let depth = |pattern: &String| {
        if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() }
    };
    let enters = |entry: &DirEntry| {
        let is_package = entry.file_type().is_dir() && build_file(entry.path()).is_some();
        entry.depth() == 0 || !(is_package || is_tool_folder(root, entry))
    };
    let mut files = Vec::new();
    for entry in walk(&folder, include.iter().map(depth).max().unwrap_or(0), enters) {
        let entry = entry?;
        let path = entry.path().strip_prefix(&folder)?;
        if entry.file_type().is_file() && included.is_match(path) && !excluded.is_match(path) {
            files.push(path.to_string_lossy().into_owned());
        }
    }
    files.sort();
    Ok(files)
}
