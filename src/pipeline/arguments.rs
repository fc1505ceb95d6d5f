//! The arguments of one action, as one text: a large build has millions of them.

use serde::{Serialize, Serializer};

use crate::step::request::SEPARATOR;

/// What the runner's response file holds.
#[derive(Debug, Clone)]
pub struct Arguments(String);

impl Arguments {
    /// Room for those of most actions, so that the text is seldom moved.
    const USUAL_LENGTH: usize = 1000;

    pub fn new(stage: &str) -> Self {
        let mut arguments = Self(String::with_capacity(Self::USUAL_LENGTH));
        arguments.push(&["stage=", stage]);
        arguments
    }

    /// Adds the one argument that `parts` spell.
    pub fn push(&mut self, parts: &[&str]) {
        parts.iter().for_each(|part| self.0.push_str(part));
        self.0.push(SEPARATOR);
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn each(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(SEPARATOR)
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.each())
    }
}
