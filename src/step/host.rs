//! The pinned host toolchain: its flags, and the stages that compile, archive and link C++.
//!
//! Bazel's C++ toolchain is configured from the same functions.

use std::fs;

use super::{
    base_name,
    error::{At, Result, fail},
    flags, linker, outside,
    pack::Pack,
    relink,
    request::Request,
    sandbox::{Sandbox, tmp},
    words,
};

pub const GCC_ROOT: &str = "_gpu_sdk/gcc";
pub const GXX: &str = "_gpu_sdk/gcc/bin/g++";
pub const MODES: [&str; 3] = ["fastbuild", "dbg", "opt"];

/// The target of the GCC unpacked at `root`, which names its one folder of libraries after it.
pub fn triple(root: &str) -> Result<String> {
    let folder = format!("{root}/lib/gcc");
    match fs::read_dir(&folder).at(&folder)?.next() {
        Some(entry) => Ok(entry.at(&folder)?.file_name().display().to_string()),
        None => fail!("{folder} is empty; delete that SDK's folder, and it is fetched again"),
    }
}

/// Keeps the GCC unpacked at `root` to its own files, named by relative paths.
pub fn driver_flags(root: &str) -> Vec<String> {
    words![format!("--sysroot={root}/sysroot"), format!("-B{root}/bin/"), "-no-canonical-prefixes"]
}

pub fn compile_flags(root: &str) -> Vec<String> {
    [driver_flags(root), words!["-fno-canonical-system-headers", "-fPIC"]].concat()
}

pub fn mode_flags(mode: &str) -> Vec<String> {
    match mode {
        "opt" => words!["-O2", "-DNDEBUG"],
        "dbg" => words!["-O0", "-g"],
        _ => Vec::new(),
    }
}

/// Makes GCC's driver start its linker through the step runner at `runner`. For a toolchain of the
/// user's, `root` is empty.
pub fn wrapper_flags(root: &str, runner: &str) -> Vec<String> {
    words!["-wrapper", format!("{runner},{}{root}", linker::OPTION)]
}

/// Asks for GCC's runtimes as static libraries, so that programs start on a machine without them. The
/// wrapper changes that where a process would have two copies.
pub fn link_flags(root: &str, runner: &str) -> Vec<String> {
    let runtimes = ["libgcc", "libasan", "liblsan", "libtsan", "libubsan"];
    let mut flags = [driver_flags(root), wrapper_flags(root, runner)].concat();
    flags.extend(runtimes.map(|runtime| format!("-static-{runtime}")));
    // A libstdc++ that is loaded later must not bind to parts of a static one.
    flags.extend(words!["-Wl,--exclude-libs,libstdc++.a", "-Wl,-z,relro,-z,now"]);
    // A vendor's library may need more of the machine than the pinned glibc has.
    flags.push("-Wl,--allow-shlib-undefined".to_owned());
    flags
}

pub const STATIC_CXX_LIBRARY: &str = "-l:libstdc++.a";

/// What follows the objects and libraries of every link.
pub fn system_libraries() -> Vec<String> {
    words![STATIC_CXX_LIBRARY, "-lm", "-lpthread", "-ldl", "-lrt"]
}

/// The command with which the pinned GCC links `inputs`.
pub fn link_command(sandbox: &Sandbox, inputs: Vec<String>) -> Result<Vec<String>> {
    let runner = std::env::current_exe().at("the step runner")?;
    sandbox.link(&runner.to_string_lossy(), &tmp("gpustep"))?;
    let flags = link_flags(GCC_ROOT, &tmp("gpustep"));
    Ok([words![format!("{GCC_ROOT}/bin/gcc")], flags, inputs, system_libraries()].concat())
}

/// `words` as a file that GCC and its linker read after `@`.
pub fn response_file(words: &[String]) -> String {
    let escaped = words.iter().map(|word| word.replace('\\', "\\\\").replace('"', "\\\""));
    escaped.flat_map(|word| ["\"".to_owned(), word, "\"\n".to_owned()]).collect()
}

/// Runs the pinned GCC on a C file of our own.
pub fn run_gcc(sandbox: &Sandbox, arguments: Vec<String>) -> Result<()> {
    sandbox
        .run(&[words![format!("{GCC_ROOT}/bin/gcc")], compile_flags(GCC_ROOT), arguments].concat())
}

/// What a host compile makes: the finished object, or one that awaits its device code.
pub fn object_role(request: &Request) -> &'static str {
    if request.output("object").is_some() { "object" } else { "host_object" }
}

