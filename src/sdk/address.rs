//! Where a source's files are on the network, as this machine is configured.

use std::{env, path::PathBuf, process::Command, sync::OnceLock};

use anyhow::{Context, Result, ensure};
use rattler_conda_types::{Channel, ChannelConfig};
use url::Url;

use super::lock::{Archive, Source};

const NVIDIA: &str = "https://developer.download.nvidia.com/compute/";

pub struct Addresses {
    mirrors: Vec<Url>,
    nvidia: Vec<Url>,
    debian: OnceLock<Vec<Url>>,
}

/// Reads base URLs or folders, separated by commas.
fn bases_in(variable: &str) -> Result<Vec<Url>> {
    let value = env::var(variable).unwrap_or_default();
    let base = |text: &str| match text.contains("://") {
        true => Url::parse(&format!("{}/", text.trim_end_matches('/'))).ok(),
        false => Url::from_directory_path(std::path::absolute(text).ok()?).ok(),
    };
    let items = value.split(',').map(str::trim).filter(|text| !text.is_empty());
    // The value is not shown, because it may hold a password.
    items
        .map(|text| {
            base(text).with_context(|| {
                format!("{variable} must list URLs or folders, separated by commas")
            })
        })
        .collect()
}

/// The Debian archives among the machine's apt sources.
fn apt_archives() -> Vec<Url> {
    let listing = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
        .output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let mut archives: Vec<Url> = Vec::new();
    for url in String::from_utf8_lossy(&listing).lines().filter_map(|line| Url::parse(line).ok()) {
        if url.path().ends_with("/debian/") && !archives.contains(&url) {
            archives.push(url);
        }
    }
    archives
}

fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path.split('/'));
    }
    url
}

impl Addresses {
    pub fn from_environment() -> Result<Self> {
        let configured = bases_in("GPUBUILD_DEBIAN_ARCHIVE")?;
        let debian =
            if configured.is_empty() { OnceLock::new() } else { OnceLock::from(configured) };
        let mut nvidia = bases_in("GPUBUILD_NVIDIA_ARCHIVE")?;
        if nvidia.is_empty() {
            nvidia.push(Url::parse(NVIDIA)?);
        }
        Ok(Self { mirrors: bases_in("GPUBUILD_MIRROR")?, nvidia, debian })
    }

    pub fn conda_channel() -> Channel {
        Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::from("/")))
    }

    /// The addresses of a file of `source` itself, such as an index.
    pub fn at_source(&self, source: Source, path: &str) -> Vec<Url> {
        match source {
            Source::Nvidia => self.nvidia.iter().map(|base| below(base, path)).collect(),
            Source::Url => Url::parse(path).into_iter().collect(),
            Source::CondaForge => vec![below(Self::conda_channel().base_url.url(), path)],
            Source::Debian => {
                self.debian.get_or_init(apt_archives).iter().map(|base| below(base, path)).collect()
            }
        }
    }

    /// The addresses of an archive, in the order in which to try them.
    pub fn of(&self, archive: &Archive) -> Result<Vec<Url>> {
        let mirrored = self.mirrors.iter().map(|mirror| below(mirror, archive.file_name()));
        let urls: Vec<Url> =
            mirrored.chain(self.at_source(archive.source, &archive.path)).collect();
        ensure!(
            !urls.is_empty(),
            "{} comes from Debian, and this machine's apt sources name no Debian archive. \
             Set GPUBUILD_DEBIAN_ARCHIVE to the URL of one.",
            archive.file_name()
        );
        Ok(urls)
    }
}
