//! Hermetic CUDA, HIP and OpenMP builds from BUILD files; docs/architecture.md is the map.

pub mod backends;
pub mod cli;
pub mod inspect;
pub mod pipeline;
pub mod sdk;
pub mod step;
mod text;
pub mod workspace;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
