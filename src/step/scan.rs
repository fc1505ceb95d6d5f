//! The first stage of every source: packs it with the declared headers that it may include.
//!
//! A header is packed if its base name appears anywhere in a packed file or an option, or if it
//! could stand in for a header that an SDK includes. The others go in by name alone, and a pass
//! that reads one fails.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    path::Path,
};

use super::{
    arch_list, base_name,
    error::{At, Result},
    flags, identity,
    includes::{self, IDENTITY, INCLUDE_INDEX, Include},
    outside,
    pack::Pack,
    request::Request,
    sandbox::{SDK, Sandbox, tmp},
};

pub fn source(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    flags::refuse_reserved(request)?;
    outside::refuse_folders(request)?;
    let pack = pack(request, request.one("src")?, request.optional("pch"))?;
    sandbox.write(&tmp("sources"), pack.encode())
}

/// The path of a file in the sandbox: free of the engine's configuration, and inside the folder.
pub fn portable(path: &str) -> String {
    let parts: Vec<&str> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    match parts.as_slice() {
        _ if path.starts_with('/') => path.to_owned(),
        [] => ".".to_owned(),
        ["bazel-out" | "gpubuild-out", _, "bin", rest @ ..] => {
            [&["_gpu_bin"], rest].concat().join("/")
        }
        ["gpubuild-out", "sdk", rest @ ..] => [&[SDK], rest].concat().join("/"),
        ["external" | "..", repo, rest @ ..] if let Some(component) = component_in(repo) => {
            [&[SDK, component], rest].concat().join("/")
        }
        ["..", rest @ ..] => [&["external"], rest].concat().join("/"),
        _ => parts.join("/"),
    }
}

/// The component that a Bazel repository holds, if it is one of the `gpu` extension's.
fn component_in(repo: &str) -> Option<&str> {
    repo.split_once("+gpu+").or(repo.split_once("~gpu~")).map(|(_, component)| component)
}

/// The SDKs whose headers are linked whole. Thousands would be packed for each C++ source that
/// uses CUDA, and only Ninja runs those, whose actions can read any SDK.
fn linked_sdks(request: &Request) -> BTreeSet<&str> {
    let folders =
        request.all("headers").iter().filter(|_| request.optional("language") == Some("cc"));
    folders
        .filter(|path| path.starts_with("gpubuild-out/sdk/"))
        .filter_map(|path| path.strip_suffix("/include"))
        .collect()
}

/// The name by which `file` is included from `folder`.
pub fn name_in<'a>(folder: &str, file: &'a str) -> Option<&'a str> {
    match folder {
        "." => Some(file),
        _ => file.strip_prefix(folder)?.strip_prefix('/'),
    }
}

fn is_in_sdk(request: &Request, path: &str) -> bool {
    request.pairs("sdk").any(|(_, root)| name_in(root, path).is_some())
}

/// Maps each declared file's path in the sandbox to its path here. A folder declares its files.
fn declared_files(request: &Request, source: &str) -> Result<BTreeMap<String, String>> {
    let mut pending: Vec<String> = request.all("headers").to_vec();
    let linked = linked_sdks(request);
    pending.retain(|path| {
        !is_in_sdk(request, path) && !linked.iter().any(|root| name_in(root, path).is_some())
    });
    pending.push(source.to_owned());
    pending.extend_from_slice(request.all("pch"));
    let mut files = BTreeMap::new();
    while let Some(path) = pending.pop() {
        if !Path::new(&path).is_dir() {
            files.insert(portable(&path), path);
            continue;
        }
        for entry in fs::read_dir(&path).at(&path)? {
            pending.push(format!("{path}/{}", entry.at(&path)?.file_name().display()));
        }
    }
    Ok(files)
}

fn search_path(request: &Request) -> Vec<(String, String)> {
    let mut seen = HashSet::new();
    let kinds =
        [("quote_includes", "-iquote"), ("includes", "-I"), ("system_includes", "-isystem")];
    let entries = kinds.into_iter().flat_map(|(fact, option)| {
        let folders = request.all(fact).iter().filter(|path| !is_in_sdk(request, path));
        folders.map(move |folder| (option.to_owned(), portable(folder)))
    });
    entries.filter(|entry| seen.insert(entry.clone())).collect()
}

/// Whether `file` is found under one of `names` by a search of `folders`.
pub fn is_found_as(file: &str, folders: &HashSet<String>, has_name: impl Fn(&str) -> bool) -> bool {
    let splits = file.match_indices('/').map(|(at, _)| (&file[..at], &file[at + 1..]));
    let mut candidates = splits.chain([(".", file)]);
    candidates.any(|(folder, name)| folders.contains(folder) && has_name(name))
}

/// Every folder that the compiler searches, those named in options too.
pub fn searched_folders(request: &Request, search_path: &[(String, String)]) -> HashSet<String> {
    let declared = search_path.iter().map(|(_, folder)| folder.clone());
    let named = flags::include_folders(request, &flags::OPTION_FACTS);
    declared.chain(named.iter().map(|folder| portable(folder))).collect()
}

