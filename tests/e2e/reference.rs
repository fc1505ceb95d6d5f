//! docs/attributes.md is generated from the Bazel rules, whose attributes `gpubuild` shares.

use std::{collections::BTreeMap, fmt::Write, fs};

use gpubuild::workspace::rule::{Kind, RULES};
use starlark::{
    environment::{Globals, Module},
    eval::Evaluator,
    syntax::{AstModule, Dialect},
};

use crate::support::repository;

/// Makes a rule evaluate to the type and the text of each public attribute.
const STAND_INS: &str = r#"
def _attribute(kind):
    return lambda doc = "", **rest: [kind, doc]
attr = struct(**{kind: _attribute(kind) for kind in ["bool", "int", "label", "label_list", "string", "string_list"]})
def rule(attrs, **rest):
    return {name: value for name, value in attrs.items() if not name.startswith("_")}
CcInfo, Label, forward_defines, gpu_rule, with_own_options = None, None, None, None, None
CC_RULE, CUDA_FLAGS, HOST_COMPILER = {}, {}, {}
"#;

type Attributes = BTreeMap<String, (String, String)>;

fn bazel_rules() -> Vec<(&'static str, Kind, Attributes)> {
    let read = |name| fs::read_to_string(repository().join("rules/private").join(name)).unwrap();
    let text = read("attributes.bzl") + &read("rules.bzl");
    let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("load(")).collect();
    let ast =
        AstModule::parse("rules.bzl", STAND_INS.to_owned() + &lines.join("\n"), &Dialect::Standard)
            .unwrap();
    Module::with_temp_heap(|module| {
        Evaluator::new(&module).eval_module(ast, &Globals::extended_internal()).unwrap();
        let attributes =
            |name| serde_json::from_str(&module.get(name).unwrap().to_json().unwrap()).unwrap();
        RULES
            .into_iter()
            .filter(|(_, kind)| matches!(kind, Kind::Gpu(..)))
            .map(|(name, kind)| (name, kind, attributes(name)))
            .collect()
    })
}

#[test]
fn both_engines_take_the_same_attributes() {
    let common = Kind::NeedsBazel.attributes();
    for (name, kind, attributes) in bazel_rules() {
        let mut ours: Vec<&str> =
            kind.attributes().into_iter().filter(|attribute| !common.contains(attribute)).collect();
        ours.sort_unstable();
        ours.dedup();
        assert_eq!(attributes.keys().collect::<Vec<_>>(), ours, "{name}");
    }
}

#[test]
fn the_reference_is_current() {
    let rules = bazel_rules();
    let mut rows: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (rule, _, attributes) in &rules {
        attributes.iter().for_each(|attribute| rows.entry(attribute).or_default().push(rule));
    }
    let mut page = "# Attributes\n\nGenerated from the rules by `UPDATE_DOCS=1 cargo test --release reference`. A `_binary` or `_test`\n\
        takes those of its library and of `cc_binary` or `cc_test`.\n\n| Attribute | Type | Rules | Meaning |\n|---|---|---|---|\n"
        .to_owned();
    for ((name, (kind, doc)), users) in rows {
        let users = if users.len() == rules.len() {
            "all".to_owned()
        } else {
            format!("`{}`", users.join("`, `"))
        };
        writeln!(page, "| `{name}` | {} | {users} | {doc} |", kind.replace('_', " ")).unwrap();
    }
    let path = repository().join("docs/attributes.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert_eq!(fs::read_to_string(path).unwrap(), page);
}
