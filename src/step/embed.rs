//! Puts device code into a host object that was compiled around a placeholder.
//!
//! The host pass then waits for no device pass, and outlives changes to the device code.

use std::fs;

use super::{
    base_name,
    elf::{self, Object},
    error::{At, Result, fail},
    hip, host, identity, openmp,
    sandbox::{Sandbox, tmp},
    scan::portable,
    words,
};

/// Stands in for the fatbin while the host side is compiled. It ends its section, so the source's own
/// data there stays where it is.
pub const PLACEHOLDER: &str = "rules_gpu: the fatbin goes here";

/// Whether the host pass makes the finished object, and so is given the device code.
pub fn is_whole(sandbox: &Sandbox) -> bool {
    sandbox.request.output("object").is_some()
}

/// The file that a host pass embeds.
pub fn fatbin_or_placeholder(sandbox: &Sandbox) -> Result<String> {
    match is_whole(sandbox) {
        true => sandbox.link_input("fatbin", "embedded"),
        false => sandbox.write(&tmp("embedded"), PLACEHOLDER).map(|()| tmp("embedded")),
    }
}

/// Makes the finished object and, for a target's only source, its archive.
pub fn object(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    sandbox.write(&tmp("object"), sandbox.read_input("host_object")?)?;
    finish(sandbox)?;
    let (Some(object), Some(_)) = (request.output("object"), request.output("archive")) else {
        return Ok(());
    };
    let member = tmp(&format!("objects/{}", base_name(object)));
    sandbox.link(&sandbox.path(&tmp("object")).to_string_lossy(), &member)?;
    host::archive_objects(sandbox, vec![member], "archive")
}

/// Completes the output `object`: with its device code, and with names that no other object has.
pub fn finish(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut options = Vec::new();
    let section = match (request.one("language")?, request.has_feature("rdc")) {
        ("hip", true) => return hip::embed_bitcode(sandbox),
        ("hip", false) => {
            // It marks the source for a device link, so here nothing refers to it.
            options.extend(words!["--wildcard", "--weaken-symbol=__hip_cuid_*"]);
            ".hip_fatbin"
        }
        ("openmp", _) => openmp::SECTION,
        (_, true) => "__nv_relfatbin",
        (_, false) => {
            rename_anonymous_namespace(sandbox)?;
            ".nv_fatbin"
        }
    };
    if request.inputs("host_object").next().is_some() {
        options.extend(replacement(sandbox, section)?);
    }
    if options.is_empty() {
        return Ok(());
    }
    sandbox
        .run(&[words![format!("{}/bin/objcopy", host::GCC_ROOT), tmp("object")], options].concat())
}

/// nvcc makes the anonymous namespace a named one, whose symbols the linker would merge with those of
/// another build of the same source. The names in the fatbin are private to it, and stay.
fn rename_anonymous_namespace(sandbox: &Sandbox) -> Result<()> {
    let source = portable(sandbox.request.one("src_name")?);
    let mut object = sandbox.read(&tmp("object"))?;
    let ids = [
        identity::of_source(sandbox.request, &source)?,
        identity::of_object(&object, &sandbox.read_input("fatbin")?),
    ];
    let [old, new] = ids.map(|id| identity::module_id(&id, &source));
    // Types are told apart at run time by these names.
    elf::rename(&mut object, &old, &new, &[".rodata._ZTS"]);
    fs::write(sandbox.path(&tmp("object")), object).at("object")
}

/// objcopy's option that puts the fatbin in the placeholder's place, unless nothing refers to one.
fn replacement(sandbox: &Sandbox, section: &str) -> Result<Option<String>> {
    let bytes = sandbox.read(&tmp("object"))?;
    let Some(object) = Object::parse(&bytes).filter(|object| !object.has_section(".gnu.lto_"))
    else {
        return fail!("the host compiler made no machine code. Add `-fno-lto` to `host_copts`.");
    };
    let content = object.section(section).unwrap_or_default();
    // clang ends it as a string.
    let content = content.strip_suffix(b"\0").unwrap_or(content);
    if let Some(own_data) = content.strip_suffix(PLACEHOLDER.as_bytes()) {
        sandbox.write(&tmp("section"), [own_data, &sandbox.read_input("fatbin")?].concat())?;
        return Ok(Some(format!("--update-section={section}={}", tmp("section"))));
    }
    // clang leaves the fatbin out of an object with nothing to register.
    let needs_fatbin = section == openmp::SECTION
        || [".nvFatBinSegment", ".hipFatBinSegment"].iter().any(|name| object.has_section(name));
    match needs_fatbin {
        true => fail!("the host compiler left no place for the device code in {section}"),
        false => Ok(None),
    }
}
