//! The lock format, which the built-in pins and `gpu.lock.json` share.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    recipe::{ComponentId, Layout, Supplier},
    request::LIBOMP,
    sources::local,
};
use crate::text;

pub const FORMAT: u32 = 1;
/// Changes whenever the same archives and layout would unpack to other files.
const UNPACK_REVISION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    pub format: u32,
    /// Archives by component, then by platform.
    pub components: BTreeMap<String, BTreeMap<String, Vec<Archive>>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Archive {
    pub name: String,
    pub version: String,
    pub license: String,
    pub source: Source,
    /// The archive's place below the address of its source.
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

/// Who serves an archive. Its address is configuration, and no part of a pin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    CondaForge,
    Debian,
    Nvidia,
    /// The path is a whole URL, which MODULE.bazel gave.
    Url,
}

impl Archive {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or(&self.path)
    }

    pub fn check(&self) -> Result<()> {
        let is_hex = self.sha256.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(
            is_hex && self.sha256.len() == 64,
            "the sha256 of {} is not 64 lower-case hex digits",
            self.name
        );
        ensure!(
            !matches!(self.file_name(), "" | "." | ".."),
            "the path of {} names no file",
            self.name
        );
        Ok(())
    }
}

impl Default for Lock {
    fn default() -> Self {
        Self { format: FORMAT, components: BTreeMap::new() }
    }
}

impl Lock {
    pub fn built_in() -> Self {
        Self::parse(include_str!("../../toolchains/pins.json"))
            .expect("the built-in pins are valid")
    }

    pub fn read(path: &Path) -> Result<Self> {
        ensure!(
            path.exists(),
            "{} does not exist. Run `gpubuild lock` to write it.",
            path.display()
        );
        Self::parse(&text::read(path)?).with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let cure = "it is damaged; restore it, or delete it and run `gpubuild lock`";
        let Header { format } = serde_json::from_str(json).context(cure)?;
        ensure!(
            format <= FORMAT,
            "it has format {format}, and this rules_gpu reads up to {FORMAT}; upgrade rules_gpu"
        );
        let lock: Self = serde_json::from_str(json).context(cure)?;
        let mut archives = lock.components.values().flat_map(BTreeMap::values).flatten();
        archives.try_for_each(Archive::check).context(cure)?;
        Ok(lock)
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a lock is plain data") + "\n"
    }

    pub fn archives(&self, id: &ComponentId) -> Option<&Vec<Archive>> {
        self.components.get(&id.key())?.get(id.cpu.platform())
    }
}

/// The pins of a workspace: its lock file if it names one, else the built-in ones.
pub struct Pins {
    lock: Lock,
    is_built_in: bool,
}

/// A component with all that decides its files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Component {
    pub id: ComponentId,
    pub archives: Vec<Archive>,
    pub layout: Layout,
    /// For a local folder, its state.
    pub fingerprint: String,
}

impl Pins {
    pub fn load(lock_file: Option<&Path>) -> Result<Self> {
        let lock = lock_file.map_or_else(|| Ok(Lock::built_in()), Lock::read)?;
        Ok(Self { lock, is_built_in: lock_file.is_none() })
    }

    pub fn component(&self, id: &ComponentId) -> Result<Component> {
        let component = |archives, fingerprint| Component {
            id: id.clone(),
            archives,
            layout: id.recipe().layout,
            fingerprint,
        };
        if let Supplier::Local(folder) = &id.supplier {
            return Ok(component(Vec::new(), local::fingerprint(folder)?));
        }
        match self.lock.archives(id) {
            Some(archives) => Ok(component(archives.clone(), String::new())),
            // The first lock files were written without it.
            None if id.recipe == LIBOMP => {
                let archives = Lock::built_in().archives(id).cloned();
                Ok(component(archives.unwrap_or_default(), String::new()))
            }
            None if self.is_built_in => bail!(
                "{id} has no built-in pins. Add `gpu.lock(file = \"//:gpu.lock.json\")` to MODULE.bazel and run `gpubuild lock`."
            ),
            None => bail!("the lock file has no pins for {id}. Run `gpubuild lock`."),
        }
    }
}

impl Component {
    /// What to unpack, given where each archive is.
    pub fn contents(&self, path_of: impl Fn(&Archive) -> PathBuf) -> Result<Vec<PathBuf>> {
        if let Supplier::Local(folder) = &self.id.supplier {
            return Ok(vec![folder.clone()]);
        }
        ensure!(
            !self.archives.is_empty(),
            "the source of this SDK had no {} for version {} when it was pinned. Choose another `source` or `version`.",
            self.id.recipe,
            self.id.version
        );
        Ok(self.archives.iter().map(path_of).collect())
    }

    /// Stands for the component's files in cache folders and in the keys of actions.
    pub fn hash(&self) -> String {
        let sums: Vec<&str> = self.archives.iter().map(|archive| archive.sha256.as_str()).collect();
        text::short_hash(
            serde_json::json!([UNPACK_REVISION, sums, self.layout, self.fingerprint]).to_string(),
        )
    }
}
