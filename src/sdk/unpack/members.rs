//! Reads the members of an archive in any of the formats that SDKs come in.

use std::{
    fs::File,
    io::{BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};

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
