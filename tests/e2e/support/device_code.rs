//! Reads device code with the vendors' own tools.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use object::{Object, ObjectSection, ObjectSymbol};

use super::{run, tools};

pub fn cuobjdump(version: &str) -> Command {
    let bin = tools::component("cuobjdump", version).join("bin");
    let mut command = Command::new(bin.join("cuobjdump"));
    command.env("PATH", bin);
    command
}

/// The images in `file`, such as `sm_80.cubin` and `sm_90.ptx`, sorted.
pub fn cuda_images(file: &Path, version: &str) -> Vec<String> {
    let listing =
        run(cuobjdump(version).args(["--list-elf", "--list-ptx", "--all-fatbin"]).arg(file))
            .stdout();
    let mut images: Vec<String> = listing
        .lines()
        .filter_map(|line| Some(line[line.rfind(".sm_")? + 1..].to_owned()))
        .collect();
    images.sort();
    images
}

/// The cubins in `file`, by the names that cuobjdump gives them.
pub fn cubins(file: &Path) -> BTreeMap<String, Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    run(cuobjdump("12.9").args(["--extract-elf", "all"]).arg(file).current_dir(&folder)).ok();
    let files = fs::read_dir(&folder).unwrap().map(Result::unwrap);
    files
        .map(|entry| {
            (entry.file_name().to_string_lossy().into_owned(), fs::read(entry.path()).unwrap())
        })
        .collect()
}

pub fn section(file: &Path, name: &str) -> Vec<u8> {
    let bytes = fs::read(file).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    elf.section_by_name(name)
        .unwrap_or_else(|| panic!("{} has no {name}", file.display()))
        .data()
        .unwrap()
        .to_vec()
}

pub fn defined_symbols(elf: &[u8]) -> BTreeSet<String> {
    let elf = object::File::parse(elf).unwrap();
    let symbols =
        elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| !symbol.is_undefined());
    symbols.map(|symbol| symbol.name().unwrap().to_owned()).collect()
}

/// A folder for `PATH` with the program that the offload bundler runs.
pub fn bundler_path() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> =
        LazyLock::new(|| tools::conda_program("llvm-tools", "llvm-objcopy").with_file_name(""));
    &FOLDER
}

/// The code objects in an offload bundle, by arch.
pub fn code_objects(bundle: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bundle"), bundle).unwrap();
    let program = tools::component("hip_clang", "21").join("bin/clang-offload-bundler");
    let bundler = |args: &[&str]| {
        run(Command::new(&program)
            .args(["-type=o", "-input=bundle"])
            .args(args)
            .env("PATH", bundler_path())
            .current_dir(&folder))
        .stdout()
    };
    let extract = |entry: &str| {
        let (_, arch) = entry.split_once("amdhsa--")?;
        bundler(&["-unbundle", &format!("-targets={entry}"), "-output=code"]);
        Some((arch.to_owned(), fs::read(folder.path().join("code")).unwrap()))
    };
    bundler(&["-list"]).lines().filter_map(extract).collect()
}
