use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Selection;
use crate::{
    backends::{
        compdb::{self, Entry},
        ninja::{self, OutputTree},
    },
    sdk::cache::Cache,
    step::request::Request,
    workspace::{self, Workspace},
};

const FILE: &str = "compile_commands.json";

/// Write `compile_commands.json`, for clangd and other editors' tools
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild compdb --bazel //kernels/...")]
pub struct Args {
    /// Ask Bazel, or this program in its place, for the GPU sources; its .bazelrc configures them
    #[arg(long, value_name = "PROGRAM", num_args = 0..=1, require_equals = true, default_missing_value = "bazel")]
    bazel: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

fn from_gpubuild(root: &Path, selection: &Selection, offline: bool) -> Result<Vec<Entry>> {
    let tree = OutputTree::lock(root)?;
    let plan = selection.plan(&Workspace::open(&env::current_dir()?)?)?;
    ninja::prepare(&plan, &tree, &Cache::open(offline)?)?;
    // The arguments name files relative to the root.
    env::set_current_dir(root)?;
    let scans = plan
        .graph
        .actions
        .iter()
        .filter(|action| action.mnemonic == "GpuScan" && !action.source.is_empty());
    scans
        .map(|scan| {
            compdb::entry(
                &Request::from_args(scan.args.each().map(str::to_owned))?,
                root,
                str::to_owned,
            )
        })
        .collect()
}

fn from_bazel(root: &Path, program: &str, targets: &[String]) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct Query {
        #[serde(default)]
        actions: Vec<Action>,
    }
    #[derive(Deserialize)]
    struct Action {
        arguments: Vec<String>,
    }
    let bazel = |args: &[&str]| {
        let output = Command::new(program).args(args).stderr(Stdio::inherit()).output();
        let output = output
            .with_context(|| format!("cannot start {program}; name Bazel with --bazel=PROGRAM"))?;
        ensure!(output.status.success(), "{program} {} failed", args[0]);
        Ok(String::from_utf8(output.stdout)?)
    };
    let quoted: Vec<String> = targets.iter().map(|target| format!("\"{target}\"")).collect();
    let query = format!("mnemonic(GpuScan, deps({}))", quoted.join(" + "));
    let query: Query = serde_json::from_str(&bazel(&[
        "aquery",
        "--output=jsonproto",
        "--noinclude_artifacts",
        &query,
    ])?)?;
    let (base, outputs) = (bazel(&["info", "output_base"])?, bazel(&["info", "execution_root"])?);
    let locate = |path: &str| match path.trim_start_matches("./").split('/').next() {
        Some("external") => format!("{}/{path}", base.trim_end()),
        Some("bazel-out") => format!("{}/{path}", outputs.trim_end()),
        _ => path.to_owned(),
    };
    let scans = query
        .actions
        .into_iter()
        .map(|action| Request::from_args(action.arguments.into_iter().skip(1)));
    let scans = scans.collect::<Result<Vec<_>, _>>()?;
    scans
        .iter()
        .filter(|scan| scan.optional("src").is_some())
        .map(|scan| compdb::entry(scan, root, locate))
        .collect()
}

pub fn run(args: &Args, offline: bool) -> Result<()> {
    let folder = env::current_dir()?;
    let root = workspace::root_of(&folder)?;
    let entries = match &args.bazel {
        Some(program) => from_bazel(root, program, &args.selection.targets)?,
        None => from_gpubuild(root, &args.selection, offline)?,
    };
    fs::write(root.join(FILE), serde_json::to_string_pretty(&entries)?)
        .with_context(|| format!("cannot write {FILE}"))?;
    eprintln!("Wrote {FILE} with {} sources", entries.len());
    Ok(())
}
