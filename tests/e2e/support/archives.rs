//! Packs files as the vendors do.

use std::{
    fs,
    io::{Cursor, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

/// A member's name, mode and content.
pub type Member = (String, u32, Vec<u8>);

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn text(name: &str, content: &str) -> Member {
    (name.to_owned(), 0o644, content.into())
}

/// The files below `folder`, named `<prefix><their path>`.
pub fn members(folder: &Path, prefix: &str) -> Vec<Member> {
    let files = WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file());
    let member = |path: &Path| {
        let name = format!("{prefix}{}", path.strip_prefix(folder).unwrap().display());
        (name, fs::metadata(path).unwrap().permissions().mode() & 0o777, fs::read(path).unwrap())
    };
    files.map(|entry| member(entry.path())).collect()
}

pub fn tar(members: &[Member]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, mode, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(*mode);
        builder.append_data(&mut header, name, content.as_slice()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The archive that a file of this `name` would be.
pub fn pack(name: &str, members: &[Member]) -> Vec<u8> {
    match name.rsplit('.').next().unwrap() {
        "tar" => tar(members),
        "gz" => gzip(&tar(members)),
        "xz" => liblzma::encode_all(tar(members).as_slice(), 0).unwrap(),
        "zst" => zstd::encode_all(tar(members).as_slice(), 1).unwrap(),
        "deb" => {
            let mut deb = ar::Builder::new(Vec::new());
            for (name, content) in
                [("debian-binary", b"2.0\n".to_vec()), ("data.tar.zst", pack(".zst", members))]
            {
                deb.append(&ar::Header::new(name.into(), content.len() as u64), content.as_slice())
                    .unwrap();
            }
            deb.into_inner().unwrap()
        }
        _ => {
            let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
            for (name, _, content) in members {
                let options = zip::write::SimpleFileOptions::default()
                    .compression_method(zip::CompressionMethod::Stored);
                zip.start_file(name, options).unwrap();
                zip.write_all(content).unwrap();
            }
            zip.finish().unwrap().into_inner()
        }
    }
}
