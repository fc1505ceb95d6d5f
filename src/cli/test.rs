use std::{
    fs::{self, File},
    io::{self, Write},
    process::{ExitCode, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use wait_timeout::ChildExt;

use super::Selection;
use crate::{
    backends::ninja::{self, OutputTree},
    workspace::analysis::info::{Info, Program},
};

/// What Bazel exits with when the build succeeded and a test failed.
const TESTS_FAILED: u8 = 3;

/// Build targets and run the tests among them
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild test --show-output //...")]
pub struct Args {
    /// Print the output of tests that pass, too
    #[arg(long)]
    show_output: bool,
    #[command(flatten)]
    options: ninja::Options,
    #[command(flatten)]
    selection: Selection,
}

/// Runs one test, and returns how it failed, if it did, and its output.
fn run_test(
    tree: &OutputTree,
    info: &Info,
    program: &Program,
    seconds: u64,
) -> Result<(Option<String>, Vec<u8>)> {
    let path = tree.root.join(&info.files[0].path);
    let log_path = path.with_added_extension("log");
    let log = File::create(&log_path)?;
    let scratch = tempfile::tempdir()?;
    let mut child = super::run::command(tree, info, program)?
        .env("TEST_SRCDIR", path.with_added_extension("runfiles"))
        .env("TEST_WORKSPACE", "_main")
        .env("TEST_TMPDIR", scratch.path())
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .with_context(|| format!("cannot start {}", path.display()))?;
    let failure = if let Some(status) = child.wait_timeout(Duration::from_secs(seconds))? {
        (!status.success()).then(|| format!("FAILED ({status})"))
    } else {
        child.kill()?;
        child.wait()?;
        Some("TIMED OUT (raise its `timeout`)".to_owned())
    };
    Ok((failure, fs::read(log_path)?))
}

pub fn run(args: &Args, offline: bool) -> Result<ExitCode> {
    let workspace = super::current_workspace()?;
    let (plan, tree) = super::build::build(
        &workspace,
        || args.selection.plan(&workspace),
        &args.options,
        offline,
    )?;
    let (mut passed, mut failed) = (0, 0);
    let mut stdout = io::stdout();
    // One at a time, because tests share the GPU.
    for (label, info) in &plan.targets {
        let Some(program @ Program { test_timeout: Some(seconds), .. }) = &info.program else {
            continue;
        };
        let start = Instant::now();
        let (failure, output) = run_test(&tree, info, program, *seconds)?;
        writeln!(
            stdout,
            "{label} {} in {:.1} s",
            failure.as_deref().unwrap_or("PASSED"),
            start.elapsed().as_secs_f32()
        )?;
        if failure.is_some() || args.show_output {
            stdout.write_all(&output)?;
        }
        *if failure.is_some() { &mut failed } else { &mut passed } += 1;
    }
    ensure!(passed + failed > 0, "there is no test among these targets");
    writeln!(stdout, "{passed} passed, {failed} failed")?;
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::from(TESTS_FAILED) })
}
