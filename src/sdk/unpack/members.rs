//! Reads the members of an archive in any of the formats that SDKs come in.

use std::{
    fs::File,
    io::{BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, bail};
use walkdir::WalkDir;

const MAX_LINK_LENGTH: u64 = 4096;

pub enum Member<'a> {
    File {
        content: &'a mut dyn Read,
        is_executable: bool,
    },
    /// A symbolic link's target is relative to its folder.
    Symlink(String),
    /// A hard link's target is relative to the archive.
    HardLink(String),
}

pub type Visit<'a> = &'a mut dyn FnMut(&str, Member) -> Result<()>;

/// Calls `visit` for every member but folders.
pub fn for_each(archive: &Path, visit: Visit) -> Result<()> {
    if archive.is_dir() {
        return folder(archive, visit);
    }
    let file = BufReader::with_capacity(1 << 18, File::open(archive)?);
    let name = archive.to_string_lossy();
    match archive.extension().and_then(|extension| extension.to_str()) {
        Some("conda") => {
            let mut zip = zip::ZipArchive::new(file)?;
            for index in 0..zip.len() {
                let member = zip.by_index(index)?;
                let name = member.name()?.into_owned();
                if name.starts_with("pkg-") {
                    return tarball(&name, member, visit);
                }
            }
            bail!("it holds no package");
        }
        Some("zip" | "whl") => zip_file(file, visit),
        Some("deb") => {
            let mut deb = ar::Archive::new(file);
            while let Some(member) = deb.next_entry() {
                let member = member?;
                let name = String::from_utf8_lossy(member.header().identifier()).into_owned();
                if name.starts_with("data.tar") {
                    return tarball(&name, member, visit);
                }
            }
            bail!("it holds no data.tar");
        }
        _ => tarball(&name, file, visit),
    }
}

/// An installed SDK, whose links may lead anywhere on the machine.
fn folder(root: &Path, visit: Visit) -> Result<()> {
    for entry in WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().flatten() {
        if entry.file_type().is_file() {
            let mut file =
                File::open(entry.path()).with_context(|| entry.path().display().to_string())?;
            let is_executable = file.metadata()?.permissions().mode() & 0o100 != 0;
            visit(
                &entry.path().strip_prefix(root)?.to_string_lossy(),
                Member::File { content: &mut file, is_executable },
            )?;
        }
    }
    Ok(())
}

fn zip_file(file: BufReader<File>, visit: Visit) -> Result<()> {
    let mut zip = zip::ZipArchive::new(file)?;
    for index in 0..zip.len() {
        let mut member = zip.by_index(index)?;
        let name = member.name()?.into_owned();
        if member.is_symlink() {
            visit(&name, Member::Symlink(std::io::read_to_string(member.take(MAX_LINK_LENGTH))?))?;
        } else if member.is_file() {
            // Wheels often lose their modes.
            let is_executable =
                name.contains("bin/") || member.unix_mode().is_some_and(|mode| mode & 0o100 != 0);
            visit(&name, Member::File { content: &mut member, is_executable })?;
        }
    }
    Ok(())
}

/// Undoes the compression that the suffix of `name` stands for.
pub fn decompressed<'a>(name: &str, content: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match name.rsplit('.').next() {
        Some("zst") => Box::new(zstd::Decoder::new(content)?),
        Some("xz") => Box::new(liblzma::read::XzDecoder::new_multi_decoder(content)),
        Some("gz" | "tgz") => Box::new(flate2::read::MultiGzDecoder::new(content)),
        Some("bz2") => Box::new(bzip2::read::MultiBzDecoder::new(content)),
        Some("tar") => Box::new(content),
        _ => bail!("its name does not end in a known archive suffix"),
    })
}

fn tarball(name: &str, content: impl Read, visit: Visit) -> Result<()> {
    for entry in tar::Archive::new(decompressed(name, content)?).entries()? {
        let mut entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let target =
            entry.link_name_bytes().map(|target| String::from_utf8_lossy(&target).into_owned());
        let is_executable = entry.header().mode()? & 0o100 != 0;
        let member = match entry.header().entry_type() {
            tar::EntryType::Regular => Member::File { content: &mut entry, is_executable },
            tar::EntryType::Symlink => Member::Symlink(target.context("a link has no target")?),
            tar::EntryType::Link => Member::HardLink(target.context("a link has no target")?),
            _ => continue,
        };
        visit(&path, member)?;
    }
    Ok(())
}
