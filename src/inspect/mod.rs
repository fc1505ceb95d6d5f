//! Finds the device code in objects, archives, libraries, programs, fatbins and offload bundles.

mod bundle;
mod bytes;
mod fatbin;
mod kernels;
mod package;
pub mod runs_on;

use anyhow::{Context, Result, bail};
use object::{Object, ObjectSection, read::archive::ArchiveFile};
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Cubin,
    Ptx,
    /// NVIDIA's or LLVM's intermediate code, which a device link consumes.
    Bitcode,
    Hsaco,
    /// Code for a processor that acts as an OpenMP device.
    Elf,
}

#[derive(Debug, Clone, Serialize)]
pub struct Kernel {
    pub name: String,
    pub symbol: String,
    /// Known for machine code only. Shared and stack memory are in bytes.
    pub registers: Option<u64>,
    pub shared: Option<u64>,
    pub stack: Option<u64>,
}

/// The device code of one module for one arch.
#[derive(Debug, Clone, Serialize)]
pub struct Image {
    pub arch: String,
    pub format: Format,
    /// Its bytes, uncompressed.
    pub size: usize,
    pub kernels: Vec<Kernel>,
    /// The CUDA release that assembled a cubin, as in 132, if the cubin says.
    #[serde(skip)]
    pub toolkit: Option<usize>,
}

impl Image {
    fn new(arch: String, format: Format, code: &[u8], kernels: Vec<Kernel>) -> Self {
        let toolkit = (format == Format::Cubin).then(|| kernels::toolkit_of_cubin(code)).flatten();
        Self { arch, format, size: code.len(), kernels, toolkit }
    }
}

/// The images of which a runtime loads one.
pub type Module = Vec<Image>;

const BUNDLE_SECTION: &str = "__CLANG_OFFLOAD_BUNDLE__";

fn in_elf(data: &[u8]) -> Result<Vec<Module>> {
    let elf = object::File::parse(data).context("it is a damaged ELF file")?;
    if let Some(image) = kernels::bare_image(data)? {
        return Ok(vec![vec![image]]);
    }
    // A device link leaves its inputs' relocatable code in the program too.
    let is_linked = elf.section_by_name(".nv_fatbin").is_some();
    let (mut modules, mut relocatable) = (Vec::new(), Vec::new());
    for section in elf.sections() {
        let content = || section.data().context("a section is cut off");
        match section.name().unwrap_or_default() {
            ".nv_fatbin" => modules.extend(fatbin::modules(content()?)?),
            "__nv_relfatbin" if !is_linked => modules.extend(fatbin::modules(content()?)?),
            ".hip_fatbin" => modules.extend(bundle::modules(content()?)?),
            ".llvm.offloading" => modules.extend(package::modules(content()?)?),
            name => {
                if let Some(entry) = name.strip_prefix(BUNDLE_SECTION) {
                    relocatable.extend(bundle::image(entry, content()?)?);
                }
            }
        }
    }
    modules.extend((!relocatable.is_empty()).then_some(relocatable));
    Ok(modules)
}

/// The modules in a file of any of the known kinds.
pub fn modules(data: &[u8]) -> Result<Vec<Module>> {
    if data.starts_with(b"\x7fELF") {
        in_elf(data)
    } else if data.starts_with(b"!<arch>\n") {
        let mut modules = Vec::new();
        for member in ArchiveFile::parse(data).context("it is a damaged archive")?.members() {
            let content =
                member.and_then(|member| member.data(data)).context("it is a damaged archive")?;
            modules.extend(if content.starts_with(b"\x7fELF") {
                in_elf(content)?
            } else {
                Vec::new()
            });
        }
        Ok(modules)
    } else if data.starts_with(&fatbin::MAGIC) {
        fatbin::modules(data)
    } else if data.starts_with(&package::MAGIC) {
        package::modules(data)
    } else if bundle::starts_bundle(data) {
        bundle::modules(data)
    } else if let Some(image) = kernels::bare_ptx(data) {
        Ok(vec![vec![image]])
    } else {
        bail!("it is not an ELF file, an archive, a fatbin, an offload bundle or PTX")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn noise_after_a_known_start_holds_no_kernels(
            start in prop::sample::select(vec![&super::fatbin::MAGIC[..], b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB", b"\x10\xff\x10\xad\x01\0\0\0", b"\x7fELF", b"!<arch>\n"]),
            noise in vec(prop_oneof![Just(0u8), Just(1), Just(16), any::<u8>()], 0..160),
        ) {
            let modules = super::modules(&[start, &noise].concat()).unwrap_or_default();
            prop_assert!(modules.iter().flatten().all(|image| image.kernels.is_empty()));
        }
    }
}
