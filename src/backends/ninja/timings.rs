//! Where the time of a build went, from Ninja's log.

use std::{collections::BTreeMap, fmt::Write, path::Path};

use anyhow::Result;

use crate::pipeline::Action;

/// A table of the seconds that each action took when it last ran, slowest source first.
pub fn table(root: &Path, actions: &[Action]) -> Result<String> {
    let log = super::log::read(root);
    let seconds_of = |action: &Action| {
        log.get(&*action.outputs[0]).map_or(0.0, |record| record.duration.as_secs_f64())
    };
    let mut by_source: BTreeMap<(&str, &str), Vec<&Action>> = BTreeMap::new();
    for action in actions {
        by_source.entry((&action.label, &action.source)).or_default().push(action);
    }
    let total = |actions: &[&Action]| actions.iter().map(|action| seconds_of(action)).sum::<f64>();
    let mut groups: Vec<_> = by_source.into_iter().collect();
    groups.sort_by(|a, b| total(&b.1).total_cmp(&total(&a.1)));
    let mut table = String::new();
    for ((label, source), actions) in groups {
        let label = if label.is_empty() { "shared by targets" } else { label };
        writeln!(table, "{:8.2} s  {label} {source}", total(&actions))?;
        for action in actions {
            writeln!(table, "{:12.2} s  {} {}", seconds_of(action), action.mnemonic, action.arch)?;
        }
    }
    Ok(table)
}
