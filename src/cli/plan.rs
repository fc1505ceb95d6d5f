use std::{
    collections::{BTreeSet, HashMap},
    io::{self, BufWriter, Write},
};

use anyhow::Result;

use super::Selection;
use crate::{backends::ninja, pipeline::Action};

/// List the actions that would build targets; downloads and builds nothing
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild plan --json //:saxpy")]
pub struct Args {
    /// Print each action's arguments, inputs and outputs as JSON
    #[arg(long)]
    json: bool,
    /// Print the graph of actions for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    selection: Selection,
}

fn print_dot(actions: &[Action], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "digraph actions {{\n  rankdir=LR;\n  node [shape=box];")?;
    let mut makers = HashMap::new();
    for (index, action) in actions.iter().enumerate() {
        writeln!(out, "  {index} [label=\"{}\"];", ninja::describe(action).replace('"', "\\\""))?;
        let earlier: BTreeSet<usize> =
            action.inputs.iter().filter_map(|input| makers.get(input).copied()).collect();
        earlier.iter().try_for_each(|earlier| writeln!(out, "  {earlier} -> {index};"))?;
        makers.extend(action.outputs.iter().map(|output| (output, index)));
    }
    writeln!(out, "}}")
}

pub fn run(args: &Args) -> Result<()> {
    let actions = args.selection.plan(&super::current_workspace()?)?.graph.actions;
    let mut stdout = BufWriter::new(io::stdout());
    if args.json {
        writeln!(stdout, "{}", serde_json::to_string_pretty(&actions)?)?;
    } else if args.dot {
        print_dot(&actions, &mut stdout)?;
    } else {
        actions.iter().try_for_each(|action| writeln!(stdout, "{}", ninja::describe(action)))?;
    }
    Ok(stdout.flush()?)
}
