//! Gives sources the same inode numbers in every action.
//!
//! clang names each target region after its file's device and inode, and has no option for that.
//! Passes in separate folders would disagree on the names, and no two builds would be equal.

use std::{fs, os::unix::fs::MetadataExt};

use crate::step::{
    error::{At, Result},
    host,
    pack::Pack,
    sandbox::{Sandbox, tmp},
    stable_hash, words,
};

const TABLE: &str = "file_ids";

/// Builds the library that clang is started with.
pub fn library(sandbox: &Sandbox) -> Result<()> {
    sandbox.write(&tmp("file_ids.c"), include_str!("file_ids.c"))?;
    let options =
        words!["-shared", "-static-libgcc", "-w", format!("-DIDS_FILE=\"{}\"", tmp(TABLE))];
    host::run_gcc(
        sandbox,
        [options, words![tmp("file_ids.c"), "-o", tmp("file_id_library")]].concat(),
    )
}

/// Makes the tools that run from now on see numbers that follow from `pack`.
pub fn apply(sandbox: &Sandbox, pack: &Pack) -> Result<()> {
    let mut table = Vec::new();
    for (name, content) in &pack.files {
        let file = fs::metadata(sandbox.path(name)).at(name)?;
        // Two targets may compile one source to different regions on the same line.
        let id = match *name == pack.source {
            true => stable_hash(&pack.id),
            false => stable_hash([name.as_bytes(), content].concat()),
        };
        let numbers = [file.dev(), file.ino(), id >> 32, id & u64::from(u32::MAX)];
        table.extend(numbers.into_iter().flat_map(u64::to_ne_bytes));
    }
    sandbox.write(&tmp(TABLE), table)?;
    sandbox.preload(sandbox.link_input("file_id_library", "file_ids.so")?);
    Ok(())
}
