//! Chooses the archives of components. Only `gpubuild lock` does this; a build never does.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::{Context, Result};

use super::{
    Addresses, Downloader,
    lock::Archive,
    recipe::ComponentId,
    sources::{conda, debian},
};

/// Downloads each index once, and only if a component needs it.
pub struct Resolver {
    addresses: Addresses,
    downloader: Downloader,
    conda: Option<conda::Index>,
    debian: BTreeMap<String, debian::Index>,
}

impl Resolver {
    pub fn new(offline: bool) -> Result<Self> {
        let (addresses, downloader) = (Addresses::from_environment()?, Downloader::new(offline));
        Ok(Self { addresses, downloader, conda: None, debian: BTreeMap::new() })
    }

    pub fn resolve(&mut self, id: &ComponentId) -> Result<Vec<Archive>> {
        self.archives(id).with_context(|| format!("cannot pin {id}"))
    }

    fn archives(&mut self, id: &ComponentId) -> Result<Vec<Archive>> {
        let recipe = id.recipe();
        let mut archives = Vec::new();
        if !recipe.solve.is_empty() {
            let index = match &mut self.conda {
                Some(index) => index,
                slot => slot.insert(conda::Index::download(&self.addresses, &self.downloader)?),
            };
            archives.extend(index.solve(&recipe)?);
        }
        if let Some(wanted) = &recipe.debian {
            let index = match self.debian.entry(wanted.suite.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(debian::Index::download(
                    &wanted.suite,
                    "main",
                    &self.addresses,
                    &self.downloader,
                )?),
            };
            for name in &wanted.packages {
                archives.push(index.find(name, &format!("{}.", id.version))?);
            }
        }
        archives.sort();
        Ok(archives)
    }
}
