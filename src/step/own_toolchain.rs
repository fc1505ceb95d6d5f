//! A C++ toolchain of the user's, which Bazel resolved in place of the pinned one.
//!
//! nvcc runs its compiler. clang cannot, and takes its headers and the options that shape an ABI.

use super::{
    error::Result,
    flags::{self, Side},
    request::Request,
    sandbox::{Sandbox, tmp},
    words,
};

const SHARED_WITH_CLANG: [&str; 10] = [
    "-D",
    "-U",
    "-std=",
    "-march=",
    "-fno-exceptions",
    "-fno-rtti",
    "-fsanitize",
    "-funsigned-char",
    "-fvisibility",
    "-Wno-builtin-macro-redefined",
];

pub fn compiler(request: &Request) -> Option<String> {
    request.optional("host_compiler").map(flags::with_portable_outputs)
}

/// Makes the toolchain's files visible where its options look for them.
pub fn link_files(sandbox: &Sandbox) -> Result<()> {
    let mut files = sandbox.request.all("host_files").iter();
    files.try_for_each(|file| sandbox.link(file, &flags::with_portable_outputs(file)))
}

/// The variables that Bazel would give its compiler.
pub fn environment(request: &Request) -> Vec<(&str, &str)> {
    let path = request.optional("host_compiler").map(|_| ("PATH", "/bin:/usr/bin:/usr/local/bin"));
    let own = request.all("host_env").iter().filter_map(|pair| pair.split_once('='));
    path.into_iter().chain(own).collect()
}

/// Options with which clang reads the toolchain's C++ and C libraries; none for the pinned one.
pub fn clang_options(sandbox: &Sandbox, side: Side) -> Result<Vec<String>> {
    let Some(compiler) = compiler(sandbox.request) else {
        return Ok(Vec::new());
    };
    let flags = flags::options(sandbox.request, "host_flags", side);
    sandbox.write(&tmp("probe.cc"), "")?;
    let probe = words!["-E", "-v", "-xc++", tmp("probe.cc"), "-o", tmp("probe.ii")];
    let listing = sandbox.capture(&[words![compiler], flags.clone(), probe].concat())?;
    let folders = listing.lines().skip_while(|line| !line.starts_with("#include <...>")).skip(1);
    let mut options = words!["-nostdlibinc"];
    let mut option = "-stdlib++-isystem";
    for folder in folders.map_while(|line| line.strip_prefix(' ')) {
        let has = |header| sandbox.path(folder).join(header).exists();
        // The compiler's own headers lie between the two libraries, and clang has its own.
        if has("stdarg.h") && !has("cstdarg") || folder.ends_with("include-fixed") {
            option = "-idirafter";
        } else {
            options.push(format!("{option}{folder}"));
        }
    }
    let mut flags = flags.into_iter();
    while let Some(flag) = flags.next() {
        if flag == "-D" || flag == "-U" {
            options.push(flag + &flags.next().unwrap_or_default());
        } else if SHARED_WITH_CLANG.iter().any(|start| flag.starts_with(start)) {
            options.push(flag);
        }
    }
    Ok(options)
}
