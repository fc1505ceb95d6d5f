//! Precompiled headers for clang, and the rules for when one cannot change a result.
//!
//! The choice depends on an action's inputs alone, so it is the same on every machine.

use std::{collections::HashSet, fs};

use super::{
    clang,
    error::{At, Error, Result},
    flags::{self, Side},
    hip,
    includes::{self, Include},
    pack::Pack,
    preamble::{self, Event},
    ptxas,
    request::Request,
    sandbox::{Sandbox, TMP, tmp},
    scan, words,
};

/// Headers that may precede a layer's, and so be read after it: the C and C++ standards let theirs
/// be included in any order, and the prelude has read CUDA's, or they declare only C functions.
const UNORDERED_HEADERS: &str = "algorithm array assert.h cassert cfloat chrono climits cmath \
    cstddef cstdint cstdio cstdlib cstring ctime cuda.h cuda_profiler_api.h cuda_runtime.h \
    cuda_runtime_api.h deque exception float.h fstream functional iomanip iostream istream \
    iterator limits limits.h list map math.h memory numeric ostream queue random set sstream \
    stddef.h stdexcept stdint.h stdio.h stdlib.h string string.h time.h tuple type_traits \
    unistd.h unordered_map unordered_set utility vector";
/// Headers that start by including `<istream>`, which is most of each.
const STREAM_HEADERS: [&str; 4] = ["fstream", "iostream", "istream", "sstream"];

/// A shared precompiled header: its name, and that of the one below it.
type Layer = (&'static str, Option<&'static str>);

const LAYERS: [Layer; 4] = [
    ("prelude", None),
    ("common", Some("prelude")),
    ("common_streams", Some("common")),
    ("streams", Some("prelude")),
];

/// The heavy SDK header that many sources start with.
fn common_header(request: &Request) -> &'static str {
    if clang::is_hip(request) { "hip/hip_runtime.h" } else { "cooperative_groups.h" }
}

