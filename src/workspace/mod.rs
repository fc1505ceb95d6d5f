//! Evaluates `MODULE.bazel` and BUILD files without Bazel, and turns their targets into actions.

pub mod analysis;
mod builtins;
mod files;
pub mod label;
mod loader;
mod module_file;
pub mod rule;
mod select;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use label::{Label, Pattern};
use loader::Loader;
pub use loader::RULES_CUDA;

use crate::sdk::request::Request;

pub const MODULE_FILE: &str = "MODULE.bazel";

pub struct Workspace {
    pub root: PathBuf,
    /// The working folder, relative to the root.
    current_package: String,
    pub request: Request,
    pub loader: Loader,
}

/// The root of the workspace that `folder` is in.
pub fn root_of(folder: &Path) -> Result<&Path> {
    let root = folder.ancestors().find(|folder| folder.join(MODULE_FILE).is_file());
    root.with_context(|| {
            format!("there is no {MODULE_FILE} in {} or above it. Run `gpubuild init` to start a workspace.", folder.display())
        })
}

impl Workspace {
    /// Opens the workspace that `folder` is in.
    pub fn open(folder: &Path) -> Result<Self> {
        let root = root_of(folder)?;
        let module = module_file::evaluate(root)?;
        Ok(Self {
            root: root.to_owned(),
            current_package: folder.strip_prefix(root)?.to_string_lossy().into_owned(),
            request: module.request,
            loader: Loader::new(root, module.repos),
        })
    }

    /// The targets that the command line's patterns name, and whether each was named itself.
    pub fn targets(&self, patterns: &[String]) -> Result<Vec<(Label, bool)>> {
        let mut targets: Vec<(Label, bool)> = Vec::new();
        for text in patterns {
            let (is_removal, text) =
                text.strip_prefix('-').map_or((false, text.as_str()), |rest| (true, rest));
            let pattern = Pattern::parse(text, &self.current_package, self.loader.repos())?;
            if is_removal {
                targets.retain(|(label, _)| !pattern.matches(label));
                continue;
            }
            let packages = match pattern {
                Pattern::Target(label) => {
                    targets.push((label, true));
                    continue;
                }
                Pattern::Package(package) => vec![package],
                Pattern::Below(folder) => files::packages_below(&self.root, &folder)?,
            };
            if packages.is_empty() {
                bail!("`{text}` matches no package: there is no BUILD.bazel file there");
            }
            for package in packages {
                let package = self.loader.package("", &package)?;
                let rules = package.values().filter(|rule| !rule.is_manual());
                targets.extend(rules.map(|rule| (rule.label.clone(), false)));
            }
        }
        let mut seen = std::collections::HashSet::new();
        targets.retain(|(label, _)| seen.insert(label.clone()));
        Ok(targets)
    }
}
