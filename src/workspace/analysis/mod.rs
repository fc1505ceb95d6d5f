//! Turns rules into actions, in one configuration.

mod attributes;
mod cc;
mod config;
mod gpu;
mod headers;
pub mod info;
mod nested;
mod sdk_targets;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt, fs,
    os::unix::fs::MetadataExt,
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};
use attributes::Attributes;
pub use config::Config;
use info::{File, Info, Origin};
use nested::Nested;

use super::{
    Workspace,
    label::Label,
    rule::{Kind, Rule},
};
use crate::{
    pipeline::{self, Action, Compiler, Expansion, Fact, Table},
    sdk::{catalog::Vendor, lock::Pins, recipe::ComponentId, request::Sdk},
    text,
};

/// All outputs are below this folder of the workspace.
pub const OUT: &str = "gpubuild-out";
/// Holds a link to each component that the build uses.
pub const SDK_FOLDER: &str = "gpubuild-out/sdk";

/// What an engine must do for the targets analysed so far.
#[derive(Default)]
pub struct Graph {
    pub actions: Vec<Action>,
    /// Files that must hold this text before the actions run.
    pub texts: Vec<(String, String)>,
    /// Symbolic links that must exist by then, and the workspace paths that they lead to.
    pub links: Vec<(String, String)>,
    /// The workspace's files that the targets name.
    pub sources: Vec<String>,
    /// The first output of each action that targets share.
    shared: HashSet<Rc<str>>,
}

pub struct Analyzer<'a> {
    workspace: &'a Workspace,
    config: &'a Config,
    pub pins: Pins,
    pub output_root: String,
    graph: RefCell<Graph>,
    infos: RefCell<HashMap<Label, Rc<Info>>>,
    tables: RefCell<BTreeMap<Compiler, Rc<(Sdk, Table)>>>,
    /// The rules under analysis, by depth.
    path: RefCell<HashMap<Label, usize>>,
}

/// An error that already names its rule.
#[derive(Debug)]
struct Located(String);

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Located {}

impl<'a> Analyzer<'a> {
    pub fn new(workspace: &'a Workspace, config: &'a Config) -> Result<Self> {
        let options = [&config.copt, &config.cxxopt, &config.linkopt].into_iter().flatten();
        if let Some(option) = options.into_iter().find(|option| option.contains(char::is_control)) {
            bail!("the option {option:?} holds a line break or a control character; remove it");
        }
        Ok(Self {
            workspace,
            config,
            pins: Pins::load(workspace.request.lock.as_deref())?,
            output_root: format!("{OUT}/{}{}/bin", config.mode, config.cpu.suffix()),
            graph: RefCell::default(),
            infos: RefCell::default(),
            tables: RefCell::default(),
            path: RefCell::default(),
        })
    }

    pub fn take_graph(&self) -> Graph {
        self.graph.take()
    }

    /// The components that Bazel fetches with the toolchains used so far, needed or not.
    pub fn optional_components(&self) -> Vec<ComponentId> {
        self.tables
            .borrow()
            .values()
            .flat_map(|toolchain| toolchain.1.host_runtimes.values().cloned())
            .collect()
    }

    fn rule(&self, label: &Label) -> Result<Option<Rc<Rule>>> {
        Ok(self.workspace.loader.package(&label.repo, &label.package)?.get(&label.name).cloned())
    }

    /// Runs `work` for `rule`, refusing cycles and naming the rule in errors.
    fn visiting<T>(&self, rule: &Rule, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let depth = self.path.borrow().len();
        let start = self.path.borrow().get(&rule.label).copied();
        if let Some(start) = start {
            let path = self.path.borrow();
            let cycle: BTreeMap<usize, String> = path
                .iter()
                .filter(|(_, at)| **at >= start)
                .map(|(label, at)| (*at, label.to_string()))
                .collect();
            let cycle: Vec<String> = cycle.into_values().collect();
            bail!(
                "dependency cycle: {} -> {}. Remove one of these dependencies.",
                cycle.join(" -> "),
                rule.label
            );
        }
        self.path.borrow_mut().insert(rule.label.clone(), depth);
        let result = work();
        self.path.borrow_mut().remove(&rule.label);
        result.map_err(|error| match error.is::<Located>() {
            true => error,
            false => Located(format!("{}: {}: {error:#}", rule.location, rule.label)).into(),
        })
    }

