//! NVIDIA's fat binaries. NVIDIA does not document them; the tests hold this reader to `cuobjdump`.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::{
    Format, Image, Module,
    bytes::{self, number, slice},
    kernels,
};

pub const MAGIC: [u8; 4] = [0x50, 0xed, 0x55, 0xba];
const HEADER_SIZE: usize = 16;
const ENTRY_HEADER_SIZE: usize = 64;

const KIND_PTX: usize = 1;
const KIND_CUBIN: usize = 2;

const FLAG_LZ4: usize = 0x2000;
const FLAG_ZSTD: usize = 0x8000;
const FLAG_ONE_GPU: usize = 0x10_0000;
const FLAG_ONE_FAMILY: usize = 0x20_0000;

/// Reads the entry at the start of `data`, and returns its length too.
fn entry(data: &[u8]) -> Result<(Image, usize)> {
    let (kind, header_size, size) = (number(data, 0, 2)?, number(data, 4, 4)?, number(data, 8, 8)?);
    let (packed_size, arch, flags, unpacked_size) =
        (number(data, 16, 4)?, number(data, 28, 4)?, number(data, 40, 8)?, number(data, 56, 8)?);
    ensure!(header_size >= ENTRY_HEADER_SIZE, "its device code is damaged");
    let payload = slice(data, header_size, size)?;
    let format = match kind {
        KIND_PTX => Format::Ptx,
        KIND_CUBIN => Format::Cubin,
        _ => Format::Bitcode,
    };
    let code = if format == Format::Bitcode || flags & (FLAG_LZ4 | FLAG_ZSTD) == 0 {
        Cow::Borrowed(payload)
    } else if flags & FLAG_ZSTD == 0 {
        let unpacked = lz4_flex::block::decompress(
            slice(payload, 0, packed_size)?,
            bytes::check_unpacked_size(unpacked_size)?,
        );
        Cow::Owned(unpacked.context("its compressed device code is damaged")?)
    } else {
        Cow::Owned(bytes::unpack(
            zstd::Decoder::new(slice(payload, 0, packed_size)?)?,
            unpacked_size,
        )?)
    };
    let suffix = [(FLAG_ONE_GPU, "a"), (FLAG_ONE_FAMILY, "f")]
        .into_iter()
        .find(|(flag, _)| flags & flag != 0);
    let (prefix, kernels) = match format {
        Format::Cubin => ("sm", kernels::of_cubin(&code)?),
        Format::Ptx => ("compute", kernels::of_ptx(&code)),
        _ => ("lto", Vec::new()),
    };
    let arch = format!("{prefix}_{arch}{}", suffix.map_or("", |(_, suffix)| suffix));
    Ok((Image::new(arch, format, &code, kernels), header_size + size))
}

/// The fat binaries that follow each other in `data`.
pub fn modules(mut data: &[u8]) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    while let Some(start) = data.iter().position(|&byte| byte != 0) {
        data = &data[start..];
        ensure!(data.starts_with(&MAGIC), "its device code is damaged");
        let mut entries = slice(data, HEADER_SIZE, number(data, 8, 8)?)?;
        data = &data[HEADER_SIZE + entries.len()..];
        let mut module = Vec::new();
        while !entries.is_empty() {
            let (image, length) = entry(entries)?;
            module.push(image);
            entries = &entries[length..];
        }
        modules.extend((!module.is_empty()).then_some(module));
    }
    Ok(modules)
}
