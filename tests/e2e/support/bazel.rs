//! Real Bazel, set up to run without the Bazel Central Registry or any other host.

use std::{
    fs::{self, File},
    io::read_to_string,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use walkdir::WalkDir;

use super::{GPUBUILD, run, scratch, tools};

pub const CURRENT: &str = "8.7.0";
pub const PREVIOUS: &str = "7.7.1";

/// Each module, Debian's package of it, and its folder there.
const MODULES: [(&str, &str, &str); 6] = [
    ("bazel_features", "bazel-features", "tools/features"),
    ("bazel_skylib", "bazel-skylib", "tools/skylib"),
    ("platforms", "bazel-platforms", "tools/platforms"),
    ("rules_cc", "bazel-rules-cc", "rules/cc"),
    ("rules_license", "bazel-rules-license", "rules/license"),
    ("rules_shell", "bazel-rules-shell", "rules/shell"),
];

fn debian_modules() -> PathBuf {
    tools::installed("bazel-modules", |folder| {
        tools::unpack_debian(
            "sid",
            "main",
            &MODULES.map(|(_, package, _)| package),
            "usr/share/bazel/",
            folder,
        );
        // Bazel 8 dropped a native rule that this rules_cc still exports.
        let defs = folder.join("rules/cc/cc/defs.bzl");
        let text =
            fs::read_to_string(&defs).unwrap().replace("= native.cc_proto_library", "= None");
        fs::remove_file(&defs).unwrap();
        fs::write(defs, text).unwrap();
    })
}

/// Installs Bazel without its Java tools, which are not served for every version.
fn install_program(prefix: &Path, version: &str) {
    let found = run(tools::micromamba().args([
        "search",
        "--json",
        "-c",
        "conda-forge",
        &format!("bazel=={version}"),
    ]))
    .stdout();
    let found: serde_json::Value = serde_json::from_str(&found).unwrap();
    let builds = found["result"]["pkgs"].as_array().unwrap();
    let package = builds.iter().max_by_key(|package| package["build_number"].as_u64()).unwrap();
    let depends = package["depends"].as_array().unwrap().iter().map(|spec| spec.as_str().unwrap());
    let is_needed = |spec: &&str| {
        !["__", "ijar", "singlejar", "openjdk"].iter().any(|start| spec.starts_with(start))
    };
    tools::create_conda_environment(
        prefix,
        &depends.filter(is_needed).chain(["openjdk=21"]).collect::<Vec<_>>(),
    );
    let install = [
        "install",
        "-y",
        "-q",
        "--always-copy",
        "-c",
        "conda-forge",
        package["url"].as_str().unwrap(),
        "-p",
    ];
    run(tools::micromamba().args(install).arg(prefix)).ok();
}

/// Only the package's own install base finds conda's libraries, and Bazel wants it dated far ahead.
fn install_base(prefix: &Path) -> PathBuf {
    let bases = fs::read_dir(prefix.join("share/bazel/install"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let base = bases.into_iter().find(|folder| folder.join("A-server.jar").exists()).unwrap();
    let in_ten_years = SystemTime::now() + Duration::from_hours(10 * 365 * 24);
    for entry in WalkDir::new(&base)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        File::open(entry.path()).unwrap().set_modified(in_ten_years).unwrap();
    }
    base
}

/// Real modules where Debian has them, and empty ones for the rest of what Bazel itself asks for.
fn module_overrides(home: &Path) -> Vec<(String, PathBuf)> {
    let debian = debian_modules();
    let mut overrides: Vec<_> =
        MODULES.iter().map(|(name, _, folder)| ((*name).to_owned(), debian.join(folder))).collect();
    let mut program =
        zip::ZipArchive::new(File::open(home.join("conda/bin/bazel-real")).unwrap()).unwrap();
    let built_in = read_to_string(program.by_name("embedded_tools/MODULE.bazel").unwrap()).unwrap();
    let dependencies =
        built_in.lines().filter(|line| line.starts_with("bazel_dep(") && !line.contains("= None"));
    for name in dependencies.map(|line| line.split('"').nth(1).unwrap()) {
        if MODULES.iter().all(|(real, ..)| *real != name) {
            // Bazel refuses to override a module that nothing depends on.
            let real = MODULES.map(|(real, ..)| format!("bazel_dep(name = \"{real}\")\n")).concat();
            let folder = home.join("stubs").join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("MODULE.bazel"), format!("module(name = \"{name}\")\n{real}"))
                .unwrap();
            overrides.push((name.to_owned(), folder));
        }
    }
    overrides
}

fn install(home: &Path, version: &str) {
    install_program(&home.join("conda"), version);
    fs::create_dir_all(home.join("registry")).unwrap();
    fs::write(home.join("registry/bazel_registry.json"), "{}").unwrap();
    fs::write(home.join("downloader.cfg"), "allow 127.0.0.1\nblock *\n").unwrap();
    let at = home.display();
    let mut lines = vec![
        format!("startup --install_base={}", install_base(&home.join("conda")).display()),
        format!("startup --server_javabase={at}/conda/lib/jvm --max_idle_secs=120"),
        format!("startup --output_user_root={}", scratch().join("bazel").display()),
        format!("common --registry=file://{at}/registry --lockfile_mode=off"),
        if version.starts_with("7.") {
            format!(
                "common --experimental_downloader_config={at}/downloader.cfg --noenable_workspace"
            )
        } else {
            format!(
                "common --downloader_config={at}/downloader.cfg --incompatible_autoload_externally="
            )
        },
    ];
    lines.extend(
        module_overrides(home)
            .iter()
            .map(|(name, folder)| format!("common --override_module={name}={}", folder.display())),
    );
    fs::write(home.join("bazelrc"), lines.join("\n")).unwrap();
}

pub fn command(version: &str) -> Command {
    let home = tools::installed(&format!("bazel-{version}"), |home| install(home, version));
    // conda's own `bazel` is a wrapper that forces batch mode.
    let mut command = Command::new(home.join("conda/bin/bazel-real"));
    command
        .args(["--nosystem_rc", "--nohome_rc"])
        .arg(format!("--bazelrc={}", home.join("bazelrc").display()));
    command.env("GPUBUILD_TOOL", GPUBUILD);
    command
}
