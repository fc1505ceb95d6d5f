//! The headers, macros and search path that a target's sources see, and that it passes on.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail, ensure};

use super::{
    Analyzer,
    attributes::Attributes,
    file_fact,
    info::{Cc, Context, File, Origin},
    nested::Nested,
};
use crate::{
    pipeline::{Fact, Target},
    sdk::{recipe::ComponentId, unpack::normalized},
    text,
};

const HEADER_SUFFIXES: [&str; 12] =
    ["h", "hh", "hpp", "hxx", "h++", "H", "cuh", "inc", "inl", "ipp", "tcc", "tpp"];

/// A target's sources and what they are compiled with.
pub struct Compilation {
    pub sources: Vec<File>,
    /// `deps` and `implementation_deps`.
    pub deps: Vec<Cc>,
    pub exported: Cc,
    /// What its own scans read: its exported context, and those that it keeps to itself.
    contexts: Vec<Context>,
    pub components: BTreeSet<ComponentId>,
}

impl Compilation {
    /// Adds a dependency whose headers do not reach dependents.
    pub fn add_private(&mut self, dep: Cc) {
        self.contexts.extend(dep.context.clone());
        self.components.extend(dep.header_components.iter().cloned());
        self.deps.push(dep);
    }

    pub fn describe(&self, target: &mut Target, local_defines: &[String]) {
        let reference =
            |context: &Context| [format!("@{}", context.path), format!("state={}", context.hash)];
        let args = self.contexts.iter().flat_map(reference).collect();
        target.facts.extend([
            ("headers", Fact { args, inputs: Vec::new() }),
            ("defines", Fact::new("defines", local_defines)),
            ("quote_includes", Fact::new("quote_includes", ["."])),
        ]);
    }
}

pub fn components_of(deps: &[Cc]) -> BTreeSet<ComponentId> {
    deps.iter().flat_map(|dep| &dep.header_components).cloned().collect()
}

impl Analyzer<'_> {
    fn cc_deps(&self, attributes: &Attributes, name: &str) -> Result<Vec<Cc>> {
        let deps = attributes.labels(name)?.into_iter().zip(self.targets(attributes, name)?);
        deps.map(|(label, info)| {
            info.cc.clone().with_context(|| {
                format!("{label} in `{name}` is not a library; files go in `srcs` or `hdrs`")
            })
        })
        .collect()
    }

    /// Writes a context: `own` arguments, then those of `deps`, then `defines`, as Bazel orders them.
    pub(super) fn context(
        &self,
        path: String,
        own: Fact,
        deps: &[Cc],
        defines: &[String],
    ) -> Context {
        let (states, mut args): (Vec<String>, Vec<String>) =
            own.args.into_iter().partition(|arg| arg.starts_with("state="));
        let inherited = || deps.iter().filter_map(|dep| dep.context.as_ref());
        args.extend(inherited().map(|context| format!("@{}", context.path)));
        args.extend(Fact::new("defines", defines).args);
        let content = args.join("\n");
        let hashes: String = inherited().map(|context| context.hash.as_str()).collect();
        let hash = text::short_hash([content.as_str(), &states.concat(), &hashes].concat());
        self.graph.borrow_mut().texts.push((path.clone(), content));
        Context { path, hash }
    }

    /// Links `hdrs` under the names that `strip_include_prefix` and `include_prefix` give them.
    fn renamed_headers(&self, attributes: &Attributes, hdrs: &[File]) -> Result<Fact> {
        let (strip, prefix) =
            (attributes.string("strip_include_prefix")?, attributes.string("include_prefix")?);
        if strip.is_empty() && prefix.is_empty() {
            return Ok(Fact::default());
        }
        let label = &attributes.rule.label;
        let root = format!(
            "{}/{}",
            self.output_root,
            label.in_package(&format!("_virtual_includes/{}", label.name))
        );
        let stripped =
            strip.strip_prefix('/').map_or_else(|| label.in_package(&strip), str::to_owned);
        let stripped =
            normalized(&stripped).context("`strip_include_prefix` leaves the workspace")?;
        let mut fact = Fact::new("includes", [&root]);
        for header in hdrs {
            let name = std::path::Path::new(&header.short_path).strip_prefix(&stripped);
            let name = name
                .with_context(|| format!("{} is not below `strip_include_prefix`", header.path))?;
            let name = normalized(&format!("./{prefix}/{}", name.display()))
                .context("`include_prefix` cannot start with `..`")?;
            fact.args.push(format!("headers={root}/{name}"));
            self.graph.borrow_mut().links.push((format!("{root}/{name}"), header.path.clone()));
        }
        Ok(fact)
    }

    /// Sorts `srcs` by `source_suffixes`, and gathers the headers. `implicit` is a last dependency.
    pub(super) fn compilation(
        &self,
        attributes: &Attributes,
        source_suffixes: &[&str],
        defines: &[String],
        implicit: Option<Cc>,
    ) -> Result<Compilation> {
        let label = &attributes.rule.label;
        let hdrs = self.files(attributes, "hdrs")?;
        let mut headers = [hdrs.clone(), self.files(attributes, "textual_hdrs")?].concat();
        let mut sources = Vec::new();
        for file in self.files(attributes, "srcs")? {
            match file.path.rsplit('.').next().unwrap_or_default() {
                suffix if source_suffixes.contains(&suffix) => sources.push(file),
                suffix if HEADER_SUFFIXES.contains(&suffix) => headers.push(file),
                _ => bail!(
                    "`srcs` holds {}, which is neither a header nor a source (.{}). An included file goes in `textual_hdrs`.",
                    file.path,
                    source_suffixes.join(", .")
                ),
            }
        }
        let generated = headers.iter().find(|file| matches!(file.origin, Origin::Generated));
        ensure!(generated.is_none(), "a generated header needs Bazel");

        let mut own = file_fact("headers", &headers);
        own.args.extend(self.renamed_headers(attributes, &hdrs)?.args);
        for folder in attributes.strings("includes")? {
            let path = normalized(&label.in_package(&folder)).filter(|_| !folder.starts_with('/'));
            let path = path.with_context(|| {
                format!("`includes` holds {folder}, which is outside the workspace")
            })?;
            own.args.push(format!("system_includes=./{path}"));
        }
        let public: Vec<Cc> =
            self.cc_deps(attributes, "deps")?.into_iter().chain(implicit).collect();
        let private = self.cc_deps(attributes, "implementation_deps")?;
        let path = format!(
            "{}/{}",
            self.output_root,
            label.in_package(&format!("_objs/{}/_target.context", label.name))
        );
        let context = self.context(path, own, &public, defines);
        let exported = Cc {
            context: Some(context.clone()),
            header_components: components_of(&public),
            gpu_defines: Nested::new(Vec::new(), public.iter().map(|dep| dep.gpu_defines.clone())),
            ..Cc::default()
        };
        let contexts = [context]
            .into_iter()
            .chain(private.iter().filter_map(|dep| dep.context.clone()))
            .collect();
        let deps = [private, public].concat();
        let components = components_of(&deps);
        Ok(Compilation { sources, deps, exported, contexts, components })
    }
}
