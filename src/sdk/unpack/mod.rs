//! Lays the files of a component's archives out as one tree.
//!
//! Members are written under numbers and linked into place afterwards, and an archive's links are
//! followed in memory. So no member can reach outside the tree, whatever its name.

pub mod members;
mod nonshared;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufWriter, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet};
use members::Member;
use rayon::prelude::*;
use regex::Regex;

use super::{
    lock::{Archive, Component},
    recipe::{Layout, LayoutRule, Supplier},
    sources::local,
};
use crate::step::{
    includes::{self, IDENTITY, INCLUDE_INDEX, Include},
    outside,
};

/// An archive may unpack to this many times its size, plus [`EXPANSION_ALLOWANCE`].
const EXPANSION_FACTOR: u64 = 100;
const EXPANSION_ALLOWANCE: u64 = 64 << 20;
const MAX_LINK_HOPS: usize = 16;

enum Entry {
    File(PathBuf),
    Link(String),
}

fn glob_set(patterns: &[String]) -> Result<GlobSet> {
    let glob = |pattern: &String| {
        GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build()
    };
    Ok(GlobSet::new(patterns.iter().map(glob).collect::<Result<Vec<_>, _>>()?)?)
}

struct Matcher<'a> {
    renames: Vec<(Regex, &'a str)>,
    rules: Vec<(&'a LayoutRule, GlobSet)>,
    link_targets: GlobSet,
}

impl<'a> Matcher<'a> {
    fn new(layout: &'a Layout) -> Result<Self> {
        let rules = layout.rules.iter().map(|rule| Ok((rule, glob_set(&rule.only)?)));
        let renames =
            layout.renames.iter().map(|(pattern, text)| Ok((Regex::new(pattern)?, text.as_str())));
        Ok(Self {
            renames: renames.collect::<Result<_>>()?,
            rules: rules.collect::<Result<_>>()?,
            link_targets: glob_set(&layout.link_targets)?,
        })
    }

    fn renamed(&self, member: &str) -> String {
        self.renames.iter().fold(member.to_owned(), |name, (pattern, text)| {
            pattern.replace(&name, *text).into_owned()
        })
    }

    fn destinations(&self, member: &str) -> impl Iterator<Item = String> {
        let member = self.renamed(member);
        self.rules.iter().filter_map(move |(rule, only)| {
            let rest = member.strip_prefix(&rule.from)?;
            let name = if rule.is_flat { rest.rsplit('/').next()? } else { rest };
            (only.is_empty() || only.is_match(rest)).then(|| format!("{}{name}", rule.to))
        })
    }

    fn wants(&self, member: &str) -> bool {
        self.link_targets.is_match(self.renamed(member))
            || self.destinations(member).next().is_some()
    }
}

/// Resolves `.` and `..`; `None` if the path leaves the folder that it is relative to.
pub fn normalized(path: &str) -> Option<String> {
    let parts = outside::parts(path)?;
    (!path.starts_with('/')).then(|| parts.join("/"))
}

fn write_file(path: &Path, content: impl Read, is_executable: bool) -> io::Result<u64> {
    let mut writer = BufWriter::with_capacity(1 << 17, File::create(path)?);
    let size = io::copy(&mut { content }, &mut writer)?;
    let file = writer.into_inner()?;
    file.set_permissions(fs::Permissions::from_mode(if is_executable { 0o555 } else { 0o444 }))?;
    // Equal on every machine. GCC's `#pragma once` is right to join equal headers of one SDK.
    file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000))?;
    Ok(size)
}

fn extract(archive: &Path, matcher: &Matcher, into: &Path) -> Result<Vec<(String, Entry)>> {
    fs::create_dir_all(into)?;
    let is_folder = archive.is_dir();
    let limit = if is_folder {
        u64::MAX - 1
    } else {
        fs::metadata(archive)?.len() * EXPANSION_FACTOR + EXPANSION_ALLOWANCE
    };
    let mut room = limit;
    let mut entries = Vec::new();
    members::for_each(archive, &mut |name, member| {
        let name = normalized(name)
            .with_context(|| format!("its member `{name}` points outside the archive"))?;
        let entry = match member {
            Member::File { .. } if is_folder && !matcher.wants(&name) => return Ok(()),
            Member::File { content, is_executable } => {
                let (path, content) =
                    (into.join(entries.len().to_string()), content.take(room + 1));
                let is_wanted = matcher.wants(&name);
                let size = if is_wanted {
                    write_file(&path, content, is_executable)
                } else {
                    io::copy(&mut { content }, &mut io::sink())
                }?;
                ensure!(
                    size <= room,
                    "it unpacks to more than {limit} bytes, the limit for an archive of its size"
                );
                room -= size;
                if !is_wanted {
                    return Ok(());
                }
                Entry::File(path)
            }
            Member::Symlink(target) if !target.starts_with('/') => {
                Entry::Link(format!("{name}/../{target}"))
            }
            Member::Symlink(target) | Member::HardLink(target) => Entry::Link(target),
        };
        entries.push((name, entry));
        Ok(())
    })?;
    Ok(entries)
}

