//! What only HIP has: offload bundles, and the device link of relocatable bitcode.

use std::collections::BTreeSet;

use super::{
    clang,
    clang_pass::Pass,
    elf,
    error::Result,
    host, link_options, outside, rdc,
    sandbox::{SDK, Sandbox, TMP, tmp},
    words,
};

const TRIPLE: &str = "amdgcn-amd-amdhsa";
const HOST_ENTRY: &str = "host-x86_64-unknown-linux-gnu";

fn bundler(sandbox: &Sandbox) -> Result<String> {
    let bundler = format!("{SDK}/clang/bin/clang-offload-bundler");
    // It refuses to start without a program of this name, though nothing that we ask runs it.
    sandbox.link(&sandbox.path(&bundler).to_string_lossy(), &tmp("llvm-objcopy"))?;
    Ok(bundler)
}

/// Bundles the code objects of `role` into the output `output`, which the runtime loads.
fn bundle_code_objects(sandbox: &Sandbox, role: &str, output: &str) -> Result<()> {
    let request = sandbox.request;
    sandbox.write(&tmp("empty"), "")?;
    let mut command = words![
        bundler(sandbox)?,
        "-type=o",
        "-bundle-align=4096",
        format!("-input={}", tmp("empty"))
    ];
    let mut targets = words![HOST_ENTRY];
    let mut inputs: Vec<_> = request
        .inputs(role)
        .map(|input| (input.virtual_arch.max(input.real_arch), input.path))
        .collect();
    inputs.sort_unstable();
    for (arch, path) in inputs {
        let name = tmp(&format!("{arch}.hsaco"));
        sandbox.link(path, &name)?;
        command.push(format!("-input={name}"));
        targets.push(format!("hipv4-{TRIPLE}--{arch}"));
    }
    command.extend(words![
        format!("-targets={}", targets.join(",")),
        format!("-output={}", tmp(output))
    ]);
    command.extend(request.has_feature("gpu_compress").then(|| "-compress".to_owned()));
    sandbox.run(&command)
}

pub fn bundle(sandbox: &Sandbox) -> Result<()> {
    bundle_code_objects(sandbox, "hsaco", "fatbin")
}

/// Adds each arch's bitcode to the host object, in the sections that the offload bundler reads.
pub fn embed_bitcode(sandbox: &Sandbox) -> Result<()> {
    sandbox.write(&tmp("host_entry"), [0])?;
    let mut entries = vec![(HOST_ENTRY.to_owned(), tmp("host_entry"))];
    for input in sandbox.request.inputs("bitcode") {
        let name = tmp(&format!("{}.bc", input.virtual_arch));
        sandbox.link(input.path, &name)?;
        entries.push((format!("hip-{TRIPLE}--{}", input.virtual_arch), name));
    }
    let mut command = words![format!("{}/bin/objcopy", host::GCC_ROOT), tmp("object")];
    for (entry, file) in entries {
        let section = format!("__CLANG_OFFLOAD_BUNDLE__{entry}");
        command.push(format!("--add-section={section}={file}"));
        command.push(format!("--set-section-flags={section}=readonly,exclude"));
    }
    sandbox.run(&command)
}

/// The command, without files, with which `driver` would link a code object.
pub fn linker(sandbox: &Sandbox, mut driver: Vec<String>) -> Result<Vec<String>> {
    driver.push("-fno-gpu-rdc".to_owned());
    let mut job = clang::planned_device_tool(sandbox, driver, "lld")?;
    job.remove("-o");
    job.0.retain(|word| !word.starts_with(TMP) && !word.ends_with("whole-archive"));
    Ok(job.0)
}

/// Compiles with `pass` and links. Given both jobs, the driver would start a second clang.
pub fn code_object(sandbox: &Sandbox, pass: &Pass) -> Result<()> {
    let lto = pass
        .command
        .iter()
        .rfind(|option| option.starts_with("-f") && option.contains("offload-lto"));
    let has_lto = lto.is_some_and(|option| option.starts_with("-foffload-lto"));
    let product = if has_lto { "-emit-llvm-bc" } else { "-emit-obj" };
    pass.run_with(words!["-S", "-Xclang", product, "-o", tmp("unit.o")])?;
    sandbox
        .run(&[sandbox.read_words("linker")?, words!["-o", tmp("hsaco"), tmp("unit.o")]].concat())
}

