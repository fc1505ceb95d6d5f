//! Sorts the user's options: which pass gets them, and which the rules keep to themselves.

use super::{
    error::{Result, fail},
    request::Request,
};

/// The features that change how GPU code is compiled; docs/rules.md describes them.
pub const FEATURES: [&str; 9] = [
    "cuda_device_debug",
    "gpu_approx_transcendentals",
    "gpu_compress",
    "gpu_device_debug",
    "gpu_fast_math",
    "gpu_flush_denormals",
    "gpu_line_info",
    "gpu_short_pointers",
    "gpu_wave64",
];

const KEPT_FILES: &str = "the intermediate files are kept in the package's `_objs`";

/// Options that choose archs, phases or files, and what to use in their place.
const RESERVED: [(&[&str], &str); 7] = [
    (
        &[
            "-gencode",
            "--generate-code",
            "-arch",
            "--gpu-architecture",
            "-code",
            "--gpu-code",
            "--offload-arch",
            "-fopenmp-targets",
            "--cuda-gpu-arch",
            "--cuda-include-ptx",
            "--amdgpu-target",
            "-dlto",
            "--dlink-time-opt",
        ],
        "list archs in the `archs` attribute",
    ),
    (
        &[
            "-rdc",
            "--relocatable-device-code",
            "-dc",
            "--device-c",
            "-fgpu-rdc",
            "-dlink",
            "-ewp",
            "--extensible-whole-program",
        ],
        "set `rdc = True`",
    ),
    (&["-optf", "--options-file"], "list the file's options in `copts`"),
    (&["--offload-compress"], "add `gpu_compress` to `features`"),
    (&["-Xcuda-fatbinary"], "use `fatbinopts`"),
    (&["-keep-dir", "--keep-dir"], KEPT_FILES),
    (
        &[
            "-c",
            "-o",
            "-E",
            "-S",
            "-x",
            "-ptx",
            "--ptx",
            "-cubin",
            "--cubin",
            "-fatbin",
            "--fatbin",
            "-ccbin",
            "--compiler-bindir",
            "--cuda-device-only",
            "--cuda-host-only",
        ],
        "the rules run each phase themselves; `cuda_device_code` and `hip_device_code` give \
         device code as files",
    ),
];

pub fn refuse_reserved(request: &Request) -> Result<()> {
    if request.one("language")? == "cc" {
        return Ok(());
    }
    for option in request.all("copts") {
        let name = option.split(['=', ' ']).next().unwrap_or_default();
        let reserved = RESERVED.iter().find(|(names, _)| names.contains(&name));
        // clang would split each pass into several jobs.
        let splits_passes = name.ends_with("-save-temps") && request.sdk("clang").is_some();
        if let Some(cure) = reserved.map(|(_, cure)| *cure).or(splits_passes.then_some(KEPT_FILES))
        {
            return fail!("{}: `copts` cannot hold `{option}`: {cure}.", request.one("label")?);
        }
    }
    Ok(())
}

pub fn user_options(request: &Request) -> impl Iterator<Item = &String> + Clone {
    ["host_flags", "cxxopts", "copts", "host_copts"].into_iter().flat_map(|fact| request.all(fact))
}

/// The folders that the user's options add to the search path.
pub fn include_folders(request: &Request) -> impl Iterator<Item = &str> {
    let options = user_options(request);
    let followers = options.clone().skip(1).map(String::as_str).chain([""]);
    options.zip(followers).filter_map(|(option, next)| {
        let names =
            ["-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include"];
        let value = names.iter().find_map(|name| option.strip_prefix(name))?;
        Some(if value.is_empty() { next } else { value.trim_start_matches('=') })
    })
}

pub fn is_coverage(option: &str) -> bool {
    matches!(option, "--coverage" | "-coverage" | "-ftest-coverage" | "-fprofile-arcs")
}

/// Whether `option` is for coverage, profiling or a sanitizer, none of which device code has.
fn is_host_instrumentation(option: &str) -> bool {
    let families = [
        "-fsanitize",
        "-fno-sanitize",
        "-fprofile-",
        "-fcs-profile-",
        "-fcoverage-",
        "-fauto-profile",
        "-fxray-",
    ];
    is_coverage(option) || option == "-pg" || families.iter().any(|name| option.starts_with(name))
}

/// Which side of a source a pass compiles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
}

/// Makes a generated file that an option names, as `$(location)` does, the packed one.
pub fn with_portable_outputs(option: &str) -> String {
    match option.find("bazel-out/") {
        Some(at) => format!("{}{}", &option[..at], super::scan::portable(&option[at..])),
        None => option.to_owned(),
    }
}

/// The options of `fact` that apply to `side`.
pub fn options(request: &Request, fact: &str, side: Side) -> Vec<String> {
    let mut options: Vec<String> =
        request.all(fact).iter().map(|option| with_portable_outputs(option)).collect();
    if side == Side::Host && fact == "cxxopts" && request.has_feature("coverage") {
        options.push("--coverage".to_owned());
    }
    if side == Side::Device {
        let mut kept: Vec<String> = Vec::new();
        for option in options {
            let forwarded = option.strip_prefix("-Xcompiler=").unwrap_or(&option);
            if !is_host_instrumentation(forwarded) {
                kept.push(option);
            } else if kept.last().is_some_and(|last| last == "-Xcompiler" || last == "-Xarch_host")
            {
                kept.pop();
            }
        }
        return kept;
    }
    options
}

pub fn has_device_debug(request: &Request) -> bool {
    request.has_feature("gpu_device_debug") || request.has_feature("cuda_device_debug")
}

/// What the target asks of ptxas, under either CUDA compiler.
pub fn ptxas_options(request: &Request) -> Vec<String> {
    let bound = request.optional("max_threads_per_block");
    let bound = bound.map(|threads| format!("--maxntid={threads}"));
    bound.into_iter().chain(request.all("ptxasopts").iter().cloned()).collect()
}

/// What the target asks of fatbinary, under either CUDA compiler.
pub fn fatbinary_options(request: &Request) -> Vec<String> {
    let compress = request.has_feature("gpu_compress").then(|| "-compress-all".to_owned());
    compress.into_iter().chain(request.all("fatbinopts").iter().cloned()).collect()
}
