//! What BUILD and `.bzl` files can call.

#![expect(clippy::unnecessary_wraps, reason = "the interpreter takes only fallible functions")]

use std::{cell::RefCell, collections::BTreeMap, fmt, path::PathBuf, rc::Rc};

use allocative::Allocative;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value as Json;
use starlark::{
    collections::SmallMap,
    environment::{Globals, GlobalsBuilder, LibraryExtension},
    eval::{Arguments, Evaluator},
    starlark_module, starlark_simple_value,
    values::{
        NoSerialize, ProvidesStaticType, StarlarkPagable, StarlarkValue, Value,
        list_or_tuple::UnpackListOrTuple, none::NoneType, starlark_value, tuple::UnpackTuple,
    },
};

use super::{
    files,
    label::{Label, Repos},
    rule::{RULES, Rule},
    select::{self, Part, Select},
};

pub type Package = BTreeMap<String, Rc<Rule>>;

/// The state of the file under evaluation.
#[derive(ProvidesStaticType)]
pub struct Evaluation {
    pub root: PathBuf,
    pub repos: Rc<Repos>,
    /// The file's own label.
    pub file: Label,
    pub is_build_file: bool,
    pub rules: RefCell<Package>,
    /// What `package(features = ...)` gives every rule.
    pub features: RefCell<Vec<Part>>,
}

fn evaluation<'a>(eval: &Evaluator<'_, 'a, '_>) -> Result<&'a Evaluation> {
    eval.extra.and_then(|extra| extra.downcast_ref()).context("this cannot be called here")
}

fn package_evaluation<'a>(eval: &Evaluator<'_, 'a, '_>) -> Result<&'a Evaluation> {
    let evaluation = evaluation(eval)?;
    ensure!(evaluation.is_build_file, "this can be called only from a BUILD file or a macro");
    Ok(evaluation)
}

/// A rule as a function; holds its index in [`RULES`].
#[derive(Debug, ProvidesStaticType, NoSerialize, StarlarkPagable, Allocative)]
struct RuleFunction(u32);
starlark_simple_value!(RuleFunction);

impl fmt::Display for RuleFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(RULES[self.0 as usize].0)
    }
}

#[starlark_value(type = "rule")]
impl<'v> StarlarkValue<'v> for RuleFunction {
    fn invoke(
        &self,
        _: Value<'v>,
        args: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        args.no_positional_args(eval.heap())?;
        let given = args.names_map()?.into_iter().filter(|(_, value)| !value.is_none());
        let attributes =
            given.map(|(name, value)| Ok((name.as_str().to_owned(), select::parts_of(value)?)));
        declare(self.0 as usize, attributes.collect::<Result<_>>()?, eval)?;
        Ok(Value::new_none())
    }
}

fn declare(
    index: usize,
    mut attributes: BTreeMap<String, Vec<Part>>,
    eval: &Evaluator,
) -> Result<()> {
    let (kind_name, kind) = RULES[index];
    let evaluation = package_evaluation(eval)?;
    let Some([Part::Plain(Json::String(name))]) = attributes.get("name").map(Vec::as_slice) else {
        bail!("{kind_name} needs a `name` that is a string");
    };
    let label = Label::parse(&format!(":{name}"), &evaluation.file, &evaluation.repos)?;
    let outermost =
        (0..eval.call_stack_count()).rev().find_map(|depth| eval.call_stack_nth_location(depth));
    let location =
        outermost.map(|span| format!("{}:{}", span.filename(), span.resolve_span().begin.line + 1));
    let inherited = evaluation.features.borrow();
    if !inherited.is_empty() {
        attributes
            .entry("features".to_owned())
            .or_default()
            .splice(0..0, inherited.iter().cloned());
    }
    let rule = Rule { kind, kind_name, label, location: location.unwrap_or_default(), attributes };
    let mut rules = evaluation.rules.borrow_mut();
    if let Some(first) = rules.get(&rule.label.name) {
        bail!("{} is already declared at {}; rename one of them", rule.label, first.location);
    }
    rules.insert(rule.label.name.clone(), Rc::new(rule));
    Ok(())
}

