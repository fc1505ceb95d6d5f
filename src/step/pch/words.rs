//! The words in the layers' files. A macro or a header whose name is not among them cannot change one.

use std::{collections::HashSet, fs};

use super::layers::{layers, role};
use crate::step::{
    error::{At, Result},
    includes::{self, Include},
    pack::Pack,
    request::Request,
    sandbox::{Sandbox, TMP, tmp},
    scan,
};

/// Adds every identifier and included name in the files that a depfile lists.
pub fn collect_words(sandbox: &Sandbox, depfile: &str, words: &mut HashSet<String>) -> Result<()> {
    let listing = sandbox.read_text(depfile)?;
    let files = listing.split_ascii_whitespace();
    // Those of the layer below have absolute paths, and have been read.
    let is_text = |file: &&str| {
        !file.starts_with(['/', '\\']) && !file.starts_with(TMP) && !file.ends_with(':')
    };
    let texts: Vec<String> =
        files.filter(is_text).map(|file| sandbox.read_text(file)).collect::<Result<_>>()?;
    let mut found = HashSet::new();
    for text in &texts {
        found.extend(includes::identifiers(text));
        found.extend(includes::includes(text).filter_map(|include| match include {
            Include::Named(name) => Some(name),
            Include::Computed => None,
        }));
    }
    words.extend(found.into_iter().map(str::to_owned));
    Ok(())
}

/// An empty list of words says that its layers do not exist.
pub fn write_words(sandbox: &Sandbox, name: &str, words: Option<&HashSet<String>>) -> Result<()> {
    let mut sorted: Vec<&str> = words.into_iter().flatten().map(String::as_str).collect();
    sorted.sort_unstable();
    let list: String =
        sorted.into_iter().flat_map(|word| ["\n", word]).chain(words.map(|_| "\n")).collect();
    sandbox.write(&tmp(&role(sandbox.request, name)), list)
}

/// Every identifier and included name in the files of some layers.
pub struct Words(String);

impl Words {
    pub fn read(request: &Request, name: &str) -> Result<Self> {
        let role = role(request, name);
        let path = request.input(&role)?;
        fs::read_to_string(path).at(path).map(Self)
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(&format!("\n{word}\n"))
    }

    /// Whether the layers exist, and the target's macros and headers leave them as they are.
    pub fn suit(&self, request: &Request, pack: &Pack) -> bool {
        let mut macros =
            pack.defines.iter().filter_map(|define| includes::identifiers(define).next());
        let folders = scan::searched_folders(request, &pack.search_path);
        let is_included = |header: &str| {
            self.has(header) || layers(request).iter().any(|layer| layer.header == header)
        };
        let shadows = |file: &str| scan::is_found_as(file, &folders, is_included);
        let has_outside_folder = folders.iter().any(|folder| folder.starts_with('/'));
        // The layers are shared by all arch lists, so they must not look at the list.
        let sees_arch_list = !pack.arch_list.is_empty() && self.has("__CUDA_ARCH_LIST__");
        !self.0.is_empty()
            && !has_outside_folder
            && !sees_arch_list
            && !macros.any(|name| self.has(name))
            && !pack.file_names().any(shadows)
    }
}
