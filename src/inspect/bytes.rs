//! Reads from bytes that may be cut off or made up.

use std::io::Read;

use anyhow::{Context, Result, ensure};

/// No image is unpacked to more than this.
const MAX_UNPACKED: usize = 1 << 31;

pub fn slice(data: &[u8], start: usize, length: usize) -> Result<&[u8]> {
    data.get(start..)
        .and_then(|rest| rest.get(..length))
        .context("its device code is cut off or damaged")
}

/// The little-endian number of `width` bytes at `start`.
pub fn number(data: &[u8], start: usize, width: usize) -> Result<usize> {
    Ok(slice(data, start, width)?
        .iter()
        .rev()
        .fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

pub fn check_unpacked_size(size: usize) -> Result<usize> {
    ensure!(size <= MAX_UNPACKED, "it claims to hold an image of more than 2 GiB");
    Ok(size)
}

pub fn unpack(decoder: impl Read, size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder
        .take(check_unpacked_size(size)? as u64)
        .read_to_end(&mut bytes)
        .context("its compressed device code is damaged")?;
    Ok(bytes)
}
