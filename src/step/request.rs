//! The `key=value` arguments with which an engine describes one action.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
};

use super::error::{At, Result, fail};

/// Separates arguments in a response file, like a newline, which Ninja cannot write there.
pub const SEPARATOR: char = '\x1f';

/// One action: its stage, files and the facts about its target.
#[derive(Debug, Default)]
pub struct Request {
    values: BTreeMap<String, Vec<String>>,
}

/// A file that an earlier stage made, and the archs that it is for (empty if for none).
#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    pub virtual_arch: &'a str,
    pub real_arch: &'a str,
    pub path: &'a str,
}

impl Request {
    /// Reads arguments. `@file` stands for the arguments in that file, once.
    pub fn from_args(args: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut request = Self::default();
        let mut pending: Vec<String> = args.into_iter().collect();
        pending.reverse();
        let mut read = HashSet::new();
        while let Some(arg) = pending.pop() {
            if let Some(file) = arg.strip_prefix('@') {
                if read.insert(file.to_owned()) {
                    let text = fs::read_to_string(file).at(file)?;
                    let args = text.split(['\n', SEPARATOR]).filter(|arg| !arg.is_empty());
                    pending.extend(args.rev().map(str::to_owned));
                }
            } else if let Some((key, value)) = arg.split_once('=') {
                let values = request.values.entry(key.to_owned()).or_default();
                values.push(value.to_owned());
            } else {
                return fail!("`{arg}` follows a line break in an option; remove the line break");
            }
        }
        Ok(request)
    }

    pub fn all(&self, key: &str) -> &[String] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn optional(&self, key: &str) -> Option<&str> {
        self.all(key).first().map(String::as_str)
    }

    pub fn one(&self, key: &str) -> Result<&str> {
        self.optional(key).map_or_else(|| fail!("the action has no `{key}`"), Ok)
    }

    pub fn has_feature(&self, name: &str) -> bool {
        self.all("features").iter().any(|feature| feature == name)
    }

    /// The values of `key` that are pairs, such as `sdk=<name>,<path>`.
    pub fn pairs(&self, key: &str) -> impl Iterator<Item = (&str, &str)> {
        self.all(key).iter().filter_map(|pair| pair.split_once(','))
    }

    /// The engine's folder of the SDK `name`.
    pub fn sdk(&self, name: &str) -> Option<&str> {
        self.pairs("sdk").find_map(|(other, root)| (other == name).then_some(root))
    }

    pub fn inputs<'a>(&'a self, role: &'a str) -> impl Iterator<Item = Input<'a>> {
        let of_role = self.pairs("in").filter(move |(name, _)| *name == role);
        of_role.filter_map(|(_, rest)| {
            let (virtual_arch, rest) = rest.split_once(',')?;
            let (real_arch, path) = rest.split_once(',')?;
            Some(Input { virtual_arch, real_arch, path })
        })
    }

    pub fn input<'a>(&'a self, role: &'a str) -> Result<&'a str> {
        match self.inputs(role).next() {
            Some(input) => Ok(input.path),
            None => fail!("the action has no `{role}` input"),
        }
    }

    pub fn output(&self, role: &str) -> Option<&str> {
        let mut outputs = self.pairs("out");
        outputs.find_map(|(name, path)| (name == role).then_some(path))
    }

    /// A copy that lacks `keys`.
    #[must_use]
    pub fn without(&self, keys: &[&str]) -> Self {
        let mut values = self.values.clone();
        values.retain(|key, _| !keys.contains(&key.as_str()));
        Self { values }
    }

    pub fn set(&mut self, key: &str, values: impl IntoIterator<Item = String>) {
        self.values.insert(key.to_owned(), values.into_iter().collect());
    }

    /// The arguments, one to a line.
    pub fn to_text(&self) -> String {
        let lines = self
            .values
            .iter()
            .flat_map(|(key, values)| values.iter().flat_map(move |value| [key, "=", value, "\n"]));
        lines.collect()
    }
}
