//! Evaluates BUILD files and what they load, each once.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, anyhow, bail};
use starlark::{
    codemap::FileSpan,
    environment::{FrozenModule, Globals, GlobalsBuilder, Module},
    eval::{Evaluator, ReturnFileLoader},
    syntax::{AstModule, Dialect},
    values::FrozenHeapName,
};

use super::{
    builtins::{self, Evaluation, Package},
    files,
    label::{Label, Repos},
};
use crate::text;

/// The files of `@rules_cuda`.
pub const RULES_CUDA: [(&str, &str); 2] = [
    ("cuda/BUILD.bazel", include_str!("../../rules/rules_cuda/BUILD.bazel")),
    ("cuda/defs.bzl", include_str!("../../rules/rules_cuda/defs.bzl")),
];

/// The files of rules_gpu that mean the same with and without Bazel.
const BUILT_IN_FILES: [(&str, &str); 5] = [
    ("@rules_cuda//cuda:BUILD.bazel", RULES_CUDA[0].1),
    ("@rules_cuda//cuda:defs.bzl", RULES_CUDA[1].1),
    ("@rules_gpu//:BUILD.bazel", include_str!("../../BUILD.bazel")),
    ("@rules_gpu//rules:defs.bzl", include_str!("../../rules/defs.bzl")),
    ("@rules_gpu//rules/private:macros.bzl", include_str!("../../rules/private/macros.bzl")),
];

/// Whether `file` defines rules that `gpubuild` has built in.
fn defines_rules(file: &Label) -> bool {
    match file.repo.as_str() {
        "rules_gpu" => matches!(file.name.as_str(), "rules.bzl" | "flags.bzl"),
        "bazel_skylib" => file.name == "common_settings.bzl",
        repo => matches!(repo, "rules_cc" | "rules_shell"),
    }
}

pub fn parse(name: &str, source: String) -> Result<AstModule> {
    let dialect = Dialect { enable_keyword_only_arguments: true, ..Dialect::Standard };
    AstModule::parse(name, source, &dialect).map_err(|error| explain(&error))
}

/// The label of the file that messages call `name`.
pub fn label_of_file(root: &Path, name: &str, repos: &Repos) -> Result<Label> {
    if name.starts_with('@') {
        return Label::parse(name, &Label::default(), repos);
    }
    let mut folders = Path::new(name).ancestors().skip(1);
    let package = folders.find(|folder| files::build_file(&root.join(folder)).is_some());
    Ok(Label {
        package: package.unwrap_or(Path::new("")).to_string_lossy().into_owned(),
        ..Label::default()
    })
}

pub struct Loader {
    root: PathBuf,
    repos: Rc<Repos>,
    build_globals: Globals,
    bzl_globals: Globals,
    rules: Globals,
    /// `None` while a file's own loads are being evaluated.
    modules: RefCell<HashMap<Label, Option<FrozenModule>>>,
    packages: RefCell<HashMap<(String, String), Rc<Package>>>,
}

impl Loader {
    pub fn new(root: &Path, repos: Repos) -> Self {
        Self {
            root: root.to_owned(),
            repos: Rc::new(repos),
            build_globals: builtins::build_file_globals(),
            bzl_globals: builtins::bzl_globals(),
            rules: GlobalsBuilder::new().with(|builder| builtins::rules(builder, |_| true)).build(),
            modules: RefCell::default(),
            packages: RefCell::default(),
        }
    }

    pub fn repos(&self) -> &Repos {
        &self.repos
    }

    pub fn package(&self, repo: &str, package: &str) -> Result<Rc<Package>> {
        let key = (repo.to_owned(), package.to_owned());
        if let Some(package) = self.packages.borrow().get(&key) {
            return Ok(Rc::clone(package));
        }
        let mut file =
            Label { repo: key.0.clone(), package: key.1.clone(), name: "BUILD.bazel".to_owned() };
        if repo.is_empty() {
            let path = files::build_file(&self.root.join(package));
            let path = path.with_context(|| {
                format!("there is no package //{package}: its folder has no BUILD.bazel file")
            })?;
            file.name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        }
        let rules = Rc::new(self.evaluate(&file, true)?.0);
        rules.values().try_for_each(|rule| rule.check_attributes())?;
        self.packages.borrow_mut().insert(key, Rc::clone(&rules));
        Ok(rules)
    }

