//! Links the device code of a target and its dependencies with the device runtime, for one arch.

use super::{Device, ENTRY, packager};
use crate::step::{
    base_name,
    elf::Object,
    error::{Result, fail},
    flags, host, link_options, position, ptxas,
    rdc::{self, Archive},
    request::Request,
    sandbox::{SDK, Sandbox, tmp},
    words,
};

/// In every mode: unoptimised, the AMD back end crashes on the runtime. Functions that were
/// compiled without optimisation stay so.
const LINK_OPTIMISATION: &str = "--plugin-opt=O3";
/// The newest PTX that clang 19 knows, for which its driver compiles the sources.
const PTX_VERSION: &str = "+ptx85";

/// The target's file that replaces the device runtime of `arch`, if it has one.
fn replacement<'a>(request: &'a Request, arch: &str) -> Result<Option<&'a String>> {
    let arch_of = |file: &'a str| {
        let last = file.strip_suffix(".bc")?.rsplit(['-', '/']).next()?;
        (Device::of(last) != Device::Cpu).then_some(last)
    };
    let files = request.all("device_runtime").iter();
    match files.filter(|file| arch_of(file).is_none_or(|own| own == arch)).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [file] => Ok(Some(file)),
        [first, second, ..] => fail!(
            "{}: both {first} and {second} of `device_runtime` are for {arch}. End each name with `-<arch>.bc`.",
            request.one("label")?
        ),
    }
}

/// The path in the sandbox of the device runtime's bitcode for `arch`.
fn device_runtime(sandbox: &Sandbox, arch: &str) -> Result<String> {
    if let Some(file) = replacement(sandbox.request, arch)? {
        return sandbox.link(file, &tmp("runtime.bc")).map(|()| tmp("runtime.bc"));
    }
    let family = if Device::of(arch) == Device::Amd { "amdgpu" } else { "nvptx" };
    Ok(format!("{SDK}/openmp/lib/libomptarget-{family}-{arch}.bc"))
}

/// Takes the code for `arch` out of the archives, and returns the files' paths.
fn extract(sandbox: &Sandbox, archives: &[Archive], arch: &str) -> Result<Vec<String>> {
    let (triple, suffix) = (Device::of(arch).triple(), Device::of(arch).suffix());
    let mut files = Vec::new();
    for archive in archives {
        let count = files.len();
        let command = words![packager(), archive.name, format!("--image=arch={arch},kind=openmp")];
        sandbox.run(&command)?;
        // It numbers them, in the working folder.
        let stem = base_name(&archive.name).trim_end_matches(".a");
        let names = (0..).map(|index| format!("{stem}-{triple}-{arch}.{index}.{suffix}"));
        for name in names.take_while(|name| sandbox.path(name).exists()) {
            let role = format!("{}.{suffix}", files.len());
            sandbox.keep(&name, &role)?;
            files.push(tmp(&role));
        }
        let has_entries =
            |object: Object| object.defined_symbols().any(|name| name.starts_with(ENTRY));
        if files.len() == count && archive.parsed().any(has_entries) {
            return archive.lacks(sandbox.request, arch);
        }
    }
    Ok(files)
}

/// Mends what ptxas objects to in LLVM 19's debug information.
fn with_valid_debug_information(ptx: &str) -> String {
    let is_empty = !ptx.contains(".debug_info");
    let mend = |line: &str| match line.strip_prefix(".b64 ") {
        // The variable of an `assert`, by the name that it had before it was made valid.
        Some(name) if name.starts_with("__") => format!(".b64 {}", name.replace('.', "_$_")),
        _ if is_empty && line.starts_with(".target ") => line.replace(", debug", ""),
        _ => line.to_owned(),
    };
    ptx.split_inclusive('\n').map(mend).collect()
}

