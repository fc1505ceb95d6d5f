//! No action reads a file or a variable of the machine.

use std::{path::Path, process::Command};

use gpubuild::sdk::cache::Cache;

use crate::support::{Engine, GPUBUILD, Project, assert_has, run, tools};

/// All that a build needs of the machine, with `/bin/sh` and `/proc`; docs/reproducibility.md lists it.
const SYSTEM_LIBRARIES: [&str; 7] = [
    "libc.so.6",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
];
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

const PATH_VARIABLES: [&str; 11] = [
    "CUDA_HOME",
    "CUDA_PATH",
    "ROCM_PATH",
    "HIP_PATH",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_LIBRARY_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "PATH",
];
const OPTION_VARIABLES: [&str; 5] = [
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "HIPCC_COMPILE_FLAGS_APPEND",
    "CCC_OVERRIDE_OPTIONS",
    "PTXAS_FLAGS",
];

/// Writes a toolkit whose every file breaks a build that reads it.
fn write_decoy(project: &Project) {
    for header in ["cuda_runtime.h", "hip/hip_runtime.h", "vector", "stdio.h", "math.h"] {
        project
            .write(format!("decoy/{header}"), "#error decoy\n")
            .write(format!("decoy/include/{header}"), "#error decoy\n");
    }
    for file in [
        "libcudart_static.a",
        "libz.so.1",
        "libzstd.so.1",
        "bin/ptxas",
        "bin/nvcc",
        "nvvm/libdevice/libdevice.10.bc",
        "amdgcn/bitcode/ocml.bc",
    ] {
        project.write(format!("decoy/{file}"), "decoy");
    }
}

#[test]
fn the_examples_build_and_run_in_a_root_with_nothing_else() {
    let project = Project::new("hermetic", Engine::Gpubuild);
    write_decoy(project.add_examples());
    run(project.gpubuild().args(["fetch", "--cuda-compiler=clang"])).ok();

    let (mut root, decoy) =
        (Command::new(tools::conda_program("bubblewrap", "bwrap")), project.root.join("decoy"));
    root.args("--unshare-all --clearenv --proc /proc --dev /dev --chdir /workspace".split(' '));
    root.args([
        "--setenv",
        "GPUBUILD_CACHE",
        "/cache",
        "--setenv",
        "TMPDIR",
        "/workspace",
        "--bind",
    ])
    .arg(&project.root)
    .arg("/workspace");
    let mut mount = |from: &Path, to: &str| {
        root.arg("--ro-bind").arg(from).arg(to);
    };
    mount(Cache::open(true).unwrap().root(), "/cache");
    mount(Path::new(GPUBUILD), "/gpubuild");
    for file in [LOADER, "/bin/sh"] {
        mount(Path::new(file), file);
    }
    let libraries = Path::new(LOADER).canonicalize().unwrap().with_file_name("");
    for name in SYSTEM_LIBRARIES {
        mount(&libraries.join(name), &libraries.join(name).to_string_lossy());
    }
    for place in [
        "/usr/local/cuda",
        "/usr/local/cuda-12.9",
        "/usr/lib/cuda",
        "/opt/rocm",
        "/usr/include",
        "/usr/local/include",
    ] {
        mount(&decoy, place);
    }
    for name in PATH_VARIABLES {
        root.args(["--setenv", name, "/workspace/decoy"]);
    }
    for name in OPTION_VARIABLES {
        root.args(["--setenv", name, "--no-such-option"]);
    }
    let script = "/gpubuild test --offline //... && /gpubuild test --offline --cuda-compiler=clang //saxpy_cuda:all //rdc:all";
    assert_has(
        &run(root.args(["/bin/sh", "-c", script])).ok(),
        &["9 passed, 0 failed", "3 passed, 0 failed"],
    );
}

#[test]
fn bazel_actions_ignore_the_variables_that_they_are_given() {
    let project = Project::shared(Engine::Bazel);
    write_decoy(project.add_examples());
    let decoy = project.root.join("decoy");
    let paths = PATH_VARIABLES.map(|name| format!("--action_env={name}={}", decoy.display()));
    let options = OPTION_VARIABLES.map(|name| format!("--action_env={name}=--no-such-option"));
    run(project
        .bazel()
        .arg("build")
        .args(paths)
        .args(options)
        .args(["//saxpy_cuda:saxpy", "//saxpy_hip:saxpy_test.lib"]))
    .ok();
    assert!(project.bin("saxpy_cuda/libsaxpy.a").exists());
}
