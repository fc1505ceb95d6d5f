//! `cc_library`, `cc_import`, `cc_binary` and `cc_test`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use super::{
    Analyzer,
    attributes::Attributes,
    headers::Compilation,
    info::{Cc, File, Info, Link, Origin, Program},
    nested::Nested,
};
use crate::{
    pipeline::{Compiler, Fact, Table, Target},
    sdk::recipe::ComponentId,
};

/// Reads options as Bazel's C++ rules do: `$$` is a dollar, and each is split as a shell would.
fn shell_words(attributes: &Attributes, name: &str) -> Result<Vec<String>> {
    split_words(name, attributes.strings(name)?)
}

fn split_words(name: &str, texts: Vec<String>) -> Result<Vec<String>> {
    let mut words = Vec::new();
    for text in texts {
        ensure!(
            !text.replace("$$", "").contains('$'),
            "`{name}` holds {text}. Make variables need Bazel; write a dollar as $$."
        );
        let split = shlex::split(&text.replace("$$", "$"));
        words.extend(split.with_context(|| {
            format!("`{name}` holds {text}, which has a quote that is not closed")
        })?);
    }
    Ok(words)
}

fn test_timeout(attributes: &Attributes) -> Result<u64> {
    let timeout = attributes.string("timeout")?;
    Ok(match if timeout.is_empty() { attributes.string("size")? } else { timeout }.as_str() {
        "small" | "short" => 60,
        "large" | "long" => 900,
        "enormous" | "eternal" => 3600,
        _ => 300,
    })
}

impl Analyzer<'_> {
    fn cc_target(&self, attributes: &Attributes, table: &Table) -> Result<(Compilation, Target)> {
        let compilation = self.compilation(
            attributes,
            table.source_suffixes,
            &shell_words(attributes, "defines")?,
            None,
        )?;
        let mut target = self.start_target(attributes, table, &compilation.sources);
        compilation.describe(&mut target, &shell_words(attributes, "local_defines")?);
        let cxxopts = [
            self.config.copt.clone(),
            self.config.cxxopt.clone(),
            shell_words(attributes, "cxxopts")?,
        ];
        let conlyopts = [self.config.copt.clone(), shell_words(attributes, "conlyopts")?];
        target.facts.extend([
            ("copts", Fact::new("copts", shell_words(attributes, "copts")?)),
            ("cxxopts", Fact::new("cxxopts", cxxopts.concat())),
            ("conlyopts", Fact::new("conlyopts", conlyopts.concat())),
        ]);
        let options = ["copts", "cxxopts", "conlyopts"].map(|name| &target.facts[name].args);
        target.conditions.extend(table.conditions_of(options.into_iter().flatten()));
        Ok((compilation, target))
    }

    fn link_options(&self, attributes: &Attributes) -> Result<Vec<Link>> {
        let options = split_words("linkopts", attributes.with_locations("linkopts")?)?;
        let files = self.files(attributes, "additional_linker_inputs")?;
        Ok(options
            .into_iter()
            .map(Link::Option)
            .chain(files.into_iter().map(Link::Named))
            .collect())
    }

    pub(super) fn cc_library(&self, attributes: &Attributes) -> Result<Info> {
        let table = &self.toolchain(Compiler::Cc)?.1;
        let (compilation, mut target) = self.cc_target(attributes, table)?;
        target.conditions.extend((!target.sources.is_empty()).then_some("archive"));
        let files =
            self.generated_files(&self.expand(table, &target, &compilation.components), "archive");
        let prebuilt = [
            self.files(attributes, "pic_static_library")?,
            self.files(attributes, "static_library")?,
        ]
        .concat();
        let is_whole = attributes.is_true("alwayslink")?;
        let archives = files
            .iter()
            .chain(prebuilt.first())
            .map(|file| Link::Archive { file: file.clone(), is_whole });
        let own = archives.chain(self.link_options(attributes)?).collect();
        let link = Nested::new(own, compilation.deps.into_iter().map(|dep| dep.link));
        let cc = Cc { link, ..compilation.exported };
        Ok(Info { files, cc: Some(cc), runfiles: self.runfiles(attributes)?, ..Info::default() })
    }

    pub(super) fn cc_program(&self, attributes: &Attributes, is_test: bool) -> Result<Info> {
        let table = &self.toolchain(Compiler::Cc)?.1;
        let (mut compilation, mut target) = self.cc_target(attributes, table)?;
        let for_all = self.config.linkopt.iter().cloned().map(Link::Option);
        let options =
            Nested::new(self.link_options(attributes)?.into_iter().chain(for_all).collect(), []);
        let link = Nested::new(
            Vec::new(),
            compilation.deps.iter().map(|dep| dep.link.clone()).chain([options]),
        );
        let link_line = link_line(&target.name, &link, &mut compilation.components);
        target.facts.insert("link_line", link_line);
        target.conditions.insert("program");
        let program = Program {
            args: shell_words(attributes, "args")?,
            env: attributes.dict("env")?,
            test_timeout: is_test.then(|| test_timeout(attributes)).transpose()?,
        };
        Ok(Info {
            files: self
                .generated_files(&self.expand(table, &target, &compilation.components), "program"),
            runfiles: self.runfiles(attributes)?,
            program: Some(program),
            ..Info::default()
        })
    }
}

/// The link line of the program at `path`; adds the SDKs that it names to `components`.
fn link_line(path: &str, link: &Nested<Link>, components: &mut BTreeSet<ComponentId>) -> Fact {
    let mut fact = Fact::default();
    for part in link.to_vec() {
        let (kind, file): (&str, &File) = match part {
            Link::Option(option) => {
                fact.args.push(format!("link_line=option,{option}"));
                continue;
            }
            Link::Named(file) => ("named", file),
            Link::Archive { file, is_whole: true } => ("whole", file),
            Link::Archive { file, .. } => ("file", file),
            Link::DeviceLink { file, recipe, .. } => {
                fact.watch(recipe);
                ("file", file)
            }
            Link::Sdk { pattern, is_loaded_from_there } => {
                if let Some((folder, _)) =
                    pattern.path.rsplit_once('/').filter(|_| *is_loaded_from_there)
                {
                    let to_root = "../".repeat(path.matches('/').count());
                    fact.args
                        .push(format!("link_line=option,-Wl,-rpath,$ORIGIN/{to_root}{folder}"));
                }
                ("pattern", pattern)
            }
        };
        fact.args.push(format!("link_line={kind},{}", file.path));
        fact.watch(file);
        if let Origin::Sdk(component, _) = &file.origin {
            components.insert(component.clone());
        }
    }
    fact
}
