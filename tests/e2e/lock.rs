//! `gpubuild lock`, its file, and the versions that it can pin.

use std::fs;

use crate::support::{Engine, Project, assert_has, device_code, repository, run};

fn read(project: &Project) -> String {
    fs::read_to_string(project.root.join("gpu.lock.json")).unwrap()
}

#[test]
fn a_lock_is_stable_kept_and_checked() {
    let project = Project::new("lock", Engine::Gpubuild);
    let lock = |args: &[&str]| run(project.gpubuild().arg("lock").args(args));
    let plan = || run(project.gpubuild().arg("plan"));
    project.package("", "cuda_library(name = 'k', srcs = ['k.cu'])", &[("k.cu", "")]);
    lock(&[]).fails_with(&["names no lock file"]);
    project.pin("gpu.cuda(version = '12.8')");
    plan().fails_with(&["does not exist. Run `gpubuild lock`"]);

    assert_has(&lock(&[]).ok(), &["+ cuda-12.8: cuda-nvcc-tools-12.8"]);
    let first = read(&project);
    fs::remove_file(project.root.join("gpu.lock.json")).unwrap();
    lock(&[]).ok();
    assert_eq!(read(&project), first);
    lock(&["--check", "--offline"]).ok();

    // An older pin stays, also in a file that Windows has saved, until an update is asked for.
    let older = first.replace("cuda-nvcc-tools-12.8", "cuda-nvcc-tools-0.0");
    project.write("gpu.lock.json", format!("\u{feff}{}", older.replace('\n', "\r\n")));
    project.pin("gpu.cuda(version = '12.9')\ngpu.cuda(version = '12.8')");
    plan().fails_with(&["has no pins for", "Run `gpubuild lock`"]);
    lock(&["--check"]).fails_with(&["Run `gpubuild lock`"]);
    lock(&["--offline"]).ok();
    assert_has(&read(&project), &["cuda-nvcc-tools-0.0", "cuda-nvcc-tools-12.9"]);
    assert_has(
        &lock(&["--update"]).ok(),
        &["- cuda-12.8: cuda-nvcc-tools-0.0", "+ cuda-12.8: cuda-nvcc-tools-12.8"],
    );

    for (text, cure) in
        [(r#"{"format": 2, "new": []}"#, "upgrade rules_gpu"), ("<<<<<<< HEAD", "it is damaged")]
    {
        project.write("gpu.lock.json", text);
        plan().fails_with(&[cure]);
        lock(&[]).fails_with(&[cure]);
        assert_eq!(read(&project), text);
    }
}

#[test]
fn a_lock_of_the_first_format_opens_unchanged() {
    let project = Project::new("lock-format-1", Engine::Gpubuild);
    let released = include_str!("../fixtures/format-1.lock.json");
    project.pin("gpu.rocm(version = '6.4')").write("gpu.lock.json", released);
    project.package("", "hip_library(name = 'k', srcs = ['k.cu'])", &[("k.cu", "")]);
    assert_has(&run(project.gpubuild().arg("plan")).stdout(), &["HipDeviceCompile"]);
    run(project.gpubuild().args(["lock", "--offline"])).ok();
    assert_eq!(read(&project), released);
}

#[test]
fn the_built_in_pins_are_a_current_lock() {
    run(std::process::Command::new(crate::support::GPUBUILD)
        .args(["lock", "--check"])
        .current_dir(repository().join("toolchains")))
    .ok();
}

#[test]
fn mistakes_in_tags_are_as_recorded() {
    let project = Project::new("tags", Engine::Gpubuild);
    let tags = [
        "gpu.cuda(version = '12.9.1')",
        "gpu.cuda(verison = '12.9')",
        "gpu.cuda(version = '12.9', source = 'apt')",
        "gpu.cuda(version = '12.9', path = '/opt/cuda')",
        "gpu.cuda(version = '12.9', source = 'local', path = 'cuda')",
        "gpu.rocm(version = '6.4', source = 'apt', url = 'https://name:secret@127.0.0.1', suite = 'jammy')",
        "gpu.rocm(version = '6.4', packages = ['gcc'])",
        "gpu.opencl()",
    ];
    insta::assert_snapshot!(
        tags.map(|tag| run(project.pin(tag).gpubuild().arg("lock")).fails_with(&["MODULE.bazel:"]))
            .concat()
    );
}

#[test]
#[ignore = "takes minutes; docs/testing.md has the command"]
fn every_cuda_version_locks_and_builds_the_examples() {
    let versions = ["12.4", "12.6", "12.8", "12.9", "13.0", "13.1", "13.2"];
    let project = Project::new("versions", Engine::Gpubuild);
    project
        .add_examples()
        .pin(&versions.map(|version| format!("gpu.cuda(version = '{version}')\n")).concat());
    run(project.gpubuild().arg("lock")).ok();
    for version in versions {
        let test = |args: &[&str]| {
            run(project
                .gpubuild()
                .args([
                    "test",
                    "--cuda-version",
                    version,
                    "//saxpy_cuda:all",
                    "//rdc:cube_cuda_test",
                ])
                .args(args))
            .ok()
        };
        test(&["--cuda-compiler=clang"]);
        test(&["//thrust:all", "//portable:reverse_cuda_test"]);
        assert_eq!(
            device_code::cuda_images(&project.bin("saxpy_cuda/saxpy_test"), "13.2"),
            ["sm_80.cubin", "sm_90.cubin", "sm_90.ptx"]
        );
    }
}
