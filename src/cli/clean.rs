use anyhow::Result;

use crate::backends::ninja::OutputTree;

/// Remove the workspace's outputs; the cache of SDKs stays
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild clean")]
pub struct Args;

pub fn run() -> Result<()> {
    OutputTree::lock(&super::current_workspace()?.root)?.clean()
}
