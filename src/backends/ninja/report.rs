//! Shows Ninja's progress, and each message of the compilers once.

use std::{
    collections::HashSet,
    io::{BufRead, BufReader, Read},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

/// Ninja starts each action's line with this; no compiler prints the first character.
pub const STATUS_FORMAT: &str = "\x1e%f %t ";

#[derive(Default)]
struct Finished {
    title: String,
    has_failed: bool,
    output: String,
}

/// Relays the output of Ninja until it ends, and returns how many actions ran.
pub fn relay(ninja: impl Read, is_verbose: bool) -> Result<u64> {
    let progress =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("[{pos}/{len}] {wide_msg}")?);
    let mut shown = HashSet::new();
    let mut show = |action: Finished| {
        // The passes over one source fail alike.
        if !action.output.is_empty() && shown.insert(action.output.clone()) {
            let verdict = if action.has_failed { "FAILED" } else { "From" };
            progress.suspend(|| eprint!("{verdict}: {}\n{}", action.title, action.output));
        }
    };
    let mut current = Finished::default();
    let mut count = 0;
    let mut lines = BufReader::new(ninja).split(b'\n');
    while let Some(line) = lines.next() {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let status =
            line.strip_prefix('\x1e').map(|status| status.splitn(3, ' ').collect::<Vec<_>>());
        if let Some([done, total, title]) = status.as_deref() {
            show(std::mem::replace(
                &mut current,
                Finished { title: (*title).to_owned(), ..Finished::default() },
            ));
            count += 1;
            progress.set_length(total.parse()?);
            progress.set_position(done.parse()?);
            progress.set_message(current.title.clone());
            if is_verbose {
                progress.suspend(|| eprintln!("Ran {title}"));
            }
        } else if line.starts_with("FAILED: ") && current.output.is_empty() {
            current.has_failed = true;
            // The runner's command line follows, which says nothing.
            lines.next();
        } else if !line.starts_with("ninja: no work") && !line.starts_with("ninja: build stopped") {
            current.output.extend([&line, "\n"]);
        }
    }
    show(current);
    progress.finish_and_clear();
    Ok(count)
}
