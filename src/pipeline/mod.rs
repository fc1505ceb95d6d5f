//! The action generator. It is pure: a toolchain and the facts about a target give its actions.
//!
//! A [`Table`] says which stages a toolchain has. [`expand`] walks it for `gpubuild`, and
//! `rules/private/expand.bzl` walks the same table, as JSON, for Bazel.

pub mod arch;
mod arguments;
mod expand;
mod stage;
mod stages;
mod toolchain;

pub use expand::{Action, Expansion, Fact, Target, expand};
pub use stage::{ArchScope, Per, Stage};
pub use toolchain::{Compiler, FILE_FACTS, Table};