/// Turns bitcode `files` into one cubin, and returns the command that links it.
fn nvlink(sandbox: &Sandbox, arch: &str, files: Vec<String>) -> Result<Vec<String>> {
    let (ptx_file, cubin) = (tmp("linked.ptx"), tmp("linked.cubin"));
    let optimiser = words![
        format!("{SDK}/clang/bin/clang-nvlink-wrapper"),
        "--arch",
        arch,
        "--feature",
        PTX_VERSION,
        LINK_OPTIMISATION,
        "--lto-emit-asm",
        "-o",
        ptx_file,
    ];
    sandbox.run(&[optimiser, files, words![device_runtime(sandbox, arch)?]].concat())?;
    let ptx = ptxas::with_relative_paths(&sandbox.read(&ptx_file)?);
    let ptx = with_valid_debug_information(&String::from_utf8_lossy(&ptx));
    sandbox.write(&ptx_file, &ptx)?;
    let holds = |text: &str| ptx.contains(text);
    let debug = Vec::from_iter(holds(&format!("\n.target {arch}, debug")).then(|| "-g".to_owned()));
    let lines =
        Vec::from_iter((debug.is_empty() && holds("\n\t.loc")).then(|| "-lineinfo".to_owned()));
    let assembler =
        words![format!("{SDK}/cuda/bin/ptxas"), "-c", "-arch", arch, ptx_file, "-o", cubin];
    sandbox
        .run(&[assembler, debug.clone(), lines, flags::ptxas_options(sandbox.request)].concat())?;
    Ok([words![format!("{SDK}/cuda/bin/nvlink"), "-arch", arch, cubin], debug].concat())
}

/// The command that links bitcode `files` into a code object.
fn lld(sandbox: &Sandbox, arch: &str, files: Vec<String>) -> Result<Vec<String>> {
    let mut command =
        words![format!("{SDK}/clang/bin/lld"), "-flavor", "gnu", "-shared", "--no-undefined"];
    command.extend(words![format!("--plugin-opt=mcpu={arch}"), LINK_OPTIMISATION]);
    // The pinned runtime prints through a C library for GPUs, which no package has.
    if replacement(sandbox.request, arch)?.is_none() {
        for file in &files {
            if position(&sandbox.read(file)?, b"__llvm_omp_vprintf").is_some() {
                return fail!(
                    "{}: the pinned runtime has no printf for {arch}. Put the call under `#ifndef __AMDGPU__`, \
                     or name another runtime in `device_runtime`.",
                    sandbox.request.one("label")?
                );
            }
        }
        // A failed assertion then traps without a message.
        sandbox.write(
            &tmp("mute.c"),
            "void *stdout;\nint rpc_fprintf(void *a, void *b, void *c, long d) { return -1; }\n",
        )?;
        let target = words![
            format!("--target={}", Device::Amd.triple()),
            format!("-mcpu={arch}"),
            "-nogpulib"
        ];
        let files = words![
            "-O2",
            "-fvisibility=hidden",
            "-flto",
            "-c",
            "-xc",
            tmp("mute.c"),
            "-o",
            tmp("mute.bc")
        ];
        sandbox.run(
            &[words![format!("{SDK}/clang/bin/clang++"), "--no-default-config"], target, files]
                .concat(),
        )?;
        command.push(tmp("mute.bc"));
    }
    Ok([command, files, words![device_runtime(sandbox, arch)?]].concat())
}

pub fn device_link(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let arch = request.one("real_arch")?;
    let archives = rdc::archives(sandbox)?;
    let files = extract(sandbox, &archives, arch)?;
    if files.is_empty() {
        return sandbox.write(&tmp("linked_image"), "");
    }
    let linker = match Device::of(arch) {
        Device::Nvidia => nvlink(sandbox, arch, files)?,
        Device::Amd => lld(sandbox, arch, files)?,
        Device::Cpu => {
            host::link_command(sandbox, [words!["-shared", "-Wl,-Bsymbolic"], files].concat())?
        }
    };
    let options = link_options::for_device_linker(request)?;
    sandbox.run(&[linker, words!["-o", tmp("linked_image")], options].concat())
}
