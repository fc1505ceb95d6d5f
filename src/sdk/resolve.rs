//! Chooses the archives of components. Only `gpubuild lock` does this; a build never does.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::{Context, Result, ensure};

use super::{
    Addresses, Downloader,
    cpu::Cpu,
    lock::{Archive, Source},
    recipe::{ComponentId, Recipe, Supplier},
    sources::{apt, conda, nvidia},
};

/// Downloads each index once, and only if a component needs it.
pub struct Resolver {
    addresses: Addresses,
    downloader: Downloader,
    conda: BTreeMap<Cpu, conda::Index>,
    apt: BTreeMap<(String, String), apt::Index>,
    nvidia: BTreeMap<String, nvidia::Manifest>,
    by_url: BTreeMap<(String, String), Archive>,
}

fn remembered<K: Ord, V>(
    known: &mut BTreeMap<K, V>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<&V> {
    Ok(match known.entry(key) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(make()?),
    })
}

impl Resolver {
    pub fn new(offline: bool) -> Result<Self> {
        let (conda, apt, nvidia, by_url) = Default::default();
        Ok(Self {
            addresses: Addresses::from_environment()?,
            downloader: Downloader::new(offline),
            conda,
            apt,
            nvidia,
            by_url,
        })
    }

    /// The archives of `id`; none if it is optional and its supplier lacks it.
    pub fn resolve(&mut self, id: &ComponentId) -> Result<Vec<Archive>> {
        let mut recipe = id.recipe();
        // What another kind of machine lacks must not stop this one's builds.
        recipe.optional |= id.cpu != Cpu::MACHINE;
        let mut archives =
            self.archives(id, &recipe).with_context(|| format!("cannot pin {id}"))?;
        ensure!(
            recipe.optional || !archives.is_empty(),
            "cannot pin {id}: its source has none of its packages"
        );
        archives.iter().try_for_each(Archive::check).with_context(|| format!("cannot pin {id}"))?;
        archives.sort();
        Ok(archives)
    }

    fn apt(&mut self, url: &str, suite: &str) -> Result<&apt::Index> {
        let download =
            || apt::Index::download(url, suite, "main", &self.addresses, &self.downloader);
        remembered(&mut self.apt, (url.to_owned(), suite.to_owned()), download)
    }

    fn archives(&mut self, id: &ComponentId, recipe: &Recipe) -> Result<Vec<Archive>> {
        let version = format!("{}.", id.version);
        match &id.supplier {
            Supplier::CondaForge => {
                let mut archives = Vec::new();
                if !recipe.solve.is_empty() {
                    let download =
                        || conda::Index::download(id.cpu, &self.addresses, &self.downloader);
                    archives.extend(remembered(&mut self.conda, id.cpu, download)?.solve(recipe)?);
                }
                if !recipe.debian.is_empty() {
                    let suite = recipe.debian_suite.as_deref().unwrap_or("sid");
                    archives.extend(self.apt("", suite)?.pin(&recipe.debian, &version, false)?);
                }
                Ok(archives)
            }
            Supplier::Nvidia { label, is_jetson } => {
                let cpu = if *is_jetson { "aarch64" } else { id.cpu.nvidia() };
                let path = recipe
                    .nvidia_manifest
                    .clone()
                    .unwrap_or(format!("cuda/redist/redistrib_{label}.json"));
                let download =
                    || nvidia::Manifest::download(&path, &self.addresses, &self.downloader);
                remembered(&mut self.nvidia, path.clone(), download)?.pin(
                    &recipe.nvidia,
                    &id.version,
                    cpu,
                )
            }
            // Packages have versions of their own; the headers' is checked when they are unpacked.
            Supplier::Apt { url, suite } => {
                self.apt(url, suite)?.pin(&recipe.apt, "", recipe.apt_closure)
            }
            Supplier::Archives { sums, .. } => {
                sums.iter().map(|(url, sum)| self.by_url(url, sum, &id.version)).collect()
            }
            Supplier::Local(_) => Ok(Vec::new()),
        }
    }

    /// Reads the archive once, to check its sum and learn its size.
    fn by_url(&mut self, url: &str, sha256: &str, version: &str) -> Result<Archive> {
        let measure = || {
            let mut archive = Archive {
                name: url.rsplit('/').next().unwrap_or(url).to_owned(),
                version: version.to_owned(),
                license: "see the archive".to_owned(),
                source: Source::Url,
                path: url.to_owned(),
                size: u64::MAX,
                sha256: sha256.to_owned(),
            };
            archive.check()?;
            archive.size = self.downloader.size(&archive, &self.addresses.of(&archive)?)?;
            Ok(archive)
        };
        remembered(&mut self.by_url, (url.to_owned(), sha256.to_owned()), measure).cloned()
    }
}
