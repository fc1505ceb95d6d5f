//! The object that holds a device link's images, and registers them.

use std::{collections::BTreeSet, fmt::Write, fs};

use super::{ENTRY, SECTION, write_package};
use crate::step::{
    elf::Object,
    error::{At, Result, fail},
    host, position, rdc,
    sandbox::{Sandbox, tmp},
    stable_hash, words,
};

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
    let archives = rdc::archives(sandbox)?;
    let objects: Vec<Object> = archives.iter().flat_map(rdc::Archive::parsed).collect();
    let symbols = objects.iter().flat_map(Object::defined_symbols);
    let names: BTreeSet<&str> = symbols.filter_map(|name| name.strip_prefix(ENTRY)).collect();

    let mut assembly = rdc::marker_assembly(request);
    // The stubs of CUDA and HIP have such a symbol for each object, by which an overlap shows.
    let members = archives.iter().flat_map(|archive| &archive.objects);
    for id in BTreeSet::from_iter(members.map(|(_, bytes)| stable_hash(bytes))) {
        let name = format!("device_link_of_object_{id:016x}");
        let _ = writeln!(assembly, ".globl {name}\n.hidden {name}\n.set {name}, 0");
    }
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
        let Some(start) = position(&package, b"\x7fELF") else {
            return fail!("the device link for {arch} made no ELF file; check its `linkopts`");
        };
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
    rdc::publish_stub(sandbox, &archives)
}
