//! The stages that precompile.

use std::{collections::HashSet, fs::File, io::Write};

use super::{
    bitstream,
    layers::{Layer, include_pch, layers, role, write_source},
    words::{collect_words, write_words},
};
use crate::step::{
    clang,
    error::{At, Error, Result},
    hip,
    pack::Pack,
    ptxas,
    sandbox::{Sandbox, tmp},
    words,
};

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

/// Leaves options that clang rejects for the source's own pass to report, which names its target.
fn unless_rejected<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Rejected(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// A forced include reads the user's files, and the machine's own headers may change unseen.
/// Full debug information would lose the using-declarations of precompiled headers, and options that
/// keep unused definitions would lose those.
fn forbids_precompiling(option: &str) -> bool {
    let is_full_debug =
        option.starts_with("-g") && !option.starts_with("-gline-") && option != "-g0";
    let reads_more = ["-include", "-imacros", "-stdlib++-isystem/", "-idirafter/"];
    let keeps_unused = ["-femit-all-decls", "-fkeep-"];
    is_full_debug || reads_more.iter().chain(&keeps_unused).any(|start| option.starts_with(start))
}

/// Spares every pass the loading of thousands of the layer's functions. clang would only check them
/// for diagnostics: that they are unused, or call what the other side has. Neither applies to an SDK.
fn hide_checks(sandbox: &Sandbox, name: &str) -> Result<()> {
    let mut layer = sandbox.read(&tmp(name))?;
    let lists = ["DECLS_TO_CHECK_FOR_DEFERRED_DIAGS", "UNUSED_FILESCOPED_DECLS"];
    bitstream::hide_records(&mut layer, &lists);
    // Truncating would have the file system write the old content out first.
    let file = File::options().write(true).open(sandbox.path(&tmp(name)));
    file.and_then(|mut file| file.write_all(&layer)).at(name)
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
        if is_possible {
            hide_checks(sandbox, name)?;
            collect_words(sandbox, &depfile, &mut words)?;
        } else {
            sandbox.write(&tmp(name), "")?;
        }
        if below.is_empty() {
            write_words(sandbox, "prelude_words", is_possible.then_some(&words))?;
        }
    }
    write_words(sandbox, "layer_words", is_possible.then_some(&words))?;
    let mut names = layers(request).iter().map(|layer| layer.name);
    names.try_for_each(|name| sandbox.keep(&tmp(name), &role(request, name)))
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
