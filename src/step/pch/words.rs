//! The words in the layers' files. A macro or a header whose name is not among them cannot change one.

use std::{collections::HashSet, fs};

use super::layers::{layers, role};
use crate::step::{
    arch_list,
    error::{At, Result},
    includes::{self, Include},
    outside,
    pack::Pack,
    request::Request,
    sandbox::{Sandbox, TMP, tmp},
    scan,
};

/// Adds every identifier and included name in the files that the last compile read.
pub fn collect_words(sandbox: &Sandbox, words: &mut HashSet<String>) -> Result<()> {
    // Those of the layer below have absolute paths, and have been read.
    let is_text = |file: &&String| !file.starts_with('/') && !file.starts_with(TMP);
    let read = |file: &String| sandbox.read(file).map(|bytes| includes::logical_text(&bytes));
    let files = outside::files_read(sandbox)?;
    let texts: Vec<String> = files.iter().filter(is_text).map(read).collect::<Result<_>>()?;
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
        let sees_arch_list = !pack.arch_list.is_empty() && self.has(arch_list::MACRO);
        !self.0.is_empty()
            && !has_outside_folder
            && !sees_arch_list
            && !macros.any(|name| self.has(name))
            && !pack.file_names().any(shadows)
    }
}
