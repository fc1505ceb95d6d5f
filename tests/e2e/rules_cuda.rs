//! BUILD files and flags that were written for `rules_cuda` work unchanged.

use std::fs;

use crate::support::{Engine, Project, assert_has, device_code, run};

const BUILD: &str = r#"load("@rules_cc//cc:defs.bzl", "cc_binary")
load("@rules_cuda//cuda:defs.bzl", "cuda_binary", "cuda_library", "cuda_objects", "requires_cuda")

cuda_objects(name = "objects", srcs = ["f.cu"], target_compatible_with = requires_cuda())

cuda_library(
    name = "lib",
    srcs = ["k.cu"],
    hdrs = ["forced.h"],
    copts = ["-include", "$(location forced.h)"] + select({
        "@rules_cuda//cuda:compiler_is_nvcc": ["-DCOMPILER=1"],
        "@rules_cuda//cuda:compiler_is_clang": ["-DCOMPILER=2"],
    }),
    rdc = True,
    deps = [":objects", "@local_cuda//:cuda_runtime"],
)

cuda_binary(name = "main", srcs = ["main.cu"], deps = [":lib"])

cc_binary(name = "without_gpu", srcs = ["plain.cc"], defines = select({
    "@rules_cuda//cuda:is_enabled": ["RESULT=1"],
    "//conditions:default": ["RESULT=0"],
}))
"#;

fn migrated(engine: Engine) -> Project {
    let project = Project::new(&format!("migrated-{engine:?}"), engine);
    let module = fs::read_to_string(project.root.join("MODULE.bazel")).unwrap();
    project.write("MODULE.bazel", module + "use_repo(gpu, 'rules_cuda', 'local_cuda')\n");
    let library = "__device__ int f();\n__global__ void k() { f(); }\n#ifndef FLAG\n#define FLAG 0\n#endif\nint value() { return FORCED + COMPILER + FLAG; }";
    let main = "#include <cstdio>\nint value();\nint main() { std::printf(\"%d\", value()); }";
    let files = [
        ("f.cu", "__device__ int f() { return 1; }"),
        ("k.cu", library),
        ("forced.h", "#define FORCED 10"),
        ("main.cu", main),
        ("plain.cc", "int main() { return RESULT; }"),
    ];
    project.package("", "", &files).write("BUILD.bazel", BUILD);
    project
}

#[test]
fn gpubuild_evaluates_them() {
    let project = migrated(Engine::Gpubuild);
    project.build(&["--cuda-archs=sm_80"]).ok();
    assert_eq!(project.execute("main"), "11");
}

#[test]
fn bazel_takes_their_flags_and_skips_them_when_switched_off() {
    let project = migrated(Engine::Bazel);
    let output = project.build(&["--@rules_cuda//cuda:enable=False", "//..."]).ok();
    project.execute("without_gpu");
    let base = run(project.bazel().args(["info", "output_base"])).stdout();
    let fetched = fs::read_dir(format!("{}/external", base.trim()))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(
        fetched.filter(|name| name.contains("gpu+") && name.contains('-')).collect::<Vec<_>>(),
        [""; 0],
        "{output}"
    );
    assert!(!project.bin("main").exists());

    project.write(".bazelrc", "build --flag_alias=archs=@rules_cuda//cuda:archs\nbuild --@rules_cuda//cuda:compiler=clang --@rules_cuda//cuda:copts=-DFLAG=100\n");
    assert_has(&project.build(&["--archs=compute_80:sm_86", "//:main"]).ok(), &["bazel-bin/main"]);
    assert_eq!(project.execute("main"), "112");
    assert!(
        device_code::cuda_images(&project.bin("main"), "12.9")
            .iter()
            .all(|image| image == "sm_86.cubin")
    );
}
