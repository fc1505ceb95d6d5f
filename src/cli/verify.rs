use std::{fs, num::NonZero, path::Path};

use anyhow::{Context, Result, bail};
use rustix::{fs::Mode, process::umask};

use super::Selection;
use crate::{
    backends::{
        Plan,
        ninja::{self, OutputTree},
    },
    sdk::cache::Cache,
    workspace::analysis::OUT,
};

/// Build twice, in different folders and environments, and compare every output
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild verify -c dbg //...")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

/// One of the two builds.
struct Setting {
    folder: &'static str,
    umask: u32,
    extra_jobs: usize,
    environment: [(&'static str, &'static str); 4],
}

const SETTINGS: [Setting; 2] = [
    Setting {
        folder: "a",
        umask: 0o022,
        extra_jobs: 0,
        environment: [("TZ", "UTC0"), ("LC_ALL", "C"), ("USER", "a"), ("HOME", "/a")],
    },
    Setting {
        folder: "b/in another folder",
        umask: 0o077,
        extra_jobs: 1,
        environment: [("TZ", "JST-9"), ("LC_ALL", "tr_TR.UTF-8"), ("USER", "b"), ("HOME", "/b")],
    },
];

fn build_copy(
    plan: &Plan,
    workspace: &Path,
    copy: &Path,
    setting: &Setting,
    cache: &Cache,
) -> Result<()> {
    umask(Mode::from_raw_mode(setting.umask));
    for source in &plan.graph.sources {
        let path = copy.join(source);
        fs::create_dir_all(path.parent().unwrap_or(copy))?;
        fs::copy(workspace.join(source), path).with_context(|| format!("cannot copy {source}"))?;
    }
    let jobs = NonZero::new(ninja::Options::default().jobs() + setting.extra_jobs);
    let options = ninja::Options {
        jobs,
        environment: setting.environment.to_vec(),
        ..ninja::Options::default()
    };
    ninja::build(plan, &OutputTree::lock(copy)?, cache, &options, ninja::DryRun::default())
        .map(drop)
}

pub fn run(args: &Args, offline: bool) -> Result<()> {
    let workspace = super::current_workspace()?;
    let _tree = OutputTree::lock(&workspace.root)?;
    let plan = args.selection.plan(&workspace)?;
    let cache = Cache::open(offline)?;
    cache.fetch(&plan.components)?;
    let scratch = tempfile::Builder::new().prefix("verify").tempdir_in(workspace.root.join(OUT))?;
    let copies = SETTINGS.map(|setting| scratch.path().join(setting.folder));
    for (copy, setting) in copies.iter().zip(&SETTINGS) {
        build_copy(&plan, &workspace.root, copy, setting, &cache)?;
    }
    for action in &plan.graph.actions {
        for output in &action.outputs {
            let [a, b] = copies.each_ref().map(|copy| copy.join(&**output));
            if fs::read(&a)? != fs::read(&b)? {
                drop(scratch.keep());
                bail!(
                    "the first action whose output differs is {}. Compare these, which `gpubuild clean` removes:\n  {}\n  {}",
                    ninja::describe(action),
                    a.display(),
                    b.display()
                );
            }
        }
    }
    eprintln!("All {} actions gave the same bytes twice", plan.graph.actions.len());
    Ok(())
}
