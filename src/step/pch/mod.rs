//! Precompiled headers for clang, and the rules for when one cannot change a result.

mod check;
mod choice;
mod layers;
mod make;
mod words;

pub use check::{changes_messages, may_hide_error};
pub use choice::options;
pub use make::prelude;
