//! Small helpers for text that users wrote or will read.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

/// Reads a UTF-8 file, as any editor saves it.
pub fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes)
        .with_context(|| format!("{} is not UTF-8; save it as UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let shared_start =
        |other: &str| name.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let rank = |other: &&str| {
        let distance = strsim::osa_distance(&name, &other.to_lowercase());
        (distance, std::cmp::Reverse(shared_start(other)))
    };
    candidates.into_iter().min_by_key(rank)
}

/// A sentence that offers the nearest candidate, if one is near.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let is_near = |other: &&str| {
        strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase()) <= 1 + name.len() / 4
    };
    let near = nearest(name, candidates).filter(is_near);
    near.map(|near| format!(" Did you mean `{near}`?")).unwrap_or_default()
}

/// Sixteen hex digits that stand for `content` in names and keys.
pub fn short_hash(content: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(content)[..8])
}
