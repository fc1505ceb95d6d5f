use std::io::{self, Write};

use anyhow::Result;
use indicatif::HumanBytes;

use crate::sdk::cache::Cache;

const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

/// List the cached archives and SDKs, or remove the unused ones
#[derive(clap::Args)]
#[command(after_help = "Example: gpubuild cache --prune 30")]
pub struct Args {
    /// Remove what no build has used for this many days; 0 removes everything
    #[arg(long, value_name = "DAYS")]
    prune: Option<u64>,
}

pub fn run(args: &Args) -> Result<()> {
    let cache = Cache::open(true)?;
    let mut stdout = io::stdout();
    let mut total = 0;
    for entry in cache.entries()? {
        let days = entry.unused_for.as_secs() / SECONDS_PER_DAY;
        let (size, name) = (
            HumanBytes(entry.size).to_string(),
            entry.path.file_name().unwrap_or_default().display(),
        );
        match args.prune {
            None => writeln!(stdout, "{size:>12}  unused for {days:3} days  {name}")?,
            Some(limit) if days >= limit => {
                entry.remove()?;
                writeln!(stdout, "{size:>12}  removed  {name}")?;
                continue;
            }
            Some(_) => {}
        }
        total += entry.size;
    }
    Ok(writeln!(stdout, "{:>12}  in {}", HumanBytes(total).to_string(), cache.root().display())?)
}
