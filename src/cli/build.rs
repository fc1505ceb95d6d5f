use std::{io::Write, time::Instant};

use anyhow::Result;

use super::Selection;
use crate::{
    backends::{
        Plan,
        ninja::{self, BIN, DryRun, OutputTree},
    },
    sdk::cache::Cache,
    workspace::{Workspace, analysis::info::Origin},
};

/// With more targets than this, their files are not listed.
const MAX_LISTED: usize = 10;

/// Build targets
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild build -c opt --cuda-archs 'sm_80;sm_90' //:demo")]
pub struct Args {
    /// Print the time that each source, stage and arch took
    #[arg(long)]
    timings: bool,
    #[command(flatten)]
    options: ninja::Options,
    #[command(flatten)]
    selection: Selection,
}

/// Plans and builds under the workspace's lock, which the caller then holds.
pub fn build(
    workspace: &Workspace,
    plan: impl FnOnce() -> Result<Plan>,
    options: &ninja::Options,
    offline: bool,
) -> Result<(Plan, OutputTree)> {
    let start = Instant::now();
    let tree = OutputTree::lock(&workspace.root)?;
    let dry_run = DryRun::start(&tree);
    let plan = plan()?;
    let count = ninja::build(&plan, &tree, &Cache::open(offline)?, options, dry_run)?;
    let plural = if plan.targets.len() == 1 { "" } else { "s" };
    let (targets, actions, seconds) =
        (plan.targets.len(), plan.graph.actions.len(), start.elapsed().as_secs_f32());
    eprintln!("Built {targets} target{plural} in {seconds:.1} s; {count} of {actions} actions ran");
    Ok((plan, tree))
}

pub fn run(args: &Args, offline: bool) -> Result<()> {
    let workspace = super::current_workspace()?;
    let (plan, tree) =
        build(&workspace, || args.selection.plan(&workspace), &args.options, offline)?;
    for (_, info) in &plan.targets {
        if info.program.is_some() {
            tree.link_runfiles(info)?;
        }
        for file in info.files.iter().filter(|_| plan.targets.len() <= MAX_LISTED) {
            match file.origin {
                Origin::Generated => eprintln!("  {BIN}/{}", file.short_path),
                Origin::Source(_) | Origin::Sdk(..) => eprintln!("  {}", file.path),
            }
        }
    }
    if args.timings {
        std::io::stdout()
            .write_all(ninja::timings::table(&tree.root, &plan.graph.actions)?.as_bytes())?;
    }
    // The process is about to end, and a large plan is slow to free.
    std::mem::forget((plan, workspace));
    Ok(())
}
