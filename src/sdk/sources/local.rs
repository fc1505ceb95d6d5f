//! An SDK in a folder of this machine, and the version that any SDK's headers declare.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use walkdir::{WalkDir, os::unix::MetadataExt};

use crate::{sdk::recipe::ComponentId, text};

/// Changes whenever a file of the folder does.
pub fn fingerprint(folder: &Path) -> Result<String> {
    let mut listing = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry =
            entry.with_context(|| format!("cannot read the SDK in {}", folder.display()))?;
        let metadata = entry.metadata()?;
        listing.extend(entry.path().as_os_str().as_encoded_bytes());
        listing.extend(
            [
                metadata.ctime().to_le_bytes(),
                metadata.ctime_nsec().to_le_bytes(),
                metadata.len().to_le_bytes(),
            ]
            .concat(),
        );
    }
    Ok(text::short_hash(listing))
}

fn number_defined(header: &Path, name: &str) -> Option<u32> {
    let text = fs::read_to_string(header).ok()?;
    text.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#define", defined, value, ..] if defined == name => value.parse().ok(),
        _ => None,
    })
}

/// Checks that the unpacked component in `tree` is what `id` says, where its files tell.
pub fn check_version(id: &ComponentId, tree: &Path) -> Result<()> {
    let (header, version) = match id.recipe.as_str() {
        "cuda" => {
            let header = "include/cuda_runtime_api.h";
            (
                header,
                number_defined(&tree.join(header), "CUDART_VERSION")
                    .map(|number| (number / 1000, number % 1000 / 10)),
            )
        }
        "rocm" => {
            let header = "include/hip/hip_version.h";
            let part = |name| number_defined(&tree.join(header), name);
            (header, part("HIP_VERSION_MAJOR").zip(part("HIP_VERSION_MINOR")))
        }
        "rocm_clang" => {
            ensure!(
                tree.join("bin/clang++").exists(),
                "the SDK has no lib/llvm/bin/clang++. Set `clang` in gpu.rocm to use a pinned one."
            );
            return Ok(());
        }
        _ => return Ok(()),
    };
    let (major, minor) = version.with_context(|| {
        format!("the SDK has no {header} with a version. Check its `path` or `strip_prefix`.")
    })?;
    let found = format!("{major}.{minor}");
    ensure!(
        found == id.version,
        "its {header} is of version {found}, and MODULE.bazel declares {}. Correct one of them.",
        id.version
    );
    Ok(())
}
