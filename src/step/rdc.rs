//! What the device links of all languages share: their inputs, and what they tell the host link.

use std::fs;

use super::{
    base_name,
    elf::{self, Object},
    error::{At, Result, fail},
    host, link_options,
    request::Request,
    sandbox::{Sandbox, tmp},
    scan::portable,
};

/// An archive with relocatable device code of the action's language.
pub struct Archive {
    /// The engine's path.
    pub path: String,
    /// A path in the sandbox that every tool can take.
    pub name: String,
    /// The name and content of each member that has such code.
    pub objects: Vec<(String, Vec<u8>)>,
}

impl Archive {
    pub fn parsed(&self) -> impl Iterator<Item = Object<'_>> {
        self.objects.iter().filter_map(|(_, bytes)| Object::parse(bytes))
    }

    /// The error for an archive whose kernels or variables would be missing on `arch`.
    pub fn lacks<T>(&self, request: &Request, arch: &str) -> Result<T> {
        fail!(
            "{}: a dependency has no code for {arch} ({}). Add {arch} to that target's `archs`.",
            request.one("label")?,
            portable(&self.path).trim_start_matches("_gpu_bin/")
        )
    }
}

/// Whether the host side of `object` registers a kernel or a variable.
pub fn registers(object: &Object) -> bool {
    let calls = ["RegisterFunction", "RegisterVar", "RegisterManagedVar"];
    object.undefined_symbols().any(|name| calls.iter().any(|call| name.ends_with(call)))
}

/// The start of the names of the sections that hold relocatable code.
fn section(request: &Request) -> Result<&'static str> {
    Ok(match request.one("language")? {
        "cuda" => "__nv_relfatbin",
        "hip" => "__CLANG_OFFLOAD_BUNDLE__hip",
        _ => super::openmp::SECTION,
    })
}

/// The archives of the target, of its dependencies and of link options that have code to link.
pub fn archives(sandbox: &Sandbox) -> Result<Vec<Archive>> {
    let request = sandbox.request;
    let own = request.inputs("archive").map(|input| input.path.to_owned());
    let named = link_options::archives(request)?;
    let section = section(request)?;
    let mut archives: Vec<Archive> = Vec::new();
    for path in own.chain(request.all("dep_archives").iter().cloned()).chain(named) {
        let bytes = fs::read(&path).at(&path)?;
        // A linker script or a thin archive has no members to read.
        if !bytes.starts_with(b"!<arch>") || archives.iter().any(|archive| archive.path == path) {
            continue;
        }
        let mut objects = elf::members(&path, &bytes)?;
        objects.retain(|(_, bytes)| Object::parse(bytes).is_some_and(|o| o.has_section(section)));
        if !objects.is_empty() {
            // nvcc goes by the suffix, and splits names at commas.
            let name = tmp(&format!("{}/{}.a", archives.len(), plain_stem(base_name(&path))));
            sandbox.link(&path, &name)?;
            let objects = objects.into_iter().map(|(name, bytes)| (name, bytes.to_vec())).collect();
            archives.push(Archive { path, name, objects });
        }
    }
    Ok(archives)
}

/// A file's name without its suffix, in letters and digits.
pub fn plain_stem(file: &str) -> String {
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

/// Defines the marker of this device link and of each one that it replaces.
///
/// Every device-linked library makes the host linker look for its marker. The outermost link comes
/// first on the line and satisfies them all, so the inner ones stay in their archives. The markers are
/// weak, because two builds of one target have the same.
pub fn marker_assembly(request: &Request) -> String {
    let define = |marker: &String| {
        let name = assembler_string(marker);
        format!(".weak {name}\n.hidden {name}\n{name}: .byte 0\n")
    };
    let definitions: String = request.all("link_markers").iter().map(define).collect();
    format!(".pushsection .rodata\n{definitions}.popsection\n")
}

fn assembler_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// Writes what the host link takes of a device link, whose stub is `device_link.o`: the archive with
/// that object, and the recipe for [`super::relink`].
pub fn publish_stub(sandbox: &Sandbox, archives: &[Archive]) -> Result<()> {
    let request = sandbox.request;
    host::archive_objects(sandbox, vec![tmp("device_link.o")], "link_archive")?;

    let mut recipe =
        request.without(&["dep_linkopts", "in", "link_inputs", "out", "pin", "runner", "state"]);
    recipe.set("linkopts", link_options::for_device_linker(request)?);
    recipe.set("dep_archives", archives.iter().map(|archive| archive.path.clone()));
    sandbox.write(&tmp("link_recipe"), recipe.to_text())
}
