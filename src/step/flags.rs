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

/// Options whose value may be the next word, beside those that start with `-X`.
const TAKE_VALUE: &str = "-D -I -L -U -idirafter -imacros -include -iquote -isystem -l -mllvm -std \
    --archive-options --compiler-options --define-macro --include --include-directory \
    --include-path --library --library-path --linker-options --nvlink-options --param \
    --pre-include --ptxas-options --std --system-include --undefine-macro";

/// Splits `words` into options, each with its value if that is a word of its own.
pub fn grouped(mut words: &[String]) -> impl Iterator<Item = &[String]> {
    std::iter::from_fn(move || {
        let option = words.first()?;
        let has_value = option.starts_with("-X") && !option.contains('=')
            || TAKE_VALUE.split(' ').any(|name| name == option);
        words.split_off(..words.len().min(1 + usize::from(has_value)))
    })
}

/// The value in `group`, if its option is one of `names`: attached, after `=`, or as the next word.
pub fn value_of<'a>(group: &'a [String], names: &[&str]) -> Option<&'a str> {
    names.iter().find_map(|name| match (group[0].strip_prefix(name)?, group.get(1)) {
        ("", value) => value.map(String::as_str),
        (rest, _) if name.starts_with("--") => rest.strip_prefix('='),
        (rest, _) => Some(rest.strip_prefix('=').unwrap_or(rest)),
    })
}

pub fn refuse_reserved(request: &Request) -> Result<()> {
    if request.one("language")? == "cc" {
        return Ok(());
    }
    let places =
        [("copts", "`copts`"), ("host_copts", "`host_copts`"), ("cxxopts", "--copt and --cxxopt")];
    for (fact, place) in places {
        for option in grouped(request.all(fact)).map(|group| &group[0]) {
            let name = option.split(['=', ' ']).next().unwrap_or_default();
            let reserved = RESERVED.iter().find(|(names, _)| names.contains(&name));
            // clang would split each pass into several jobs.
            let splits_passes = name.ends_with("-save-temps") && request.sdk("clang").is_some();
            let cure = reserved.map(|(_, cure)| *cure).or(splits_passes.then_some(KEPT_FILES));
            if let Some(cure) = cure {
                return fail!("{}: {place} cannot hold `{option}`: {cure}.", request.one("label")?);
            }
        }
    }
    Ok(())
}

/// The facts that hold options for the compiler.
pub const OPTION_FACTS: [&str; 5] = ["host_flags", "cxxopts", "conlyopts", "copts", "host_copts"];

pub fn user_options(request: &Request) -> impl Iterator<Item = &String> + Clone {
    OPTION_FACTS.into_iter().flat_map(|fact| request.all(fact))
}

/// The options that `group` hands to the host compiler or its preprocessor, or else itself.
fn forwarded(group: &[String]) -> Vec<String> {
    let carriers = ["-Xcompiler", "--compiler-options", "-Xarch_host", "-Xarch_device", "-Wp,"];
    match value_of(group, &carriers) {
        Some(list) => list.split([',', ' ']).map(str::to_owned).collect(),
        None => group.to_vec(),
    }
}

/// The folders that the options of `facts` may add to the search path.
pub fn include_folders(request: &Request, facts: &[&str]) -> Vec<String> {
    let names = [
        "-I",
        "-isystem",
        "-iquote",
        "-idirafter",
        "--include-directory",
        "--include-path",
        "--system-include",
    ];
    let groups = facts.iter().flat_map(|fact| grouped(request.all(fact)));
    let options: Vec<String> = groups.flat_map(forwarded).collect();
    let values = grouped(&options).filter_map(|group| value_of(group, &names));
    // nvcc takes lists.
    values.flat_map(|value| value.split(',').chain([value])).map(str::to_owned).collect()
}

pub fn is_coverage(option: &str) -> bool {
    matches!(option, "--coverage" | "-coverage" | "-ftest-coverage" | "-fprofile-arcs")
}

/// Whether `option` is for instrumentation, hardening or split debug information, none of which
/// device code has.
fn is_for_host(option: &str) -> bool {
    let families = [
        "-fauto-profile",
        "-fcf-protection",
        "-fcoverage-",
        "-fcs-profile-",
        "-fno-sanitize",
        "-fprofile-",
        "-fsanitize",
        "-fstack-clash-protection",
        "-fstack-protector",
        "-fxray-",
        "-fzero-call-used-regs",
        "-gsplit-dwarf",
        "-mbranch-protection",
    ];
    is_coverage(option) || option == "-pg" || families.iter().any(|name| option.starts_with(name))
}

/// The host side of a GPU source stays machine code. GCC cannot link clang's bitcode, and would join
/// the labels of nvcc's fatbins.
fn is_for_lto(option: &str) -> bool {
    let families = ["-flto", "-fdevirtualize-at-ltrans", "-fwhole-program-vtables"];
    families.iter().any(|name| option.starts_with(name))
        || ["fat-lto-objects", "use-linker-plugin"].iter().any(|end| option.ends_with(end))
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

/// The options of `fact` that apply to `side` of a GPU source.
pub fn options(request: &Request, fact: &str, side: Side) -> Vec<String> {
    let is_unwanted = |option: &String| {
        option.starts_with('-')
            && (is_for_lto(option) || side == Side::Device && is_for_host(option))
    };
    let groups = grouped(request.all(fact));
    let kept = groups.filter(|group| !forwarded(group).iter().all(is_unwanted)).flatten();
    let mut options: Vec<String> = kept.map(|option| with_portable_outputs(option)).collect();
    if side == Side::Host && fact == "cxxopts" && request.has_feature("coverage") {
        options.push("--coverage".to_owned());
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
