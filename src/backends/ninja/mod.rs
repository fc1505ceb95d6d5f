//! Runs a plan with the pinned Ninja.

mod dry_run;
mod log;
mod manifest;
mod output_tree;
mod report;
pub mod timings;

use std::{
    num::NonZero,
    path::Path,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
pub use dry_run::DryRun;
pub use manifest::describe;
pub use output_tree::{BIN, OutputTree};
use rustix::io::{FdFlags, fcntl_setfd};

use super::Plan;
use crate::{
    sdk::cache::{self, Cache},
    workspace::analysis::SDK_FOLDER,
};

const MANIFEST: &str = "gpubuild-out/build.ninja";

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Options {
    /// How many actions to run at once [default: one per core]
    #[arg(short, long)]
    pub jobs: Option<NonZero<usize>>,
    /// Build all that can be built after an action fails
    #[arg(short, long, alias = "keep_going")]
    pub keep_going: bool,
    /// Name each action that runs
    #[arg(short, long)]
    pub verbose: bool,
    /// The environment of the actions' runner, which must not matter.
    #[arg(skip)]
    pub environment: Vec<(&'static str, &'static str)>,
}

impl Options {
    pub fn jobs(&self) -> usize {
        self.jobs.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get)
    }
}

/// Puts everything in place that the actions of `plan` expect, but for each other's outputs.
pub fn prepare(plan: &Plan, tree: &OutputTree, cache: &Cache) -> Result<()> {
    cache.fetch(&plan.components)?;
    for component in &plan.components {
        tree.link(&format!("{SDK_FOLDER}/{}", component.id), &cache.component_path(component))?;
    }
    cache::write_runner(&tree.root.join(manifest::RUNNER))?;
    plan.graph.texts.iter().try_for_each(|(path, text)| tree.write(path, text))?;
    plan.graph.links.iter().try_for_each(|(path, target)| tree.link(path, Path::new(target)))?;
    tree.link_bin(&plan.output_root)
}

/// Brings the outputs of `plan` up to date, and returns how many actions that took.
pub fn build(
    plan: &Plan,
    tree: &OutputTree,
    cache: &Cache,
    options: &Options,
    mut dry_run: DryRun,
) -> Result<u64> {
    prepare(plan, tree, cache)?;
    let manifest = manifest::render(&plan.graph.actions);
    if tree.holds(MANIFEST, &manifest) && dry_run.finds_no_work() {
        return Ok(0);
    }
    drop(dry_run);
    tree.write(MANIFEST, &manifest)?;
    let mut command =
        Command::new(tree.root.join(format!("{SDK_FOLDER}/{}/bin/ninja", plan.ninja)));
    command
        .args(["-f", MANIFEST, "-j", &options.jobs().to_string()])
        .args(["-k", if options.keep_going { "0" } else { "1" }])
        .current_dir(&tree.root)
        .env_clear()
        .envs(options.environment.iter().copied())
        .env("NINJA_STATUS", report::STATUS_FORMAT)
        .stdout(Stdio::piped());
    let (count, status) = tree.guarded(|| {
        // Actions inherit the lock, so the next build also waits for those that outlive this one.
        fcntl_setfd(&tree.lock, FdFlags::empty())?;
        let mut ninja = command.spawn().context("cannot start the pinned Ninja")?;
        fcntl_setfd(&tree.lock, FdFlags::CLOEXEC)?;
        let count =
            report::relay(ninja.stdout.take().context("Ninja has no output")?, options.verbose)?;
        let status = ninja.wait()?;
        Ok(((count, status), matches!(status.code(), Some(0 | 1))))
    })?;
    ensure!(status.success(), "the build failed");
    Ok(count)
}
