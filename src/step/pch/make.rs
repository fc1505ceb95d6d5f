//! The stage that precompiles.

use std::collections::HashSet;

use super::{
    layers::{Layer, PRELUDE, include_pch, layers, role, write_source},
    words::{collect_words, write_words},
};
use crate::step::{
    clang, dryrun,
    error::{Error, Result},
    flags, hip, includes, outside, ptxas,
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
    let reads_more = [
        "-include",
        "--include",
        "-imacros",
        "--imacros",
        "-Wp,",
        "@",
        "-stdlib++-isystem/",
        "-idirafter/",
    ];
    let keeps_unused = ["-femit-all-decls", "-fkeep-"];
    is_full_debug || reads_more.iter().chain(&keeps_unused).any(|start| option.starts_with(start))
}

/// Whether `driver` takes its options, and compiles in one job. Some options make it use several.
fn runs_one_job(sandbox: &Sandbox, driver: &[String]) -> Result<bool> {
    let source = write_source(sandbox, PRELUDE.name, PRELUDE.header)?;
    let command = precompile([driver.to_vec(), words!["-###"]].concat(), &source, PRELUDE.name);
    let plan = unless_rejected(sandbox.capture(&command))?;
    Ok(plan.is_some_and(|plan| dryrun::clang_jobs(&plan).len() == 1))
}

/// Precompiles `source`, and says whether that went without a message, which no pass would repeat.
fn try_to_precompile(
    sandbox: &Sandbox,
    command: &[String],
    source: &str,
    name: &str,
) -> Result<bool> {
    match sandbox.capture(&precompile(command.to_vec(), source, name)) {
        // A mistake in the options shows again where nothing is written. Anything else is the
        // machine's, and must not be cached as a result.
        Err(error @ Error::Rejected(_)) => {
            let check = [command.to_vec(), words!["-fsyntax-only", source]].concat();
            unless_rejected(sandbox.capture(&check))?.map_or(Ok(false), |_| Err(error))
        }
        result => result.map(|output| output.is_empty()),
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
    // A macro of the options may expand to one of the target's. `-D` is no part of its name.
    let options = flags::user_options(request);
    let macros: String = options.flat_map(|option| [" ", option]).collect();
    let macros = macros.replace("-D", " ").replace("-U", " ");
    let mut words: HashSet<String> = includes::identifiers(&macros).map(str::to_owned).collect();
    // With one, clang emits its own helpers in another order, which bitcode keeps.
    let keeps_order = request.output("linker").is_some() && request.has_feature("rdc");
    let mut is_possible = !keeps_order
        && !driver.iter().any(|option| forbids_precompiling(option))
        && runs_one_job(sandbox, &driver)?;
    for &Layer { name, below, header } in layers(request) {
        let source = write_source(sandbox, name, header)?;
        let listing = [outside::cc1_options(request), words!["-sys-header-deps"]].concat();
        let loading = if below.is_empty() { Vec::new() } else { include_pch(below) };
        let command = [driver.clone(), loading, clang::for_cc1(&listing)].concat();
        is_possible = is_possible && try_to_precompile(sandbox, &command, &source, name)?;
        if is_possible {
            collect_words(sandbox, &mut words)?;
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
