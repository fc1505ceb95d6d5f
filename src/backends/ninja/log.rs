//! Ninja's record of the actions that have finished.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use crate::workspace::analysis::OUT;

pub struct Record {
    pub duration: Duration,
    /// What was written to the output after this is not the recorded action's work.
    pub date: SystemTime,
}

/// The last record of each output.
pub fn read(root: &Path) -> HashMap<String, Record> {
    let log = fs::read_to_string(root.join(OUT).join(".ninja_log")).unwrap_or_default();
    let record = |line: &str| {
        let [start, end, date, output, _] =
            line.strip_suffix('\n')?.split('\t').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let duration =
            Duration::from_millis(end.parse::<u64>().ok()?.checked_sub(start.parse().ok()?)?);
        let date = SystemTime::UNIX_EPOCH + Duration::from_nanos(date.parse().ok()?);
        Some((output.to_owned(), Record { duration, date }))
    };
    log.split_inclusive('\n').filter_map(record).collect()
}
