use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::Selection;
use crate::sdk::{
    cache::Cache,
    lock::{Archive, Component, Pins},
};

/// Download what targets need, so that later builds, Bazel's too, need no network
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild fetch --to /mnt/mirror //...")]
pub struct Args {
    /// Fetch every pinned component, without reading BUILD files
    #[arg(long, conflicts_with = "targets")]
    all: bool,
    /// Copy the archives into this folder, which can then serve as a mirror
    #[arg(long, value_name = "FOLDER")]
    to: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args, offline: bool) -> Result<()> {
    let workspace = super::current_workspace()?;
    let components: Vec<Component> = if args.all {
        let pins = Pins::load(workspace.request.lock.as_deref())?;
        let all = workspace
            .request
            .components()?
            .iter()
            .map(|id| pins.component(id))
            .collect::<Result<Vec<_>>>()?;
        all.into_iter().filter(|component| !component.archives.is_empty()).collect()
    } else {
        let plan = args.selection.plan(&workspace)?;
        [plan.components, plan.optional_components].concat()
    };
    let cache = Cache::open(offline)?;
    let archives: Vec<&Archive> =
        components.iter().flat_map(|component| &component.archives).collect();
    cache.fetch_archives(&archives)?;
    let Some(folder) = &args.to else {
        return cache.fetch(&components);
    };
    for archive in archives {
        let (path, partial) =
            (folder.join(archive.file_name()), folder.join(format!(".{}", archive.file_name())));
        fs::create_dir_all(folder)
            .and_then(|()| fs::copy(cache.archive_path(archive), &partial))
            .and_then(|_| fs::rename(&partial, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
