//! The SDKs that a workspace's `MODULE.bazel` asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    catalog::{Release, SdkTarget, Vendor},
    cpu::Cpu,
    recipe::{self, ComponentId, Supplier},
    tag::{self, SdkTag},
};

pub const NINJA_VERSION: &str = "1.13";
pub const LIBOMP: &str = "clang_libomp";

/// The tags of the `gpu` extension, in the order in which they were written.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Request {
    pub cuda: Vec<SdkTag>,
    pub openmp: Vec<SdkTag>,
    pub rocm: Vec<SdkTag>,
    pub lock: Option<PathBuf>,
}

/// One release of one vendor, on one kind of machine and for one, with its suppliers and compilers.
#[derive(Debug, Clone)]
pub struct Sdk {
    pub vendor: Vendor,
    pub version: String,
    pub release: &'static Release,
    pub clang: String,
    machine: Cpu,
    pub target: Cpu,
    supplier: Supplier,
    target_supplier: Supplier,
    has_own_clang: bool,
    /// The targets of its repository.
    pub targets: BTreeMap<String, SdkTarget>,
}

impl Request {
    pub fn tags(&self, vendor: Vendor) -> &[SdkTag] {
        match vendor {
            Vendor::Cuda => &self.cuda,
            Vendor::Openmp => &self.openmp,
            Vendor::Rocm => &self.rocm,
        }
    }

    fn tagged(&self, vendor: Vendor) -> Result<Vec<Sdk>> {
        let tags = self.tags(vendor);
        let sdks: Vec<Vec<Sdk>> =
            tags.iter().map(|tag| Sdk::all(vendor, tag)).collect::<Result<_>>()?;
        Ok(sdks.concat())
    }

    /// The SDKs of `vendor` on this machine. The first tag of a version and target counts, and the
    /// first version is the default.
    pub fn sdks(&self, vendor: Vendor) -> Result<Vec<Sdk>> {
        let mut seen = BTreeSet::new();
        let mut sdks = self.tagged(vendor)?;
        sdks.retain(|sdk| {
            sdk.machine == Cpu::MACHINE && seen.insert((sdk.version.clone(), sdk.target))
        });
        Ok(sdks)
    }

