//! Mistakes get a message with their place and their cure.

use crate::support::{Engine, Project, run};

both_engines!(
    an_unknown_arch_names_the_nearest,
    an_arch_of_another_release_names_that_release,
    an_undeclared_header_names_the_attribute,
    options_that_the_rules_decide_are_refused,
    an_unknown_option_names_its_target,
    a_warning_is_shown_once,
    a_compile_error_names_the_users_line,
    precompiled_headers_hide_no_mistake,
    an_unpinned_version_is_refused,
);

const KERNEL: (&str, &str) = ("k.cu", "__global__ void k() {}");

fn an_unknown_arch_names_the_nearest(project: &Project) {
    let rules = r#"cuda_library(name = "k", srcs = ["k.cu"], archs = ["sm_91"])
        cc_binary(name = "main", srcs = ["main.cc"], deps = [":k"])
        hip_library(name = "h", srcs = ["k.cu"], archs = ["gfx943"])"#;
    project.package("unknown_arch", rules, &[KERNEL, ("main.cc", "#error compiled")]);
    let message = project.build(&["//unknown_arch:main"]).fails_with(&[
        "unknown_arch/BUILD.bazel:4",
        "//unknown_arch:k",
        "`sm_91`",
        "is sm_90",
        "toolchains/cuda.toml",
    ]);
    assert!(!message.contains("#error"), "{message}");
    project.build(&["//unknown_arch:h"]).fails_with(&["`gfx943`", "is gfx942"]);
}

fn an_arch_of_another_release_names_that_release(project: &Project) {
    project.package(
        "old_arch",
        r#"cuda_library(name = "k", srcs = ["k.cu"], archs = ["sm_70"])"#,
        &[KERNEL],
    );
    project.build(&["--cuda-version=13.2", "//old_arch:k"]).fails_with(&[
        "sm_70 needs CUDA",
        "12.9",
        "this build pins 13.2",
    ]);
}

fn an_undeclared_header_names_the_attribute(project: &Project) {
    let rules = r#"cuda_library(name = "nvcc", srcs = ["k.cu"], archs = ["sm_80"])
        hip_library(name = "hip", srcs = ["k.cu"], archs = ["gfx942"])"#;
    project.package("undeclared", rules, &[("k.cu", "#include \"secret.h\""), ("secret.h", "")]);
    for label in ["//undeclared:nvcc", "//undeclared:hip"] {
        project.build(&[label]).fails_with(&[
            "undeclared/k.cu:1",
            &format!("{label} sees only declared headers"),
            "Add `secret.h` to its `hdrs`",
        ]);
    }
}

fn options_that_the_rules_decide_are_refused(project: &Project) {
    for (option, cure) in [
        ("-arch=sm_80", "the `archs` attribute"),
        ("-ewp", "`rdc = True`"),
        ("--options-file=more.txt", "in `copts`"),
        ("--keep-dir=kept", "`_objs`"),
        ("--offload-compress", "`gpu_compress`"),
        ("-save-temps", "`_objs`"),
    ] {
        let compiler = if option == "-save-temps" { "clang" } else { "nvcc" };
        let rules = format!(
            "cuda_library(name = 'k', srcs = ['k.cu'], copts = ['{option}'], archs = ['sm_80'], compiler = '{compiler}')"
        );
        project.package("reserved", &rules, &[KERNEL]);
        project.build(&["//reserved:k"]).fails_with(&[&format!("`{option}`"), cure]);
    }
}

const EACH_COMPILER: &str = r#"cuda_library(name = "nvcc", srcs = ["k.cu"], archs = ["sm_80", "sm_90"])
    cuda_library(name = "clang", srcs = ["k.cu"], archs = ["sm_80", "sm_90"], compiler = "clang")
    hip_library(name = "hip", srcs = ["k.cu"], archs = ["gfx942", "gfx1100"])"#;

fn an_unknown_option_names_its_target(project: &Project) {
    let rules = EACH_COMPILER.replace("srcs =", "copts = ['--no-such-option'], srcs =");
    project.package("unknown_option", &rules, &[KERNEL]);
    for target in ["nvcc", "clang", "hip"] {
        let label = format!("//unknown_option:{target}");
        project.build(&[&label]).fails_with(&[&format!("{label} k.cu"), "--no-such-option"]);
    }
}

fn a_warning_is_shown_once(project: &Project) {
    // Bazel shows nothing for an action that an earlier run of the tests has cached.
    let source = format!("#warning careful\nint unique = {};", std::process::id());
    project.package("warning", EACH_COMPILER, &[("k.cu", &source)]);
    for target in ["nvcc", "clang", "hip"] {
        let output = project.build(&[&format!("//warning:{target}")]).ok();
        assert_eq!(output.matches("warning/k.cu:1:2: warning").count(), 1, "{output}");
    }
}