/// Has `run` run a compile that lacks only `-o`, and keeps the object and the files beside it.
pub fn compile_object(
    sandbox: &Sandbox,
    mut command: Vec<String>,
    run: impl FnOnce(&[String]) -> Result<()>,
) -> Result<()> {
    // Such an object names those files after its own path, where other tools look for them.
    let names_files = |option: &String| {
        flags::is_coverage(option)
            || ["-fprofile-", "-gsplit-dwarf"].iter().any(|start| option.starts_with(start))
    };
    let object = match sandbox.request.output("object") {
        Some(path) if command.iter().any(names_files) => path.to_owned(),
        _ => tmp("unit.o"),
    };
    sandbox.place(&object)?;
    command.extend(words!["-o", object]);
    run(&command)?;
    sandbox.keep(&object, object_role(sandbox.request))?;
    for (suffix, role) in [("gcno", "coverage_notes"), ("dwo", "split_debug")] {
        let file = format!("{}.{suffix}", object.trim_end_matches(".o"));
        if sandbox.path(&file).exists() {
            sandbox.keep(&file, role)?;
        } else if sandbox.request.output(role).is_some() {
            sandbox.write(&tmp(role), "")?;
        }
    }
    Ok(())
}

pub fn compile(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let pack = Pack::unpack(sandbox, "sources")?;
    let is_cxx = ![".c", ".s", ".S"].iter().any(|suffix| pack.source.ends_with(suffix));
    let command = [
        words![format!("{GCC_ROOT}/bin/gcc"), "-c"],
        compile_flags(GCC_ROOT),
        mode_flags(request.one("mode")?),
        words![format!("-frandom-seed={}", pack.id)],
        pack.preprocessor_options(),
        request.all(if is_cxx { "cxxopts" } else { "conlyopts" }).to_vec(),
        request.all("copts").to_vec(),
        outside::gcc_options(request),
        words![pack.source_argument()],
    ];
    compile_object(sandbox, command.concat(), |command| sandbox.run(command))?;
    // Plain assembly is not preprocessed.
    match pack.source.rsplit('.').next() {
        Some("s") => Ok(()),
        _ => outside::refuse_files_read(sandbox),
    }
}

/// Writes the output of `role` as an archive of `objects`, which may share base names.
pub fn archive_objects(sandbox: &Sandbox, objects: Vec<String>, role: &str) -> Result<()> {
    sandbox.run(&[words![format!("{GCC_ROOT}/bin/ar"), "qcsD", tmp(role)], objects].concat())
}

/// Makes the object inputs visible under their own base names, which messages of linkers show.
fn link_objects(sandbox: &Sandbox) -> Result<Vec<String>> {
    let objects = sandbox.request.inputs("object").map(|input| input.path);
    link_numbered(sandbox, "objects", objects)
}

/// Makes `files` visible in numbered folders, and returns those paths.
pub fn link_numbered<'a>(
    sandbox: &Sandbox,
    folder: &str,
    files: impl Iterator<Item = &'a str>,
) -> Result<Vec<String>> {
    let link = |(index, file): (usize, &str)| {
        let name = tmp(&format!("{folder}/{index}/{}", base_name(file)));
        sandbox.link(file, &name).map(|()| name)
    };
    files.enumerate().map(link).collect()
}

pub fn archive(sandbox: &Sandbox) -> Result<()> {
    archive_objects(sandbox, link_objects(sandbox)?, "archive")
}

/// The files that match a path with at most one `*`, in its last part.
fn matching(pattern: &str) -> Result<Vec<String>> {
    let Some((start, end)) = pattern.split_once('*') else {
        return Ok(words![pattern]);
    };
    let folder = start.rsplit_once('/').map_or(".", |(folder, _)| folder);
    let mut files = Vec::new();
    // A package of headers alone has no such folder.
    for entry in fs::read_dir(folder).into_iter().flatten() {
        files.push(format!("{folder}/{}", entry.at(folder)?.file_name().display()));
    }
    files.retain(|file| file.starts_with(start) && file.ends_with(end));
    files.sort();
    Ok(files)
}

/// Links a program. Each `link_line` value is `<kind>,<file or option>`, in link order.
pub fn link(sandbox: &Sandbox) -> Result<()> {
    let request = sandbox.request;
    let mut line = link_objects(sandbox)?;
    let (kinds, mut values): (Vec<&str>, Vec<String>) =
        request.pairs("link_line").map(|(kind, value)| (kind, value.to_owned())).unzip();
    // The wrapper would not find the recipes from within the sandbox.
    relink::join_device_links(&mut values, &sandbox.path(&tmp("joined")).to_string_lossy())?;
    for (index, (kind, value)) in kinds.into_iter().zip(&values).enumerate() {
        let value = value.as_str();
        let file = || link_numbered(sandbox, &format!("libraries/{index}"), [value].into_iter());
        line.extend(match kind {
            "option" => words![value],
            "named" => sandbox.link(value, value).map(|()| Vec::new())?,
            "whole" => {
                [words!["-Wl,--whole-archive"], file()?, words!["-Wl,--no-whole-archive"]].concat()
            }
            "pattern" => link_numbered(
                sandbox,
                &format!("libraries/{index}"),
                matching(value)?.iter().map(String::as_str),
            )?,
            _ => file()?,
        });
    }
    // The line can outgrow the system's limit on arguments.
    sandbox.write(&tmp("line"), response_file(&line))?;
    sandbox.run(&link_command(sandbox, words!["-o", tmp("program"), format!("@{}", tmp("line"))])?)
}
