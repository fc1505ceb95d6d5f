//! LLVM's offload packages, in which OpenMP's device code is kept.

use anyhow::{Result, ensure};

use super::{
    Format, Image, Module,
    bytes::{number, slice},
    kernels,
};

pub const MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];
const VERSION: usize = 1;

fn text_at(data: &[u8], pointer: usize) -> Result<String> {
    let rest = data.get(number(data, pointer, 8)?..).unwrap_or_default();
    Ok(String::from_utf8_lossy(rest.split(|byte| *byte == 0).next().unwrap_or_default())
        .into_owned())
}

fn image(package: &[u8]) -> Result<Image> {
    let entry = slice(package, number(package, 16, 8)?, 40)?;
    let (strings, count) = (number(entry, 8, 8)?, number(entry, 16, 8)?);
    slice(package, strings, count.saturating_mul(16))?;
    let mut arch = String::new();
    for pair in (0..count).map(|index| strings + index * 16) {
        if text_at(package, pair)? == "arch" {
            arch = text_at(package, pair + 8)?;
        }
    }
    let code = slice(package, number(entry, 24, 8)?, number(entry, 32, 8)?)?;
    let (format, kernels) = match &arch {
        _ if !code.starts_with(b"\x7fELF") => (Format::Bitcode, Vec::new()),
        arch if arch.starts_with("sm_") => (Format::Cubin, kernels::of_cubin(code)?),
        arch if arch.starts_with("gfx") => (Format::Hsaco, kernels::of_code_object(code)?),
        _ => (Format::Elf, Vec::new()),
    };
    Ok(Image::new(arch, format, code, kernels))
}

/// The packages that follow each other in `data`. Each has one image; a repeated arch starts a module.
pub fn modules(mut data: &[u8]) -> Result<Vec<Module>> {
    let mut modules: Vec<Module> = Vec::new();
    while let Some(start) = data.iter().position(|&byte| byte != 0) {
        data = &data[start..];
        ensure!(data.starts_with(&MAGIC), "its device code is damaged");
        let version = number(data, 4, 4)?;
        ensure!(
            version == VERSION,
            "it has an offload package of version {version}; version {VERSION} can be read"
        );
        let package = slice(data, 0, number(data, 8, 8)?)?;
        let image = image(package)?;
        match modules
            .last_mut()
            .filter(|module| module.iter().all(|other| other.arch != image.arch))
        {
            Some(module) => module.push(image),
            None => modules.push(vec![image]),
        }
        data = &data[package.len()..];
    }
    Ok(modules)
}
