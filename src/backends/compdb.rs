//! Compile commands for editors, from the arguments of each source's first action.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::step::{host, request::Request};

#[derive(Serialize)]
pub struct Entry {
    directory: String,
    file: String,
    arguments: Vec<String>,
}

/// The options that mean the same to every compiler, and that change what a source says.
fn portable_options(options: &[String]) -> Vec<String> {
    let takes_next =
        |option: &str| ["-D", "-U", "-I", "-include", "-isystem", "-iquote"].contains(&option);
    let is_kept = |(index, option): &(usize, &String)| {
        ["-D", "-U", "-I", "-i", "-std="].iter().any(|start| option.starts_with(start))
            || *index > 0 && takes_next(&options[index - 1])
    };
    options.iter().enumerate().filter(is_kept).map(|(_, option)| option.clone()).collect()
}

/// A clang command for the host side of the source that `scan` is for. `locate` makes a path of the
/// engine's one that works in `workspace`.
pub fn entry(scan: &Request, workspace: &Path, locate: impl Fn(&str) -> String) -> Result<Entry> {
    let language = scan.one("language")?;
    let file = locate(scan.one("src")?);
    let mut arguments = vec!["clang".to_owned()];
    for (name, root) in scan.pairs("sdk") {
        let root = locate(root);
        arguments.extend(match name {
            "gcc" => vec![
                format!("--target={}", host::triple(&workspace.join(&root).to_string_lossy())?),
                format!("--sysroot={root}/sysroot"),
                format!("--gcc-toolchain={root}"),
            ],
            "cuda" if language == "cuda" => vec![
                "-xcuda".into(),
                format!("--cuda-path={root}"),
                format!("-idirafter{root}/include/cccl"),
                "--offload-arch=sm_80".into(),
                "-Wno-unknown-cuda-version".into(),
            ],
            "rocm" => {
                vec!["-xhip".into(), format!("--rocm-path={root}"), "--offload-arch=gfx90a".into()]
            }
            "openmp" => vec!["-fopenmp".into(), format!("-isystem{root}/include")],
            _ => Vec::new(),
        });
    }
    let is_c = Path::new(&file).extension().is_some_and(|suffix| suffix == "c");
    arguments.extend((!is_c).then(|| "--driver-mode=g++".to_owned()));
    arguments.extend(matches!(language, "cuda" | "hip").then(|| "--cuda-host-only".to_owned()));
    arguments.extend(scan.all("defines").iter().map(|define| format!("-D{define}")));
    for (fact, option) in [
        ("quote_includes", "-iquote"),
        ("includes", "-I"),
        ("system_includes", "-isystem"),
        ("pch", "-include"),
    ] {
        arguments.extend(scan.all(fact).iter().flat_map(|path| [option.to_owned(), locate(path)]));
    }
    for fact in [if is_c { "conlyopts" } else { "cxxopts" }, "copts", "host_copts"] {
        arguments.extend(portable_options(scan.all(fact)));
    }
    arguments.extend(["-c".to_owned(), file.clone()]);
    Ok(Entry { directory: workspace.display().to_string(), file, arguments })
}
