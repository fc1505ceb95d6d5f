//! NVIDIA's `redistrib_*.json` manifests.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::sdk::{
    Addresses, Downloader,
    lock::{Archive, Source},
};

pub struct Manifest {
    /// The folder that its paths are relative to.
    folder: String,
    packages: Json,
}

#[derive(Deserialize)]
struct File {
    relative_path: String,
    sha256: String,
    size: String,
}

impl Manifest {
    pub fn download(path: &str, addresses: &Addresses, downloader: &Downloader) -> Result<Self> {
        let bytes = downloader.bytes(path, &addresses.at_source(Source::Nvidia, path))?;
        Ok(Self {
            folder: path.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned(),
            packages: serde_json::from_slice(&bytes)
                .with_context(|| format!("NVIDIA's {path} is not a manifest"))?,
        })
    }

    /// Pins those of `names` that the manifest has for CUDA `version` and its name of a `cpu`.
    pub fn pin(&self, names: &[String], version: &str, cpu: &str) -> Result<Vec<Archive>> {
        let major = version.split('.').next().unwrap_or_default();
        let mut archives = Vec::new();
        for name in names {
            let package = &self.packages[name];
            let platform = &package[format!("linux-{cpu}")];
            // A library that serves several CUDA releases has one more level.
            let variants =
                [platform, &platform[format!("cuda{version}")], &platform[format!("cuda{major}")]];
            let Some(file) = variants.into_iter().find(|file| file.get("relative_path").is_some())
            else {
                continue;
            };
            let unreadable = || format!("cannot read the entry for {name} in NVIDIA's manifest");
            let file = File::deserialize(file).with_context(unreadable)?;
            let text = |key: &str| package[key].as_str().unwrap_or_default().to_owned();
            archives.push(Archive {
                name: name.clone(),
                version: text("version"),
                license: text("license"),
                source: Source::Nvidia,
                path: format!("{}/{}", self.folder, file.relative_path),
                size: file.size.parse().with_context(unreadable)?,
                sha256: file.sha256,
            });
        }
        Ok(archives)
    }
}
