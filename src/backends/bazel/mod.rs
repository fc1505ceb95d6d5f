//! The repositories that the `gpu` module extension creates.

mod build_file;
mod repos;

pub use repos::{Repos, repos};
