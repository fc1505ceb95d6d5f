//! The SDKs that a workspace's `MODULE.bazel` asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    catalog::{Release, SdkTarget, Vendor},
    recipe::{self, ComponentId, Supplier},
    tag::{self, SdkTag},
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

/// One release of one vendor, with the supplier and the compilers chosen for it.
#[derive(Debug, Clone)]
pub struct Sdk {
    pub vendor: Vendor,
    pub version: String,
    pub release: &'static Release,
    pub clang: String,
    supplier: Supplier,
    has_own_clang: bool,
    /// The targets of its repository.
    pub targets: BTreeMap<String, SdkTarget>,
}

impl Request {
    fn tagged(&self, vendor: Vendor) -> Result<Vec<Sdk>> {
        let tags = if vendor == Vendor::Cuda { &self.cuda } else { &self.rocm };
        tags.iter().map(|tag| Sdk::new(vendor, tag)).collect()
    }

    /// The SDKs of `vendor`. The first tag of a version counts, and the first version is the default.
    pub fn sdks(&self, vendor: Vendor) -> Result<Vec<Sdk>> {
        let mut versions = BTreeSet::new();
        Ok(self
            .tagged(vendor)?
            .into_iter()
            .filter(|sdk| versions.insert(sdk.version.clone()))
            .collect())
    }

    pub fn all_sdks(&self) -> Result<Vec<Sdk>> {
        Ok([self.sdks(Vendor::Cuda)?, self.sdks(Vendor::Rocm)?].concat())
    }

    /// The SDK that a version flag selects; with no `version`, the default.
    pub fn select(&self, vendor: Vendor, version: Option<&str>) -> Result<Sdk> {
        let (name, title) = (vendor.name(), vendor.title());
        let found = self
            .sdks(vendor)?
            .into_iter()
            .find(|sdk| version.is_none_or(|version| sdk.version == version));
        found.with_context(|| {
            let newest = vendor.catalog().releases.keys().next_back().map_or("", String::as_str);
            let what =
                version.map_or_else(|| title.to_owned(), |version| format!("{title} {version}"));
            format!(
                "{what} is not pinned. Add `gpu.{name}(version = \"{}\")` to MODULE.bazel.",
                version.unwrap_or(newest)
            )
        })
    }

    /// Every component that some build of the workspace may need.
    pub fn components(&self) -> Result<BTreeSet<ComponentId>> {
        let mut components = BTreeSet::from([ComponentId::new("ninja", NINJA_VERSION)]);
        for sdk in [self.tagged(Vendor::Cuda)?, self.tagged(Vendor::Rocm)?].concat() {
            components.extend([sdk.toolkit(), sdk.gcc(), sdk.clang(), sdk.clang_profile()]);
            components.extend(sdk.targets.values().map(|target| sdk.component_of(target)));
        }
        Ok(components)
    }
}

/// The catalog's targets, and one for each further package.
fn targets(vendor: Vendor, packages: &[String]) -> Result<BTreeMap<String, SdkTarget>> {
    let mut targets = vendor.catalog().targets.clone();
    for name in packages {
        ensure!(vendor == Vendor::Rocm, "only gpu.rocm has `packages`");
        let is_free =
            tag::is_plain_name(name) && !recipe::is_known(name) && !targets.contains_key(name);
        ensure!(
            is_free,
            "`packages` cannot hold `{name}`: it is built in, repeated or no package's name"
        );
        let (shared, deps) = (Some("lib/lib*".to_owned()), vec!["hip_headers".to_owned()]);
        targets.insert(
            name.clone(),
            SdkTarget {
                component: name.clone(),
                has_headers: true,
                shared,
                deps,
                ..SdkTarget::default()
            },
        );
    }
    Ok(targets)
}

impl Sdk {
    pub fn new(vendor: Vendor, tag: &SdkTag) -> Result<Self> {
        Self::checked(vendor, tag)
            .with_context(|| format!("gpu.{}(version = \"{}\")", vendor.name(), tag.version))
    }

    fn checked(vendor: Vendor, tag: &SdkTag) -> Result<Self> {
        let (title, releases) = (vendor.title(), &vendor.catalog().releases);
        let Some(release) = releases.get(&tag.version) else {
            let known: Vec<&str> = releases.keys().map(String::as_str).collect();
            bail!(
                "the {title} versions are {}. A new one needs an entry in toolchains/{}.toml of rules_gpu.",
                known.join(", "),
                vendor.name()
            );
        };
        let clang = if tag.clang.is_empty() { &release.clang[0] } else { &tag.clang };
        if !release.clang.contains(clang) {
            let pair = |(version, release): (&String, &Release)| {
                format!("{title} {version} with clang {}", release.clang.join(" or "))
            };
            let pairs: Vec<String> = releases.iter().map(pair).collect();
            bail!(
                "this version and clang {clang} do not go together. What works: {}.",
                pairs.join("; ")
            );
        }
        let supplier = tag.supplier(vendor, release)?;
        let is_amds = match &supplier {
            Supplier::Apt { url, .. } => !url.is_empty(),
            Supplier::Archives { .. } | Supplier::Local(_) => vendor == Vendor::Rocm,
            Supplier::CondaForge | Supplier::Nvidia(_) => false,
        };
        Ok(Self {
            vendor,
            version: tag.version.clone(),
            release,
            clang: clang.clone(),
            supplier,
            has_own_clang: is_amds && tag.clang.is_empty(),
            targets: targets(vendor, &tag.packages)?,
        })
    }

    fn part(&self, recipe: &str) -> ComponentId {
        ComponentId::from(recipe, &self.version, &self.supplier)
    }

    pub fn toolkit(&self) -> ComponentId {
        self.part(self.vendor.name())
    }

    pub fn gcc(&self) -> ComponentId {
        ComponentId::new("gcc", &self.release.gcc)
    }

    pub fn clang(&self) -> ComponentId {
        match self.vendor {
            Vendor::Cuda => ComponentId::new("clang", &self.clang),
            Vendor::Rocm if self.has_own_clang => self.part("rocm_clang"),
            Vendor::Rocm => ComponentId::new("hip_clang", &self.clang),
        }
    }

    pub fn clang_profile(&self) -> ComponentId {
        ComponentId::new("clang_profile", &self.clang)
    }

    pub fn component_of(&self, target: &SdkTarget) -> ComponentId {
        self.part(&target.component)
    }
}