    fn module(&self, file: &Label) -> Result<FrozenModule> {
        match self.modules.borrow().get(file) {
            Some(Some(module)) => return Ok(module.clone()),
            Some(None) => bail!("{file} loads itself; break the cycle of `load` statements"),
            None => {}
        }
        self.modules.borrow_mut().insert(file.clone(), None);
        let module = if defines_rules(file) {
            FrozenModule::from_globals(&self.rules).map_err(|error| anyhow!("{error:?}"))?
        } else {
            self.evaluate(file, false)?.1.context("a .bzl file gives a module")?
        };
        self.modules.borrow_mut().insert(file.clone(), Some(module.clone()));
        Ok(module)
    }

    fn read(&self, file: &Label) -> Result<AstModule> {
        if file.repo.is_empty() {
            return parse(&file.path(), text::read(&self.root.join(file.path()))?);
        }
        let name = file.to_string();
        match BUILT_IN_FILES.iter().find(|(label, _)| *label == name) {
            Some((_, source)) => parse(&name, (*source).to_owned()),
            None => bail!(
                "{name} needs Bazel: gpubuild reads only the workspace's own files and rules_gpu's public ones"
            ),
        }
    }

    fn evaluate(
        &self,
        file: &Label,
        is_build_file: bool,
    ) -> Result<(Package, Option<FrozenModule>)> {
        let ast = self.read(file)?;
        let mut loaded = Vec::new();
        for load in ast.loads() {
            let module = Label::parse(load.module_id, file, &self.repos)
                .and_then(|label| self.module(&label));
            let location =
                || format!("{}:{}", load.span.filename(), load.span.resolve_span().begin.line + 1);
            loaded.push((load.module_id.to_owned(), module.with_context(location)?));
        }
        let modules = loaded.iter().map(|(name, module)| (name.as_str(), module)).collect();
        let file_loader = ReturnFileLoader { modules: &modules };
        let evaluation = Evaluation {
            root: self.root.clone(),
            repos: Rc::clone(&self.repos),
            file: file.clone(),
            is_build_file,
            rules: RefCell::default(),
            features: RefCell::default(),
        };
        let frozen = Module::with_temp_heap(|module| {
            let mut eval = Evaluator::new(&module);
            eval.set_loader(&file_loader);
            eval.extra = Some(&evaluation);
            let globals = if is_build_file { &self.build_globals } else { &self.bzl_globals };
            eval.eval_module(ast, globals).map_err(|error| explain(&error))?;
            drop(eval);
            let name = FrozenHeapName::User(Box::new(file.to_string()));
            let frozen = (!is_build_file).then(|| module.freeze_named(name));
            frozen.transpose().map_err(|error| anyhow!("{error:?}"))
        })?;
        Ok((evaluation.rules.into_inner(), frozen))
    }
}

/// The interpreter's message, with the place first.
pub fn explain(error: &starlark::Error) -> anyhow::Error {
    let place =
        |span: &FileSpan| format!("{}:{}", span.filename(), span.resolve_span().begin.line + 1);
    let mut text = error.span().map(|span| place(span) + ": ").unwrap_or_default();
    text += &error.without_diagnostic().to_string();
    let callers =
        error.call_stack().frames.iter().rev().filter_map(|frame| frame.location.as_ref());
    for caller in callers.filter(|caller| Some(*caller) != error.span()) {
        text = format!("{text}\n  called from {}", place(caller));
    }
    if matches!(error.kind(), starlark::ErrorKind::Scope(_)) && !text.contains("did you mean") {
        anyhow!(
            "{text}\nnote: load it, or correct its name. gpubuild evaluates macros; rules, providers and aspects need Bazel."
        )
    } else {
        anyhow!("{text}")
    }
}
