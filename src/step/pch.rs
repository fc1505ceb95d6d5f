//! Precompiled headers for clang, and the rules for when one cannot change a result.
//!
//! The choice depends on an action's inputs alone, so it is the same on every machine.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
};

use super::{
    clang,
    error::{At, Error, Result},
    flags::Side,
    hip,
    includes::{self, Include},
    pack::Pack,
    ptxas,
    request::Request,
    sandbox::{SDK, Sandbox, tmp},
    scan, words,
};

/// Headers that may precede the common header, and so be read after it: the C and C++ standards
/// let theirs be included in any order, and the prelude has read CUDA's.
const UNORDERED_HEADERS: &str = "algorithm array assert.h cassert cfloat chrono climits cmath \
    cstddef cstdint cstdio cstdlib cstring ctime cuda.h cuda_runtime.h cuda_runtime_api.h float.h \
    fstream functional iostream iterator limits limits.h map math.h memory numeric random set \
    sstream stddef.h stdexcept stdint.h stdio.h stdlib.h string string.h time.h tuple type_traits \
    utility vector";

/// The shared precompiled headers; the second builds on the first.
const LAYERS: [&str; 2] = ["prelude", "common"];

/// The heavy SDK header that many sources start with.
fn common_header(request: &Request) -> &'static str {
    if clang::is_hip(request) { "hip/hip_runtime.h" } else { "cooperative_groups.h" }
}

/// Writes the source of the precompiled header `name`, which clang also wants when it loads that.
fn write_source(sandbox: &Sandbox, name: &str) -> Result<String> {
    let header = common_header(sandbox.request);
    let text = if name == "common" { format!("#include <{header}>\n") } else { String::new() };
    let source = tmp(&format!("{name}.h"));
    sandbox.write_dated(&source, text.as_bytes()).map(|()| source)
}

/// Turns a pass into one that writes the precompiled header `name`.
fn precompile(mut command: Vec<String>, source: &str, name: &str) -> Vec<String> {
    command.extend(words!["-S", "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp"]);
    command.extend(words![
        "-fpch-instantiate-templates",
        "-fuse-cuid=none",
        source,
        "-o",
        tmp(name)
    ]);
    command
}

fn include_pch(name: &str) -> Vec<String> {
    words!["-Xclang", "-include-pch", "-Xclang", tmp(name)]
}

/// Precompiles what clang includes before every source, and the common header on top of that.
pub fn prelude(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let driver = clang::driver(request, request.optional("virtual_arch"))?;
    // The next tool's options follow from all of the driver's, so they are shared too.
    if request.output("assembler").is_some() {
        sandbox.write_words("assembler", &ptxas::assembler(sandbox, driver.clone())?)?;
    } else if request.output("linker").is_some() {
        sandbox.write_words("linker", &hip::linker(sandbox, driver.clone())?)?;
    }
    let mut below = Vec::new();
    let mut words = BTreeSet::new();
    let mut is_possible = !driver.iter().any(|option| forbids_precompiling(option));
    for name in LAYERS {
        let (source, depfile) = (write_source(sandbox, name)?, tmp(&format!("{name}.d")));
        // The driver passes `-MD` on to host passes only.
        let listing = ["-dependency-file", &depfile, "-MT", name, "-sys-header-deps"];
        let listing = listing.iter().flat_map(|word| words!["-Xclang", word]).collect();
        let command = [driver.clone(), below, listing].concat();
        // Options that clang rejects here are left for the source's own pass to report.
        is_possible = is_possible
            && match sandbox.capture(&precompile(command, &source, name)) {
                Err(Error::Rejected(_)) => false,
                result => result.map(|_| true)?,
            };
        // An empty list of words says that there is no such layer.
        let mut list = String::new();
        if is_possible {
            collect_words(sandbox, &depfile, &mut words)?;
            list = words.iter().flat_map(|word| ["\n", word]).chain(["\n"]).collect();
        } else {
            sandbox.write(&tmp(name), "")?;
        }
        sandbox.write(&tmp(&role(request, &format!("{name}_words"))), list)?;
        below = include_pch(name);
    }
    LAYERS.into_iter().try_for_each(|name| sandbox.keep(&tmp(name), &role(request, name)))
}

/// The role of a precompiled file on the action's side.
fn role(request: &Request, name: &str) -> String {
    match clang::side(request) {
        Side::Host => format!("host_{name}"),
        Side::Device => name.to_owned(),
    }
}