/// Works out which declared files are reachable from the texts that it is shown.
struct Reach<'a> {
    /// The files not yet reached, by base name.
    unreached: HashMap<&'a str, Vec<&'a str>>,
    /// Base names that are not one word, and are therefore searched for as they are.
    odd_names: Vec<&'a str>,
    pending: Vec<&'a str>,
    /// Whether an include goes through `..`, and so needs folders that hold no declared file.
    climbs: bool,
}

impl<'a> Reach<'a> {
    fn new(files: impl Iterator<Item = &'a str>) -> Self {
        let mut unreached: HashMap<_, Vec<_>> = HashMap::new();
        files.for_each(|file| unreached.entry(base_name(file)).or_default().push(file));
        let names = unreached.keys().copied();
        let odd_names = names.filter(|name| name.contains(includes::delimits_name)).collect();
        Self { unreached, odd_names, pending: Vec::new(), climbs: false }
    }

    fn read(&mut self, text: &str) {
        self.climbs |= text.contains("../");
        if includes::includes(text).any(|include| include == Include::Computed) {
            self.pending.extend(self.unreached.drain().flat_map(|(_, files)| files));
        }
        let odd_names = self.odd_names.iter().copied().filter(|name| text.contains(name));
        for word in text.split(includes::delimits_name).chain(odd_names) {
            self.pending.extend(self.unreached.remove(word).into_iter().flatten());
        }
    }
}

fn pack(request: &Request, source: &str, forced_header: Option<&str>) -> Result<Pack> {
    let declared = declared_files(request, source)?;
    let mut pack = Pack {
        source: portable(source),
        forced_header: forced_header.map(portable),
        defines: request.all("defines").to_vec(),
        search_path: search_path(request),
        ..Pack::default()
    };

    if request.one("language")? == "hip" {
        // The runtime's target has it for C++ sources. Here HIP's headers define it themselves.
        pack.defines.retain(|define| define != "__HIP_PLATFORM_AMD__");
    }

    let mut sdk_index = String::new();
    for root in linked_sdks(request) {
        let path = format!("{root}/{IDENTITY}");
        pack.sdks.push((root.to_owned(), fs::read_to_string(&path).at(path)?));
    }
    for root in request.pairs("sdk").map(|(_, root)| root).chain(linked_sdks(request)) {
        let path = format!("{root}/{INCLUDE_INDEX}");
        sdk_index += &fs::read_to_string(&path).at(path)?;
    }
    let sdk_names: HashSet<&str> = sdk_index.lines().collect();
    let folders = searched_folders(request, &pack.search_path);
    let names = || declared.keys().map(String::as_str);
    let mut reach = Reach::new(names());
    reach.pending.extend(names().filter(|file| {
        *file == pack.source
            || pack.forced_header.as_deref() == Some(file)
            || is_found_as(file, &folders, |name| sdk_names.contains(name))
    }));
    for option in pack.defines.iter().chain(flags::user_options(request)) {
        reach.read(option);
        reach.read(option.strip_prefix("-include").unwrap_or_default());
    }

    let mut contents = BTreeMap::new();
    while let Some(name) = reach.pending.pop() {
        if !contents.contains_key(name) {
            let content = fs::read(&declared[name]).at(&declared[name])?;
            reach.read(&includes::logical_text(&content));
            contents.insert(name, content);
        }
    }

    let linked: Vec<String> = pack.sdks.iter().map(|(root, _)| portable(root)).collect();
    let is_outside = |folder: &str| {
        folder.starts_with('/') || linked.iter().any(|root| name_in(root, folder).is_some())
    };
    if reach.climbs {
        let searched = pack.search_path.iter().map(|(_, folder)| folder.as_str());
        let folders: BTreeSet<&str> = searched.collect();
        let inside = folders.into_iter().filter(|folder| !is_outside(folder));
        pack.folders = inside.map(str::to_owned).collect();
    } else {
        let is_used = |folder: &str| {
            let start = if folder == "." { String::new() } else { format!("{folder}/") };
            declared.range(start.clone()..).next().is_some_and(|(file, _)| file.starts_with(&start))
        };
        pack.search_path.retain(|(_, folder)| is_outside(folder) || is_used(folder));
    }
    let unpacked = names().filter(|name| !contents.contains_key(name) && !name.starts_with('/'));
    pack.unpacked = unpacked.map(str::to_owned).collect();
    let mut first_names = HashMap::new();
    for (name, content) in contents {
        let path = fs::canonicalize(&declared[name]).at(name)?;
        match *first_names.entry(path).or_insert(name) {
            first if first == name => pack.files.push((name.to_owned(), content)),
            first => pack.aliases.push((name.to_owned(), first.to_owned())),
        }
    }
    let archs = request.all("virtual_archs");
    if !archs.is_empty() && arch_list::is_visible(request, &pack) {
        pack.arch_list = archs.to_vec();
    }
    pack.id = identity::of_pack(request, &pack)?;
    Ok(pack)
}