/// The functions that are global in a BUILD file and under `native` in a `.bzl` file.
#[starlark_module]
fn package_functions(builder: &mut GlobalsBuilder) {
    fn glob(
        #[starlark(default = UnpackListOrTuple::default())] include: UnpackListOrTuple<String>,
        #[starlark(default = UnpackListOrTuple::default())] exclude: UnpackListOrTuple<String>,
        #[starlark(default = 1)] exclude_directories: i32,
        #[starlark(default = false)] allow_empty: bool,
        eval: &mut Evaluator,
    ) -> anyhow::Result<Vec<String>> {
        let evaluation = package_evaluation(eval)?;
        ensure!(exclude_directories == 1, "a glob that matches folders needs Bazel");
        let files = files::glob(
            &evaluation.root,
            &evaluation.file.package,
            &include.items,
            &exclude.items,
        )?;
        ensure!(
            allow_empty || !files.is_empty(),
            "the glob {:?} matches no file; correct it or pass `allow_empty = True`",
            include.items
        );
        Ok(files)
    }

    fn package_name(eval: &mut Evaluator) -> anyhow::Result<String> {
        Ok(package_evaluation(eval)?.file.package.clone())
    }

    fn package<'v>(
        #[starlark(kwargs)] settings: SmallMap<String, Value<'v>>,
        eval: &mut Evaluator,
    ) -> anyhow::Result<NoneType> {
        if let Some(features) = settings.get("features") {
            *package_evaluation(eval)?.features.borrow_mut() = select::parts_of(*features)?;
        }
        Ok(NoneType)
    }
}

#[starlark_module]
fn general_functions(builder: &mut GlobalsBuilder) {
    fn select<'v>(
        branches: SmallMap<String, Value<'v>>,
        #[starlark(default = "")] no_match_error: &str,
    ) -> anyhow::Result<Select> {
        let branches = branches.into_iter().map(|(key, value)| Ok((key, value.to_json_value()?)));
        let branches = branches.collect::<Result<_>>()?;
        Ok(Select::new(&[Part::Choice { branches, no_match_error: no_match_error.to_owned() }]))
    }

    /// Gives the label as text that means the same in every package.
    fn Label(text: &str, eval: &mut Evaluator) -> anyhow::Result<String> {
        let evaluation = evaluation(eval)?;
        let caller = eval
            .call_stack_top_location()
            .map(|span| span.filename().to_owned())
            .unwrap_or_default();
        let file = super::loader::label_of_file(&evaluation.root, &caller, &evaluation.repos)?;
        let label = Label::parse(text, &file, &evaluation.repos)?;
        Ok(if label.repo.is_empty() { format!("@{label}") } else { label.to_string() })
    }
}

/// A function that takes anything and does nothing.
#[starlark_module]
pub fn ignoring_function(builder: &mut GlobalsBuilder) {
    fn ignore<'v>(
        #[starlark(args)] args: UnpackTuple<Value<'v>>,
        #[starlark(kwargs)] kwargs: Value<'v>,
    ) -> anyhow::Result<NoneType> {
        let _ = (args, kwargs);
        Ok(NoneType)
    }
}

/// Makes each of `names` a function that does nothing.
pub fn ignore(builder: &mut GlobalsBuilder, names: &str) {
    static IGNORING: std::sync::LazyLock<Globals> =
        std::sync::LazyLock::new(|| GlobalsBuilder::new().with(ignoring_function).build());
    for (name, (_, function)) in
        names.split_whitespace().flat_map(|name| IGNORING.iter().map(move |entry| (name, entry)))
    {
        builder.set(name, function);
    }
}

/// Adds the rules whose names `include` accepts.
pub fn rules(builder: &mut GlobalsBuilder, include: impl Fn(&str) -> bool) {
    for (index, (name, _)) in (0..).zip(RULES).filter(|(_, (name, _))| include(name)) {
        builder.set(name, RuleFunction(index));
    }
}

fn native(builder: &mut GlobalsBuilder) {
    package_functions(builder);
    // Visibility and licences are checked by Bazel only.
    ignore(builder, "exports_files licenses package_group");
    rules(builder, |name| !name.starts_with("cuda_") && !name.starts_with("hip_"));
}

pub fn standard() -> GlobalsBuilder {
    GlobalsBuilder::extended_by(&[
        LibraryExtension::StructType,
        LibraryExtension::Print,
        LibraryExtension::Json,
    ])
}

pub fn build_file_globals() -> Globals {
    standard().with(general_functions).with(native).build()
}

pub fn bzl_globals() -> Globals {
    standard()
        .with(general_functions)
        .with(|builder| ignore(builder, "visibility"))
        .with_namespace("native", native)
        .build()
}
