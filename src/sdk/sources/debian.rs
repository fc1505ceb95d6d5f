//! Debian: the package index of a suite.

use std::io::Read;

use anyhow::{Context, Result, ensure};

use crate::sdk::{
    Addresses, Downloader,
    lock::{Archive, Source},
    unpack::members,
};

pub struct Index(String);

impl Index {
    pub fn download(
        suite: &str,
        area: &str,
        addresses: &Addresses,
        downloader: &Downloader,
    ) -> Result<Self> {
        let path = format!("dists/{suite}/{area}/binary-amd64/Packages.xz");
        let urls = addresses.at_source(Source::Debian, &path);
        ensure!(
            !urls.is_empty(),
            "this machine's apt sources name no Debian archive. Set GPUBUILD_DEBIAN_ARCHIVE to the URL of one."
        );
        let mut text = String::new();
        members::decompressed(&path, downloader.bytes(&path, &urls)?.as_slice())?
            .read_to_string(&mut text)?;
        Ok(Self(text))
    }

    /// The package `name`, in a version that starts with `version`.
    pub fn find(&self, name: &str, version: &str) -> Result<Archive> {
        let field = |stanza: &str, key: &str| {
            let value = stanza.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
            value
                .map(str::to_owned)
                .with_context(|| format!("Debian's index gives no {key} for {name}"))
        };
        let start = format!("Package: {name}\n");
        let mut stanzas = self.0.split("\n\n").filter(|stanza| stanza.starts_with(&start));
        let stanza = stanzas
            .find(|stanza| field(stanza, "Version").is_ok_and(|found| found.starts_with(version)))
            .with_context(|| format!("Debian's index has no {name} {version}"))?;
        Ok(Archive {
            name: name.to_owned(),
            version: field(stanza, "Version")?,
            license: format!("see usr/share/doc/{name}/copyright in the archive"),
            source: Source::Debian,
            path: field(stanza, "Filename")?,
            size: field(stanza, "Size")?.parse()?,
            sha256: field(stanza, "SHA256")?,
        })
    }
}
