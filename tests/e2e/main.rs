//! Runs the real `gpubuild`, Bazel and compilers on small workspaces.

#[macro_use]
mod support;

mod archs;
mod arm;
mod build_files;
mod cxx_runtime;
mod downloads;
mod editors;
mod errors;
mod examples;
mod hermetic;
mod identity;
mod incremental;
mod inspect;
mod instrumentation;
mod launch;
mod libraries;
mod lint;
mod lock;
mod openmp;
mod options;
mod oracle;
mod own_toolchain;
mod project_flags;
mod rdc;
mod reference;
mod release;
mod remote;
mod reproducible;
mod rules_cuda;
mod shortcuts;
mod sources;
mod start;
