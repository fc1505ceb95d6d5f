//! Makes `libstdc++_nonshared.a`: the part of the pinned libstdc++ that old ones lack.
//!
//! A shared library must use its process's one libstdc++, which may be older than our compiler. Linked
//! before `libstdc++.so.6`, this archive leaves it only the symbols of `manylinux_2_28` to provide.

use std::{collections::HashMap, io::Cursor};

use anyhow::{Context, Result};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, elf,
    read::{archive::ArchiveFile, elf::ElfFile64},
};

/// The newest version of each family of symbols that every supported machine has.
const FLOOR: [(&str, u32); 2] = [("GLIBCXX_3.4.", 24), ("CXXABI_1.3.", 11)];
/// These stand for state of the whole process, so all copies must bind to one.
const SINGLETONS: [&str; 4] = [
    "_ZNSt3pmr19new_delete_resourceEv",
    "_ZNSt3pmr20get_default_resourceEv",
    "_ZNSt3pmr20null_memory_resourceEv",
    "_ZNSt3pmr20set_default_resourceEPNS_15memory_resourceE",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Age {
    Old,
    New,
}

fn age(version: &str) -> Age {
    let is_above = |(start, floor): &(&str, u32)| {
        version.strip_prefix(start).and_then(|last| last.parse().ok()) > Some(*floor)
    };
    if FLOOR.iter().any(is_above) { Age::New } else { Age::Old }
}

/// The symbols that a link against the shared library `bytes` would take from it.
fn exports(bytes: &[u8]) -> Result<HashMap<&str, Age>> {
    let library = ElfFile64::<LE>::parse(bytes)?;
    let versions =
        library.elf_section_table().versions(LE, bytes)?.context("it has no versions")?;
    let mut exports = HashMap::new();
    for symbol in library.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
        let index = versions.version_index(LE, symbol.index());
        if let Some(version) = versions.version(index.index())?.filter(|_| !index.is_hidden()) {
            exports.insert(symbol.name()?, age(str::from_utf8(version.name())?));
        }
    }
    Ok(exports)
}

/// `member` with a reference in the place of each old definition, so that it has no state of its own
/// that the shared library has too.
fn without_old_symbols(member: &[u8], exports: &HashMap<&str, Age>) -> Result<Vec<u8>> {
    let object = ElfFile64::<LE>::parse(member)?;
    let mut bytes = member.to_vec();
    let table = object.section_by_name(".symtab").and_then(|section| section.file_range());
    let Some((start, size)) = table else { return Ok(bytes) };
    let table = &mut bytes[usize::try_from(start)?..usize::try_from(start + size)?];
    let entries: &mut [elf::Sym64<LE>] =
        object::pod::slice_from_all_bytes_mut(table).ok().context("its symbols are damaged")?;
    for symbol in object.symbols().filter(|symbol| symbol.is_global() && !symbol.is_undefined()) {
        let (name, entry) = (symbol.name()?, &mut entries[symbol.index().0]);
        match exports.get(name) {
            Some(Age::Old) => {
                let (st_name, kind) = (entry.st_name, entry.st_type());
                *entry = elf::Sym64 { st_name, ..elf::Sym64::default() };
                entry.set_st_info(elf::STB_GLOBAL, kind);
            }
            // The user's code may have the same inline function, and export it.
            None if symbol.is_weak() => {}
            _ if SINGLETONS.contains(&name) => {}
            _ => entry.st_other = entry.st_other.with_visibility(elf::STV_HIDDEN),
        }
    }
    Ok(bytes)
}

/// The archive, from `libstdc++.a` and `libstdc++.so.6` of one release.
pub fn archive(static_library: &[u8], shared_library: &[u8]) -> Result<Vec<u8>> {
    let exports = exports(shared_library).context("libstdc++.so.6")?;
    let mut members = Vec::new();
    for member in ArchiveFile::parse(static_library)?.members() {
        let member = member?;
        let name = String::from_utf8_lossy(member.name()).into_owned();
        let bytes = without_old_symbols(member.data(static_library)?, &exports)
            .with_context(|| format!("libstdc++.a({name})"))?;
        members.push(NewArchiveMember::new(bytes, &DEFAULT_OBJECT_READER, name));
    }
    let mut archive = Cursor::new(Vec::new());
    ar_archive_writer::write_archive_to_stream(
        &mut archive,
        &members,
        ArchiveKind::Gnu,
        false,
        None,
    )?;
    Ok(archive.into_inner())
}
