//! Hands actions to an engine: Ninja runs them, and Bazel gets the tables to declare them from.

pub mod bazel;
pub mod compdb;
pub mod ninja;
mod plan;

pub use plan::Plan;
