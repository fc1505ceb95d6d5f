//! Notices an output that was cut off. Some of NVIDIA's tools exit with 0 when the disk is full.

use std::{fs, path::Path};

use super::{
    elf::Object,
    error::{At, Result, fail},
};

const FATBIN_MAGIC: [u8; 4] = [0x50, 0xed, 0x55, 0xba];
const FATBIN_HEADER_SIZE: usize = 16;

fn is_whole_fatbin(bytes: &[u8]) -> bool {
    let size = bytes.get(8..FATBIN_HEADER_SIZE).and_then(|field| field.try_into().ok());
    size.is_some_and(|size| usize::from_le_bytes(size) <= bytes.len() - FATBIN_HEADER_SIZE)
}

/// nvlink's list of objects: a line with their count, and then a line for each.
fn is_whole_list(text: &str) -> bool {
    let count = text.lines().next().and_then(|line| line.rsplit(' ').next()?.parse().ok());
    text.ends_with('\n') && count == Some(text.matches("DEFINE_REGISTER_FUNC(").count())
}

/// Fails unless the file at `path` is a whole one of the kind `role`.
pub fn check(role: &str, path: &Path) -> Result<()> {
    let read = || fs::read(path).at(path);
    let is_whole = match role {
        "cubin" | "linked_cubin" => Object::parse(&read()?).is_some(),
        "fatbin" | "linked_fatbin" => {
            let bytes = read()?;
            !bytes.starts_with(&FATBIN_MAGIC) || is_whole_fatbin(&bytes)
        }
        "fatbin_source" => read()?.ends_with(b"}\n#endif\n"),
        "registrations" => is_whole_list(&String::from_utf8_lossy(&read()?)),
        _ => true,
    };
    match is_whole {
        true => Ok(()),
        false => fail!("a tool wrote only a part of its {role}. Is the disk full?"),
    }
}
