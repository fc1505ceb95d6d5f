//! clang's device and host passes, for CUDA and HIP. Its driver runs each, so it picks the flags.

use super::{
    clang_pass::Pass,
    dryrun::{self, Job},
    elf::{self, Object},
    embed,
    error::{Result, fail},
    flags::{self, Side},
    hip, host, own_toolchain, ptxas,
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
    let mut for_all_cxx = flags::options(request, "cxxopts", side);
    // As with nvcc, the level for all C++ is the host's.
    if side == Side::Device && request.one("mode")? != "dbg" {
        for_all_cxx.retain(|option| !option.starts_with("-O"));
    }
    command.extend(for_all_cxx);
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
    let is_amd = request.optional("virtual_arch").is_some_and(|arch| arch.starts_with("gfx"));
    let is_amd = is_amd || is_hip(request);
    let is_nvidia = !is_amd && request.optional("virtual_arch") != Some("x86_64");
    let choices = [
        // As with nvcc and hipcc. clang hands the level on to ptxas, whose default it is.
        (mode != "dbg", "-O3"),
        (mode != "dbg" && has("gpu_line_info"), "-gline-tables-only"),
        (fast || has("gpu_flush_denormals"), "-fgpu-flush-denormals-to-zero"),
        (fast || has("gpu_approx_transcendentals"), "-fgpu-approx-transcendentals"),
        // nvcc's fast maths relaxes division and square roots of `float` alone. `-ffast-math` would
        // also reorder sums, and assume that there are no infinities and no NaNs.
        (fast && is_amd, "-fno-hip-fp32-correctly-rounded-divide-sqrt"),
        (request.one("language")? == "cuda" && has("gpu_short_pointers"), "-fcuda-short-ptr"),
        (is_hip(request) && has("gpu_wave64"), "-mwavefrontsize64"),
        (is_hip(request), "--no-gpu-bundle-output"),
    ];
    let chosen = choices.into_iter().filter(|(is_on, _)| *is_on);
    let mut options: Vec<String> = chosen.map(|(_, option)| option.to_owned()).collect();
    if fast && is_nvidia {
        options.extend(words!["-mllvm", "-nvptx-prec-divf32=0", "-mllvm", "-nvptx-prec-sqrtf32=0"]);
    }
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

/// Hands each of `options` to the compiler proper.
pub fn for_cc1(options: &[String]) -> Vec<String> {
    options.iter().flat_map(|option| words!["-Xclang", option]).collect()
}

pub fn device(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut pass = Pass::new(sandbox)?;
    if !is_hip(request) {
        pass.run_with(words!["-S", "-o", tmp("unit.ptx")])?;
        let ptx = ptxas::with_relative_paths(&sandbox.read(&tmp("unit.ptx"))?);
        return sandbox.write(&tmp("ptx"), ptx);
    }
    if let Some(library) = request.optional("instrument_lib") {
        sandbox.link(library, &tmp("instrument.bc"))?;
        pass.command.push(format!("--gpu-instrument-lib={}", tmp("instrument.bc")));
    }
    if !request.has_feature("rdc") {
        return hip::code_object(sandbox, &pass);
    }
    pass.run_with(words!["-c", "-o", tmp("bitcode")])
}

/// The options that link the profile writer into programs, if `command` needs it. clang's driver would
/// ask the linker for it; GCC's, which links, does not.
pub fn profile_options(sandbox: &Sandbox, command: &[String]) -> Result<Vec<String>> {
    let is_profiled =
        |option: &String| option.starts_with("-fprofile-") && option.contains("generate");
    if !command.iter().any(is_profiled) {
        return Ok(Vec::new());
    }
    sandbox.write(&tmp("profile.h"), "asm(\".globl __llvm_profile_runtime\");\n")?;
    Ok(words!["-include", tmp("profile.h")])
}

pub fn host(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let pass = Pass::new(sandbox)?;
    let mut command =
        [pass.command.clone(), profile_options(sandbox, &pass.command)?, words!["-c"]].concat();
    let has_rdc = request.has_feature("rdc");
    if !(is_hip(request) && has_rdc) {
        let fatbin = embed::fatbin_or_placeholder(sandbox)?;
        command.extend(for_cc1(&["-fcuda-include-gpubinary".to_owned(), fatbin]));
    }
    host::compile_object(sandbox, command, |command| pass.run(command))?;
    if has_rdc && !is_hip(request) {
        set_module_id(sandbox, &pass.pack.id)?;
    }
    if embed::is_whole(sandbox) { embed::finish(sandbox) } else { Ok(()) }
}

/// Replaces the module id of a relocatable CUDA object. clang derives it from the source's path
/// alone, so two targets that compile one file could not be in one program.
fn set_module_id(sandbox: &Sandbox, id: &str) -> Result<()> {
    const START: &str = "__nv_";
    let path = tmp(host::object_role(sandbox.request));
    let mut object = sandbox.read(&path)?;
    let old = Object::parse(&object).and_then(|object| {
        let mut symbols = object.undefined_symbols();
        symbols.find_map(|name| name.strip_prefix("__cudaRegisterLinkedBinary")).map(str::to_owned)
    });
    // An object with nothing to register has none.
    let Some(old) = old else { return Ok(()) };
    let Some(new) = old.strip_prefix(START).and_then(|digits| id.get(..digits.len())) else {
        return fail!("this clang writes a module id that rules_gpu does not know: {old}");
    };
    elf::rename(&mut object, &old, &format!("{START}{new}"), &["__nv_module_id"]);
    sandbox.write(&path, object)
}
