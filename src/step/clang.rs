//! clang's device and host passes, for CUDA and HIP. Its driver runs each, so it picks the flags.

use std::collections::BTreeSet;

use super::{
    dryrun::{self, Job},
    embed,
    error::{Result, fail},
    flags::{self, Side},
    hip, host, own_toolchain,
    pack::Pack,
    pch, ptxas,
    request::Request,
    sandbox::{CWD, SDK, Sandbox, tmp},
    words,
};

pub fn is_hip(request: &Request) -> bool {
    request.optional("language") == Some("hip")
}

/// The side that the action is for: it has an arch of its own, or it is the host's.
pub fn side(request: &Request) -> Side {
    match request.optional("virtual_arch") {
        Some(_) => Side::Device,
        None => Side::Host,
    }
}

/// The start of clang's command in every language.
pub fn start(request: &Request) -> Result<Vec<String>> {
    Ok(words![
        format!("{SDK}/clang/bin/clang++"),
        "--no-default-config",
        "-no-canonical-prefixes",
        format!("--target={}", host::triple(request.sdk("gcc").unwrap_or_default())?),
        format!("--sysroot={}/sysroot", host::GCC_ROOT),
        format!("--gcc-toolchain={}", host::GCC_ROOT),
        // The default depends on the machine's Linux distribution.
        "-fno-addrsig",
        format!("-ffile-prefix-map={CWD}=."),
        format!("-ffile-prefix-map={CWD}/="),
        "-fPIC",
        // `--copt` is written for GCC, and a pass uses only some options.
        "-Wno-unknown-warning-option",
        "-Wno-unused-command-line-argument",
    ])
}

/// The driver with everything that does not depend on the source, for the device side of `arch`
/// or, with no `arch`, for the host side. A precompiled header is made with the same.
pub fn driver(sandbox: &Sandbox, arch: Option<&str>) -> Result<Vec<String>> {
    let request = sandbox.request;
    let mut command = start(request)?;
    if is_hip(request) {
        command.extend(words!["-xhip", format!("--rocm-path={SDK}/rocm")]);
    } else {
        command.extend(words![
            "-xcuda",
            format!("--cuda-path={SDK}/cuda"),
            "-Wno-unknown-cuda-version"
        ]);
        // CUDA 13 keeps Thrust and CUB here.
        command.push(format!("-idirafter{SDK}/cuda/include/cccl"));
        // A pass is told one arch, so the driver's own list would be wrong.
        command.push("-U__CUDA_ARCH_LIST__".to_owned());
    }
    command.extend(request.has_feature("rdc").then(|| "-fgpu-rdc".to_owned()));
    let side = if let Some(arch) = arch {
        let arch = arch.replace("compute_", "sm_");
        command.extend(words!["--offload-device-only", format!("--offload-arch={arch}")]);
        Side::Device
    } else {
        // The host side depends on no arch, but the driver wants one that the SDK has.
        let any_arch = if is_hip(request) { "gfx90a" } else { "sm_80" };
        command.extend(words!["--offload-host-only", format!("--offload-arch={any_arch}")]);
        Side::Host
    };
    // Last, so that it wins. The new driver leaves device code to a linker that GCC does not run.
    Ok([command, options(sandbox, side)?, words!["--no-offload-new-driver"]].concat())
}

/// The options of the mode, the features and the user for one side.
pub fn options(sandbox: &Sandbox, side: Side) -> Result<Vec<String>> {
    let request = sandbox.request;
    let mut command = host::mode_flags(request.one("mode")?);
    if side == Side::Device {
        command.extend(device_options(request)?);
    }
    command.extend(own_toolchain::clang_options(sandbox, side)?);
    command.extend(flags::options(request, "cxxopts", side));
    command.extend(flags::options(request, "copts", side));
    if side == Side::Host {
        command.extend(flags::options(request, "host_copts", side));
    } else if flags::has_device_debug(request) {
        // Last, because no optimisation level may win over it.
        command.extend(words!["-O0", "-g"]);
    }
    Ok(command)
}

fn device_options(request: &Request) -> Result<Vec<String>> {
    let mode = request.one("mode")?;
    let has = |feature| request.has_feature(feature);
    let fast = has("gpu_fast_math");
    let choices = [
        // As with nvcc, only a debug build has slow kernels.
        (mode == "fastbuild", "-O2"),
        (mode != "dbg" && has("gpu_line_info"), "-gline-tables-only"),
        (fast, "-ffast-math"),
        (fast || has("gpu_flush_denormals"), "-fgpu-flush-denormals-to-zero"),
        (fast || has("gpu_approx_transcendentals"), "-fgpu-approx-transcendentals"),
        (request.one("language")? == "cuda" && has("gpu_short_pointers"), "-fcuda-short-ptr"),
        (is_hip(request) && has("gpu_wave64"), "-mwavefrontsize64"),
        (is_hip(request), "--no-gpu-bundle-output"),
    ];
    let chosen = choices.into_iter().filter(|(is_on, _)| *is_on);
    let mut options: Vec<String> = chosen.map(|(_, option)| option.to_owned()).collect();
    if let Some(threads) = request.optional("max_threads_per_block").filter(|_| is_hip(request)) {
        options.push(format!("--gpu-max-threads-per-block={threads}"));
    }
    Ok(options)
}

/// The command with which the driver's `command` would run `tool`.
pub fn planned_job(sandbox: &Sandbox, mut command: Vec<String>, tool: &str) -> Result<Job> {
    command.push("-###".to_owned());
    let mut jobs = dryrun::clang_jobs(&sandbox.capture(&command)?).into_iter();
    match jobs.find(|job| job.tool() == tool) {
        Some(job) => Ok(job),
        None => {
            fail!("with these `copts` clang runs no {tool}; remove options that choose a phase")
        }
    }
}

