//! Installs the programs that only tests and benchmarks need, from conda-forge and Debian, by name.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use gpubuild::sdk::{
    Addresses, Downloader,
    cache::Cache,
    cpu::Cpu,
    lock::{Archive, Pins},
    recipe::{ComponentId, Layout, LayoutRule, Recipe},
    sources::{apt, conda},
    unpack,
};

use super::{run, scratch};

/// The folder `name`, which `install` fills the first time that it is asked for.
pub fn installed(name: &str, install: impl FnOnce(&Path)) -> PathBuf {
    let tools = scratch().join("tools");
    fs::create_dir_all(&tools).unwrap();
    let lock = File::create(tools.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();
    let (folder, done) = (tools.join(name), tools.join(format!("{name}.done")));
    if !done.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        install(&folder);
        fs::write(done, "").unwrap();
    }
    folder
}

fn unpack_below(archives: &[Archive], from: &str, folder: &Path) {
    let cache = Cache::open(false).unwrap();
    cache.fetch_archives(&archives.iter().collect::<Vec<_>>()).unwrap();
    let paths: Vec<PathBuf> = archives.iter().map(|archive| cache.archive_path(archive)).collect();
    let rules = vec![LayoutRule { from: from.to_owned(), ..LayoutRule::default() }];
    unpack::archives(&Layout { rules, ..Layout::default() }, &paths, folder).unwrap();
}

/// Unpacks what `packages` hold below `from` into `folder`.
pub fn unpack_debian(suite: &str, area: &str, packages: &[&str], from: &str, folder: &Path) {
    let index = apt::Index::download(
        "",
        suite,
        area,
        &Addresses::from_environment().unwrap(),
        &Downloader::new(false),
    )
    .unwrap();
    let names: Vec<String> = packages.iter().map(|name| (*name).to_owned()).collect();
    let archives = index.pin(&names, "", false).unwrap();
    unpack_below(&archives, from, folder);
}

/// The folder of NVIDIA's CUDA samples.
pub fn cuda_samples() -> PathBuf {
    installed("cuda-samples", |folder| {
        let from = "usr/share/doc/nvidia-cuda-toolkit/examples/";
        unpack_debian("trixie", "contrib", &["nvidia-cuda-samples"], from, folder);
    })
}

pub fn micromamba() -> Command {
    let folder = installed("micromamba", |folder| {
        let index = conda::Index::download(
            Cpu::MACHINE,
            &Addresses::from_environment().unwrap(),
            &Downloader::new(false),
        )
        .unwrap();
        let names = vec!["micromamba".to_owned()];
        unpack_below(
            &index
                .solve(&Recipe { solve: names.clone(), keep: names, ..Recipe::default() })
                .unwrap(),
            "bin/",
            folder,
        );
    });
    let mut command = Command::new(folder.join("micromamba"));
    command.env("MAMBA_ROOT_PREFIX", scratch().join("tools/mamba"));
    command
}

pub fn create_conda_environment(prefix: &Path, specs: &[&str]) {
    run(micromamba()
        .args(["create", "-y", "-q", "-c", "conda-forge", "-p"])
        .arg(prefix)
        .args(specs))
    .ok();
}

/// The path of `program`, from the conda-forge package `package`.
pub fn conda_program(package: &str, program: &str) -> PathBuf {
    installed(package, |prefix| create_conda_environment(prefix, &[package]))
        .join("bin")
        .join(program)
}

/// The folder of a component with built-in pins.
pub fn component(recipe: &str, version: &str) -> PathBuf {
    let component =
        Pins::load(None).unwrap().component(&ComponentId::new(recipe, version)).unwrap();
    let cache = Cache::open(false).unwrap();
    cache.fetch(std::slice::from_ref(&component)).unwrap();
    cache.component_path(&component)
}
