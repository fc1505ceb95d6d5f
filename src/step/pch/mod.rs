//! Precompiled headers for clang, and the rules for when one cannot change a result.

mod bitstream;
mod choice;
mod layers;
mod make;
mod words;

pub use choice::options;
pub use make::{prelude, project_header};
