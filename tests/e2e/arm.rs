//! Programs for Arm, linked with NVIDIA's Arm runtime and run under emulation.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use gpubuild::sdk::{
    cache::Cache,
    cpu::Cpu,
    lock::{Lock, Pins},
    recipe::ComponentId,
};
use serde_json::json;

use crate::support::{Engine, Project, archives::sha256, assert_has, device_code, run, tools};

const RULES: &str = r#"[cuda_binary(name = compiler + "_" + str(rdc), srcs = ["k.cu"], deps = [":cpu"], archs = ["sm_87"], compiler = compiler, rdc = rdc) for compiler in ["nvcc", "clang"] for rdc in [False, True]]
    cc_library(name = "cpu", srcs = ["cpu.cc"], defines = select({"@platforms//cpu:aarch64": ["CPU=64"], "//conditions:default": ["CPU=86"]}))"#;
const PROGRAMS: [&str; 4] = ["nvcc_False", "nvcc_True", "clang_False", "clang_True"];
/// `char` is unsigned on Arm, and device code must agree with the host.
const SOURCE: &str = r#"#include <iostream>
    #include <string>
    static_assert(char(-1) > 0, "");
    std::string cpu();
    __global__ void k(char* p) { *p = 1; }
    int main() { k<<<1, 1>>>(nullptr); std::cout << cpu() << " " << cudaGetErrorName(cudaGetLastError()); }"#;
const CPU: &str = "#include <string>\nstd::string cpu() { return std::to_string(CPU); }";

/// NVIDIA's own wheel of the CUDA runtime for Arm.
fn runtime_wheel() -> PathBuf {
    let folder = tools::installed("arm-runtime", |folder| {
        let options =
            "-m pip download -q --no-deps --only-binary=:all: --platform=manylinux2014_aarch64";
        let mut pip = Command::new(tools::conda_program("pip", "python"));
        run(pip
            .args(options.split(' '))
            .args(["nvidia-cuda-runtime-cu12==12.9.79", "-d"])
            .arg(folder))
        .ok();
    });
    fs::read_dir(folder).unwrap().next().unwrap().unwrap().path()
}

fn emulate(sysroot: &Path, program: &Path) -> Command {
    let folder = tools::installed("qemu", |folder| {
        tools::unpack_debian("trixie", "main", &["qemu-user"], "usr/bin/qemu-aarch", folder);
    });
    let mut qemu = Command::new(folder.join("64"));
    qemu.arg("-L").arg(sysroot).arg(program).env_clear();
    qemu
}

fn fetched(lock: &Path, id: &ComponentId) -> PathBuf {
    let component = Pins::load(Some(lock)).unwrap().component(id).unwrap();
    let cache = Cache::open(false).unwrap();
    cache.fetch(std::slice::from_ref(&component)).unwrap();
    cache.component_path(&component)
}

fn cross_project(engine: Engine) -> Project {
    static WHEEL: LazyLock<PathBuf> = LazyLock::new(runtime_wheel);
    let project = Project::new(&format!("arm-{engine:?}"), engine);
    let archives =
        json!({ format!("file://{}", WHEEL.display()): sha256(&fs::read(&*WHEEL).unwrap()) });
    project.package("", RULES, &[("k.cu", SOURCE), ("cpu.cc", CPU)]);
    project.pin(&format!(
        "gpu.cuda(version = '12.9', cross_cpus = ['aarch64'], cross_archives = {archives})"
    ));
    project
}