    pub fn analyze(&self, label: &Label) -> Result<Rc<Info>> {
        if let Some(info) = self.infos.borrow().get(label) {
            return Ok(Rc::clone(info));
        }
        let info = if let Some(vendor) =
            Vendor::ALL.into_iter().find(|vendor| vendor.name() == label.repo)
        {
            self.sdk_target(vendor, label)?
        } else if let Some(rule) = self.rule(label)? {
            self.visiting(&rule, || self.analyze_rule(&Attributes::new(&rule, self)?))?
        } else {
            Info { files: vec![self.source_file(label)?], ..Info::default() }
        };
        let info = Rc::new(info);
        self.infos.borrow_mut().insert(label.clone(), Rc::clone(&info));
        Ok(info)
    }

    fn source_file(&self, label: &Label) -> Result<File> {
        let path = label.path();
        let Some(metadata) =
            fs::metadata(self.workspace.root.join(&path)).ok().filter(|_| label.repo.is_empty())
        else {
            let package = self.workspace.loader.package(&label.repo, &label.package)?;
            let files = super::files::glob(
                &self.workspace.root,
                &label.package,
                &["*".into(), "*/*".into()],
                &[],
            )?;
            let near =
                text::suggestion(&label.name, package.keys().chain(&files).map(String::as_str));
            bail!(
                "{label} is neither a target nor a file. Create {path}, or correct the name.{near}"
            );
        };
        ensure!(metadata.is_file(), "{path} is a folder; list its files with glob()");
        // Dates alone miss a file that is swapped for an older one; the inode's change time does not.
        let stamp =
            [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
        let fingerprint = format!("{stamp:?}{}-{}", metadata.len(), metadata.ino());
        self.graph.borrow_mut().sources.push(path.clone());
        Ok(File {
            short_path: path.clone(),
            path,
            origin: Origin::Source(text::short_hash(fingerprint)),
        })
    }

    fn analyze_rule(&self, attributes: &Attributes) -> Result<Info> {
        let rule = attributes.rule;
        if let Some(constraint) = attributes.unmet_constraint()? {
            let reason = format!("{} is compatible only with {constraint}", rule.label);
            return Ok(Info { incompatible: Some(reason), ..Info::default() });
        }
        ensure!(rule.kind != Kind::NeedsBazel, "{} needs Bazel", rule.kind_name);
        for name in ["srcs", "hdrs", "deps", "implementation_deps", "data", "actual"] {
            if let Some(incompatible) =
                self.targets(attributes, name)?.into_iter().find(|info| info.incompatible.is_some())
            {
                return Ok(Info::clone(&incompatible));
            }
        }
        match rule.kind {
            Kind::Gpu(vendor, product) => self.gpu_rule(attributes, vendor, product),
            Kind::CcLibrary | Kind::CcImport => self.cc_library(attributes),
            Kind::CcProgram { is_test } => self.cc_program(attributes, is_test),
            Kind::Filegroup => Ok(Info {
                files: self.files(attributes, "srcs")?,
                runfiles: self.runfiles(attributes)?,
                ..Info::default()
            }),
            Kind::Alias => Ok(Info::clone(
                &*self.targets(attributes, "actual")?.pop().context("an alias needs `actual`")?,
            )),
            Kind::ConfigSetting | Kind::Flag | Kind::NeedsBazel => Ok(Info::default()),
        }
    }

    fn targets(&self, attributes: &Attributes, name: &str) -> Result<Vec<Rc<Info>>> {
        let analyze = |label: &Label| {
            self.analyze(label).map_err(|error| {
                if error.is::<Located>() { error } else { error.context(format!("in `{name}`")) }
            })
        };
        attributes.labels(name)?.iter().map(analyze).collect()
    }

    /// The files of the targets in an attribute, each once.
    fn files(&self, attributes: &Attributes, name: &str) -> Result<Vec<File>> {
        let mut seen = HashSet::new();
        let files = self.targets(attributes, name)?.into_iter().flat_map(|info| info.files.clone());
        Ok(files.filter(|file| seen.insert(file.path.clone())).collect())
    }

    fn runfiles(&self, attributes: &Attributes) -> Result<Nested<File>> {
        let mut children = Vec::new();
        for name in ["srcs", "deps", "implementation_deps", "data"] {
            children
                .extend(self.targets(attributes, name)?.iter().map(|info| info.runfiles.clone()));
        }
        Ok(Nested::new(self.files(attributes, "data")?, children))
    }

    fn sdk(&self, vendor: Vendor) -> Result<Sdk> {
        self.workspace.request.select(vendor, self.config.version(vendor), self.config.cpu)
    }

    fn toolchain(&self, compiler: Compiler) -> Result<Rc<(Sdk, Table)>> {
        if let Some(toolchain) = self.tables.borrow().get(&compiler) {
            return Ok(Rc::clone(toolchain));
        }
        // C++ is compiled by the host compiler of the first SDK, as under Bazel.
        let is_pinned = |vendor: &Vendor| !self.workspace.request.tags(*vendor).is_empty();
        let vendor = compiler.vendor().or(Vendor::ALL.into_iter().find(is_pinned));
        let sdk = self.sdk(vendor.unwrap_or(Vendor::Cuda))?;
        let table = Table::new(compiler, &sdk, &self.pins)?;
        let toolchain = Rc::new((sdk, table));
        self.tables.borrow_mut().insert(compiler, Rc::clone(&toolchain));
        Ok(toolchain)
    }

    fn generated(&self, path: &str) -> File {
        let short_path =
            path.strip_prefix(&self.output_root).unwrap_or(path).trim_start_matches('/');
        File { path: path.to_owned(), short_path: short_path.to_owned(), origin: Origin::Generated }
    }

    fn generated_files(&self, expansion: &Expansion, role: &str) -> Vec<File> {
        expansion.files.get(role).into_iter().flatten().map(|path| self.generated(path)).collect()
    }

    /// The parts of a [`pipeline::Target`] that every rule fills in the same way.
    fn start_target(
        &self,
        attributes: &Attributes,
        table: &Table,
        sources: &[File],
    ) -> pipeline::Target {
        let label = &attributes.rule.label;
        let in_output = |name: &str| format!("{}/{}", self.output_root, label.in_package(name));
        let base_name_at = label.name.rfind('/').map_or(0, |slash| slash + 1);
        let source = |file: &File| {
            let name =
                file.short_path.strip_prefix(&label.in_package("")).unwrap_or(&file.short_path);
            let facts = [
                ("src", file_fact("src", [file])),
                ("src_name", Fact::new("src_name", [&file.path])),
            ];
            (name.to_owned(), BTreeMap::from(facts))
        };
        let cxxopts = self.config.copt.iter().chain(&self.config.cxxopt);
        pipeline::Target {
            label: label.to_string(),
            output_root: self.output_root.clone(),
            name: in_output(&label.name),
            library: in_output(&format!(
                "{}lib{}",
                &label.name[..base_name_at],
                &label.name[base_name_at..]
            )),
            folder: in_output(&format!("_objs/{}", label.name)),
            sources: sources.iter().map(source).collect(),
            facts: BTreeMap::from([
                ("label", Fact::new("label", [label.to_string()])),
                ("language", Fact::new("language", [table.language])),
                ("mode", Fact::new("mode", [&self.config.mode])),
                ("cxxopts", Fact::new("cxxopts", cxxopts)),
            ]),
            ..pipeline::Target::default()
        }
    }

    /// Adds the actions of `target`, which also read the SDK files of `components`.
    fn expand(
        &self,
        table: &Table,
        target: &pipeline::Target,
        components: &BTreeSet<ComponentId>,
    ) -> Expansion {
        let mut expansion = pipeline::expand(table, target, SDK_FOLDER);
        let graph = &mut *self.graph.borrow_mut();
        let components = Vec::from_iter(components.iter().cloned().map(Rc::new));
        for mut action in expansion.actions.drain(..) {
            if !action.label.is_empty() {
                action.components.extend(components.iter().cloned());
            } else if !graph.shared.insert(action.outputs[0].clone()) {
                continue;
            }
            graph.actions.push(action);
        }
        expansion
    }
}

impl Fact {
    /// Makes the action rerun when `file` changes.
    fn watch(&mut self, file: &File) {
        match &file.origin {
            Origin::Source(state) | Origin::Sdk(_, state) => {
                self.args.push(format!("state={state}"))
            }
            Origin::Generated => self.inputs.push(file.path.clone()),
        }
    }
}

fn file_fact<'f>(name: &str, files: impl IntoIterator<Item = &'f File>) -> Fact {
    let mut fact = Fact::default();
    for file in files {
        fact.args.push(format!("{name}={}", file.path));
        fact.watch(file);
    }
    fact
}
