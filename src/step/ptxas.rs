//! NVIDIA's tools as clang's driver calls them: from PTX to cubins, and on to a fatbin.

use super::{
    clang,
    error::{Result, fail},
    flags,
    sandbox::{CWD, SDK, Sandbox, TMP, tmp},
    words,
};

/// Makes the paths in debug and line information relative to the workspace.
pub fn with_relative_paths(ptx: &[u8]) -> Vec<u8> {
    let as_data =
        |text: &str| text.bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(",");
    // DWARF refers to its entries by offset, so the folder's name must keep its length.
    let folder = format!(".b8 {}\n", as_data(CWD));
    let same_folder = format!(".b8 {}\n", as_data(&"./".repeat(CWD.len() / 2)));
    let prefix = format!("\"{CWD}/");
    let mut result = Vec::with_capacity(ptx.len());
    for line in ptx.split_inclusive(|&byte| byte == b'\n') {
        match str::from_utf8(line) {
            Ok(text) if text.starts_with("\t.file") => {
                result.extend(text.replace(&prefix, "\"").replace("\"./", "\"").bytes())
            }
            Ok(text) if text == folder => result.extend(same_folder.bytes()),
            _ => result.extend(line),
        }
    }
    result
}

/// The command, without files and arch, with which `driver` would run ptxas.
pub fn assembler(sandbox: &Sandbox, driver: Vec<String>) -> Result<Vec<String>> {
    let mut job = clang::planned_device_tool(sandbox, driver, "ptxas")?;
    job.remove("--gpu-name");
    job.remove("--output-file");
    job.0.retain(|word| !word.starts_with(TMP));
    Ok(job.0)
}

pub fn assemble(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let files = words![
        "--gpu-name",
        request.one("real_arch")?,
        "--output-file",
        tmp("cubin"),
        sandbox.link_input("ptx", "unit.ptx")?,
    ];
    sandbox.run(&[sandbox.read_words("assembler")?, files, flags::ptxas_options(request)].concat())
}

pub fn fatbinary(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut command = words![format!("{SDK}/cuda/bin/fatbinary"), "-64", "--create", tmp("fatbin")];
    if sandbox.read_words("assembler")?.iter().any(|option| option == "-g") {
        command.push("-g".to_owned());
    }
    for (virtual_arch, code) in request.pairs("codes") {
        let (kind, role, real_arch) =
            if code == virtual_arch { ("ptx", "ptx", "") } else { ("elf", "cubin", code) };
        let mut inputs = request.inputs(role);
        let Some(input) =
            inputs.find(|input| (input.virtual_arch, input.real_arch) == (virtual_arch, real_arch))
        else {
            return fail!("the action has no {role} for {code}");
        };
        let name = tmp(&format!("{virtual_arch}.{code}.{role}"));
        sandbox.link(input.path, &name)?;
        let number = code.rsplit('_').next().unwrap_or(code);
        command.push(format!("--image3=kind={kind},sm={number},file={name}"));
    }
    command.extend(flags::fatbinary_options(request));
    sandbox.run(&command)
}
