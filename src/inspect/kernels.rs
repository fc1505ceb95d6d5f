//! The kernels in one image, and the resources that they use.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use object::{
    Object, ObjectSection, ObjectSymbol, SymbolFlags, SymbolKind,
    read::elf::{ElfFile64, SectionHeader},
};
use rmpv::Value;

use super::{
    Format, Image, Kernel,
    bytes::{number, slice},
};

const MACHINE_CUDA: usize = 190;
const MACHINE_AMDGPU: usize = 224;
/// Set in `st_other` of a function that the host can launch.
const CUDA_ENTRY: u8 = 0x10;
/// Records of `.nv.info` that hold a symbol's index and a value.
const SIZED_RECORD: usize = 4;
const STACK_SIZE: usize = 0x12;
const REGISTER_COUNT: usize = 0x2f;

fn kernel(symbol: &str, registers: Option<u64>, shared: Option<u64>, stack: Option<u64>) -> Kernel {
    let name = cpp_demangle::Symbol::new(symbol).ok().and_then(|symbol| symbol.demangle().ok());
    Kernel {
        name: name.unwrap_or(symbol.to_owned()),
        symbol: symbol.to_owned(),
        registers,
        shared,
        stack,
    }
}

fn parse(code: &[u8]) -> Result<ElfFile64<'_>> {
    ElfFile64::parse(code).context("its device code is damaged")
}

pub fn of_ptx(code: &[u8]) -> Vec<Kernel> {
    let text = String::from_utf8_lossy(code);
    let names = text
        .split(".entry ")
        .skip(1)
        .filter_map(|rest| rest.trim_start().split(['(', ' ', '\n']).next());
    names.map(|symbol| kernel(symbol, None, None, None)).collect()
}

pub fn of_cubin(code: &[u8]) -> Result<Vec<Kernel>> {
    let elf = parse(code)?;
    let mut records =
        elf.section_by_name(".nv.info").and_then(|section| section.data().ok()).unwrap_or_default();
    let mut values = HashMap::new();
    while !records.is_empty() {
        let size = if number(records, 0, 1)? == SIZED_RECORD { number(records, 2, 2)? } else { 0 };
        let record = slice(records, 0, 4 + size)?;
        if size == 8 {
            values.insert(
                (number(record, 1, 1)?, number(record, 4, 4)?),
                number(record, 8, 4)? as u64,
            );
        }
        records = &records[record.len()..];
    }
    let shared: HashMap<&str, u64> = elf
        .sections()
        .filter_map(|section| {
            Some((section.name().ok()?.strip_prefix(".nv.shared.")?, section.size()))
        })
        .collect();
    let is_entry =
        |flags| matches!(flags, SymbolFlags::Elf { st_other, .. } if st_other.0 & CUDA_ENTRY != 0);
    let entries = elf.symbols().filter(|symbol| {
        symbol.kind() == SymbolKind::Text && !symbol.is_undefined() && is_entry(symbol.flags())
    });
    let describe = |symbol: object::read::elf::ElfSymbol64| {
        let name = symbol.name().unwrap_or_default();
        let value = |attribute| values.get(&(attribute, symbol.index().0)).copied();
        kernel(
            name,
            value(REGISTER_COUNT),
            Some(shared.get(name).copied().unwrap_or_default()),
            value(STACK_SIZE),
        )
    };
    Ok(entries.map(describe).collect())
}

pub fn toolkit_of_cubin(code: &[u8]) -> Option<usize> {
    let elf = parse(code).ok()?;
    let section = elf.section_by_name(".note.nv.cuinfo")?;
    let note = section.elf_section_header().notes(elf.endian(), code).ok()??.next().ok()??;
    // It follows the note's own version and the virtual arch.
    number(note.desc(), 4, 2).ok()
}

/// The metadata notes of an AMD code object. A link of several objects keeps the note of each.
fn metadata(code: &[u8]) -> Result<Vec<Value>> {
    let elf = parse(code)?;
    let mut values = Vec::new();
    for section in elf.sections() {
        let notes = section
            .elf_section_header()
            .notes(elf.endian(), code)
            .context("its device code is damaged")?;
        for note in notes.into_iter().flatten() {
            let note = note.context("its device code is damaged")?;
            if note.name() == b"AMDGPU" {
                let value = rmpv::decode::read_value(&mut note.desc());
                values.push(value.context("its kernels' metadata is damaged")?);
            }
        }
    }
    Ok(values)
}

pub fn of_code_object(code: &[u8]) -> Result<Vec<Kernel>> {
    let describe = |entry: &Value| {
        let value = |key: &str| entry[key].as_u64();
        let name = entry[".name"].as_str().unwrap_or_default();
        kernel(
            name,
            value(".vgpr_count"),
            value(".group_segment_fixed_size"),
            value(".private_segment_fixed_size"),
        )
    };
    let notes = metadata(code)?;
    let entries = notes.iter().filter_map(|note| note["amdhsa.kernels"].as_array()).flatten();
    // Each object that instantiates a kernel's template describes it.
    let mut seen = HashSet::new();
    Ok(entries.map(describe).filter(|kernel| seen.insert(kernel.symbol.clone())).collect())
}

/// The ELF file as an image, if it is device code and not a host's.
pub fn bare_image(code: &[u8]) -> Result<Option<Image>> {
    let (arch, format, kernels) = match number(code, 18, 2)? {
        MACHINE_CUDA => {
            // The arch is in the flags' first byte up to ABI version 7, and then in their second.
            let at = if number(code, 8, 1)? < 8 { 48 } else { 49 };
            (format!("sm_{}", number(code, at, 1)?), Format::Cubin, of_cubin(code)?)
        }
        MACHINE_AMDGPU => {
            let target = metadata(code)?.iter().find_map(|note| {
                Some(note["amdhsa.target"].as_str()?.split_once("--")?.1.to_owned())
            });
            (target.unwrap_or_default(), Format::Hsaco, of_code_object(code)?)
        }
        _ => return Ok(None),
    };
    Ok(Some(Image::new(arch, format, code, kernels)))
}

pub fn bare_ptx(code: &[u8]) -> Option<Image> {
    let mut targets =
        str::from_utf8(code).ok()?.lines().filter_map(|line| line.strip_prefix(".target sm_"));
    let arch = format!("compute_{}", targets.next()?.split([',', ' ']).next()?);
    Some(Image::new(arch, Format::Ptx, code, of_ptx(code)))
}