fn follow<'a>(entries: &'a BTreeMap<String, Entry>, name: &str) -> Option<&'a Path> {
    let mut entry = entries.get(name)?;
    for _ in 0..MAX_LINK_HOPS {
        match entry {
            Entry::File(path) => return Some(path),
            Entry::Link(target) => entry = entries.get(&normalized(target)?)?,
        }
    }
    None
}

/// Every name that the headers include, and every longer name that finds one of them.
fn include_index(files: &BTreeMap<String, &Path>) -> Result<String> {
    let headers: Vec<_> = files
        .iter()
        .filter(|(name, _)| name.starts_with("include/") || name.contains("/include/"))
        .collect();
    let names_of = |(name, path): &(&String, &&Path)| {
        let text = includes::logical_text(&fs::read(path)?);
        let included = includes::includes(&text).filter_map(|include| match include {
            Include::Named(name) => Some(name),
            Include::Computed => None,
        });
        let tails = name
            .match_indices('/')
            .map(|(at, _)| &name[at + 1..])
            .filter(|tail| tail.contains('/'));
        Ok(included.chain(tails).map(|name| format!("{name}\n")).collect::<Vec<_>>())
    };
    let names: Vec<Vec<String>> = headers.par_iter().map(names_of).collect::<Result<_>>()?;
    Ok(names.into_iter().flatten().collect::<BTreeSet<_>>().into_iter().collect())
}

/// Unpacks `component` into the folder `tree`, and checks that it is the declared version.
pub fn checked(
    component: &Component,
    path_of: impl Fn(&Archive) -> PathBuf,
    tree: &Path,
) -> Result<()> {
    archives(&component.layout, &component.contents(path_of)?, tree)?;
    if let Some([archive, shared, output]) = &component.layout.nonshared {
        let read = |name: &String| fs::read(tree.join(name)).context(name.clone());
        let bytes = nonshared::archive(&read(archive)?, &read(shared)?)?;
        write_file(&tree.join(output), bytes.as_slice(), false)?;
    }
    let state = match &component.id.supplier {
        Supplier::Local(folder) => local::fingerprint(folder)?,
        _ => component.hash(),
    };
    write_file(&tree.join(IDENTITY), state.as_bytes(), false)?;
    local::check_version(&component.id, tree)
}

/// Unpacks `archives` into the folder `tree`. Where two hold a file, the later one wins.
pub fn archives(layout: &Layout, archives: &[PathBuf], tree: &Path) -> Result<()> {
    let matcher = Matcher::new(layout)?;
    let scratch = tree.join(".members");
    let mut by_size: Vec<(usize, &PathBuf)> = archives.iter().enumerate().collect();
    by_size.sort_by_key(|(_, archive)| {
        std::cmp::Reverse(fs::metadata(archive).map_or(0, |metadata| metadata.len()))
    });
    let extract = |(index, archive): (usize, &PathBuf)| {
        let entries = extract(archive, &matcher, &scratch.join(index.to_string()));
        Ok((
            index,
            entries
                .with_context(|| archive.file_name().unwrap_or_default().display().to_string())?,
        ))
    };
    let extracted: BTreeMap<usize, _> =
        by_size.into_iter().par_bridge().map(extract).collect::<Result<_>>()?;
    let entries: BTreeMap<String, Entry> = extracted.into_values().flatten().collect();

    let mut files = BTreeMap::new();
    for name in entries.keys() {
        // A link may lead into a package that the component does not have.
        if let Some(file) = follow(&entries, name) {
            files.extend(matcher.destinations(name).map(|destination| (destination, file)));
        }
    }
    let place = |name: &str| {
        let path = tree.join(name);
        fs::create_dir_all(path.parent().unwrap_or(tree)).map(|()| path)
    };
    for (name, file) in files.iter().filter(|(name, _)| !layout.files.contains_key(*name)) {
        fs::hard_link(file, place(name)?)?;
    }
    let index = (INCLUDE_INDEX.to_owned(), include_index(&files)?);
    for (name, text) in layout.files.clone().into_iter().chain([index]) {
        write_file(&place(&name)?, text.as_bytes(), false)?;
    }
    Ok(fs::remove_dir_all(scratch)?)
}
