//! The object that holds a device link's images, and registers them.

use std::{collections::BTreeSet, fmt::Write, fs};

use super::{SECTION, write_package};
use crate::step::{
    error::{At, Result, fail},
    host::{self, GCC_ROOT},
    position, rdc,
    sandbox::{Sandbox, tmp},
    words,
};

/// Starts the symbol of each region's and variable's entry in a host object.
const ENTRY: &str = ".offloading.entry.";
const REGION: &str = "__omp_offloading_";
const SECTION_TYPE: &str = "0x6fff4c0b";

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
        write_package(sandbox, &[(arch, input.path)], true, &file)?;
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
    host::run_gcc(sandbox, words!["-O1", "-c", tmp("device_link.c"), "-o", tmp("device_link.o")])?;
    host::archive_objects(sandbox, vec![tmp("device_link.o")], "link_archive")
}
