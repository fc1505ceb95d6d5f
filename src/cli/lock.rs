use std::fs;

use anyhow::{Context, Result, bail, ensure};

use crate::sdk::{
    lock::{Archive, Lock},
    recipe::{ComponentId, Supplier},
    request::LIBOMP,
    resolve::Resolver,
};

/// Pin the SDKs that MODULE.bazel asks for, in the file that `gpu.lock` names
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild lock --update")]
pub struct Args {
    /// Choose every package anew; otherwise existing pins stay
    #[arg(long)]
    update: bool,
    /// Fail if the file would change, and neither download nor write anything
    #[arg(long, conflicts_with = "update")]
    check: bool,
}

fn print_changes(old: &Lock, new: &Lock) {
    let entries = |lock: &Lock| -> Vec<(String, Archive)> {
        let by_component = lock.components.iter().flat_map(|(name, platforms)| {
            platforms.values().flatten().map(move |archive| (name, archive))
        });
        by_component.map(|(name, archive)| (name.clone(), archive.clone())).collect()
    };
    let (old, new) = (entries(old), entries(new));
    let removed = old.iter().filter(|entry| !new.contains(entry)).map(|entry| (entry, '-'));
    let added = new.iter().filter(|entry| !old.contains(entry)).map(|entry| (entry, '+'));
    let mut changes: Vec<_> = removed.chain(added).collect();
    changes.sort_by_key(|((component, archive), _)| (component, &archive.name));
    for ((component, archive), sign) in changes {
        eprintln!("{sign} {component}: {}", archive.file_name());
    }
}

pub fn run(args: &Args, offline: bool) -> Result<()> {
    let request = super::current_workspace()?.request;
    let Some(path) = &request.lock else {
        bail!(
            "MODULE.bazel names no lock file. Add `gpu.lock(file = \"//:gpu.lock.json\")` to it."
        );
    };
    let old = if path.exists() || args.check { Lock::read(path)? } else { Lock::default() };
    let built_in = Lock::built_in();
    let mut resolver = Resolver::new(offline)?;
    let mut new = Lock::default();
    for id in request
        .pinned_components()?
        .into_iter()
        .filter(|id| !matches!(id.supplier, Supplier::Local(_)))
    {
        // A file from before this component was pinned stays as it is, and gets the built-in pins.
        let sibling = ComponentId { recipe: "clang_profile".to_owned(), ..id.clone() };
        let is_older =
            id.recipe == LIBOMP && old.archives(&id).is_none() && old.archives(&sibling).is_some();
        if is_older && !args.update {
            continue;
        }
        ensure!(
            !args.check || old.archives(&id).is_some(),
            "{} has no pins for {id}. Run `gpubuild lock`.",
            path.display()
        );
        let archives = match old.archives(&id).or(built_in.archives(&id)).filter(|_| !args.update) {
            Some(kept) => kept.clone(),
            None => resolver.resolve(&id)?,
        };
        if archives.is_empty() && old.archives(&id).is_none() {
            eprintln!(
                "note: the source of {id} does not have it, so targets that need it will not build"
            );
        }
        new.components.entry(id.key()).or_default().insert(id.cpu.platform().to_owned(), archives);
    }
    print_changes(&old, &new);
    if new == old {
        return Ok(());
    }
    ensure!(
        !args.check,
        "{} pins what MODULE.bazel no longer asks for. Run `gpubuild lock`.",
        path.display()
    );
    let partial = path.with_added_extension("partial");
    fs::write(&partial, new.to_json())
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
