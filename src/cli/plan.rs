use std::io::{self, BufWriter, Write};

use anyhow::Result;

use super::Selection;
use crate::backends::ninja;

/// List the actions that would build targets; downloads and builds nothing
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild plan --json //:saxpy")]
pub struct Args {
    /// Print each action's arguments, inputs and outputs as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: &Args) -> Result<()> {
    let actions = args.selection.plan(&super::current_workspace()?)?.graph.actions;
    let mut stdout = BufWriter::new(io::stdout());
    if args.json {
        writeln!(stdout, "{}", serde_json::to_string_pretty(&actions)?)?;
    } else {
        actions.iter().try_for_each(|action| writeln!(stdout, "{}", ninja::describe(action)))?;
    }
    Ok(stdout.flush()?)
}