    pub fn all_sdks(&self) -> Result<Vec<Sdk>> {
        Ok(Vendor::ALL
            .into_iter()
            .map(|vendor| self.sdks(vendor))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    /// The SDK that a version flag selects; with no `version`, the default.
    pub fn select(&self, vendor: Vendor, version: Option<&str>, target: Cpu) -> Result<Sdk> {
        let (name, title, sdks) = (vendor.name(), vendor.title(), self.sdks(vendor)?);
        let version = version.or(sdks.first().map(|sdk| sdk.version.as_str()));
        let found =
            sdks.iter().find(|sdk| Some(sdk.version.as_str()) == version && sdk.target == target);
        found.cloned().with_context(|| {
            let newest = vendor.catalog().releases.keys().next_back().map_or("", String::as_str);
            let what = version.map_or_else(|| title.to_owned(), |version| format!("{title} {version}"));
            let (cpu, more) = match target {
                Cpu::X86_64 => ("", ""),
                _ if vendor != Vendor::Cuda => return format!("{title} has no packages for aarch64."),
                Cpu::Aarch64 if target == Cpu::MACHINE => (" for aarch64", ", machine_cpus = [\"aarch64\"]"),
                Cpu::Aarch64 => (" for aarch64", ", cross_cpus = [\"aarch64\"]"),
            };
            format!(
                "{what} is not pinned{cpu}. Add `gpu.{name}(version = \"{}\"{more})` to MODULE.bazel.",
                version.unwrap_or(newest)
            )
        })
    }

    fn components_on(&self, is_wanted: impl Fn(Cpu) -> bool) -> Result<BTreeSet<ComponentId>> {
        let ninja = ComponentId::new("ninja", NINJA_VERSION);
        let sdks = Vendor::ALL
            .into_iter()
            .map(|vendor| self.tagged(vendor))
            .collect::<Result<Vec<_>>>()?
            .concat();
        let mut components = BTreeSet::from_iter(sdks.is_empty().then(|| ninja.clone()));
        for sdk in sdks.iter().filter(|sdk| is_wanted(sdk.machine)) {
            components.extend([sdk.toolkit(), sdk.gcc(), sdk.clang(), sdk.clang_profile()]);
            components.extend(sdk.clang_libomp());
            components.extend(sdk.targets.values().map(|target| sdk.component_of(target)));
            components.extend(sdk.release.cuda.as_ref().map(|_| sdk.mount("cuda")));
            components.insert(ninja.clone().on(sdk.machine));
        }
        Ok(components)
    }

    /// Every component that some build of the workspace may need on this machine.
    pub fn components(&self) -> Result<BTreeSet<ComponentId>> {
        self.components_on(|machine| machine == Cpu::MACHINE)
    }

    /// The same for all kinds of machine.
    pub fn pinned_components(&self) -> Result<BTreeSet<ComponentId>> {
        self.components_on(|_| true)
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
    /// The SDK with which this machine builds for itself.
    pub fn new(vendor: Vendor, tag: &SdkTag) -> Result<Self> {
        Self::checked(vendor, tag, Cpu::MACHINE, Cpu::MACHINE)
    }

    fn all(vendor: Vendor, tag: &SdkTag) -> Result<Vec<Self>> {
        let sdk = |(machine, target)| Self::checked(vendor, tag, machine, target);
        tag.cpus(vendor)
            .and_then(|pairs| pairs.into_iter().map(sdk).collect())
            .with_context(|| format!("gpu.{}(version = \"{}\")", vendor.name(), tag.version))
    }

    fn checked(vendor: Vendor, tag: &SdkTag, machine: Cpu, target: Cpu) -> Result<Self> {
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
            Supplier::CondaForge | Supplier::Nvidia { .. } => false,
        };
        Ok(Self {
            vendor,
            version: tag.version.clone(),
            release,
            clang: clang.clone(),
            machine,
            target,
            supplier: tag.supplier_for(&supplier, machine, machine)?,
            target_supplier: tag.supplier_for(&supplier, machine, target)?,
            has_own_clang: is_amds && tag.clang.is_empty(),
            targets: targets(vendor, &tag.packages)?,
        })
    }

    pub fn is_cross(&self) -> bool {
        self.machine != self.target
    }

    /// Tells it from the other SDKs of a machine.
    pub fn name(&self) -> String {
        format!("{}{}", self.toolkit().key(), self.target.suffix())
    }

    fn tools(&self, recipe: &str) -> ComponentId {
        ComponentId::from(recipe, &self.version, &self.supplier).on(self.machine)
    }

    fn libraries(&self, recipe: &str) -> ComponentId {
        ComponentId::from(recipe, &self.version, &self.target_supplier).on(self.target)
    }

    pub fn toolkit(&self) -> ComponentId {
        self.tools(self.vendor.name())
    }

    pub fn gcc(&self) -> ComponentId {
        match self.is_cross() {
            true => {
                ComponentId::new(&format!("gcc_{}", self.target.name()), &self.release.cross_gcc)
            }
            false => ComponentId::new("gcc", &self.release.gcc),
        }
        .on(self.machine)
    }

    pub fn clang(&self) -> ComponentId {
        match self.has_own_clang {
            true => self.tools("rocm_clang"),
            false => ComponentId::new(&self.vendor.catalog().clang_recipe, &self.clang),
        }
        .on(self.machine)
    }

    pub fn clang_profile(&self) -> ComponentId {
        ComponentId::new(&self.vendor.catalog().profile_recipe, &self.clang).on(self.target)
    }

    /// The OpenMP runtime for host code. OpenMP's own targets have another.
    pub fn clang_libomp(&self) -> Option<ComponentId> {
        let id = ComponentId::new(LIBOMP, &self.clang).on(self.target);
        (self.vendor != Vendor::Openmp).then_some(id)
    }

    /// The component that stages know as `name`.
    pub fn mount(&self, name: &str) -> ComponentId {
        match (name, &self.release.cuda) {
            ("gcc", _) => self.gcc(),
            ("clang", _) => self.clang(),
            ("cudart", _) => self.libraries(name),
            ("cuda", Some(version)) => ComponentId::new(name, version).on(self.machine),
            _ => self.toolkit(),
        }
    }

    pub fn component_of(&self, target: &SdkTarget) -> ComponentId {
        let is_library =
            target.r#static.is_some() || target.shared.is_some() || target.interface.is_some();
        match target.component.as_str() {
            "cuda" if is_library && self.is_cross() => self.libraries("cudart"),
            recipe if recipe == "cuda" || target.file.is_some() => self.tools(recipe),
            recipe => self.libraries(recipe),
        }
    }
}
