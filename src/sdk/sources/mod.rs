//! Asks each kind of package source what a recipe's packages resolve to today.

pub mod conda;
pub mod debian;
