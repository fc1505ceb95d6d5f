use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use indicatif::HumanBytes;

use crate::{
    backends::{Plan, ninja},
    inspect::{
        self, Image, Module,
        runs_on::{self, Verdict},
    },
    workspace::analysis::Config,
};

/// Told apart from the 1 of an error.
const CANNOT_RUN: u8 = 4;

/// Show the device code in a file or a target: archs, kernels and their resources
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild inspect --runs-on sm_89 //:demo")]
pub struct Args {
    /// An object, archive, library, program, fatbin or bundle; or a label, which is built first
    subject: String,
    /// Print every module as JSON
    #[arg(long)]
    json: bool,
    /// Say whether this GPU can run it, and exit with 4 if it cannot
    #[arg(long, value_name = "ARCH")]
    runs_on: Option<String>,
    #[command(flatten)]
    config: Config,
}

fn modules(args: &Args, offline: bool) -> Result<Vec<Module>> {
    let read = |files: Vec<PathBuf>| {
        let of_file = |file: &PathBuf| inspect::modules(&fs::read(file)?);
        let modules = files.iter().map(|file| {
            of_file(file).with_context(|| format!("cannot inspect {}", file.display()))
        });
        Ok(modules.collect::<Result<Vec<_>>>()?.concat())
    };
    if !["//", ":", "@"].iter().any(|start| args.subject.starts_with(start)) {
        return read(vec![args.subject.clone().into()]);
    }
    let workspace = super::current_workspace()?;
    let plan = || Plan::new(&workspace, &args.config, std::slice::from_ref(&args.subject));
    let (plan, tree) = super::build::build(&workspace, plan, &ninja::Options::default(), offline)?;
    read(
        plan.targets
            .iter()
            .flat_map(|(_, info)| &info.files)
            .map(|file| tree.root.join(&file.path))
            .collect(),
    )
}

fn print_table(modules: &[Module], out: &mut impl Write) -> io::Result<()> {
    let mut by_arch: BTreeMap<_, Vec<&Image>> = BTreeMap::new();
    for image in modules.iter().flatten() {
        by_arch.entry((image.format, image.arch.len(), &image.arch)).or_default().push(image);
    }
    if by_arch.is_empty() {
        return writeln!(out, "No device code");
    }
    writeln!(out, "  registers   shared    stack  kernel")?;
    for ((format, _, arch), images) in by_arch {
        let size: usize = images.iter().map(|image| image.size).sum();
        writeln!(
            out,
            "{arch} {}, {}",
            format!("{format:?}").to_lowercase(),
            HumanBytes(size as u64)
        )?;
        for kernel in images.iter().flat_map(|image| &image.kernels) {
            let [registers, shared, stack] = [kernel.registers, kernel.shared, kernel.stack]
                .map(|value| value.map_or("-".to_owned(), |value| value.to_string()));
            writeln!(out, "{registers:>11}{shared:>9}{stack:>9}  {}", kernel.name)?;
        }
    }
    Ok(())
}

pub fn run(args: &Args, offline: bool) -> Result<ExitCode> {
    let modules = modules(args, offline)?;
    let verdict = args.runs_on.as_ref().map(|gpu| runs_on::verdict(&modules, gpu)).transpose()?;
    let mut stdout = io::stdout().lock();
    match verdict {
        _ if args.json => {
            writeln!(stdout, "{:#}", serde_json::json!({ "modules": modules, "runs": verdict }))?
        }
        None => print_table(&modules, &mut stdout)?,
        Some(Verdict::Native) => writeln!(stdout, "Yes, as machine code")?,
        Some(Verdict::Jit) => writeln!(stdout, "Yes, after the driver has compiled its PTX")?,
        Some(Verdict::No) => writeln!(
            stdout,
            "No: some of its device code has no image for this GPU; add the GPU to `archs`"
        )?,
    }
    Ok(if verdict == Some(Verdict::No) { ExitCode::from(CANNOT_RUN) } else { ExitCode::SUCCESS })
}
