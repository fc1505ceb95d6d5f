//! Times rules_gpu against one compiler call per source, side by side; docs/speed.md has the method.
//!
//! Arguments choose parts: `bazel`, `gpubuild`, `scale`, `no-op`, `fetch`. The default is all of them.
//! `rounds=N` repeats the first two.

#[expect(dead_code, unused_macros, reason = "the tests use more of it")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

mod contender;
mod report;
mod samples;
mod start_up;

use contender::{Compiler, Contender, Rules};
use support::Engine;

fn compare(engine: Engine, rounds: usize) {
    let round = || {
        [
            (Rules::OneCall, Compiler::Nvcc),
            (Rules::Ours, Compiler::Nvcc),
            (Rules::Ours, Compiler::Clang),
            (Rules::OneCall, Compiler::Hip),
            (Rules::Ours, Compiler::Hip),
        ]
        .map(|(rules, compiler)| Contender::new(engine, rules, compiler).measure())
    };
    let mut best = round();
    for _ in 1..rounds {
        best.iter_mut().zip(round()).for_each(|(best, next)| best.keep_fastest(&next));
    }
    let [nvcc_baseline, nvcc, clang, hip_baseline, hip] = best;
    let title = match engine {
        Engine::Bazel => "Bazel, against a rule with one call per source",
        Engine::Gpubuild => "gpubuild, against CMake with Ninja",
    };
    report::print(
        title,
        &[
            ("nvcc", &nvcc_baseline, &nvcc),
            ("clang", &nvcc_baseline, &clang),
            ("HIP", &hip_baseline, &hip),
        ],
    );
}

fn main() {
    let arguments = std::env::args().skip(1).filter(|arg| !arg.starts_with("--"));
    let (rounds, parts): (Vec<String>, Vec<String>) =
        arguments.partition(|arg| arg.starts_with("rounds="));
    let rounds =
        rounds.last().map_or(1, |arg| arg["rounds=".len()..].parse().expect("a number of rounds"));
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|name| name == part);
    if wants("bazel") {
        compare(Engine::Bazel, rounds);
    }
    if wants("gpubuild") {
        compare(Engine::Gpubuild, rounds);
    }
    if wants("scale") {
        start_up::scale();
    }
    if wants("no-op") {
        start_up::no_op();
    }
    if wants("fetch") {
        start_up::fetch();
    }
}
