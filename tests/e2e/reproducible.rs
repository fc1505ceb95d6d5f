//! Outputs do not depend on where, when or by whom they are built.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use walkdir::WalkDir;

use crate::support::{
    Engine, GPUBUILD, Project, assert_has, device_code, holds, run, scratch, tools,
};

const RULES: &str = r#"COMMON = {"srcs": ["k.cu", "k.h"], "deps": [":host"]}
    VARIANTS = {"plain": {}, "lines": {"features": ["gpu_line_info"]}, "debug": {"features": ["gpu_device_debug"], "rdc": True}}
    cc_library(name = "host", srcs = ["host.cc"])
    [cuda_binary(name = compiler + "_" + name, archs = ["compute_80:sm_80,compute_80"], compiler = compiler, **(COMMON | more)) for name, more in VARIANTS.items() for compiler in ["nvcc", "clang"]]
    [hip_binary(name = "hip_" + name, archs = ["gfx942"], **(COMMON | more)) for name, more in VARIANTS.items()]
    cuda_binary(name = "lto", archs = ["lto_80"], features = ["gpu_line_info"], **COMMON)"#;

const FILES: [(&str, &str); 3] = [
    (
        "k.h",
        "#pragma once\n#define STAMP __DATE__ __TIME__ __TIMESTAMP__ __FILE__\n#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n__device__ inline int twice(int x) { return 2 * x; }",
    ),
    (
        "k.cu",
        "#include \"k.h\"\nnamespace { __device__ char stamp[] = STAMP; __global__ void k(int* p) { *p = twice(stamp[*p]); } }\nconst char* host();\nint main(int count, char**) { if (count > 1) k<<<1, 1>>>(0); return *host() == STAMP[9]; }",
    ),
    (
        "host.cc",
        "namespace { const char stamp[] = __DATE__ __TIME__ __TIMESTAMP__ __FILE__; }\nconst char* host() { return stamp; }",
    ),
];

fn outputs(project: &Project) -> BTreeMap<PathBuf, Vec<u8>> {
    let root = project.bin("");
    let files = WalkDir::new(&root)
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file());
    files
        .map(|entry| {
            (entry.path().strip_prefix(&root).unwrap().to_owned(), fs::read(entry.path()).unwrap())
        })
        .collect()
}

fn is_reproducible(mode: &str, targets: &[&str]) {
    let [first, second] = [format!("same-{mode}"), format!("same {mode}/in a longer, odd folder")]
        .map(|name| Project::new(&name, Engine::Gpubuild));
    first.package("k", RULES, &FILES).build(&[&["-c", mode, "-j1"], targets].concat()).ok();

    // Another cache, user, host name, umask, time zone, locale and job count; the time differs anyway.
    let cache = tools::installed("second-cache", |cache| {
        let mirror = first.root.join("mirror");
        run(first.gpubuild().args(["fetch", "--to"]).arg(&mirror)).ok();
        run(first
            .gpubuild()
            .args(["fetch", "--offline"])
            .env("GPUBUILD_CACHE", cache)
            .env("GPUBUILD_MIRROR", &mirror))
        .ok();
        fs::remove_dir_all(mirror).unwrap();
    });
    second.package("k", RULES, &FILES);
    let mut other = Command::new(tools::conda_program("bubblewrap", "bwrap"));
    other
        .args("--dev-bind / / --unshare-user --uid 4321 --unshare-uts --hostname other".split(' '));
    other
        .args([
            "sh",
            "-c",
            "umask 077 && exec \"$@\"",
            "sh",
            GPUBUILD,
            "build",
            "--offline",
            "-j3",
            "-c",
            mode,
        ])
        .args(targets);
    run(other.current_dir(&second.root).env("GPUBUILD_CACHE", cache).envs([
        ("TZ", "JST-9"),
        ("LC_ALL", "de_DE.UTF-8"),
        ("USER", "other"),
    ]))
    .ok();

    let (ours, theirs) = (outputs(&first), outputs(&second));
    assert!(ours.keys().eq(theirs.keys()) && ours.contains_key(&PathBuf::from("k/nvcc_plain")));
    for (path, bytes) in &ours {
        assert!(*bytes == theirs[path], "{} differs", path.display());
        // Precompiled headers are large, and equal in two folders is proof enough.
        let is_large = path.extension().is_some_and(|extension| extension == "pch");
        assert!(
            is_large || !holds(bytes, &scratch().to_string_lossy()),
            "{} holds a path",
            path.display()
        );
    }
}

#[test]
fn optimised_builds_are_the_same_everywhere() {
    is_reproducible("opt", &["//..."]);
}

#[test]
fn debug_builds_are_the_same_everywhere() {
    is_reproducible(
        "dbg",
        &["//k:nvcc_plain", "//k:clang_plain", "//k:hip_plain", "//k:nvcc_debug"],
    );
}

#[test]
fn fast_builds_are_the_same_everywhere() {
    is_reproducible("fastbuild", &["//k:nvcc_plain", "//k:clang_plain", "//k:hip_plain"]);
}

#[test]
fn debug_information_names_sources_by_their_workspace_path() {
    let project = Project::shared(Engine::Gpubuild);
    project
        .package("named", RULES, &FILES)
        .build(&["//named:nvcc_lines", "//named:clang_lines", "//named:nvcc_debug"])
        .ok();
    for target in ["nvcc_lines", "clang_lines", "nvcc_debug"] {
        let fatbin = project.bin(&format!("named/_objs/{target}.lib/k.cu.fatbin"));
        let listing =
            run(device_code::cuobjdump("12.9").args(["-ptx", "-elf"]).arg(fatbin)).stdout();
        assert!(listing.contains("named/k.cu\"") && !listing.contains("/proc/"), "{listing}");
    }
    project.build(&["-c", "dbg", "//named:nvcc_plain", "//named:hip_plain"]).ok();
    let objdump = tools::component("gcc", "13.4").join("bin/objdump");
    for program in ["named/nvcc_plain", "named/hip_plain"] {
        // objdump finds the source's text as a debugger does.
        let listing = run(Command::new(&objdump)
            .args(["--source", "--disassemble=main"])
            .arg(project.bin(program))
            .current_dir(&project.root))
        .stdout();
        assert_has(&listing, &["int main(int count, char**)"]);
    }
}

#[test]
fn verify_finds_the_first_action_that_differs() {
    let project = Project::new("verify", Engine::Gpubuild);
    let rules = r#"cuda_binary(name = "steady", srcs = ["steady.cu"], archs = ["sm_80"])
        cuda_binary(name = "random", srcs = ["random.cu"], archs = ["sm_80"])"#;
    let random = r#"asm(".data\n.incbin \"/proc/self/cwd/noise\"\n.text"); int main() {}"#
        .replace("/proc/self/cwd/noise", &project.root.join("noise").to_string_lossy());
    project.package("", rules, &[("steady.cu", "int main() {}"), ("random.cu", &random)]);
    assert_has(
        &run(project.gpubuild().args(["verify", "//:steady"])).ok(),
        &["gave the same bytes twice"],
    );

    // A file that no target declares, and that changes between the two builds.
    let is_done = std::sync::atomic::AtomicBool::new(false);
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| {
            for count in
                (0..6000).take_while(|_| !is_done.load(std::sync::atomic::Ordering::Relaxed))
            {
                project.write("noise.new", format!("{count}"));
                fs::rename(project.root.join("noise.new"), project.root.join("noise")).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let outcome = run(project.gpubuild().args(["verify", "//..."]));
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        outcome
    });
    outcome.fails_with(&[
        "first action whose output differs is CudaHostCompile //:random.lib random.cu",
    ]);
}
