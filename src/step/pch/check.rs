//! Whether a pass that loaded precompiled headers may have said something else than a plain one.
//!
//! A `constexpr` function counts as device code too, and clang holds its errors back until a kernel
//! reaches it. A precompiled header does not store them. The SDKs' own functions are written for
//! both sides, but the C++ library's may throw or call the host's functions.

use std::fs;

use crate::step::{
    clang,
    error::{At, Result},
    flags::{self, Side},
    includes,
    pack::Pack,
    request::Request,
    sandbox::{SDK, Sandbox, TMP, tmp},
    words,
};

/// Holds the device code as the front end leaves it.
const FOLDER: &str = "unoptimised";
/// How the mangled names of the C++ library start.
const LIBRARY: [&str; 8] =
    ["_ZSt", "_ZNSt", "_ZNKSt", "_ZNRSt", "_ZNOSt", "_ZNSa", "_ZN9__gnu_cxx", "_ZNK9__gnu_cxx"];

/// The options that make a pass leave what [`may_hide_error`] reads.
pub fn options(request: &Request) -> Vec<String> {
    let folder = format!("-ir-dump-directory={}", tmp(FOLDER));
    match clang::side(request) {
        Side::Device => words!["-mllvm", "-print-before-pass-number=1", "-mllvm", folder],
        Side::Host => Vec::new(),
    }
}

/// A message about a precompiled file would show another chain of includes. Notes show none.
pub fn changes_messages(output: &str) -> bool {
    let mut messages = output.lines().filter(|line| !line.contains(": note: "));
    output.contains(TMP) || messages.any(|line| line.contains(SDK))
}

/// Whether `module` defines a function of the C++ library that calls one which is no intrinsic.
fn has_library_call(module: &str) -> bool {
    let is_call = |line: &str| line.contains(" call ") || line.contains(" invoke ");
    module.split("\ndefine ").skip(1).any(|function| {
        let name = function.split_once('@').map_or("", |(_, rest)| rest);
        let mut body = function.lines().take_while(|line| *line != "}");
        LIBRARY.iter().any(|start| name.starts_with(start))
            && body.any(|line| is_call(line) && !line.contains("@llvm."))
    })
}

/// Whether `pack` names a class with such functions that can be used in constant expressions alone,
/// which leave no code.
fn names_constant_strings(request: &Request, pack: &Pack) -> bool {
    let standard = flags::user_options(request).filter(|option| option.contains("-std=")).last();
    let has_constant_strings = standard.is_some_and(|option| option.contains("++2"));
    let texts = pack.files.iter().map(|(_, content)| includes::logical_text(content));
    let text: String = texts.chain(pack.defines.iter().cloned()).collect();
    let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
    has(&["string_view", "char_traits", "\"sv"])
        || has_constant_strings && has(&["constexpr", "consteval"]) && has(&["string", "format"])
}

/// Whether the pass that just ran may have reached a precompiled function that holds an error.
pub fn may_hide_error(sandbox: &Sandbox, pack: &Pack) -> Result<bool> {
    let request = sandbox.request;
    if clang::side(request) == Side::Host {
        return Ok(false);
    }
    let file = fs::read_dir(sandbox.path(&tmp(FOLDER))).into_iter().flatten().next();
    // With some options, clang runs no pass that could print the code.
    let Some(file) = file else { return Ok(true) };
    let module = fs::read(file.at(FOLDER)?.path()).at(FOLDER)?;
    Ok(has_library_call(&String::from_utf8_lossy(&module)) || names_constant_strings(request, pack))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_about_an_sdk_changes_no_message() {
        let note =
            "k.cu:2:1: warning: deprecated\n_gpu_sdk/cuda/include/a.h:9:8: note: declared here";
        let warning =
            "In file included from k.cu:1:\n_gpu_sdk/cuda/include/a.h:9:8: warning: unused";
        assert_eq!([note, warning].map(changes_messages), [false, true]);
    }

    #[test]
    fn only_a_call_from_the_cxx_library_is_suspect() {
        let module = |name: &str, callee: &str| {
            format!(
                "\ndefine void @{name}() {{\n  call void @{callee}()\n}}\ndefine void @k() {{\n  call void @f()\n}}\n"
            )
        };
        let cases = [("_ZNSt1aEv", "wcslen"), ("_ZNSt1aEv", "llvm.trap"), ("_Z3ownv", "wcslen")];
        assert_eq!(
            cases.map(|(name, callee)| has_library_call(&module(name, callee))),
            [true, false, false]
        );
    }
}
