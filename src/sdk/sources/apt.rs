//! An apt repository, Debian's or another: the package index of one suite.

use std::{
    collections::{BTreeMap, HashMap},
    io::Read,
};

use anyhow::{Context, Result, ensure};

use crate::sdk::{
    Addresses, Downloader,
    lock::{Archive, Source},
    unpack::members,
};

pub struct Index {
    /// The repository's address; empty for Debian.
    url: String,
    /// The entries of each package, in the order of the index.
    stanzas: HashMap<String, Vec<String>>,
}

fn field<'a>(stanza: &'a str, key: &str) -> Option<&'a str> {
    stanza.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// Each dependency, as its alternatives without versions and architectures.
fn dependencies(stanza: &str) -> impl Iterator<Item = Vec<&str>> {
    let lists = ["Pre-Depends", "Depends"].into_iter().filter_map(|key| field(stanza, key));
    let name =
        |alternative| str::trim(alternative).split([' ', '(', ':']).next().unwrap_or_default();
    lists.flat_map(|list| list.split(',')).map(move |choice| choice.split('|').map(name).collect())
}

impl Index {
    pub fn download(
        url: &str,
        suite: &str,
        area: &str,
        addresses: &Addresses,
        downloader: &Downloader,
    ) -> Result<Self> {
        let path = format!(
            "dists/{suite}/{area}/binary-amd64/Packages.{}",
            if url.is_empty() { "xz" } else { "gz" }
        );
        let (source, place) = Self::place(url, &path);
        let urls = addresses.at_source(source, &place);
        ensure!(
            !urls.is_empty(),
            "this machine's apt sources name no Debian archive. Set GPUBUILD_DEBIAN_ARCHIVE to the URL of one."
        );
        let mut text = String::new();
        let read = members::decompressed(&path, downloader.bytes(&path, &urls)?.as_slice())?
            .read_to_string(&mut text);
        read.with_context(|| format!("cannot read {path}"))?;
        Ok(Self::parse(url, &text))
    }

    fn parse(url: &str, text: &str) -> Self {
        let mut stanzas: HashMap<String, Vec<String>> = HashMap::new();
        for stanza in text.replace("\r\n", "\n").split("\n\n") {
            if let Some(name) = field(stanza, "Package") {
                stanzas.entry(name.to_owned()).or_default().push(stanza.to_owned());
            }
        }
        Self { url: url.to_owned(), stanzas }
    }

    fn place(url: &str, path: &str) -> (Source, String) {
        if url.is_empty() {
            (Source::Debian, path.to_owned())
        } else {
            (Source::Url, format!("{url}/{path}"))
        }
    }

    /// The entry of the first of `names` that has a version starting with `version`.
    fn stanza<'a>(&self, names: impl IntoIterator<Item = &'a str>, version: &str) -> Option<&str> {
        let mut stanzas = names.into_iter().filter_map(|name| self.stanzas.get(name)).flatten();
        // Debian may put an epoch and a colon before the upstream version.
        let suits = |found: &str| {
            found.split_once(':').map_or(found, |(_, rest)| rest).starts_with(version)
        };
        stanzas.find(|stanza| field(stanza, "Version").is_some_and(suits)).map(String::as_str)
    }

    /// Pins `packages`, each a choice such as `a|b`, and on request all here that they depend on.
    pub fn pin(
        &self,
        packages: &[String],
        version: &str,
        with_closure: bool,
    ) -> Result<Vec<Archive>> {
        let find = |choice: &String| {
            self.stanza(choice.split('|'), version)
                .with_context(|| format!("the apt index has no {choice} {version}*"))
        };
        let mut pending: Vec<&str> = packages.iter().map(find).collect::<Result<_>>()?;
        let mut chosen = BTreeMap::new();
        while let Some(stanza) = pending.pop() {
            if chosen.insert(field(stanza, "Package"), stanza).is_none() && with_closure {
                // What the repository lacks, such as glibc, is the machine's.
                pending.extend(dependencies(stanza).filter_map(|names| self.stanza(names, "")));
            }
        }
        chosen.into_values().map(|stanza| self.archive(stanza)).collect()
    }

    fn archive(&self, stanza: &str) -> Result<Archive> {
        let name = field(stanza, "Package").unwrap_or_default();
        let get = |key| {
            field(stanza, key).with_context(|| format!("the apt index gives no {key} for {name}"))
        };
        let (source, path) = Self::place(&self.url, get("Filename")?);
        Ok(Archive {
            name: name.to_owned(),
            version: get("Version")?.to_owned(),
            license: format!("see share/doc/{name} in the archive"),
            source,
            path,
            size: get("Size")?
                .parse()
                .with_context(|| format!("the apt index gives no Size for {name}"))?,
            sha256: get("SHA256")?.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_closure_holds_every_dependency_once(graph in vec(vec(0..6usize, 0..3), 5), end in "\n|\r\n") {
            let stanza = |(index, needs): (usize, &Vec<usize>)| {
                let needs: Vec<String> = needs.iter().map(|need| format!("gone | p{need}:any (>= 1)")).collect();
                format!("Package: p{index}\nVersion: 1\nDepends: {}\nFilename: f\nSize: 1\nSHA256: 0\n\n", needs.join(", "))
            };
            let text: String = graph.iter().enumerate().map(stanza).collect();
            let pins = Index::parse("", &text.replace('\n', &end)).pin(&["p0".to_owned()], "", true).unwrap();
            let found: Vec<usize> = pins.iter().map(|pin| pin.name[1..].parse().unwrap()).collect();
            prop_assert!(found[0] == 0 && found.is_sorted_by(|a, b| a < b));
            for need in found.iter().flat_map(|index| &graph[*index]) {
                prop_assert_eq!(found.contains(need), *need < graph.len());
            }
        }
    }
}
