//! The targets of `@cuda`, `@openmp` and `@rocm`.

use anyhow::{Result, bail};

use super::{
    Analyzer, SDK_FOLDER, file_fact,
    headers::components_of,
    info::{Cc, File, Info, Link, Origin},
    nested::Nested,
};
use crate::{
    pipeline::Fact,
    sdk::{
        catalog::{INCLUDE_FOLDERS, SdkTarget, Vendor},
        recipe::ComponentId,
    },
    text,
    workspace::label::Label,
};

impl Analyzer<'_> {
    pub(super) fn sdk_file(&self, component: &ComponentId, path: &str) -> Result<File> {
        Ok(File {
            path: format!("{SDK_FOLDER}/{component}/{path}"),
            short_path: format!("../{component}/{path}"),
            origin: Origin::Sdk(component.clone(), self.pins.component(component)?.hash()),
        })
    }

    pub(super) fn sdk_target(&self, vendor: Vendor, label: &Label) -> Result<Info> {
        let sdk = self.sdk(vendor)?;
        let targets = &sdk.targets;
        let Some(target) = targets.get(&label.name).filter(|_| label.package.is_empty()) else {
            let names: Vec<&str> = targets.keys().map(String::as_str).collect();
            bail!(
                "there is no {label}.{} @{} has {}.",
                text::suggestion(&label.name, names.clone()),
                label.repo,
                names.join(", ")
            );
        };
        let component = sdk.component_of(target);
        if let Some(file) = &target.file {
            return Ok(Info { files: vec![self.sdk_file(&component, file)?], ..Info::default() });
        }
        let mut deps: Vec<Cc> = Vec::new();
        for name in &target.deps {
            deps.extend(self.analyze(&Label { name: name.clone(), ..label.clone() })?.cc.clone());
        }
        let path = format!("{}/_{}/{}.context", self.output_root, label.repo, label.name);
        Ok(Info { cc: Some(self.sdk_library(target, component, deps, path)?), ..Info::default() })
    }

    /// The runtime of host code from clang that `component` holds.
    pub(super) fn host_runtime(&self, component: &ComponentId) -> Result<Cc> {
        let target = SdkTarget::host_runtime(&component.recipe).unwrap_or_default();
        let path = format!("{}/_{component}.context", self.output_root);
        self.sdk_library(&target, component.clone(), Vec::new(), path)
    }

    /// `path` is that of its context.
    fn sdk_library(
        &self,
        target: &SdkTarget,
        component: ComponentId,
        deps: Vec<Cc>,
        path: String,
    ) -> Result<Cc> {
        let mut link = Vec::new();
        for (pattern, is_loaded_from_there) in
            [(&target.r#static, false), (&target.shared, true), (&target.interface, false)]
        {
            if let Some(pattern) = pattern {
                link.push(Link::Sdk {
                    pattern: self.sdk_file(&component, pattern)?,
                    is_loaded_from_there,
                });
            }
        }
        let mut own = Fact::default();
        let mut header_components = components_of(&deps);
        if target.has_headers {
            own = file_fact("headers", [&self.sdk_file(&component, INCLUDE_FOLDERS[0])?]);
            own.args.extend(
                INCLUDE_FOLDERS
                    .map(|folder| format!("system_includes={SDK_FOLDER}/{component}/{folder}")),
            );
            header_components.insert(component);
        }
        Ok(Cc {
            context: Some(self.context(path, own, &deps, &target.defines)),
            link: Nested::new(link, deps.into_iter().map(|dep| dep.link)),
            header_components,
            ..Cc::default()
        })
    }
}