fn precompiled_headers_hide_no_mistake(project: &Project) {
    let rules = EACH_COMPILER.replace("srcs =", "copts = ['-Werror=unused-function'], srcs =");
    let start = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n#include <algorithm>\n";
    let wrong_side = "void host_only();\nstruct S {};\n\
        __host__ __device__ inline bool operator<(S, S) { host_only(); return true; }\n\
        __global__ void k(S* s) { s[0] = std::min(s[1], s[2]); }";
    for (source, message) in [
        (wrong_side, "reference to __host__ function 'host_only'"),
        ("static __host__ __device__ void idle() {}", "unused function 'idle'"),
    ] {
        project.package("checked", &rules, &[("k.cu", &format!("{start}{source}"))]);
        for target in ["//checked:clang", "//checked:hip"] {
            project.build(&[target]).fails_with(&[message]);
        }
    }
}

fn a_compile_error_names_the_users_line(project: &Project) {
    project.package(
        "broken",
        EACH_COMPILER,
        &[("k.cu", "\n__attribute__((device)) int f() { return missing; }")],
    );
    // Bazel itself prints the failure of every action that it has started.
    let jobs = if project.engine == Engine::Bazel { "--jobs=1" } else { "--keep-going" };
    for (target, place) in [
        ("nvcc", "broken/k.cu(2): error"),
        ("clang", "broken/k.cu:2:42: error"),
        ("hip", "broken/k.cu:2:42: error"),
    ] {
        let output = project
            .build(&[jobs, &format!("//broken:{target}")])
            .fails_with(&[&format!("//broken:{target}")]);
        assert_eq!(output.matches(&format!("\n{place}")).count(), 1, "{output}");
    }
}

fn an_unpinned_version_is_refused(project: &Project) {
    project.package("unpinned", r#"cuda_library(name = "k", srcs = ["k.cu"])"#, &[KERNEL]);
    project
        .build(&["--cuda-version=12.1", "//unpinned:k"])
        .fails_with(&["12.1 is not pinned", "gpu.cuda(version = \"12.1\")"]);
}

#[test]
fn mistakes_in_build_files_are_as_recorded() {
    let project = Project::new("mistakes", Engine::Gpubuild);
    let mistakes = [
        r#"cuda_library(name = "a", scrs = ["k.cu"])"#,
        r#"cuda_binary(name = "a", srcs = ["k.cu"], arch = ["sm_80"])"#,
        r#"cuda_library(name = "a", srcs = ["K.cu"])"#,
        r#"cuda_library(name = "a", srcs = "k.cu")"#,
        r#"cuda_library(name = "a", deps = [":b"])
           cc_library(name = "b", deps = [":a"])"#,
        r#"alias(name = "a", actual = ":a")"#,
        r#"cuda_library(name = "a", deps = ["k.cu"])"#,
        r#"cuda_library(name = "a", deps = ["@cuda//:trust"])"#,
        r#"cuda_library(name = "a", deps = ["//nowhere:b"])"#,
        r#"cuda_library(name = "a", compiler = "gcc")"#,
        r#"cuda_library(name = "a", copts = ["-DA\n-DB"])"#,
        r#"cuda_library(name = "a", srcs = ["a|b.cu"])"#,
        r#"cuda_library(name = "a", srcs = glob(["*.cpp"]))"#,
        r#"hip_library(name = "a", instrument_lib = "missing.bc")"#,
        r#"genrule(name = "a", outs = ["a.h"], cmd = "true")"#,
        r#"load("@rules_python//python:defs.bzl", "py_test")"#,
        r#"cuda_libary(name = "a")"#,
        r#"cuda_library(name = "a""#,
    ];
    let message = |rules| {
        project.package("", rules, &[KERNEL]);
        project.build(&["//:a"]).fails_with(&["error: BUILD.bazel:"])
    };
    insta::assert_snapshot!(mistakes.map(message).join("\n"));
}

#[test]
fn a_clang_that_does_not_suit_the_sdk_is_refused() {
    for engine in [Engine::Gpubuild, Engine::Bazel] {
        let project = Project::new(&format!("pair-{engine:?}"), engine);
        let module = std::fs::read_to_string(project.root.join("MODULE.bazel")).unwrap();
        project.write("MODULE.bazel", module.replace("\"13.2\"", "\"13.2\", clang = \"21\""));
        project.package("", r#"cuda_library(name = "k", srcs = ["k.cu"])"#, &[KERNEL]);
        run(&mut project.command(&["build", "//:k"]))
            .fails_with(&["do not go together", "CUDA 13.2 with clang 22"]);
    }
}