/// The command with which `driver` would run `tool` on the device code of any source.
pub fn planned_device_tool(sandbox: &Sandbox, mut driver: Vec<String>, tool: &str) -> Result<Job> {
    sandbox.write(&tmp("empty"), "")?;
    driver.extend(words!["-c", tmp("empty"), "-o", tmp("planned")]);
    planned_job(sandbox, driver, tool)
}

/// The driver for the action's side, with the macros and search path of `pack`.
///
/// Not every clang defines the arch list. Without it, CUB builds its kernels for all GPUs' tunings.
pub fn driver_for_target(sandbox: &Sandbox, pack: &Pack) -> Result<Vec<String>> {
    let request = sandbox.request;
    let mut command = driver(sandbox, request.optional("virtual_arch"))?;
    // Before the options, which may override them.
    command.splice(1..1, pack.preprocessor_options());
    let numbers: BTreeSet<u32> =
        pack.arch_list.iter().filter_map(|arch| arch_number(arch)).collect();
    if !numbers.is_empty() {
        // In a header, because clang refuses a `-D` that a precompiled header was made without.
        let list: Vec<String> = numbers.iter().map(|number| format!("{number}0")).collect();
        let definition =
            format!("#pragma clang system_header\n#define __CUDA_ARCH_LIST__ {}\n", list.join(","));
        sandbox.write_dated(&tmp("arch_list.h"), definition.as_bytes())?;
        command.extend(words!["-include", tmp("arch_list.h")]);
    }
    Ok(command)
}

/// The command for one pass over the action's source, without its phase and output.
pub fn pass(sandbox: &Sandbox) -> Result<Vec<String>> {
    let request = sandbox.request;
    let pack = Pack::unpack(sandbox, "sources")?;
    let mut command = driver_for_target(sandbox, &pack)?;
    command.extend(pch::options(sandbox, &pack)?);
    // All passes of a source share this id; it goes into the names of internal symbols.
    command.extend(words![
        format!("-cuid={}", request.unit_id(&pack.source)?),
        pack.source_argument()
    ]);
    Ok(command)
}

fn arch_number(arch: &str) -> Option<u32> {
    arch.strip_prefix("compute_")?.trim_end_matches(['a', 'f']).parse().ok()
}

pub fn device(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut command = pass(sandbox)?;
    if !is_hip(request) {
        command.extend(words!["-S", "-o", tmp("unit.ptx")]);
        sandbox.run(&command)?;
        let ptx = ptxas::with_relative_paths(&sandbox.read(&tmp("unit.ptx"))?);
        return sandbox.write(&tmp("ptx"), ptx);
    }
    if let Some(library) = request.optional("instrument_lib") {
        sandbox.link(library, &tmp("instrument.bc"))?;
        command.push(format!("--gpu-instrument-lib={}", tmp("instrument.bc")));
    }
    if !request.has_feature("rdc") {
        return hip::code_object(sandbox, command);
    }
    command.extend(words!["-c", "-o", tmp("bitcode")]);
    sandbox.run(&command)
}

/// Runs a host pass that lacks only `-o`.
pub fn compile_object(sandbox: &Sandbox, mut command: Vec<String>) -> Result<()> {
    let is_profiled =
        |option: &String| option.starts_with("-fprofile-") && option.contains("generate");
    if command.iter().any(is_profiled) {
        // clang's driver would ask the linker for the profile writer; GCC's, which links, does not.
        sandbox.write(&tmp("profile.h"), "asm(\".globl __llvm_profile_runtime\");\n")?;
        command.extend(words!["-include", tmp("profile.h")]);
    }
    host::compile_object(sandbox, command)
}

pub fn host(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut command = pass(sandbox)?;
    command.push("-c".to_owned());
    let (is_whole, has_rdc) = (request.output("object").is_some(), request.has_feature("rdc"));
    if !(is_hip(request) && has_rdc) {
        let fatbin = embed::fatbin_or_placeholder(sandbox)?;
        command.extend(words!["-Xclang", "-fcuda-include-gpubinary", "-Xclang", fatbin]);
    }
    compile_object(sandbox, command)?;
    match (has_rdc, is_hip(request)) {
        (true, true) if is_whole => hip::embed_bitcode(sandbox),
        (true, false) => set_module_id(sandbox),
        _ => Ok(()),
    }
}

/// Replaces the module id of a relocatable CUDA object. clang derives it from the source's path
/// alone, so two targets that compile one file could not be in one program.
fn set_module_id(sandbox: &Sandbox) -> Result<()> {
    const WRAPPER: &[u8] = b"__fatbinwrap__nv_";
    let path = tmp(host::object_role(sandbox.request));
    let mut object = sandbox.read(&path)?;
    let Some(at) = object.windows(WRAPPER.len()).rposition(|window| window == WRAPPER) else {
        return Ok(());
    };
    let digits = object[at + WRAPPER.len()..].iter().take_while(|byte| byte.is_ascii_hexdigit());
    let old: Vec<u8> = b"__nv_".iter().chain(digits.take(16)).copied().collect();
    let id = sandbox.request.unit_id(&String::from_utf8_lossy(&old))?;
    let new = format!("__nv_{}", &id[..old.len() - "__nv_".len()]);
    for start in 0..object.len() {
        if object[start..].starts_with(&old) {
            object[start..start + old.len()].copy_from_slice(new.as_bytes());
        }
    }
    sandbox.write(&path, object)
}
