//! The ids that go into the names of a source's internal symbols.
//!
//! Compilers derive theirs from the absolute path, the options or the process id. Ours must be equal
//! in every folder, and still differ between any two objects that can meet in one program.

use std::collections::BTreeSet;

use super::{base_name, error::Result, flags, pack::Pack, request::Request, stable_hash};

fn hex(text: impl AsRef<[u8]>) -> String {
    format!("{:016x}", stable_hash(text))
}

/// Tells one source of one target from the others of a workspace, and outlives every edit.
pub fn of_source(request: &Request, source: &str) -> Result<String> {
    Ok(hex(format!("{} {source}", request.one("label")?)))
}

/// The id that the passes over `pack` share. The names in relocatable device code meet those of other
/// builds of the same target, so its id also follows from all that decides the code.
pub fn of_pack(request: &Request, pack: &Pack) -> Result<String> {
    let id = of_source(request, &pack.source)?;
    if !request.has_feature("rdc") {
        return Ok(id);
    }
    // Sets, because the engines list headers and macros in orders of their own.
    let contents: BTreeSet<u64> = pack.files.iter().map(|(_, text)| stable_hash(text)).collect();
    let defines = BTreeSet::from_iter(pack.defines.iter().cloned());
    let settings = request.all("mode").iter().chain(request.all("features"));
    let options = defines.iter().chain(settings).chain(flags::user_options(request));
    let options = options.map(|option| flags::with_portable_outputs(option));
    let parts = contents.iter().map(u64::to_string).chain(options).chain([id]);
    Ok(hex(Vec::from_iter(parts).join("\n")))
}

/// An id that differs wherever the finished object does.
pub fn of_object(host_object: &[u8], fatbin: &[u8]) -> String {
    hex(hex(host_object) + &hex(fatbin))
}

/// `id` in the form of nvcc's module ids.
pub fn module_id(id: &str, source: &str) -> String {
    let name = base_name(source).replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("_{}_{}_{name}_{}", &id[..8], name.len(), &id[8..])
}
