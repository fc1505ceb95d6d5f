//! The step runner: runs one action, the same way under Bazel and under Ninja.
//!
//! `build.rs` builds it apart from `gpubuild`, because its bytes are part of every cache key.

mod arch_list;
mod clang;
mod clang_pass;
mod complete;
mod diagnostics;
mod dryrun;
mod elf;
mod embed;
pub mod error;
pub mod flags;
mod hip;
pub mod host;
pub mod identity;
pub mod includes;
mod link_options;
mod linker;
mod nvcc;
mod openmp;
pub mod outside;
mod own_toolchain;
mod pack;
mod pch;
mod preamble;
mod ptxas;
mod rdc;
mod relink;
pub mod request;
mod sandbox;
mod scan;

use std::process::ExitCode;

use error::{Error, Result, fail};
use request::Request;
use sandbox::Sandbox;

/// Runs the action that the process's arguments describe.
#[must_use]
pub fn main() -> ExitCode {
    let args = std::env::args_os().skip(1).map(|arg| {
        arg.into_string()
            .map_err(|arg| Error::Other(format!("{} is not UTF-8; rename it", arg.display())))
    });
    let result = args.collect::<Result<Vec<_>>>().and_then(|args| {
        match args.first().and_then(|first| first.strip_prefix(linker::OPTION)) {
            Some(root) => linker::wrap(root, &args[1..]),
            None => run(&Request::from_args(args)?).map(|()| ExitCode::SUCCESS),
        }
    });
    result.unwrap_or_else(|error| {
        eprintln!("{}", error.to_string().trim_end());
        ExitCode::FAILURE
    })
}

fn run(request: &Request) -> Result<()> {
    let stage: fn(&Sandbox) -> Result<()> = match request.one("stage")? {
        "scan" => scan::source,
        "nvcc_preprocess_host" => nvcc::preprocess_host,
        "nvcc_preprocess_device" => nvcc::preprocess_device,
        "nvcc_cudafe" => nvcc::cudafe,
        "nvcc_cicc" => nvcc::cicc,
        "nvcc_ptxas" => nvcc::ptxas,
        "nvcc_fatbinary" => nvcc::fatbinary,
        "nvcc_stub" => nvcc::stub,
        "nvcc_host" => nvcc::host,
        "nvlink" => nvcc::device_link,
        "nvlink_stub" => nvcc::link_stub,
        "clang_prelude" => pch::prelude,
        "clang_device" => clang::device,
        "clang_ptxas" => ptxas::assemble,
        "clang_fatbinary" => ptxas::fatbinary,
        "clang_host" => clang::host,
        "embed" => embed::object,
        "hip_bundle" => hip::bundle,
        "hip_link" => hip::device_link,
        "hip_link_stub" => hip::link_stub,
        "hip_bitcode" => hip::bitcode,
        "openmp_file_ids" => openmp::file_id_library,
        "openmp_host_ir" => openmp::host_ir,
        "openmp_device" => openmp::device,
        "openmp_package" => openmp::package,
        "openmp_host" => openmp::host,
        "openmp_link" => openmp::device_link,
        "openmp_link_stub" => openmp::link_stub,
        "cc_compile" => host::compile,
        "archive" => host::archive,
        "link_libraries" => link_options::for_host_linker,
        "link" => host::link,
        other => return fail!("unknown stage `{other}`"),
    };
    let sandbox = Sandbox::new(request)?;
    stage(&sandbox)?;
    sandbox.publish()
}

/// FNV-1a: unlike the standard library's hasher, it is the same in every Rust release.
fn stable_hash(bytes: impl AsRef<[u8]>) -> u64 {
    bytes.as_ref().iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

/// Builds a command line from anything that displays as one word.
macro_rules! words {
    ($($word:expr),* $(,)?) => { vec![$($word.to_string()),*] };
}
use words;