pub fn device_link(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let arch = request.one("real_arch")?;
    let mut command = linker(sandbox, clang::driver(sandbox, Some(arch))?)?;
    command.extend(words!["-o", tmp("linked_hsaco"), "--whole-archive"]);
    let archives = rdc::archives(sandbox)?;
    for archive in &archives {
        let device_archive = format!("{}.device.a", archive.name);
        let unbundle = words![
            bundler(sandbox)?,
            "-unbundle",
            "-type=a",
            "-allow-missing-bundles",
            format!("-targets=hip-{TRIPLE}--{arch}"),
            format!("-input={}", archive.name),
            format!("-output={device_archive}"),
        ];
        sandbox.run(&unbundle)?;
        let found = elf::members(&device_archive, &sandbox.read(&device_archive)?)?.len();
        if found < archive.parsed().filter(rdc::registers).count() {
            return archive.lacks(request, arch);
        }
        command.push(device_archive);
    }
    command.extend(link_options::for_device_linker(request)?);
    sandbox.run(&command)
}

/// Assembles the object that holds the linked bundle under the names that the host objects use.
pub fn link_stub(sandbox: &Sandbox) -> Result<()> {
    bundle_code_objects(sandbox, "linked_hsaco", "linked_fatbin")?;
    let archives = rdc::archives(sandbox)?;
    let objects: Vec<_> = archives.iter().flat_map(rdc::Archive::parsed).collect();
    let undefined: BTreeSet<&str> =
        objects.iter().flat_map(elf::Object::undefined_symbols).collect();
    let labels = |prefix: &str| -> String {
        let names = undefined.iter().filter(|name| name.starts_with(prefix));
        names
            .map(|name| format!(".globl {name}\n.hidden {name}\n{name}:\n"))
            .collect::<Vec<_>>()
            .concat()
    };
    // Asks for each host object, which registers its variables only if it is linked.
    let ids = undefined.iter().filter_map(|name| name.strip_prefix("__hip_fatbin_"));
    let objects: String = ids.flat_map(|id| [".globl __hip_cuid_", id, "\n"]).collect();
    let assembly = format!(
        ".section .hip_gpubin_handle,\"aw\"\n.p2align 3\n{}.zero 8\n\
         .section .hip_fatbin,\"a\"\n.p2align 12\n{}.incbin \"{}\"\n\
         {objects}{}.section .note.GNU-stack,\"\"\n",
        labels("__hip_gpubin_handle"),
        labels("__hip_fatbin"),
        tmp("linked_fatbin"),
        rdc::marker_assembly(sandbox.request),
    );
    sandbox.write(&tmp("device_link.s"), assembly)?;
    let command = words![
        format!("{}/bin/as", host::GCC_ROOT),
        tmp("device_link.s"),
        "-o",
        tmp("device_link.o")
    ];
    sandbox.run(&command)?;
    rdc::publish_stub(sandbox, &archives)
}

/// Compiles a source to a bitcode library that, like ROCm's own, suits every arch.
pub fn bitcode(sandbox: &Sandbox) -> Result<()> {
    let pack = super::pack::Pack::unpack(sandbox, "sources")?;
    let options = words![
        // The compile that links this library brings ROCm's, for its own arch.
        "-nogpulib",
        "-fgpu-rdc",
        "-fuse-cuid=none",
        "-c",
        pack.source_argument(),
        "-o",
        tmp("library"),
    ];
    let driver = clang::driver(sandbox, Some("gfx9-generic"))?;
    let mut job = clang::planned_job(
        sandbox,
        [driver, pack.preprocessor_options(), options].concat(),
        "clang++",
    )?;
    job.remove("-target-cpu");
    sandbox.run(&[job.0, outside::cc1_options(sandbox.request)].concat())?;
    outside::refuse_files_read(sandbox)
}
