//! BUILD files mean the same to both engines.

use crate::support::{Engine, Project, assert_has, run};

both_engines!(
    macros_globs_and_selects_are_evaluated,
    headers_and_macros_flow_between_cpp_and_gpu_libraries,
    implementation_deps_stay_private,
    device_code_is_among_the_runfiles,
    odd_characters_reach_the_compilers_intact,
    one_source_serves_many_targets_of_one_program,
);

fn macros_globs_and_selects_are_evaluated(project: &Project) {
    let macros = r#"load("@rules_gpu//rules:defs.bzl", "cuda_library")
def kernels(name):
    native.filegroup(name = name + "_srcs", srcs = native.glob(["**/*.cu"], exclude = ["skip/*"]))
    cuda_library(name = name, srcs = [name + "_srcs"], archs = ["sm_80"], defines = ["BASE=1"] + select({
        Label(":opt"): ["MODE=10"],
        Label(":opt_nvcc"): ["MODE=20"],
        "//conditions:default": ["MODE=30"],
    }))"#;
    let rules = r#"load(":macros.bzl", "kernels")
        config_setting(name = "opt", values = {"compilation_mode": "opt"})
        config_setting(name = "opt_nvcc", values = {"compilation_mode": "opt"}, flag_values = {"@rules_gpu//:cuda_compiler": "nvcc"})
        kernels(name = "kernels")
        alias(name = "other_name", actual = ":kernels")
        cc_library(name = "elsewhere", srcs = ["skip/no.cc"], target_compatible_with = ["@platforms//os:windows"])
        cc_binary(name = "main", srcs = ["main.cc"], deps = [":other_name"])"#;
    project.package(
        "evaluated",
        rules,
        &[
            ("macros.bzl", macros),
            ("a/same.cu", "int a() { return BASE; }"),
            ("b/same.cu", "\u{feff}int b() {\r\n  return MODE;\r\n}\r"),
            ("skip/no.cu", "#error"),
            ("skip/no.cc", "#error"),
            (
                "main.cc",
                "#include <cstdio>\nint a(), b();\nint main() { std::printf(\"%d\", a() + b()); }",
            ),
        ],
    );
    for (mode, sum) in [("fastbuild", "31"), ("opt", "21")] {
        project.build(&["-c", mode, "//evaluated/..."]).ok();
        assert_eq!(project.execute("evaluated/main"), sum);
    }
}

fn headers_and_macros_flow_between_cpp_and_gpu_libraries(project: &Project) {
    let rules = r#"cc_library(name = "base", srcs = ["base.c"], hdrs = ["api/base.h"], strip_include_prefix = "api", include_prefix = "lib", defines = ["FROM_CC=2"])
        cuda_library(name = "inner", hdrs = ["include/inner.h"], includes = ["include"], defines = ["GPU_ONLY=3"], host_defines = ["EVERYWHERE=4"], local_defines = ["LOCAL"], deps = [":base"])
        cuda_library(name = "outer", srcs = ["outer.cu"], archs = ["sm_80"], deps = [":inner"])
        cc_binary(name = "main", srcs = ["main.cc"], deps = [":outer", "@cuda//:cuda_runtime_static"])"#;
    let outer = "#include <inner.h>\n#include \"flow/api/base.h\"\n#ifdef LOCAL\n#error\n#endif\nint outer() { return base() * FROM_CC * GPU_ONLY * EVERYWHERE; }";
    let main = "#include <cuda_runtime.h>\n#include <cstdio>\n#include <inner.h>\n#ifdef GPU_ONLY\n#error\n#endif\n\
        int main() { std::printf(\"%d %d %s\", outer(), EVERYWHERE, cudaGetErrorName(cudaSuccess)); }";
    let base = "#pragma once\nstruct Once {};\nextern \"C\" int base();";
    let inner = "#include <lib/base.h>\nint outer();";
    project.package(
        "flow",
        rules,
        &[
            ("base.c", "int base(void) { return 5; }"),
            ("api/base.h", base),
            ("include/inner.h", inner),
            ("outer.cu", outer),
            ("main.cc", main),
        ],
    );
    project.build(&["//flow:main"]).ok();
    assert_eq!(project.execute("flow/main"), "120 4 cudaSuccess");
    assert!(!crate::support::holds(
        &crate::support::device_code::section(&project.bin("flow/main"), ".dynstr"),
        "libcudart"
    ));
}

fn implementation_deps_stay_private(project: &Project) {
    let rules = r#"cc_library(name = "secret", srcs = ["secret.cc"], hdrs = ["secret.h"])
        cuda_library(name = "lib", srcs = ["lib.cu"], archs = ["sm_80"], implementation_deps = [":secret"])
        cc_binary(name = "main", srcs = ["main.cc"], deps = [":lib"])
        cuda_library(name = "nosy", srcs = ["lib.cu"], archs = ["sm_80"], deps = [":lib"])"#;
    let files = [
        ("secret.h", "int secret();"),
        ("secret.cc", "int secret() { return 0; }"),
        ("lib.cu", "#include \"private/secret.h\"\nint lib() { return secret(); }"),
        ("main.cc", "int lib();\nint main() { return lib(); }"),
    ];
    project.package("private", rules, &files).build(&["//private:main"]).ok();
    project.execute("private/main");
    project.build(&["//private:nosy"]).fails_with(&["Add `private/secret.h`"]);
}

