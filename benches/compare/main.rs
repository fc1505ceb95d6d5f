//! Times rules_gpu against one compiler call per source, side by side; docs/speed.md has the method.
//!
//! Arguments choose parts: `bazel`, `gpubuild`, `scale`, `fetch`. The default is all of them.

#[expect(dead_code, unused_macros, reason = "the tests use more of it")]
#[path = "../../tests/e2e/support/mod.rs"]
mod support;

mod contender;
mod report;
mod samples;
mod start_up;

use contender::{Compiler, Contender, Rules};
use support::Engine;

fn compare(engine: Engine) {
    let measure = |rules, compiler| Contender::new(engine, rules, compiler).measure();
    let nvcc_baseline = measure(Rules::OneCall, Compiler::Nvcc);
    let (nvcc, clang) =
        (measure(Rules::Ours, Compiler::Nvcc), measure(Rules::Ours, Compiler::Clang));
    let (hip_baseline, hip) =
        (measure(Rules::OneCall, Compiler::Hip), measure(Rules::Ours, Compiler::Hip));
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
    let parts: Vec<String> =
        std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|name| name == part);
    if wants("bazel") {
        compare(Engine::Bazel);
    }
    if wants("gpubuild") {
        compare(Engine::Gpubuild);
    }
    if wants("scale") {
        start_up::scale();
    }
    if wants("fetch") {
        start_up::fetch();
    }
}
