//! A source together with the headers, macros and search path that it can use, as one file.
//!
//! Later stages read only the pack, so an edit to any other header leaves their keys unchanged.

use std::fs;

use super::{
    error::{At, Result, fail},
    sandbox::Sandbox,
};

/// Stands in for each header that the scan found no include of, and so checks that guess.
const UNPACKED_HEADER: &str = "#error \"macros of an SDK spell the name of this header. \
    Name it in a comment of the source.\"\n";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pack {
    pub source: String,
    /// Goes into the names of internal symbols.
    pub id: String,
    /// The target's `pch`, which is included before the source.
    pub forced_header: Option<String>,
    pub defines: Vec<String>,
    /// The target's virtual archs, if the source can see them in `__CUDA_ARCH_LIST__`.
    pub arch_list: Vec<String>,
    /// An option such as `-isystem`, and its folder.
    pub search_path: Vec<(String, String)>,
    pub folders: Vec<String>,
    /// The path and identity of each SDK whose headers are linked and not packed.
    pub sdks: Vec<(String, String)>,
    pub files: Vec<(String, Vec<u8>)>,
    /// The declared headers that are not packed. `__has_include` must find them, by whatever name.
    pub unpacked: Vec<String>,
    /// A second name of a packed file, and its first: `#pragma once` must see one file.
    pub aliases: Vec<(String, String)>,
}

impl Pack {
    /// Records of a tag, a name and a body: `<tag> <name length> <body length>\n<name><body>`.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut record = |tag: &str, name: &str, body: &[u8]| {
            bytes.extend(format!("{tag} {} {}\n{name}", name.len(), body.len()).bytes());
            bytes.extend(body);
        };
        record("source", &self.source, self.id.as_bytes());
        self.forced_header.iter().for_each(|name| record("forced", name, &[]));
        self.defines.iter().for_each(|name| record("define", name, &[]));
        self.arch_list.iter().for_each(|name| record("arch", name, &[]));
        self.folders.iter().for_each(|name| record("folder", name, &[]));
        self.unpacked.iter().for_each(|name| record("unpacked", name, &[]));
        self.files.iter().for_each(|(name, body)| record("file", name, body));
        for (tag, pairs) in
            [("search", &self.search_path), ("alias", &self.aliases), ("sdk", &self.sdks)]
        {
            pairs.iter().for_each(|(name, body)| record(tag, name, body.as_bytes()));
        }
        bytes
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
        let mut pack = Self::default();
        while !bytes.is_empty() {
            let (header, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')?);
            let mut fields = str::from_utf8(header).ok()?.split(' ');
            let tag = fields.next()?;
            let (name, rest) = rest[1..].split_at_checked(fields.next()?.parse().ok()?)?;
            let (body, rest) = rest.split_at_checked(fields.next()?.parse().ok()?)?;
            let name = text(name)?;
            match tag {
                "source" => (pack.source, pack.id) = (name, text(body)?),
                "forced" => pack.forced_header = Some(name),
                "define" => pack.defines.push(name),
                "arch" => pack.arch_list.push(name),
                "folder" => pack.folders.push(name),
                "unpacked" => pack.unpacked.push(name),
                "file" => pack.files.push((name, body.to_vec())),
                "search" => pack.search_path.push((name, text(body)?)),
                "alias" => pack.aliases.push((name, text(body)?)),
                "sdk" => pack.sdks.push((name, text(body)?)),
                _ => return None,
            }
            bytes = rest;
        }
        Some(pack)
    }

    /// Lays the action's input of `role` out in its sandbox.
    pub fn unpack(sandbox: &Sandbox, role: &str) -> Result<Self> {
        let path = sandbox.request.input(role)?;
        let Some(pack) = Self::decode(&fs::read(path).at(path)?) else {
            return fail!("{path} is damaged; clean the build's outputs");
        };
        for (root, _) in &pack.sdks {
            sandbox.link(root, &super::scan::portable(root))?;
        }
        for folder in &pack.folders {
            fs::create_dir_all(sandbox.path(folder)).at(folder)?;
        }
        for (name, content) in &pack.files {
            sandbox.write_dated(name, content)?;
        }
        for (alias, name) in &pack.aliases {
            fs::hard_link(sandbox.path(name), sandbox.place(alias)?).at(alias)?;
        }
        sandbox.write_copies(&pack.unpacked, UNPACKED_HEADER)?;
        Ok(pack)
    }

    /// The macros and search path, as GCC and clang spell them.
    pub fn preprocessor_options(&self) -> Vec<String> {
        let defines = self.defines.iter().map(|define| format!("-D{define}"));
        let folders = self.search_path.iter().map(|(option, folder)| format!("{option}{folder}"));
        defines.chain(folders).collect()
    }

    pub fn file_names(&self) -> impl Iterator<Item = &str> {
        let files = self.files.iter().map(|(name, _)| name.as_str());
        files.chain(self.aliases.iter().map(|(name, _)| name.as_str()))
    }

    pub fn content(&self, name: &str) -> Option<&[u8]> {
        self.files.iter().find_map(|(file, content)| (file == name).then_some(content.as_slice()))
    }

    /// The source's path as an argument, which must look like neither an option nor a response file.
    pub fn source_argument(&self) -> String {
        let prefix = if self.source.starts_with(['-', '@']) { "./" } else { "" };
        format!("{prefix}{}", self.source)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn decodes_what_it_encodes_and_no_cut_file(
            source in "(?s).{0,9}",
            defines in vec("(?s).{0,9}", 0..3),
            files in vec(("(?s).{0,9}", vec(any::<u8>(), 1..20)), 1..3),
        ) {
            let pack = Pack { source, defines, files, ..Pack::default() };
            let bytes = pack.encode();
            prop_assert_eq!(Pack::decode(&bytes[..bytes.len() - 1]), None);
            prop_assert_eq!(Pack::decode(&bytes), Some(pack));
        }
    }
}
