//! Relocatable device code, and its device link.

use crate::support::{Engine, Project, device_code, recording};

both_engines!(
    a_diamond_has_one_of_each_symbol,
    separately_linked_groups_share_a_program,
    overlapping_groups_name_the_cure,
    a_prebuilt_archive_takes_part,
    link_time_optimisation_inlines_across_targets,
    an_unresolved_symbol_names_its_target,
);

const COMPILERS: [&str; 3] = ["nvcc", "clang", "hip"];

/// `library(compiler, name, deps)` declares `<compiler>_<name>` from `<name>.cu`.
const MACROS: &str = r#"load("@rules_gpu//rules:defs.bzl", "cuda_library", "cuda_objects", "hip_library", "hip_objects")
COMPILERS = ["nvcc", "clang", "hip"]
def library(compiler, name, deps = [], objects = False):
    own = {"archs": ["gfx942"]} if compiler == "hip" else {"archs": ["sm_80"], "compiler": compiler}
    rules = [hip_library, hip_objects] if compiler == "hip" else [cuda_library, cuda_objects]
    own.update({} if objects else {"rdc": True})
    rules[int(objects)](name = compiler + "_" + name, srcs = [name + ".cu"], hdrs = ["all.h"], deps = [compiler + "_" + dep for dep in deps], **own)"#;

fn package(project: &Project, name: &str, rules: &str) {
    let header = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n__device__ int base(), left(), right();\nvoid launch(), launch_other();";
    let files = [
        ("macros.bzl", MACROS),
        ("all.h", header),
        (
            "base.cu",
            "#include \"all.h\"\n__device__ int counter;\n__device__ int base() { return ++counter; }",
        ),
        ("left.cu", "#include \"all.h\"\n__device__ int left() { return base() + 1; }"),
        ("right.cu", "#include \"all.h\"\n__device__ int right() { return base() + 2; }"),
        (
            "top.cu",
            "#include \"all.h\"\n__global__ void top(int* p) { *p = left() + right(); }\nvoid launch() { top<<<1, 1>>>(0); }",
        ),
        (
            "other.cu",
            "#include \"all.h\"\n__global__ void other() {}\nvoid launch_other() { other<<<1, 1>>>(); }",
        ),
        ("main.cc", "void launch();\nint main() { launch(); }"),
        ("both.cc", "void launch(), launch_other();\nint main() { launch(), launch_other(); }"),
        ("empty.cc", "int main() {}"),
    ];
    recording::add_runtime(project);
    project.package(
        name,
        &format!("load(\":macros.bzl\", \"COMPILERS\", \"library\")\n{rules}"),
        &files,
    );
}

const DIAMOND: &str = r#"[(library(c, "base"), library(c, "left", ["base"]), library(c, "right", ["base"]), library(c, "top", ["left", "right"])) for c in COMPILERS]"#;

fn assert_one_launch_and_counter(project: &Project, program: &str) {
    let recording = recording::record(project, program, 1);
    assert_eq!(
        (recording.binaries, recording.variables, recording.launches),
        (1, vec!["counter".to_owned()], vec!["_Z3topPi".to_owned()]),
        "{program}"
    );
}

fn a_diamond_has_one_of_each_symbol(project: &Project) {
    let programs = r#"[cc_binary(name = c, srcs = ["main.cc"], deps = ["//recording:runtime", c + "_left", c + "_top"]) for c in COMPILERS]
        cuda_library(name = "mixed", srcs = ["top.cu"], hdrs = ["all.h"], archs = ["sm_80"], rdc = True, deps = [":through_cc", ":clang_right_alone"])
        cuda_objects(name = "clang_right_alone", srcs = ["right.cu"], hdrs = ["all.h"], archs = ["sm_80"], compiler = "clang")
        cc_library(name = "through_cc", deps = [":nvcc_left"])
        cc_binary(name = "both_compilers", srcs = ["main.cc"], deps = ["//recording:runtime", ":mixed"])"#;
    package(project, "diamond", &format!("{DIAMOND}\n{programs}"));
    project.build(&["//diamond:all"]).ok();
    for program in COMPILERS.into_iter().chain(["both_compilers"]) {
        assert_one_launch_and_counter(project, &format!("diamond/{program}"));
    }
}

#[test]
fn a_diamond_goes_into_a_shared_library() {
    let project = Project::shared(Engine::Bazel);
    let programs = r#"[cc_shared_library(name = c + "_shared", deps = ["//recording:runtime", c + "_top"]) for c in COMPILERS]
        [cc_binary(name = c, srcs = ["main.cc"], deps = [c + "_top"], dynamic_deps = [c + "_shared"]) for c in COMPILERS]"#;
    package(&project, "shared_diamond", &format!("{DIAMOND}\n{programs}"));
    project.build(&["//shared_diamond:all"]).ok();
    for compiler in COMPILERS {
        assert_one_launch_and_counter(&project, &format!("shared_diamond/{compiler}"));
    }
}

