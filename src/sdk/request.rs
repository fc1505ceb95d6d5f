//! The SDKs that a workspace's `MODULE.bazel` asks for.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{
    catalog::{Release, SdkTarget, Vendor},
    recipe::ComponentId,
};

pub const NINJA_VERSION: &str = "1.13";

/// The tags of the `gpu` extension, in the order in which they were written.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub cuda: Vec<SdkTag>,
    pub rocm: Vec<SdkTag>,
    pub lock: Option<PathBuf>,
}

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SdkTag {
    pub version: String,
    /// Empty for the release's default.
    #[serde(default)]
    pub clang: String,
}

/// One release of one vendor, with the compilers chosen for it.
#[derive(Debug, Clone)]
pub struct Sdk {
    pub vendor: Vendor,
    pub version: String,
    pub release: &'static Release,
    pub clang: String,
}

impl Request {
    /// The SDKs of `vendor`, each once. The first is the default.
    pub fn sdks(&self, vendor: Vendor) -> Result<Vec<Sdk>> {
        let tags = if vendor == Vendor::Cuda { &self.cuda } else { &self.rocm };
        let mut sdks: Vec<Sdk> = Vec::new();
        for tag in tags {
            if sdks.iter().all(|sdk| sdk.version != tag.version) {
                sdks.push(Sdk::new(vendor, tag)?);
            }
        }
        Ok(sdks)
    }

    pub fn all_sdks(&self) -> Result<Vec<Sdk>> {
        Ok([self.sdks(Vendor::Cuda)?, self.sdks(Vendor::Rocm)?].concat())
    }

    /// The SDK that a version flag selects; with no `version`, the default.
    pub fn select(&self, vendor: Vendor, version: Option<&str>) -> Result<Sdk> {
        let (name, title) = (vendor.name(), vendor.title());
        let sdks = self.sdks(vendor)?;
        match sdks.iter().find(|sdk| version.is_none_or(|version| sdk.version == version)) {
            Some(sdk) => Ok(sdk.clone()),
            None if let Some(version) = version => {
                bail!(
                    "{title} {version} is not pinned. Add `gpu.{name}(version = \"{version}\")` to MODULE.bazel."
                )
            }
            None => {
                let example =
                    vendor.catalog().releases.keys().next_back().map_or("", String::as_str);
                bail!(
                    "no {title} is pinned. Add `gpu.{name}(version = \"{example}\")` to MODULE.bazel."
                )
            }
        }
    }

    /// Every component that some build of the workspace may need.
    pub fn components(&self) -> Result<BTreeSet<ComponentId>> {
        let mut components = BTreeSet::from([ComponentId::new("ninja", NINJA_VERSION)]);
        for sdk in self.all_sdks()? {
            components.extend([sdk.toolkit(), sdk.gcc(), sdk.clang(), sdk.clang_profile()]);
            let targets = sdk.vendor.catalog().targets.values();
            components.extend(targets.map(|target| sdk.component_of(target)));
        }
        Ok(components)
    }
}

impl Sdk {
    fn new(vendor: Vendor, tag: &SdkTag) -> Result<Self> {
        let (name, title, version) = (vendor.name(), vendor.title(), &tag.version);
        let releases = &vendor.catalog().releases;
        let Some(release) = releases.get(version) else {
            let known: Vec<&str> = releases.keys().map(String::as_str).collect();
            bail!(
                "gpu.{name}(version = \"{version}\"): the {title} versions are {}. \
                 A new one needs an entry in toolchains/{name}.toml of rules_gpu.",
                known.join(", ")
            );
        };
        let clang = if tag.clang.is_empty() { &release.clang[0] } else { &tag.clang };
        if !release.clang.contains(clang) {
            let pair = |(version, release): (&String, &Release)| {
                format!("{title} {version} with clang {}", release.clang.join(" or "))
            };
            let pairs: Vec<String> = releases.iter().map(pair).collect();
            bail!(
                "gpu.{name}(version = \"{version}\", clang = \"{clang}\"): these do not go together. What works: {}.",
                pairs.join("; ")
            );
        }
        Ok(Self { vendor, version: version.clone(), release, clang: clang.clone() })
    }

    pub fn toolkit(&self) -> ComponentId {
        ComponentId::new(self.vendor.name(), &self.version)
    }

    pub fn gcc(&self) -> ComponentId {
        ComponentId::new("gcc", &self.release.gcc)
    }

    pub fn clang(&self) -> ComponentId {
        ComponentId::new(
            if self.vendor == Vendor::Rocm { "hip_clang" } else { "clang" },
            &self.clang,
        )
    }

    pub fn clang_profile(&self) -> ComponentId {
        ComponentId::new("clang_profile", &self.clang)
    }

    pub fn component_of(&self, target: &SdkTarget) -> ComponentId {
        let major = self.version.split('.').next().unwrap_or_default();
        let version = if target.component == "hip_runtime" { major } else { &self.version };
        ComponentId::new(&target.component, version)
    }
}