fn device_code_is_among_the_runfiles(project: &Project) {
    let rules = r#"[cuda_device_code(name = format, srcs = ["k.cu"], archs = ["sm_80"], format = format) for format in ["ptx", "cubin", "fatbin"]]
        hip_device_code(name = "hsaco", srcs = ["k.cu"], archs = ["gfx942"])
        cc_test(name = "test", srcs = ["test.cc"], data = [":ptx", ":cubin", ":fatbin", ":hsaco"], args = [
            "files/ptx/k.cu.compute_80.ptx", "files/cubin/k.cu.compute_80.sm_80.cubin", "files/fatbin/k.cu.fatbin", "files/hsaco/k.cu.gfx942.hsaco"])
        cc_test(name = "failing", srcs = ["test.cc"], args = ["files/k.cu"])"#;
    let test = r#"#include <fstream>
        #include <iterator>
        #include <string>
        int main(int count, char** paths) {
          for (int i = 1; i < count; ++i) {
            std::ifstream file(paths[i]);
            if (std::string(std::istreambuf_iterator<char>(file), {}).find("the_kernel") == std::string::npos) return 1;
          }
          return count < 2;
        }"#;
    project.package(
        "files",
        rules,
        &[("k.cu", "extern \"C\" __attribute__((global)) void the_kernel() {}"), ("test.cc", test)],
    );
    assert_has(&run(&mut project.command(&["test", "//files:test"])).ok(), &["PASSED"]);
    run(&mut project.command(&["test", "//files:failing"]))
        .fails_with(&["//files:failing", "FAILED"]);
}

fn odd_characters_reach_the_compilers_intact(project: &Project) {
    let rules = r#"TEXT = "\"a b,'c' $HOME `d` \\\\ é\""
        COMMON = dict(srcs = ["it's é, $x.cu"], hdrs = ["my $dir, é/a b.h"], includes = ["my $dir, é"], local_defines = ["DEFINE=" + TEXT], copts = ["-DCOPT=" + TEXT], host_copts = ["-DHOST_COPT=" + TEXT])
        cuda_binary(name = "nvcc, é", archs = ["sm_80"], rdc = True, features = ["gpu_line_info"], **COMMON)
        cuda_binary(name = "clang, é", archs = ["sm_80"], compiler = "clang", **COMMON)
        hip_binary(name = "hip, é", archs = ["gfx942"], **COMMON)"#;
    let source = "#include <a b.h>\n#ifndef HOST_COPT\n#define HOST_COPT \"\"\n#endif\n__attribute__((device)) char text[] = DEFINE;\nint main() { std::printf(\"%s|%s|%s|%s\", DEFINE, COPT, HOST_COPT, __FILE__); }";
    project.package(
        "odd one",
        rules,
        &[("it's é, $x.cu", source), ("my $dir, é/a b.h", "#include <cstdio>")],
    );
    project.build(&["//odd one:all"]).ok();
    let text = r"a b,'c' $HOME `d` \ é";
    for program in ["nvcc", "clang", "hip"] {
        assert_eq!(
            project.execute(&format!("odd one/{program}, é")),
            format!("{text}|{text}|{text}|odd one/it's é, $x.cu")
        );
    }
}

fn one_source_serves_many_targets_of_one_program(project: &Project) {
    let rules = r#"NAMES = [compiler + kind for compiler in ["nvcc", "clang"] for kind in ["_a", "_b", "_rdc_a", "_rdc_b"]]
        [cuda_library(name = name, srcs = ["k.cu"], archs = ["sm_80"], compiler = name.split("_")[0], rdc = "rdc" in name, alwayslink = True) for name in NAMES]
        cuda_binary(name = "main", srcs = ["main.cu"], archs = ["sm_80"], rdc = True, deps = NAMES)"#;
    let source = "#include <cstdio>\nnamespace { __device__ int value; __global__ void k() { ++value; }\nint shown = std::printf(\"%d\", &k != nullptr); }";
    project
        .package("many", rules, &[("k.cu", source), ("main.cu", "int main() {}")])
        .build(&["//many:main"])
        .ok();
    assert_eq!(project.execute("many/main"), "11111111");
}

#[test]
fn bazel_wraps_a_gpu_library_in_a_shared_one() {
    let project = Project::shared(Engine::Bazel);
    let rules = r#"cuda_library(name = "k", srcs = ["k.cu"], archs = ["sm_80"])
        cc_shared_library(name = "shared", deps = [":k"])
        cc_binary(name = "main", srcs = ["main.cc"], deps = [":k"], dynamic_deps = [":shared"])"#;
    let files = [
        ("k.cu", "__global__ void k() {}\nint exported() { return 0; }"),
        ("main.cc", "int exported();\nint main() { return exported(); }"),
    ];
    project.package("shared", rules, &files).build(&["//shared:all"]).ok();
    project.execute("shared/main");
    let defines = |file| {
        crate::support::device_code::defined_symbols(&project.read(file)).contains("_Z8exportedv")
    };
    assert_eq!((defines("shared/libshared.so"), defines("shared/main")), (true, false));
}

#[test]
fn run_passes_arguments_and_clean_removes_outputs() {
    let project = Project::new("run", Engine::Gpubuild);
    project.write(
        "sub/BUILD",
        "\u{feff}cc_binary(\r\n  name = 'echo',\r\n  srcs = ['echo.c'],\r\n)\r\n",
    );
    project
        .write("sub/echo.c", "#include <stdio.h>\nint main(int n, char** args) { puts(args[1]); }");
    assert_eq!(
        run(project.gpubuild().args(["-C", "sub", "run", ":echo", "--", "a b"])).stdout(),
        "a b\n"
    );
    assert_has(&project.build(&["--timings"]).stdout(), &["//sub:echo echo.c", "CppCompile"]);
    run(project.gpubuild().arg("clean")).ok();
    assert!(!project.bin("").exists() && !project.root.join("gpubuild-out/fastbuild").exists());
}
