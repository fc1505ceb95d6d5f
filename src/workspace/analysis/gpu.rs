//! The CUDA, HIP and OpenMP rules: from attributes to the facts that the action generator takes.

use anyhow::{Result, bail, ensure};

use super::{
    Analyzer,
    attributes::Attributes,
    file_fact,
    info::{Cc, Info, Link},
    nested::Nested,
};
use crate::{
    pipeline::{Compiler, Expansion, FILE_FACTS, Fact, Table, Target, arch},
    sdk::{catalog::Vendor, request::Sdk},
    workspace::{label::Label, rule::Product},
};

fn rules_gpu_flag(name: &str) -> Label {
    Label { repo: "rules_gpu".to_owned(), package: String::new(), name: name.to_owned() }
}

impl Analyzer<'_> {
    fn compiler(&self, attributes: &Attributes, vendor: Vendor) -> Result<Compiler> {
        Ok(match (Compiler::of(vendor), attributes.string("compiler")?.as_str()) {
            ([only], _) => *only,
            (_, "") => self.config.cuda_compiler.unwrap_or(Compiler::Nvcc),
            (_, "nvcc") => Compiler::Nvcc,
            (_, "clang") => Compiler::Clang,
            (_, other) => bail!("`compiler` is \"{other}\"; it must be \"nvcc\" or \"clang\""),
        })
    }

    /// Fills in the archs, conditions and options.
    fn configure(
        &self,
        attributes: &Attributes,
        sdk: &Sdk,
        table: &Table,
        target: &mut Target,
    ) -> Result<()> {
        let mut archs = attributes.strings("archs")?.join(";");
        if archs.is_empty() {
            archs += self.config.flag(&format!("{}_archs", table.language)).unwrap_or_default();
        }
        target.codes = arch::parse(&archs, sdk, &table.archs)?;
        target
            .conditions
            .extend(target.codes.iter().flat_map(|code| &table.archs.known[&code.name].implies));
        target.conditions.extend(attributes.is_true("rdc")?.then_some("rdc"));

        let asked = [self.config.features.clone(), attributes.strings("features")?].concat();
        let is_on = |feature: &&str| {
            asked.iter().any(|name| name == feature) && !asked.contains(&format!("-{feature}"))
        };
        let features =
            table.features.iter().copied().filter(is_on).chain(target.conditions.iter().copied());
        let threads =
            Some(attributes.number("max_threads_per_block")?).filter(|threads| *threads > 0);
        target.facts.extend([
            ("features", Fact::new("features", features)),
            (
                "max_threads_per_block",
                Fact::new("max_threads_per_block", threads.map(|threads| threads.to_string())),
            ),
        ]);
        for name in ["copts", "host_copts"] {
            target.facts.insert(name, Fact::new(name, attributes.with_locations(name)?));
        }
        let options = ["cxxopts", "copts", "host_copts"].map(|name| &target.facts[name].args);
        target.conditions.extend(table.conditions_of(options.into_iter().flatten()));
        for name in ["ptxasopts", "fatbinopts"] {
            target.facts.insert(name, Fact::new(name, attributes.strings(name)?));
        }
        let linkopts = attributes.with_locations("linkopts")?;
        target.conditions.extend((!linkopts.is_empty()).then_some("linkopts"));
        target.facts.extend([
            ("linkopts", Fact::new("linkopts", linkopts)),
            (
                "link_inputs",
                file_fact("link_inputs", &self.files(attributes, "additional_linker_inputs")?),
            ),
        ]);
        for name in FILE_FACTS {
            let files = self.files(attributes, name)?;
            let is_list = name == "device_runtime";
            ensure!(
                is_list || files.len() == attributes.labels(name)?.len(),
                "`{name}` must be one file"
            );
            target.conditions.extend((!files.is_empty()).then_some(name));
            target.facts.insert(name, file_fact(name, &files));
        }
        Ok(())
    }

    pub(super) fn gpu_rule(
        &self,
        attributes: &Attributes,
        vendor: Vendor,
        product: Product,
    ) -> Result<Info> {
        let toolchain = self.toolchain(self.compiler(attributes, vendor)?)?;
        let (sdk, table) = &*toolchain;
        let runtime = attributes
            .parse_label(&self.flag(&rules_gpu_flag(&format!("{}_runtime", table.language)))?)?;
        let runtime = self.analyze(&runtime)?.cc.clone();
        let mut compilation = self.compilation(
            attributes,
            table.source_suffixes,
            &attributes.with_locations("host_defines")?,
            runtime,
        )?;
        let mut target = self.start_target(attributes, table, &compilation.sources);
        target.conditions.extend((product == Product::Objects).then_some("rdc"));
        self.configure(attributes, sdk, table, &mut target)?;
        for (condition, runtime) in &table.host_runtimes {
            if target.conditions.contains(condition) {
                compilation.add_private(self.host_runtime(runtime)?);
            }
        }

        let own_defines = attributes.with_locations("defines")?;
        let visible = Nested::new(
            own_defines.clone(),
            compilation.deps.iter().map(|dep| dep.gpu_defines.clone()),
        );
        let visible = visible.to_vec().into_iter().rev().cloned().collect();
        let defines = [
            visible,
            attributes.with_locations("local_defines")?,
            attributes.with_locations("host_local_defines")?,
        ];
        compilation.describe(&mut target, &defines.concat());

        let inherited =
            Nested::new(Vec::new(), compilation.deps.iter().map(|dep| dep.link.clone()));
        let marker = table.link_marker.replace("{label}", &target.label.replace('@', ""));
        let is_awaited = compilation.deps.iter().any(|dep| dep.awaits_device_link);
        let role = match product {
            Product::Library | Product::Objects => {
                let mut codes = target.codes.iter();
                if let Some(reason) = codes.find_map(|code| table.unloadable_archs.get(&code.name))
                {
                    bail!("{reason}");
                }
                target.conditions.extend((!target.sources.is_empty()).then_some("archive"));
                target.conditions.extend((target.sources.len() == 1).then_some("one_source"));
                if product == Product::Library && (is_awaited || target.conditions.contains("rdc"))
                {
                    let own = attributes.with_locations("host_linkopts")?;
                    plan_device_link(&mut target, table.language, &marker, own, &inherited);
                }
                "archive".to_owned()
            }
            Product::DeviceCode => {
                target.folder.clone_from(&target.name);
                device_code_role(attributes, table)?
            }
            Product::Bitcode => {
                ensure!(target.sources.len() == 1, "`srcs` must hold one source");
                target.conditions.insert("library");
                "library".to_owned()
            }
        };
        let expansion = self.expand(table, &target, &compilation.components);
        let files = self.generated_files(&expansion, &role);
        let runfiles = self.runfiles(attributes)?;
        if role != "archive" {
            ensure!(!files.is_empty(), "there is no {role} for these `srcs` and `archs`");
            return Ok(Info { files, runfiles, ..Info::default() });
        }
        let cc = Cc {
            link: Nested::new(
                self.own_link_parts(attributes, table, &expansion, &marker)?,
                [inherited],
            ),
            gpu_defines: Nested::new(own_defines, [compilation.exported.gpu_defines.clone()]),
            awaits_device_link: product == Product::Objects,
            ..compilation.exported
        };
        let files = [files, self.generated_files(&expansion, "link_archive")].concat();
        Ok(Info { files, cc: Some(cc), runfiles, ..Info::default() })
    }

    fn own_link_parts(
        &self,
        attributes: &Attributes,
        table: &Table,
        expansion: &Expansion,
        marker: &str,
    ) -> Result<Vec<Link>> {
        let mut parts = Vec::new();
        let recipes = self.generated_files(expansion, "link_recipe");
        for (file, recipe) in
            self.generated_files(expansion, "link_archive").into_iter().zip(recipes)
        {
            parts.extend(
                table
                    .link_marker_options
                    .map(|option| Link::Option(option.replace("{marker}", marker))),
            );
            parts.push(Link::DeviceLink {
                file,
                recipe: Box::new(recipe),
                marker: marker.to_owned(),
            });
        }
        let is_whole = attributes.is_true("alwayslink")?;
        parts.extend(
            self.generated_files(expansion, "archive")
                .into_iter()
                .map(|file| Link::Archive { file, is_whole }),
        );
        for file in self.generated_files(expansion, "link_libraries") {
            parts.extend([Link::Option(format!("@{}", file.path)), Link::Named(file)]);
        }
        parts.extend(attributes.with_locations("host_linkopts")?.into_iter().map(Link::Option));
        parts.extend(
            self.files(attributes, "additional_linker_inputs")?.into_iter().map(Link::Named),
        );
        Ok(parts)
    }
}