/// Writes the source of the precompiled header `name`, which clang also wants when it loads that.
fn write_source(sandbox: &Sandbox, name: &str) -> Result<String> {
    let text = match name {
        "common" => format!("#include <{}>\n", common_header(sandbox.request)),
        "streams" | "common_streams" => "#include <istream>\n".to_owned(),
        _ => String::new(),
    };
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

/// Precompiles what clang includes before every source, and common headers on top of that.
pub fn prelude(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let driver = clang::driver(sandbox, request.optional("virtual_arch"))?;
    // The next tool's options follow from all of the driver's, so they are shared too.
    if request.output("assembler").is_some() {
        sandbox.write_words("assembler", &ptxas::assembler(sandbox, driver.clone())?)?;
    } else if request.output("linker").is_some() {
        sandbox.write_words("linker", &hip::linker(sandbox, driver.clone())?)?;
    }
    let layers = LAYERS.iter().filter(|(name, _)| request.output(&role(request, name)).is_some());
    let mut words = HashSet::new();
    let mut is_possible = !driver.iter().any(|option| forbids_precompiling(option));
    for &(name, below) in layers.clone() {
        let (source, depfile) = (write_source(sandbox, name)?, tmp(&format!("{name}.d")));
        // The driver passes `-MD` on to host passes only.
        let listing = ["-dependency-file", &depfile, "-MT", name, "-sys-header-deps"];
        let listing = listing.iter().flat_map(|word| words!["-Xclang", word]).collect();
        let command =
            [driver.clone(), below.map(include_pch).unwrap_or_default(), listing].concat();
        // Options that clang rejects here are left for the source's own pass to report.
        is_possible = is_possible
            && match sandbox.capture(&precompile(command, &source, name)) {
                Err(Error::Rejected(_)) => false,
                result => result.map(|_| true)?,
            };
        match is_possible {
            true => collect_words(sandbox, &depfile, &mut words)?,
            false => sandbox.write(&tmp(name), "")?,
        }
        if below.is_none() {
            write_words(sandbox, "prelude_words", is_possible.then_some(&words))?;
        }
    }
    write_words(sandbox, "layer_words", is_possible.then_some(&words))?;
    layers.clone().try_for_each(|(name, _)| sandbox.keep(&tmp(name), &role(request, name)))
}

/// An empty list of words says that its layers do not exist.
fn write_words(sandbox: &Sandbox, name: &str, words: Option<&HashSet<String>>) -> Result<()> {
    let mut sorted: Vec<&str> = words.into_iter().flatten().map(String::as_str).collect();
    sorted.sort_unstable();
    let list: String =
        sorted.into_iter().flat_map(|word| ["\n", word]).chain(words.map(|_| "\n")).collect();
    sandbox.write(&tmp(&role(sandbox.request, name)), list)
}

/// The role of a precompiled file on the action's side.
fn role(request: &Request, name: &str) -> String {
    match clang::side(request) {
        Side::Host => format!("host_{name}"),
        Side::Device => name.to_owned(),
    }
}

/// A forced include reads the user's files, and the machine's own headers may change unseen. Full debug information would lose the
/// using-declarations of precompiled headers, and so differ from a plain compile's.
fn forbids_precompiling(option: &str) -> bool {
    let is_full_debug =
        option.starts_with("-g") && !option.starts_with("-gline-") && option != "-g0";
    let reads_more = ["-include", "-imacros", "-stdlib++-isystem/", "-idirafter/"];
    is_full_debug || reads_more.iter().any(|start| option.starts_with(start))
}

/// Adds every identifier and included name in the files that a depfile lists.
fn collect_words(sandbox: &Sandbox, depfile: &str, words: &mut HashSet<String>) -> Result<()> {
    let listing = sandbox.read_text(depfile)?;
    let files = listing.split_ascii_whitespace();
    // Those of the layer below have absolute paths, and have been read.
    let is_text = |file: &&str| {
        !file.starts_with(['/', '\\']) && !file.starts_with(TMP) && !file.ends_with(':')
    };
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

/// Every identifier and included name in the files of some layers.
struct Words(String);

impl Words {
    fn read(request: &Request, name: &str) -> Result<Self> {
        let role = role(request, name);
        let path = request.input(&role)?;
        fs::read_to_string(path).at(path).map(Self)
    }

    fn has(&self, word: &str) -> bool {
        self.0.contains(&format!("\n{word}\n"))
    }

    /// Whether the layers exist, and the target's macros and headers leave them as they are.
    fn suit(&self, request: &Request, pack: &Pack) -> bool {
        let mut macros =
            pack.defines.iter().filter_map(|define| includes::identifiers(define).next());
        let folders = scan::searched_folders(request, &pack.search_path);
        let is_included = |header: &str| {
            self.has(header) || [common_header(request), "istream"].contains(&header)
        };
        let shadows = |file: &str| scan::is_found_as(file, &folders, is_included);
        let has_outside_folder = folders.iter().any(|folder| folder.starts_with('/'));
        // The layers are shared by all arch lists, so they must not look at the list.
        let sees_arch_list = !pack.arch_list.is_empty() && self.has("__CUDA_ARCH_LIST__");
        !self.0.is_empty()
            && !has_outside_folder
            && !sees_arch_list
            && !macros.any(|name| self.has(name))
            && !pack.file_names().any(shadows)
    }
}

/// The highest layer whose headers the source includes before it does anything that they could see.
fn choose_layer(request: &Request, pack: &Pack, words: &Words) -> &'static str {
    let options = pack.defines.iter().chain(flags::user_options(request));
    let options: String = options.flat_map(|option| [option, " "]).collect();
    let (mut has_common, mut has_streams, mut is_common_next) = (false, false, true);
    for event in preamble::events(pack, &options) {
        match event {
            Event::Header(name) if name == common_header(request) => has_common |= is_common_next,
            Event::Header(name) if UNORDERED_HEADERS.split(' ').any(|other| other == name) => {
                has_streams |= STREAM_HEADERS.contains(&name.as_str());
            }
            Event::Namespace => is_common_next = false,
            Event::Macro(name) if !words.has(&name) => {}
            _ => break,
        }
    }
    match (has_common, has_streams && !clang::is_hip(request)) {
        (true, true) => "common_streams",
        (true, false) => "common",
        (false, true) => "streams",
        (false, false) => "prelude",
    }
}

/// Makes the precompiled header `name` visible, with those below it.
fn load(sandbox: &Sandbox, name: &str) -> Result<Vec<String>> {
    if let Some((_, Some(below))) = LAYERS.iter().find(|(layer, _)| *layer == name) {
        load(sandbox, below)?;
    }
    write_source(sandbox, name)?;
    sandbox.link_input(&role(sandbox.request, name), name).map(|_| include_pch(name))
}

/// The options that load the most that has been precompiled for this pass over `pack`.
pub fn options(sandbox: &Sandbox, pack: &Pack) -> Result<Vec<String>> {
    let request = sandbox.request;
    if let Some(header) = &pack.forced_header {
        let is_precompiled = request.inputs(&role(request, "project_pch")).next().is_some();
        return if is_precompiled {
            load(sandbox, "project_pch")
        } else {
            Ok(words!["-include", header])
        };
    }
    let words = Words::read(request, "layer_words")?;
    if words.suit(request, pack) {
        load(sandbox, choose_layer(request, pack, &words))
    } else if Words::read(request, "prelude_words")?.suit(request, pack) {
        load(sandbox, "prelude")
    } else {
        Ok(Vec::new())
    }
}

/// Precompiles the target's `pch` header, with the prelude, under the target's own macros.
pub fn project_header(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let pack = Pack::unpack(sandbox, "pch_sources")?;
    let forced = words!["-include", pack.source];
    let command = [clang::driver_for_target(sandbox, &pack)?, forced].concat();
    sandbox.run(&precompile(command, &write_source(sandbox, "project_pch")?, "project_pch"))?;
    sandbox.keep(&tmp("project_pch"), &role(request, "project_pch"))
}
