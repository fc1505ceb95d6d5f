use std::{env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result, bail};

use crate::{
    backends::{
        Plan,
        ninja::{self, OutputTree},
    },
    workspace::analysis::{
        Config,
        info::{Info, Program},
    },
};

/// Build a program and run it
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild run //:demo -- --size 1024")]
pub struct Args {
    /// The program's label
    target: String,
    /// Arguments for the program
    #[arg(last = true)]
    arguments: Vec<String>,
    #[command(flatten)]
    options: ninja::Options,
    #[command(flatten)]
    config: Config,
}

/// The command that starts `program` among its runfiles, with its `args` and `env`.
pub fn command(tree: &OutputTree, info: &Info, program: &Program) -> Result<Command> {
    let folder = tree.link_runfiles(info)?;
    let mut command = Command::new(tree.root.join(&info.files[0].path));
    command
        .args(&program.args)
        .envs(&program.env)
        .env("RUNFILES_DIR", folder.with_file_name(""))
        .current_dir(folder);
    Ok(command)
}

pub fn run(args: &Args, offline: bool) -> Result<()> {
    let workspace = super::current_workspace()?;
    let plan = || Plan::new(&workspace, &args.config, std::slice::from_ref(&args.target));
    let (plan, tree) = super::build::build(&workspace, plan, &args.options, offline)?;
    let mut programs =
        plan.targets.iter().filter_map(|(_, info)| Some((info, info.program.as_ref()?)));
    let (Some((info, program)), None) = (programs.next(), programs.next()) else {
        bail!("{} is not one program. Name a _binary or _test target.", args.target);
    };
    let error = command(&tree, info, program)?
        .args(&args.arguments)
        .env("BUILD_WORKSPACE_DIRECTORY", &workspace.root)
        .env("BUILD_WORKING_DIRECTORY", env::current_dir()?)
        .exec();
    Err(error).with_context(|| format!("cannot start {}", args.target))
}