fn device_code_role(attributes: &Attributes, table: &Table) -> Result<String> {
    let formats: &[&str] = if table.compiler == Compiler::Hip {
        &["hsaco", "fatbin"]
    } else {
        &["ptx", "cubin", "fatbin"]
    };
    match attributes.string("format")? {
        format if format.is_empty() => Ok(formats[0].to_owned()),
        format if formats.contains(&format.as_str()) => Ok(format),
        format => bail!("`format` is \"{format}\"; it must be one of {}", formats.join(", ")),
    }
}

/// Asks for a device link over the target and all that it depends on, unless that is nothing.
fn plan_device_link(
    target: &mut Target,
    language: &str,
    marker: &str,
    mut options: Vec<String>,
    inherited: &Nested<Link>,
) {
    let mut markers = vec![marker];
    let (mut archives, mut named) = (Vec::new(), Vec::new());
    for part in inherited.to_vec() {
        match part {
            Link::Archive { file, .. } => archives.push(file),
            Link::Option(option) => options.push(option.clone()),
            Link::Named(file) => named.push(file),
            Link::DeviceLink { marker, file, .. }
                if file.path.ends_with(&format!(".{language}.dlink.a")) =>
            {
                markers.push(marker)
            }
            _ => {}
        }
    }
    let has_libraries = !options.is_empty() || target.conditions.contains("linkopts");
    if has_libraries || !archives.is_empty() || !target.sources.is_empty() {
        let mut inputs = file_fact("link_inputs", named);
        let own = target.facts.remove("link_inputs").unwrap_or_default();
        inputs.args.extend(own.args);
        inputs.inputs.extend(own.inputs);
        target.conditions.insert("device_link");
        target.facts.extend([
            ("dep_archives", file_fact("dep_archives", archives)),
            ("dep_linkopts", Fact::new("dep_linkopts", options)),
            ("link_inputs", inputs),
            ("link_markers", Fact::new("link_markers", markers)),
        ]);
    }
}
