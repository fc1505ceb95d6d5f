//! A C++ toolchain that the user registers is the host compiler of GPU sources too.

use std::{fs, os::unix::fs::PermissionsExt};

use crate::support::{Engine, Project, device_code, recording};

/// The machine's GCC behind a script, with another ABI than the pinned one.
const CONFIG: &str = r#"load("@rules_cc//cc:action_names.bzl", "ALL_CC_COMPILE_ACTION_NAMES", "ALL_CC_LINK_ACTION_NAMES")
load("@rules_cc//cc:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

def _config(ctx):
    flags = lambda name, actions, flags: feature(name = name, enabled = True, flag_sets = [flag_set(actions = actions, flag_groups = [flag_group(flags = flags)])])
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = "own",
        target_system_name = "local",
        target_cpu = "k8",
        target_libc = "glibc",
        compiler = "gcc",
        features = [
            flags("default_compile_flags", ALL_CC_COMPILE_ACTION_NAMES, ["-D_GLIBCXX_USE_CXX11_ABI=0", "-fno-canonical-system-headers", "-isystem", "own/include"]),
            flags("default_link_flags", ALL_CC_LINK_ACTION_NAMES, ["-lstdc++", "-lm"]),
            feature(name = "supports_pic", enabled = True),
        ],
        tool_paths = [tool_path(name = "gcc", path = "gcc.sh")] + [tool_path(name = name, path = "/usr/bin/" + name) for name in ["ar", "cpp", "gcov", "ld", "nm", "objdump", "strip"]],
        cxx_builtin_include_directories = ["/usr"],
    )

config = rule(implementation = _config)"#;
const TOOLCHAIN: &str = r#"load("@rules_cc//cc/toolchains:cc_toolchain.bzl", "cc_toolchain")
load(":config.bzl", "config")
config(name = "config")
filegroup(name = "files", srcs = ["gcc.sh", "include/own.h"])
cc_toolchain(name = "cc", toolchain_config = ":config", all_files = ":files", compiler_files = ":files", linker_files = ":files", dwp_files = ":files", objcopy_files = ":files", strip_files = ":files")
toolchain(name = "own", toolchain = ":cc", toolchain_type = "@bazel_tools//tools/cpp:toolchain_type")"#;
const RULES: &str = r#"cc_library(name = "main", srcs = ["main.cc"], hdrs = ["describe.h"])
    [cuda_binary(name = name, srcs = ["k.cu"], archs = ["sm_80"], compiler = name, deps = [":main"]) for name in ["nvcc", "clang"]]
    hip_library(name = "hip", srcs = ["k.cu"], archs = ["gfx942"], deps = [":main"])"#;
const DESCRIBE: &str = "#include <own.h>\n#include <string>\n\
    static std::string describe() { return std::to_string(_GLIBCXX_RELEASE * 100 + __GLIBC_MINOR__ + OWN); }";
const MAIN: &str = "#include <iostream>\n#include \"describe.h\"\nstd::string from_gpu_source();\n\
    int main() { std::cout << (from_gpu_source() == describe()) << describe().size(); }";
const KERNEL: &str = "#include \"describe.h\"\n__attribute__((device)) int value = OWN;\nstd::string from_gpu_source() { return describe(); }";

#[test]
fn gpu_sources_share_its_compiler_headers_and_abi() {
    let project = Project::shared(Engine::Bazel);
    project.write("own/config.bzl", CONFIG).write("own/BUILD.bazel", TOOLCHAIN);
    project.write("own/gcc.sh", "#!/usr/bin/env bash\nexec gcc \"$@\"\n");
    fs::set_permissions(project.root.join("own/gcc.sh"), fs::Permissions::from_mode(0o755))
        .unwrap();
    project.package(
        "uses_own",
        RULES,
        &[("describe.h", DESCRIBE), ("main.cc", MAIN), ("k.cu", KERNEL)],
    );
    let own = "--extra_toolchains=//own";
    for (value, expected) in [(0, "14"), (10_000, "15")] {
        project.write("own/include/own.h", format!("#define OWN {value}"));
        project.build(&[own, "//uses_own:all"]).ok();
        for compiler in ["nvcc", "clang"] {
            assert_eq!(project.execute(&format!("uses_own/{compiler}")), expected);
        }
        // The old ABI's string has no tag in the names of functions that return it.
        assert!(crate::support::holds(
            &project.read("uses_own/libhip.a"),
            "_Z15from_gpu_sourcev\0"
        ));
    }
    project
        .build(&[own, "--@rules_gpu//:host_compiler=pinned", "//uses_own:nvcc"])
        .fails_with(&["own.h: No such file"]);

    // Device code could not be put into an object for LTO.
    project.write("own/gcc.sh", "#!/bin/sh\nexec gcc -flto \"$@\"\n");
    project.build(&[own, "//uses_own:nvcc"]).ok();
    assert_eq!(device_code::cuda_images(&project.bin("uses_own/nvcc"), "12.9"), ["sm_80.cubin"]);

    let rules = r#"cuda_library(name = "base", srcs = ["base.cu"], archs = ["sm_80"], rdc = True)
        [cuda_library(name = name, srcs = ["k.cu"], local_defines = ["NAME=" + name], archs = ["sm_80"], rdc = True, deps = [":base"]) for name in ["left", "right"]]
        cc_binary(name = "main", srcs = ["main.cc"], deps = ["//recording:runtime", ":left", ":right"])"#;
    let files = [
        ("base.cu", "__device__ int counter;"),
        ("k.cu", "extern __device__ int counter;\n__global__ void NAME() { ++counter; }"),
        ("main.cc", "int main() {}"),
    ];
    recording::add_runtime(&project);
    project.package("joined_by_own", rules, &files).build(&[own, "//joined_by_own:main"]).ok();
    let recording = recording::record(&project, "joined_by_own/main", 1);
    assert_eq!((recording.binaries, recording.kernels.len()), (1, 2));
}
