//! The examples, through both engines, on a machine whose own compilers are broken.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Engine, Project, assert_has, bazel, device_code, run};

const TESTS: usize = 9;

/// Puts failing compilers and linkers first on the command's `PATH`.
fn with_broken_compilers<'a>(project: &Project, command: &'a mut Command) -> &'a mut Command {
    for name in ["nvcc", "clang", "clang++", "gcc", "g++", "cc", "ld", "as", "ar", "ptxas", "ninja"]
    {
        let path = format!("broken/{name}");
        project.write(&path, "#!/bin/sh\necho a tool of the host ran >&2\nexit 1\n");
        fs::set_permissions(project.root.join(path), fs::Permissions::from_mode(0o755)).unwrap();
    }
    command.env(
        "PATH",
        format!("{}:{}", project.root.join("broken").display(), env::var("PATH").unwrap()),
    )
}

fn run_in(project: &Project, args: &[&str]) -> String {
    run(with_broken_compilers(project, &mut project.command(args))).ok()
}

fn assert_saxpy_images(project: &Project, version: &str) {
    let images = device_code::cuda_images(&project.bin("saxpy_cuda/saxpy_test"), version);
    assert_eq!(images, ["sm_80.cubin", "sm_90.cubin", "sm_90.ptx"], "CUDA {version}");
}

#[test]
fn both_engines_build_the_requested_and_the_same_device_code() {
    let [gpubuild, bazel] = [Engine::Gpubuild, Engine::Bazel]
        .map(|engine| Project::new(&format!("examples-{engine:?}"), engine));
    assert_has(
        &run_in(gpubuild.add_examples(), &["test", "//..."]),
        &[&format!("{TESTS} passed, 0 failed")],
    );
    let output = run_in(bazel.add_examples(), &["test", "--spawn_strategy=sandboxed", "//..."]);
    assert_has(&output, &[&format!("{TESTS} tests pass"), "sandbox"]);

    for project in [&gpubuild, &bazel] {
        assert_saxpy_images(project, "12.9");
        let bundle = device_code::section(&project.bin("saxpy_hip/saxpy_test"), ".hip_fatbin");
        assert_eq!(
            Vec::from_iter(device_code::code_objects(&bundle).keys()),
            ["gfx1100", "gfx942"]
        );
        let by_default =
            device_code::cuda_images(&project.bin("portable/reverse_cuda_test"), "12.9");
        assert_eq!(
            by_default,
            ["sm_75.cubin", "sm_80.cubin", "sm_86.cubin", "sm_90.cubin", "sm_90.ptx"]
        );
    }
    let same_output =
        |output: &str| assert!(gpubuild.read(output) == bazel.read(output), "{output} differs");
    for library in [
        "saxpy_cuda/libsaxpy.a",
        "saxpy_hip/libsaxpy_test.lib.a",
        "thrust/libsum_of_squares_test.lib.a",
    ] {
        same_output(library);
    }
    same_output("rdc/libcube_cuda_test.lib.cuda.dlink.a");
    same_output("rdc/libcube_hip_test.lib.hip.dlink.a");

    let query = run_in(&bazel, &["aquery", "mnemonic(CudaPtxas, //saxpy_cuda:saxpy)"]);
    assert_eq!(query.matches("Mnemonic: CudaPtxas").count(), 2);
    assert_has(&query, &["real_arch=sm_80", "real_arch=sm_90"]);

    for compiler in ["--cuda-compiler=nvcc", "--cuda-compiler=clang"] {
        for project in [&gpubuild, &bazel] {
            run_in(
                project,
                &["test", "--cuda-version=13.2", compiler, "-c", "dbg", "//saxpy_cuda:all"],
            );
            assert_saxpy_images(project, "13.2");
        }
        same_output("saxpy_cuda/libsaxpy.a");
    }
}

#[test]
fn the_previous_bazel_builds_them_too() {
    let mut project = Project::new("examples-previous", Engine::Bazel);
    project.bazel_version = bazel::PREVIOUS;
    let output = run_in(
        project.add_examples(),
        &["test", "//saxpy_cuda:all", "//saxpy_hip:all", "//rdc:all", "//openmp:all"],
    );
    assert_has(&output, &["5 tests pass"]);
}

#[test]
fn the_plan_is_as_recorded_and_needs_no_download() {
    let project = Project::new("examples-plan", Engine::Gpubuild);
    project.add_examples();
    let plan = |args: &[&str]| {
        run(project
            .gpubuild()
            .arg("plan")
            .args(args)
            .env("GPUBUILD_CACHE", project.root.join("cache")))
        .stdout()
    };
    insta::assert_snapshot!(plan(&["//saxpy_cuda:all", "//saxpy_hip:all", "//rdc:all"]));
    let json: serde_json::Value =
        serde_json::from_str(&plan(&["--json", "--cuda-compiler=clang", "//saxpy_cuda:saxpy"]))
            .unwrap();
    assert_eq!(
        json.as_array().unwrap().last().unwrap()["outputs"][1],
        "gpubuild-out/fastbuild/bin/saxpy_cuda/libsaxpy.a"
    );
    assert!(!project.root.join("cache").exists());
}
