//! The command line. Each subcommand has a file.

mod bazel;
mod build;
mod cache;
mod clean;
mod compdb;
mod completions;
mod fetch;
mod init;
mod inspect;
mod lock;
mod plan;
mod run;
mod test;
mod verify;

use std::{env, io, path::PathBuf, process::ExitCode, thread};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

use crate::{
    backends::Plan,
    workspace::{Workspace, analysis::Config},
};

/// Analysis recurses once per level of dependencies. Untouched stack costs no memory.
const STACK_SIZE: usize = 1 << 30;

/// Hermetic CUDA, HIP and OpenMP builds from BUILD files, without Bazel.
#[derive(Parser)]
#[command(version, after_help = "Example: gpubuild test //...")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Download nothing: use only the cache and folders in `GPUBUILD_MIRROR`
    #[arg(long, global = true)]
    offline: bool,
    /// Run as if started in this folder
    #[arg(short = 'C', global = true, value_name = "FOLDER")]
    directory: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    Build(build::Args),
    Test(test::Args),
    Run(run::Args),
    Clean(clean::Args),
    Plan(plan::Args),
    Fetch(fetch::Args),
    Lock(lock::Args),
    Cache(cache::Args),
    Verify(verify::Args),
    Inspect(inspect::Args),
    Compdb(compdb::Args),
    Init(init::Args),
    Completions(completions::Args),
    #[command(subcommand, hide = true)]
    Bazel(bazel::Command),
}

/// Targets, and the configuration to build them in.
#[derive(clap::Args)]
struct Selection {
    /// Labels or patterns, such as //kernels:saxpy, :all or //...
    #[arg(default_value = "//...")]
    targets: Vec<String>,
    #[command(flatten)]
    config: Config,
}

impl Selection {
    fn plan(&self, workspace: &Workspace) -> Result<Plan> {
        Plan::new(workspace, &self.config, &self.targets)
    }
}

fn current_workspace() -> Result<Workspace> {
    Workspace::open(&env::current_dir()?)
}

fn run(cli: Cli) -> Result<ExitCode> {
    if let Some(folder) = &cli.directory {
        env::set_current_dir(folder)
            .with_context(|| format!("cannot enter {}", folder.display()))?;
    }
    let offline = cli.offline;
    match cli.command {
        Command::Build(args) => build::run(&args, offline)?,
        Command::Test(args) => return test::run(&args, offline),
        Command::Run(args) => run::run(&args, offline)?,
        Command::Clean(_) => clean::run()?,
        Command::Plan(args) => plan::run(&args)?,
        Command::Fetch(args) => fetch::run(&args, offline)?,
        Command::Lock(args) => lock::run(&args, offline)?,
        Command::Cache(args) => cache::run(&args)?,
        Command::Inspect(args) => return inspect::run(&args, offline),
        Command::Compdb(args) => compdb::run(&args, offline)?,
        Command::Init(args) => init::run(&args)?,
        Command::Completions(args) => completions::run(&args)?,
        Command::Verify(args) => verify::run(&args, offline)?,
        Command::Bazel(command) => bazel::run(command)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[must_use]
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let worker = thread::Builder::new().stack_size(STACK_SIZE).spawn(|| run(cli));
    match worker.map(thread::JoinHandle::join) {
        Ok(Ok(Ok(code))) => return code,
        // The reader, such as `head`, has seen enough.
        Ok(Ok(Err(error)))
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) => {}
        Ok(Ok(Err(error))) => eprintln!("error: {error:#}"),
        Ok(Err(panic)) => std::panic::resume_unwind(panic),
        Err(error) => eprintln!("error: cannot start a thread: {error}"),
    }
    ExitCode::FAILURE
}
