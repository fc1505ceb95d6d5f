//! What the device links of CUDA and HIP share.

use super::{
    base_name,
    error::Result,
    request::Request,
    sandbox::{Sandbox, tmp},
};

/// Makes the target's archive and those of its dependencies visible, and returns their paths.
pub fn link_archives(sandbox: &Sandbox) -> Result<Vec<String>> {
    let request = sandbox.request;
    let own = request.inputs("archive").map(|input| input.path);
    let archives = own.chain(request.all("dep_archives").iter().map(String::as_str));
    let link = |(index, archive): (usize, &str)| {
        // nvcc goes by the suffix, and splits names at commas.
        let file = base_name(archive);
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let stem = stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = tmp(&format!("{index}/{stem}.a"));
        sandbox.link(archive, &name).map(|()| name)
    };
    archives.enumerate().map(link).collect()
}

/// Defines the marker of this device link and of each one that it replaces.
///
/// Every device-linked library makes the host linker look for its marker. The outermost link comes
/// first on the line and satisfies them all, so the inner ones stay in their archives.
pub fn marker_assembly(request: &Request) -> String {
    let define = |marker: &String| {
        let name = assembler_string(marker);
        format!(".globl {name}\n.hidden {name}\n{name}: .byte 0\n")
    };
    let definitions: String = request.all("link_markers").iter().map(define).collect();
    format!(".pushsection .rodata\n{definitions}.popsection\n")
}

fn assembler_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
