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
const HIP_GROUPS: &str = "hip/hip_cooperative_groups.h";

/// A shared precompiled header.
struct Layer {
    name: &'static str,
    below: &'static str,
    header: &'static str,
}

/// What clang includes before every source, and the bottom of every stack of layers.
const PRELUDE: Layer = Layer { name: "prelude", below: "", header: "" };

/// Each layer follows the one below it, and saves more than all before it.
const CUDA_LAYERS: [Layer; 6] = [
    PRELUDE,
    Layer { name: "streams", below: "prelude", header: "istream" },
    Layer { name: "fstream", below: "streams", header: "fstream" },
    Layer { name: "common", below: "prelude", header: "cooperative_groups.h" },
    Layer { name: "common_streams", below: "common", header: "istream" },
    Layer { name: "common_fstream", below: "common_streams", header: "fstream" },
];
/// HIP's prelude has `<istream>` in it.
const HIP_LAYERS: [Layer; 3] = [
    PRELUDE,
    Layer { name: "common", below: "prelude", header: "hip/hip_runtime.h" },
    Layer { name: "common_fstream", below: "common", header: "fstream" },
];

fn layers(request: &Request) -> &'static [Layer] {
    if clang::is_hip(request) { &HIP_LAYERS } else { &CUDA_LAYERS }
}

/// The layer `name` and those below it.
fn stack(request: &Request, name: &str) -> impl Iterator<Item = &'static Layer> + use<> {
    let all = layers(request);
    let find = move |name: &str| all.iter().find(|layer| layer.name == name);
    std::iter::successors(find(name), move |layer| find(layer.below))
}

/// Writes the source of the precompiled header `name`, which clang also wants when it loads that.
fn write_source(sandbox: &Sandbox, name: &str, header: &str) -> Result<String> {
    let text = if header.is_empty() { String::new() } else { format!("#include <{header}>\n") };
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

/// Leaves options that clang rejects for the source's own pass to report, which names its target.
fn unless_rejected<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Rejected(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Precompiles what clang includes before every source, and common headers on top of that.
pub fn prelude(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let driver = clang::driver(sandbox, request.optional("virtual_arch"))?;
    // The next tool's options follow from all of the driver's, so they are shared too.
    if request.output("assembler").is_some() {
        let assembler = unless_rejected(ptxas::assembler(sandbox, driver.clone()))?;
        sandbox.write_words("assembler", &assembler.unwrap_or_default())?;
    } else if request.output("linker").is_some() {
        let linker = unless_rejected(hip::linker(sandbox, driver.clone()))?;
        sandbox.write_words("linker", &linker.unwrap_or_default())?;
    }
    let mut words = HashSet::new();
    let mut is_possible = !driver.iter().any(|option| forbids_precompiling(option));
    for &Layer { name, below, header } in layers(request) {
        let (source, depfile) = (write_source(sandbox, name, header)?, tmp(&format!("{name}.d")));
        // The driver passes `-MD` on to host passes only.
        let listing = ["-dependency-file", &depfile, "-MT", name, "-sys-header-deps"];
        let listing = listing.iter().flat_map(|word| words!["-Xclang", word]).collect();
        let loading = if below.is_empty() { Vec::new() } else { include_pch(below) };
        let command = [driver.clone(), loading, listing].concat();
        is_possible = is_possible
            && unless_rejected(sandbox.capture(&precompile(command, &source, name)))?.is_some();
        match is_possible {
            true => collect_words(sandbox, &depfile, &mut words)?,
            false => sandbox.write(&tmp(name), "")?,
        }
        if below.is_empty() {
            write_words(sandbox, "prelude_words", is_possible.then_some(&words))?;
        }
    }
    write_words(sandbox, "layer_words", is_possible.then_some(&words))?;
    let mut names = layers(request).iter().map(|layer| layer.name);
    names.try_for_each(|name| sandbox.keep(&tmp(name), &role(request, name)))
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
            self.has(header) || layers(request).iter().any(|layer| layer.header == header)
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
    let common = stack(request, "common").next().map_or("", |layer| layer.header);
    let (mut included, mut is_common_next) = (HashSet::from([PRELUDE.header]), true);
    for event in preamble::events(pack, &options) {
        match event {
            Event::Header(name) if name == common => {
                included.extend(is_common_next.then_some(common))
            }
            // It reads nothing that the runtime's header has not, and has a namespace of its own.
            Event::Header(name) if name == HIP_GROUPS && included.contains(common) => {}
            Event::Header(name) => {
                let Some(name) = UNORDERED_HEADERS.split(' ').find(|other| *other == name) else {
                    break;
                };
                included.insert(name);
                included.extend(STREAM_HEADERS.contains(&name).then_some("istream"));
            }
            Event::Namespace => is_common_next = false,
            Event::Macro(name) if !words.has(&name) => {}
            Event::Macro(_) => break,
        }
    }
    let is_included =
        |name: &&str| stack(request, name).all(|layer| included.contains(layer.header));
    layers(request).iter().map(|layer| layer.name).rfind(is_included).unwrap_or(PRELUDE.name)
}

/// Makes one precompiled header visible as `name`.
fn place(sandbox: &Sandbox, name: &str, header: &str) -> Result<()> {
    write_source(sandbox, name, header)?;
    sandbox.link_input(&role(sandbox.request, name), name).map(drop)
}

/// The options that load the layer `name`, and so those below it.
fn load(sandbox: &Sandbox, name: &str) -> Result<Vec<String>> {
    stack(sandbox.request, name).try_for_each(|layer| place(sandbox, layer.name, layer.header))?;
    Ok(include_pch(name))
}

/// The options that load the most that has been precompiled for this pass over `pack`.
pub fn options(sandbox: &Sandbox, pack: &Pack) -> Result<Vec<String>> {
    let request = sandbox.request;
    if let Some(header) = &pack.forced_header {
        let is_precompiled = request.inputs(&role(request, "project_pch")).next().is_some();
        return if is_precompiled {
            place(sandbox, "project_pch", "").map(|()| include_pch("project_pch"))
        } else {
            Ok(words!["-include", header])
        };
    }
    let words = Words::read(request, "layer_words")?;
    if words.suit(request, pack) {
        load(sandbox, choose_layer(request, pack, &words))
    } else if Words::read(request, "prelude_words")?.suit(request, pack) {
        load(sandbox, PRELUDE.name)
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
    sandbox.run(&precompile(command, &write_source(sandbox, "project_pch", "")?, "project_pch"))?;
    sandbox.keep(&tmp("project_pch"), &role(request, "project_pch"))
}
