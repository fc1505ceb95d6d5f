//! Reads and patches the objects and archives that the tools make.

use std::fs::File;

use object::{
    Endianness, Object as _, ObjectSection, ObjectSymbol, ReadCache,
    read::{archive::ArchiveFile, elf::ElfFile64},
};

use super::error::{At, Error, Result};

pub struct Object<'a>(ElfFile64<'a, Endianness>);

impl<'a> Object<'a> {
    /// `None` if `bytes` are no ELF file, or only the start of one.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        ElfFile64::parse(bytes).ok().map(Self)
    }

    pub fn section(&self, name: &str) -> Option<&'a [u8]> {
        self.0.section_by_name(name)?.data().ok()
    }

    pub fn has_section(&self, start: &str) -> bool {
        self.0.sections().any(|section| section.name().is_ok_and(|name| name.starts_with(start)))
    }

    pub fn undefined_symbols(&self) -> impl Iterator<Item = &'a str> {
        self.0.symbols().filter(ObjectSymbol::is_undefined).filter_map(|symbol| symbol.name().ok())
    }

    pub fn defined_symbols(&self) -> impl Iterator<Item = &'a str> {
        let symbols = self.0.symbols().filter(|symbol| !symbol.is_undefined());
        symbols.filter_map(|symbol| symbol.name().ok())
    }

    /// The symbols of which a program can have only one definition.
    pub fn strong_symbols(&self) -> impl Iterator<Item = &'a str> {
        let symbols = self.0.symbols().filter(|symbol| !symbol.is_undefined());
        let strong = symbols.filter(|symbol| symbol.is_global() && !symbol.is_weak());
        strong.filter_map(|symbol| symbol.name().ok())
    }
}

/// The name and content of each member of the archive `path`, whose content is `bytes`.
pub fn members<'a>(path: &str, bytes: &'a [u8]) -> Result<Vec<(String, &'a [u8])>> {
    let read = |archive: ArchiveFile<'a>| {
        let members = archive.members().map(|member| {
            let member = member?;
            Ok((String::from_utf8_lossy(member.name()).into_owned(), member.data(bytes)?))
        });
        members.collect::<object::Result<_>>()
    };
    ArchiveFile::parse(bytes)
        .and_then(read)
        .map_err(|_| Error::Other(format!("{path} is a damaged archive")))
}

/// The shared libraries that the program at `path` needs. It may be too large to read whole.
pub fn needed_libraries(path: &str) -> Result<Vec<String>> {
    let cache = ReadCache::new(File::open(path).at(path)?);
    let read = || -> object::Result<Vec<String>> {
        let file = ElfFile64::<Endianness, _>::parse(&cache)?;
        let name = |library: object::read::ImportLibrary| {
            String::from_utf8_lossy(library.name()).into_owned()
        };
        file.import_libraries()?.map(|library| library.map(name)).collect()
    };
    // A link may write another format, or to `/dev/null`.
    Ok(read().unwrap_or_default())
}

/// Replaces `old` with `new`, of the same length, in the names of an object's symbols and in the
/// sections whose names start with one of `sections`.
pub fn rename(object: &mut [u8], old: &str, new: &str, sections: &[&str]) {
    let is_wanted =
        |name: &str| name == ".strtab" || sections.iter().any(|start| name.starts_with(start));
    let ranges: Vec<(u64, u64)> = match Object::parse(object) {
        Some(Object(file)) => file
            .sections()
            .filter(|section| section.name().is_ok_and(is_wanted))
            .filter_map(|section| section.file_range())
            .collect(),
        None => return,
    };
    for (start, size) in ranges {
        let range = usize::try_from(start).ok().zip(usize::try_from(start + size).ok());
        let mut rest =
            range.and_then(|(start, end)| object.get_mut(start..end)).unwrap_or_default();
        while let Some(at) = super::position(rest, old.as_bytes()) {
            let (found, after) = rest[at..].split_at_mut(old.len());
            found.copy_from_slice(new.as_bytes());
            rest = after;
        }
    }
}