#[test]
fn both_engines_cross_compile_programs_that_start() {
    let [first, second] = [Engine::Gpubuild, Engine::Bazel].map(cross_project);
    run(first.gpubuild().arg("lock")).ok();
    let lock = first.root.join("gpu.lock.json");
    second.write("gpu.lock.json", fs::read(&lock).unwrap());
    let sysroot = fetched(&lock, &ComponentId::new("gcc_aarch64", "14.3")).join("sysroot");
    // Bazel may not use the network here.
    run(first.gpubuild().args(["fetch", "--cpu=aarch64"])).ok();
    let mut archives = Vec::new();
    for project in [&first, &second] {
        project.build(&["--cpu=aarch64", "//:all"]).ok();
        for name in PROGRAMS {
            // The launch reaches NVIDIA's runtime, which finds no driver.
            assert_eq!(
                run(&mut emulate(&sysroot, &project.bin(name))).ok(),
                "64 cudaErrorInsufficientDriver"
            );
            assert!(
                device_code::cuda_images(&project.bin(name), "12.9")
                    .contains(&"sm_87.cubin".to_owned())
            );
        }
        archives.push(PROGRAMS.map(|name| project.read(&format!("lib{name}.lib.a"))));
        project.build(&["//:nvcc_False"]).fails_with(&["static assertion failed"]);
    }
    assert!(archives[0] == archives[1]);
}

#[test]
fn a_platform_that_is_not_pinned_is_refused() {
    for engine in [Engine::Gpubuild, Engine::Bazel] {
        let project = Project::shared(engine);
        project.package(
            "unpinned_cpu",
            "cuda_library(name = 'k', srcs = ['k.cu'])",
            &[("k.cu", "")],
        );
        let cause = if engine == Engine::Bazel { "toolchain" } else { "cross_cpus" };
        project.build(&["--cpu=aarch64", "//unpinned_cpu:k"]).fails_with(&[cause]);
    }
}

#[test]
fn a_lock_holds_the_tools_of_arm_machines() {
    let project = Project::new("arm-machines", Engine::Gpubuild);
    let file = |cpu: &str| json!({ "relative_path": format!("{cpu}.tar.xz"), "sha256": "0".repeat(64), "size": "1" });
    let package = json!({ "linux-x86_64": file("x86"), "linux-sbsa": file("grace"), "linux-aarch64": file("jetson") });
    let manifest =
        json!({ "cuda_nvcc": package, "cuda_cudart": package, "cuda_cuobjdump": package });
    project.write("nvidia/cuda/redist/redistrib_12.9.9.json", manifest.to_string());
    project.write("nvidia/cudnn/redist/redistrib_9.12.0.json", "{}");
    let path = project.root.join("gpu.lock.json");
    for (jetson, name, arm) in [("False", "nvidia", "grace"), ("True", "jetson", "jetson")] {
        let cpus = "machine_cpus = ['x86_64', 'aarch64'], cross_cpus = ['aarch64']";
        project.pin(&format!("gpu.cuda(version = '12.9', source = 'nvidia', label = '12.9.9', jetson = {jetson}, {cpus})"));
        run(project
            .gpubuild()
            .arg("lock")
            .env("GPUBUILD_NVIDIA_ARCHIVE", project.root.join("nvidia")))
        .ok();
        let lock = Lock::read(&path).unwrap();
        let first = |component: &str, platform: &str| {
            lock.components[component][platform][0].file_name().to_owned()
        };
        assert_eq!(first("cuda-12.9-nvidia-12.9.9", "linux-64"), "x86.tar.xz");
        for recipe in ["cuda", "cudart"] {
            assert_eq!(
                first(&format!("{recipe}-12.9-{name}-12.9.9"), "linux-aarch64"),
                format!("{arm}.tar.xz")
            );
        }
    }

    // The Arm machines' own GCC is whole: its compiler proper starts on its own C library.
    let gcc = fetched(&path, &ComponentId::new("gcc", "13.4").on(Cpu::Aarch64));
    let compiler = gcc.join("libexec/gcc/aarch64-conda-linux-gnu/13.4.0/cc1plus");
    let source = project.write("a.cc", "int f() { return 42; }").root.join("a.cc");
    let mut compile = emulate(&gcc.join("sysroot"), &compiler);
    assert_has(
        &run(compile.args(["-quiet", "-ffreestanding", "-o", "-"]).arg(source)).ok(),
        &["mov\tw0, 42"],
    );
}
