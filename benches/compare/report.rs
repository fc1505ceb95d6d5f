//! Prints measurements as Markdown, with a chart.

use crate::contender::Measurement;

/// A compiler's name, and the baseline's and our measurement.
pub type Pair<'a> = (&'a str, &'a Measurement, &'a Measurement);

/// A bar of eight cells per doubling, with `|` at the baseline.
fn bar(ratio: f64) -> String {
    let cell = |step: i32| match step {
        0 => '|',
        _ if f64::from(step) <= 8.0 * ratio.log2() => '#',
        _ => ' ',
    };
    (-2..=56).map(cell).collect::<String>().trim_end().to_owned()
}

pub fn print(title: &str, pairs: &[Pair]) {
    let cases = || pairs[0].1.cases.iter().map(|(name, _)| name).enumerate();
    println!("\n### {title}\n");
    println!("| Case | {} |", pairs.iter().map(|pair| pair.0).collect::<Vec<_>>().join(" | "));
    println!("|---|{}", "---|".repeat(pairs.len()));
    for (index, case) in cases() {
        let cell = |(_, baseline, ours): &Pair| {
            let (baseline, ours) = (baseline.cases[index].1, ours.cases[index].1);
            format!("**{:.2}x** ({baseline:.1} s to {ours:.1} s)", baseline / ours)
        };
        println!("| {case} | {} |", pairs.iter().map(cell).collect::<Vec<_>>().join(" | "));
    }
    println!("\n```");
    for (index, case) in cases() {
        for (name, baseline, ours) in pairs {
            println!("{case:15}{name:6}{}", bar(baseline.cases[index].1 / ours.cases[index].1));
        }
    }
    println!("```\n");
    for (name, baseline, ours) in pairs {
        for (case, stages) in &ours.stages {
            println!(
                "- {name}, {case}: {}",
                Vec::from_iter(stages.iter().map(String::as_str)).join(", ")
            );
        }
        let ratios = baseline
            .by_source
            .iter()
            .map(|(source, seconds)| (source, *seconds, ours.by_source[source]));
        for (source, baseline, ours) in ratios.filter(|(_, baseline, ours)| ours > baseline) {
            println!("- {name} loses on {source}: {ours:.1} s against {baseline:.1} s");
        }
    }
}
