//! Puts device code into a host object that was compiled around a placeholder.
//!
//! The host pass then waits for no device pass, and outlives changes to the device code.

use super::{
    base_name,
    error::{At, Result, fail},
    hip, host, openmp, position,
    sandbox::{Sandbox, tmp},
    words,
};

/// Stands in for the fatbin while the host side is compiled.
pub const PLACEHOLDER: &str = "rules_gpu: the fatbin goes here";

/// The file that a clang host pass embeds.
pub fn fatbin_or_placeholder(sandbox: &Sandbox) -> Result<String> {
    match sandbox.request.output("object") {
        Some(_) => sandbox.link_input("fatbin", "unit.fatbin"),
        None => sandbox.write(&tmp("unit.fatbin"), PLACEHOLDER).map(|()| tmp("unit.fatbin")),
    }
}

/// Makes the finished object and, for a target's only source, its archive.
pub fn object(sandbox: &Sandbox) -> Result<()> {
    put_in_device_code(sandbox)?;
    let request = sandbox.request;
    let (Some(object), Some(_)) = (request.output("object"), request.output("archive")) else {
        return Ok(());
    };
    let member = tmp(&format!("objects/{}", base_name(object)));
    sandbox.link(&sandbox.path(&tmp("object")).to_string_lossy(), &member)?;
    host::archive_objects(sandbox, vec![member], "archive")
}

fn put_in_device_code(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let path = request.input("host_object")?;
    let object = std::fs::read(path).at(path)?;
    sandbox.write(&tmp("object"), &object)?;
    let section = match (request.one("language")?, request.has_feature("rdc")) {
        ("hip", true) => return hip::embed_bitcode(sandbox),
        ("hip", false) => ".hip_fatbin",
        ("openmp", _) => openmp::SECTION,
        (_, true) => "__nv_relfatbin",
        (_, false) => ".nv_fatbin",
    };
    if !object.starts_with(b"\x7fELF") || position(&object, b"\0.gnu.lto_.symtab").is_some() {
        return fail!(
            "the host compiler optimises at link time, and no option says so. Add `-flto` to `host_copts`."
        );
    }
    // clang leaves the fatbin out of an object with nothing to register.
    if position(&object, PLACEHOLDER.as_bytes()).is_none() {
        return Ok(());
    }
    let command = words![
        format!("{}/bin/objcopy", host::GCC_ROOT),
        format!("--update-section={section}={}", sandbox.link_input("fatbin", "unit.fatbin")?),
        tmp("object"),
    ];
    sandbox.run(&command)
}
