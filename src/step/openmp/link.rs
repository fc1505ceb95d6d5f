//! The device link of a target and its dependencies, and the object that registers its images.

use std::{collections::BTreeSet, fmt::Write, fs};

use super::{Device, SECTION, device_runtime, packager, write_package};
use crate::step::{
    error::{At, Result, fail},
    host::{self, GCC_ROOT},
    position, rdc,
    sandbox::{SDK, Sandbox, tmp},
    words,
};

/// Starts the symbol of each region's and variable's entry in a host object.
const ENTRY: &str = ".offloading.entry.";
const REGION: &str = "__omp_offloading_";
const SECTION_TYPE: &str = "0x6fff4c0b";

/// Takes the code for `arch` out of the archives, and returns the files' paths.
fn extract(sandbox: &Sandbox, arch: &str) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for archive in rdc::link_archives(sandbox)? {
        sandbox.run(&words![packager(), archive, format!("--image=arch={arch},kind=openmp")])?;
        // It numbers them, in the working folder. nvlink goes by the suffix.
        let stem = archive.rsplit('/').next().unwrap_or_default().trim_end_matches(".a");
        let (suffix, new_suffix) = match Device::of(arch) {
            Device::Nvidia => ("o", "cubin"),
            Device::Amd => ("bc", "bc"),
            Device::Cpu => ("o", "o"),
        };
        let names = (0..)
            .map(|index| format!("{stem}-{}-{arch}.{index}.{suffix}", Device::of(arch).triple()));
        for name in names.take_while(|name| sandbox.path(name).exists()) {
            let role = format!("{}.{new_suffix}", files.len());
            sandbox.keep(&name, &role)?;
            files.push(tmp(&role));
        }
    }
    Ok(files)
}

pub fn device_link(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let arch = request.one("real_arch")?;
    let files = extract(sandbox, arch)?;
    if files.is_empty() {
        return sandbox.write(&tmp("linked_image"), "");
    }
    let is_debug = request.one("mode")? == "dbg" || crate::step::flags::has_device_debug(request);
    let (linker, libraries) = match Device::of(arch) {
        Device::Nvidia => (
            words![format!("{SDK}/cuda/bin/nvlink"), "-arch", arch],
            Vec::from_iter(is_debug.then(|| "-g".to_owned())),
        ),
        Device::Amd => (
            words![format!("{SDK}/clang/bin/lld"), "-flavor", "gnu", "-shared", "--no-undefined"],
            words![
                device_runtime(sandbox, arch)?,
                format!("-plugin-opt=mcpu={arch}"),
                format!("-plugin-opt=O{}", if is_debug { 0 } else { 2 }),
            ],
        ),
        Device::Cpu => (
            [
                words![format!("{GCC_ROOT}/bin/gcc"), "-shared", "-Wl,-Bsymbolic"],
                host::link_flags(GCC_ROOT),
            ]
            .concat(),
            host::system_libraries(),
        ),
    };
    let output = words!["-o", tmp("linked_image")];
    sandbox.run(&[linker, output, files, libraries, request.all("linkopts").to_vec()].concat())
}

fn c_string(text: &str) -> String {
    let escaped = text.bytes().fold(String::new(), |mut escaped, byte| {
        let _ = write!(escaped, "\\{byte:03o}");
        escaped
    });
    format!("\"{escaped}\"")
}

pub fn link_stub(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let nm = words![format!("{GCC_ROOT}/bin/nm"), "--defined-only", "--just-symbols"];
    let listing = sandbox.capture(&[nm, rdc::link_archives(sandbox)?].concat())?;
    let names: BTreeSet<&str> =
        listing.lines().filter_map(|line| line.strip_prefix(ENTRY)).collect();

    let mut assembly = rdc::marker_assembly(request);
    let (mut declarations, mut images, mut packages) = (Vec::new(), Vec::new(), Vec::new());
    for input in request.inputs("linked_image") {
        let (arch, image) = (input.real_arch, fs::read(input.path).at(input.path)?);
        let symbols: BTreeSet<&[u8]> = image.split(|byte| *byte == 0).collect();
        // A linker may store one name as the end of another.
        let is_missing = |name: &&&str| {
            name.starts_with(REGION)
                && !symbols.contains(name.as_bytes())
                && position(&image, name.as_bytes()).is_none()
        };
        if let Some(name) = names.iter().find(is_missing) {
            return fail!(
                "{}: a dependency has no code for {arch} (its region {name}). Add {arch} to that target's `archs`.",
                request.one("label")?
            );
        }
        if image.is_empty() {
            continue;
        }
        let file = tmp(&format!("{arch}.package"));
        write_package(sandbox, &[(arch, input.path)], &file)?;
        let package = sandbox.read(&file)?;
        let start = position(&package, b"\x7fELF").unwrap_or_default();
        let _ = writeln!(
            assembly,
            ".pushsection {SECTION},\"a\",@{SECTION_TYPE}\n.p2align 3\n{arch}_package: .incbin \"{file}\"\n.popsection"
        );
        declarations.push(format!(
            "extern const char {arch}_package[] __attribute__((visibility(\"hidden\")));\n"
        ));
        images.push(format!(
            "{{{arch}_package + {start}, {arch}_package + {}}}",
            start + image.len()
        ));
        packages.extend(package);
    }
    sandbox.write(&tmp("linked_fatbin"), packages)?;

    let names: Vec<String> = names.into_iter().map(c_string).collect();
    let source = format!(
        "asm({});\n{}#define IMAGES {}\n#define NAMES {}\n{}",
        c_string(&assembly),
        declarations.concat(),
        images.join(","),
        names.join(","),
        if images.is_empty() { "" } else { include_str!("register.c") },
    );
    sandbox.write(&tmp("device_link.c"), source)?;
    let files = words!["-O1", "-c", tmp("device_link.c"), "-o", tmp("device_link.o")];
    sandbox.run(
        &[words![format!("{GCC_ROOT}/bin/gcc")], host::compile_flags(GCC_ROOT), files].concat(),
    )?;
    host::archive_objects(sandbox, vec![tmp("device_link.o")], "link_archive")
}