fn separately_linked_groups_share_a_program(project: &Project) {
    let rules = r#"[(library(c, "base", objects = True), library(c, "left", ["base"], True), library(c, "right", ["base"], True)) for c in COMPILERS]
        [(library(c, "top", ["left", "right"]), library(c, "other")) for c in COMPILERS]
        [cc_binary(name = c, srcs = ["both.cc"], deps = ["//recording:runtime", c + "_top", c + "_other"]) for c in COMPILERS]"#;
    package(project, "groups", rules);
    project.build(&["//groups:all"]).ok();
    for compiler in COMPILERS {
        let recording = recording::record(project, &format!("groups/{compiler}"), 1);
        assert_eq!(
            (recording.binaries, recording.launches),
            (2, vec!["_Z3topPi".to_owned(), "_Z5otherv".to_owned()])
        );
    }
}

fn overlapping_groups_name_the_cure(project: &Project) {
    let programs = r#"[cc_binary(name = c, srcs = ["empty.cc"], deps = [c + "_left", c + "_right"]) for c in COMPILERS]
        cuda_library(name = "above_both", archs = ["sm_80"], rdc = True, deps = [":nvcc_left", ":nvcc_right"])
        cc_binary(name = "cured", srcs = ["empty.cc"], deps = ["//recording:runtime", ":above_both"])"#;
    package(project, "overlap", &format!("{DIAMOND}\n{programs}"));
    for compiler in ["nvcc", "hip"] {
        project.build(&[&format!("//overlap:{compiler}")]).fails_with(&[&format!(
            "multiple definition of `device_link_of_//overlap:{compiler}_base'"
        )]);
    }
    project.build(&["//overlap:cured"]).ok();
    assert_eq!(recording::record(project, "overlap/cured", 1).variables, ["counter"]);
}

fn a_prebuilt_archive_takes_part(project: &Project) {
    package(project, "vendor", r#"[library(c, "base", objects = True) for c in COMPILERS]"#);
    project.build(&["//vendor:all"]).ok();
    let rules = r#"[cc_import(name = c + "_base", static_library = c + ".a") for c in COMPILERS]
        [(library(c, "left", ["base"], True), library(c, "right", ["base"], True), library(c, "top", ["left", "right"])) for c in COMPILERS]
        [cc_binary(name = c, srcs = ["main.cc"], deps = ["//recording:runtime", c + "_top"]) for c in COMPILERS]"#;
    package(project, "prebuilt", rules);
    for compiler in COMPILERS {
        project.write(
            format!("prebuilt/{compiler}.a"),
            project.read(&format!("vendor/lib{compiler}_base.a")),
        );
    }
    project.build(&["//prebuilt:all"]).ok();
    for compiler in COMPILERS {
        assert_one_launch_and_counter(project, &format!("prebuilt/{compiler}"));
    }
}

fn link_time_optimisation_inlines_across_targets(project: &Project) {
    let rules = r#"[cuda_library(name = arch + "_parts", srcs = ["base.cu", "left.cu", "right.cu"], hdrs = ["all.h"], archs = [arch], rdc = True) for arch in ["lto_80", "sm_80", "compute_80"]]
        [cuda_library(name = arch, srcs = ["top.cu"], archs = [arch], rdc = True, deps = [arch + "_parts"]) for arch in ["lto_80", "sm_80", "compute_80"]]
        cuda_library(name = "only_headers", hdrs = ["all.h"], archs = ["lto_80"])
        cc_binary(name = "main", srcs = ["main.cc"], deps = [":only_headers", ":compute_80"])"#;
    package(project, "lto", rules);
    project.build(&["//lto:all"]).ok();
    let calls_left = |target| {
        device_code::defined_symbols(
            &project.read(&format!("lto/_objs/{target}/_target.sm_80.cubin")),
        )
        .contains("_Z4leftv")
    };
    assert_eq!((calls_left("lto_80"), calls_left("sm_80")), (false, true));
    assert!(!project.bin("lto/libonly_headers.cuda.dlink.a").exists());
    project.execute("lto/main");
}

fn an_unresolved_symbol_names_its_target(project: &Project) {
    package(project, "unresolved", r#"[library(c, "top") for c in COMPILERS]"#);
    for compiler in COMPILERS {
        let label = format!("//unresolved:{compiler}_top");
        project
            .build(&[&label])
            .fails_with(&["left", &format!("the device link of {label} lacks a symbol")]);
    }
}
