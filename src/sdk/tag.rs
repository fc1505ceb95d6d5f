//! One `gpu.cuda(...)`, `gpu.openmp(...)` or `gpu.rocm(...)` of a `MODULE.bazel`.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    catalog::{Release, Vendor},
    cpu::Cpu,
    recipe::Supplier,
};

/// An attribute that is not given is empty.
#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SdkTag {
    pub version: String,
    pub clang: String,
    pub source: String,
    pub label: String,
    pub url: String,
    pub suite: String,
    pub archives: BTreeMap<String, String>,
    pub strip_prefix: String,
    pub path: String,
    pub packages: Vec<String>,
    pub machine_cpus: Vec<Cpu>,
    pub cross_cpus: Vec<Cpu>,
    pub cross_archives: BTreeMap<String, String>,
    pub jetson: bool,
}

/// Whether `name` can be part of a repository's name.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn check_url(text: &str) -> Result<()> {
    let Ok(url) = Url::parse(text) else {
        bail!("a URL must start with https://, http:// or file://");
    };
    let has_secret =
        !url.username().is_empty() || url.password().is_some() || url.query().is_some();
    ensure!(
        !has_secret,
        "a URL cannot hold credentials or a query, because it goes into the lock file; use .netrc"
    );
    Ok(())
}

fn archives(sums: &BTreeMap<String, String>, strip_prefix: &str) -> Result<Supplier> {
    sums.keys().try_for_each(|url| check_url(url))?;
    let sums = sums.iter().map(|(url, sum)| (url.clone(), sum.trim().to_lowercase()));
    Ok(Supplier::Archives { sums: sums.collect(), strip_prefix: strip_prefix.to_owned() })
}

impl SdkTag {
    pub fn of_version(version: &str) -> Self {
        Self { version: version.to_owned(), ..Self::default() }
    }

    fn check_attributes_suit(&self, source: &str) -> Result<()> {
        let owners = [
            ("label", !self.label.is_empty(), "nvidia"),
            ("jetson", self.jetson, "nvidia"),
            ("url", !self.url.is_empty(), "apt"),
            ("suite", !self.suite.is_empty(), "apt"),
            ("archives", !self.archives.is_empty(), "archives"),
            ("strip_prefix", !self.strip_prefix.is_empty(), "archives"),
            ("path", !self.path.is_empty(), "local"),
        ];
        match owners.iter().find(|(_, is_given, owner)| *is_given && *owner != source) {
            Some((name, _, owner)) => bail!("`{name}` needs `source = \"{owner}\"`"),
            None => Ok(()),
        }
    }

    /// Each pair of a build machine's processor and the one that it builds for.
    pub fn cpus(&self, vendor: Vendor) -> Result<Vec<(Cpu, Cpu)>> {
        let machines =
            if self.machine_cpus.is_empty() { &[Cpu::X86_64][..] } else { &self.machine_cpus };
        let mut pairs: Vec<_> = machines.iter().map(|cpu| (*cpu, *cpu)).collect();
        pairs.extend(self.cross_cpus.iter().map(|cpu| (Cpu::X86_64, *cpu)));
        ensure!(!self.cross_cpus.contains(&Cpu::X86_64), "`cross_cpus` can hold only \"aarch64\"");
        ensure!(
            self.cross_archives.is_empty() || !self.cross_cpus.is_empty(),
            "`cross_archives` needs `cross_cpus`"
        );
        ensure!(
            vendor == Vendor::Cuda || pairs.iter().all(|(_, target)| *target == Cpu::X86_64),
            "only gpu.cuda has packages for Arm"
        );
        Ok(pairs)
    }

    /// Where the files for `target` come from, given the tag's `supplier`.
    pub fn supplier_for(&self, supplier: &Supplier, machine: Cpu, target: Cpu) -> Result<Supplier> {
        Ok(match supplier {
            _ if machine != target && !self.cross_archives.is_empty() => {
                archives(&self.cross_archives, "")?
            }
            Supplier::Nvidia { label, .. } => Supplier::Nvidia {
                label: label.clone(),
                is_jetson: self.jetson && target == Cpu::Aarch64,
            },
            // These hold one processor's files.
            Supplier::Archives { .. } | Supplier::Local(_)
                if machine != target
                    || self.machine_cpus.first().is_some_and(|first| *first != machine) =>
            {
                Supplier::CondaForge
            }
            supplier => supplier.clone(),
        })
    }

    pub fn supplier(&self, vendor: Vendor, release: &Release) -> Result<Supplier> {
        let or =
            |value: &str, default: &str| if value.is_empty() { default } else { value }.to_owned();
        let supplier = match (self.source.as_str(), vendor) {
            ("" | "conda-forge", _) => Supplier::CondaForge,
            (other, Vendor::Openmp) => {
                bail!("`source` is \"{other}\"; gpu.openmp has only conda-forge")
            }
            ("nvidia", Vendor::Cuda) => {
                let label = or(&self.label, &release.nvidia);
                let suits =
                    is_plain_name(&label) && label.starts_with(&format!("{}.", self.version));
                ensure!(
                    suits,
                    "`label` must name a release of this version, such as {}",
                    release.nvidia
                );
                Supplier::Nvidia { label, is_jetson: false }
            }
            ("apt", Vendor::Rocm) => {
                if !self.url.is_empty() {
                    check_url(&self.url)?;
                    ensure!(!self.suite.is_empty(), "`url` needs a `suite`, such as \"jammy\"");
                }
                Supplier::Apt {
                    url: self.url.trim_end_matches('/').to_owned(),
                    suite: or(&self.suite, "sid"),
                }
            }
            ("archives", _) => {
                ensure!(
                    !self.archives.is_empty(),
                    "`archives` must give the SHA-256 of each archive's URL"
                );
                archives(&self.archives, &self.strip_prefix)?
            }
            ("local", _) => {
                ensure!(
                    Path::new(&self.path).is_absolute(),
                    "`path` must be the absolute path of the SDK's folder"
                );
                Supplier::Local(self.path.clone().into())
            }
            (other, Vendor::Cuda) => {
                bail!("`source` is \"{other}\"; it must be conda-forge, nvidia, archives or local")
            }
            (other, Vendor::Rocm) => {
                bail!("`source` is \"{other}\"; it must be conda-forge, apt, archives or local")
            }
        };
        self.check_attributes_suit(&self.source).map(|()| supplier)
    }
}