/// A forced include reads the user's files. Full debug information would lose the
/// using-declarations of precompiled headers, and so differ from a plain compile's.
fn forbids_precompiling(option: &str) -> bool {
    let is_full_debug =
        option.starts_with("-g") && !option.starts_with("-gline-") && option != "-g0";
    is_full_debug || option.starts_with("-include") || option.starts_with("-imacros")
}

/// Adds every identifier and included name in the files that a depfile lists.
fn collect_words(sandbox: &Sandbox, depfile: &str, words: &mut BTreeSet<String>) -> Result<()> {
    let listing = sandbox.read_text(depfile)?;
    let files = listing.split_ascii_whitespace();
    // Those of the layer below have absolute paths, and have been read.
    let is_text = |file: &&str| file.starts_with(SDK) && file.contains("/include/");
    let texts: Vec<String> =
        files.filter(is_text).map(|file| sandbox.read_text(file)).collect::<Result<_>>()?;
    let mut found = HashSet::new();
    for text in &texts {
        found.extend(includes::identifiers(text));
        found.extend(includes::includes(text).filter_map(|include| match include {
            Include::Named(name) => Some(name),
            Include::Computed => None,
        }));
    }
    words.extend(found.into_iter().map(str::to_owned));
    Ok(())
}

/// Whether the target's macros and headers leave the precompiled layer `name` as it is.
fn is_unaffected(request: &Request, pack: &Pack, name: &str) -> Result<bool> {
    let role = role(request, &format!("{name}_words"));
    let Some(list) = request.inputs(&role).next() else {
        return Ok(false);
    };
    let list = fs::read_to_string(list.path).at(list.path)?;
    let mentions = |word: &str| list.contains(&format!("\n{word}\n"));
    let mut macros = pack.defines.iter().filter_map(|define| includes::identifiers(define).next());
    let folders = scan::searched_folders(request, &pack.search_path);
    let is_common = |header: &str| {
        name == "common" && (header == common_header(request) || is_unordered(header))
    };
    let own_folder = pack.source.rsplit_once('/').map_or(".", |(folder, _)| folder);
    let shadows = |file: &str| {
        scan::is_found_as(file, &folders, |header| mentions(header) || is_common(header))
            || scan::name_in(own_folder, file).is_some_and(is_common)
    };
    let has_outside_folder = folders.iter().any(|folder| folder.starts_with('/'));
    // The layers are shared by all arch lists, so they must not look at the list.
    let sees_arch_list = !request.all("virtual_archs").is_empty() && mentions("__CUDA_ARCH_LIST__");
    Ok(!list.is_empty()
        && !has_outside_folder
        && !sees_arch_list
        && !macros.any(mentions)
        && !pack.file_names().any(shadows))
}

fn is_unordered(header: &str) -> bool {
    UNORDERED_HEADERS.split(' ').any(|name| name == header)
}

fn starts_with_common_header(request: &Request, pack: &Pack) -> bool {
    let source = pack.files.iter().find(|(name, _)| *name == pack.source);
    let text = source.map(|(_, content)| includes::logical_text(content)).unwrap_or_default();
    let first = includes::leading_includes(&text).into_iter().find(|header| !is_unordered(header));
    first == Some(common_header(request))
}

/// The options that load the most that has been precompiled for this pass over `pack`.
pub fn options(sandbox: &Sandbox, pack: &Pack) -> Result<Vec<String>> {
    let request = sandbox.request;
    let load = |name| {
        write_source(sandbox, name)?;
        sandbox.link_input(&role(request, name), name).map(|_| include_pch(name))
    };
    if let Some(header) = &pack.forced_header {
        let is_precompiled = request.inputs(&role(request, "project_pch")).next().is_some();
        return if is_precompiled { load("project_pch") } else { Ok(words!["-include", header]) };
    }
    if !is_unaffected(request, pack, "prelude")? {
        return Ok(Vec::new());
    }
    let prelude = load("prelude")?;
    if starts_with_common_header(request, pack) && is_unaffected(request, pack, "common")? {
        return load("common");
    }
    Ok(prelude)
}

/// Precompiles the target's `pch` header, with the prelude, under the target's own macros.
pub fn project_header(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let pack = Pack::unpack(sandbox, "pch_sources")?;
    let forced = words!["-include", pack.source];
    let mut command = [clang::driver_for_target(sandbox)?, forced].concat();
    command.splice(1..1, pack.preprocessor_options());
    sandbox.run(&precompile(command, &write_source(sandbox, "project_pch")?, "project_pch"))?;
    sandbox.keep(&tmp("project_pch"), &role(request, "project_pch"))
}
