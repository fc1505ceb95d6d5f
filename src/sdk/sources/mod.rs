//! Asks each kind of source what a recipe's packages resolve to today.

pub mod apt;
pub mod conda;
pub mod local;
pub mod nvidia;
