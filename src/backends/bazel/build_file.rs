//! BUILD files from typed values, so that no text needs escaping by hand.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Serialize, Serializer, ser::SerializeStruct};
use serde_starlark::{FunctionCall, MULTILINE};

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Value {
    Text(String),
    List(Vec<String>),
    Dict(BTreeMap<String, String>),
    Call(Box<Call>),
    Select(#[serde(serialize_with = "select")] BTreeMap<String, String>),
    Number(u32),
    Bool(bool),
}

fn select<S: Serializer>(
    branches: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    FunctionCall::new("select", [branches]).serialize(serializer)
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<String>> for Value {
    fn from(list: Vec<String>) -> Self {
        Self::List(list)
    }
}

impl From<Call> for Value {
    fn from(call: Call) -> Self {
        Self::Call(Box::new(call))
    }
}

/// A call with named arguments.
#[derive(Debug, Clone)]
pub struct Call {
    function: &'static str,
    arguments: Vec<(&'static str, Value)>,
}

impl Call {
    pub fn rule(function: &'static str, name: &str) -> Self {
        Self { function, arguments: Vec::new() }.with("name", name)
    }

    pub fn glob(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let patterns: Vec<String> = patterns.into_iter().map(Into::into).collect();
        Self { function: "glob", arguments: Vec::new() }.with("include", patterns)
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.arguments.push((name, value.into()));
        self
    }
}

impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut call = serializer.serialize_struct(self.function, MULTILINE)?;
        self.arguments.iter().try_for_each(|(name, value)| call.serialize_field(name, value))?;
        call.end()
    }
}

pub fn render(rules: &[Call]) -> Result<String> {
    let mut text = "load(\"@rules_gpu//rules/private:sdk.bzl\", \"gpu_toolchain\", \"host_toolchain\", \"sdk_library\")\n\n\
         package(default_visibility = [\"//visibility:public\"])\n"
        .to_owned();
    for rule in rules {
        text.extend(["\n", &serde_starlark::to_string(rule)?]);
    }
    Ok(text)
}
