//! clang's offload bundles, plain and compressed.

use anyhow::{Result, bail, ensure};

use super::{
    Format, Image, Module,
    bytes::{self, number, slice},
    kernels,
};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
const METHOD_ZLIB: usize = 0;

pub fn starts_bundle(data: &[u8]) -> bool {
    data.starts_with(MAGIC) || data.starts_with(COMPRESSED_MAGIC)
}

/// The image in the entry named `id`, unless that is the host's.
pub fn image(id: &str, code: &[u8]) -> Result<Option<Image>> {
    let Some(arch) = id.find("-gfx").map(|at| id[at + 1..].to_owned()) else {
        return Ok(None);
    };
    let is_linked = code.starts_with(b"\x7fELF");
    let (format, kernels) = if is_linked {
        (Format::Hsaco, kernels::of_code_object(code)?)
    } else {
        (Format::Bitcode, Vec::new())
    };
    Ok(Some(Image::new(arch, format, code, kernels)))
}

/// Reads the bundle at the start of `data`, and returns its length too.
fn plain(data: &[u8]) -> Result<(Module, usize)> {
    ensure!(data.starts_with(MAGIC), "its device code is damaged");
    let (mut module, mut at) = (Vec::new(), MAGIC.len() + 8);
    let mut end = at;
    for _ in 0..number(data, MAGIC.len(), 8)? {
        let (offset, size) = (number(data, at, 8)?, number(data, at + 8, 8)?);
        let id = slice(data, at + 24, number(data, at + 16, 8)?)?;
        module.extend(image(&String::from_utf8_lossy(id), slice(data, offset, size)?)?);
        at += 24 + id.len();
        end = end.max(at).max(offset + size);
    }
    Ok((module, end))
}

fn compressed(data: &[u8]) -> Result<(Module, usize)> {
    let width = match number(data, 4, 2)? {
        2 => 4,
        3 => 8,
        version => {
            bail!("it has a compressed bundle of version {version}; versions 2 and 3 can be read")
        }
    };
    let (length, unpacked_size) = (number(data, 8, width)?, number(data, 8 + width, width)?);
    // A hash of eight bytes ends the header.
    let start = 16 + 2 * width;
    ensure!(length > start, "its device code is damaged");
    let packed = slice(data, start, length - start)?;
    let unpacked = if number(data, 6, 2)? == METHOD_ZLIB {
        bytes::unpack(flate2::read::ZlibDecoder::new(packed), unpacked_size)?
    } else {
        let mut decoder = zstd::Decoder::new(packed)?;
        decoder.window_log_max(31)?;
        bytes::unpack(decoder, unpacked_size)?
    };
    Ok((plain(&unpacked)?.0, length))
}

/// The bundles that follow each other in `data`.
pub fn modules(mut data: &[u8]) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    while let Some(start) = data.iter().position(|&byte| byte != 0) {
        data = &data[start..];
        let (module, length) =
            if data.starts_with(COMPRESSED_MAGIC) { compressed(data)? } else { plain(data)? };
        modules.extend((!module.is_empty()).then_some(module));
        data = &data[length..];
    }
    Ok(modules)
}
