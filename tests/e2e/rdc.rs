//! Relocatable device code, and its device link.

use crate::support::{Engine, Project, device_code, recording};

both_engines!(
    a_diamond_has_one_of_each_symbol,
    separately_linked_groups_share_a_program,
    overlapping_groups_become_one,
    a_kernel_that_only_the_program_launches_stays,
    a_dependency_that_lacks_an_arch_is_refused,
    archives_in_link_options_take_part,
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

fn overlapping_groups_become_one(project: &Project) {
    let rules = r#"[(library(c, "base", objects = OBJECTS), library(c, "left", ["base"]), library(c, "right", ["base"]), library(c, "top", ["left", "right"]), library(c, "other")) for c in COMPILERS]
        [library(c, "side", ["base"]) for c in COMPILERS]
        [cc_binary(name = c, srcs = ["both.cc"], deps = ["//recording:runtime", c + "_side", c + "_other", c + "_top"]) for c in COMPILERS]
        cuda_library(name = "wide", srcs = ["side.cu"], hdrs = ["all.h"], archs = ["sm_86"], rdc = True, deps = [":nvcc_base"])
        cc_binary(name = "unequal", srcs = ["empty.cc"], deps = [":wide", ":nvcc_top"], tags = ["manual"])"#;
    for objects in ["False", "True"] {
        package(project, "overlap", &rules.replace("OBJECTS", objects));
        project.write("overlap/side.cu", "#include \"all.h\"\n__global__ void side() { base(); }");
        // With path mapping, a device link and the program's link know its files by different paths.
        let is_mapped = project.engine == Engine::Bazel && objects == "True";
        let option = if is_mapped { "--experimental_output_paths=strip" } else { "-k" };
        project.build(&[option, "//overlap:all"]).ok();
        for compiler in COMPILERS {
            let mut recording = recording::record(project, &format!("overlap/{compiler}"), 1);
            recording.kernels.sort();
            assert_eq!(recording.kernels, ["_Z3topPi", "_Z4sidev", "_Z5otherv"], "{compiler}");
            // The group that shares nothing keeps its own binary.
            assert_eq!((recording.binaries, recording.variables), (2, vec!["counter".to_owned()]));
            assert_eq!(recording.launches, ["_Z3topPi", "_Z5otherv"]);
        }
    }
    project.build(&["//overlap:unequal"]).fails_with(&[
        "//overlap:wide",
        "//overlap:nvcc_top",
        "the same `archs`",
    ]);
}

fn a_kernel_that_only_the_program_launches_stays(project: &Project) {
    let rules = r#"[cuda_library(name = arch + "_lib", srcs = ["lib.cu"], archs = [arch], rdc = True) for arch in ["sm_80", "lto_80"]]
        [cuda_binary(name = arch, srcs = ["main.cu"], archs = ["sm_80"], deps = ["//recording:runtime", arch + "_lib"]) for arch in ["sm_80", "lto_80"]]"#;
    let library = "__device__ int idle;\n__global__ void first() {}\n__global__ void second() {}\nvoid launch() { first<<<1, 1>>>(); }";
    let main =
        "__global__ void second();\nvoid launch();\nint main() { launch(), second<<<1, 1>>>(); }";
    recording::add_runtime(project);
    project.package("unlaunched", rules, &[("lib.cu", library), ("main.cu", main)]);
    for version in ["--cuda-version=12.9", "--cuda-version=13.2"] {
        project.build(&[version, "//unlaunched:all"]).ok();
        for program in ["unlaunched/sm_80", "unlaunched/lto_80"] {
            assert_eq!(
                recording::record(project, program, 1).launches,
                ["_Z5firstv", "_Z6secondv"]
            );
        }
    }
}

fn a_dependency_that_lacks_an_arch_is_refused(project: &Project) {
    let rules = r#"[library(c, "other", objects = True) for c in COMPILERS]
        [cuda_library(name = c, archs = ["sm_80", "sm_90"], rdc = True, deps = [c + "_other"]) for c in ["nvcc", "clang"]]
        hip_library(name = "hip", archs = ["gfx942", "gfx1100"], rdc = True, deps = [":hip_other"])"#;
    package(project, "narrow", rules);
    for (compiler, arch) in COMPILERS.into_iter().zip(["sm_90", "sm_90", "gfx1100"]) {
        let message = format!("a dependency has no code for {arch} (narrow/lib{compiler}_other.a)");
        project.build(&[&format!("//narrow:{compiler}")]).fails_with(&[&message, "`archs`"]);
    }
}

fn archives_in_link_options_take_part(project: &Project) {
    package(project, "vendor", r#"[library(c, "base", objects = True) for c in COMPILERS]"#);
    project.build(&["//vendor:all"]).ok();
    let rules = r#"RULES = {"nvcc": (cuda_library, cuda_binary, "sm_80"), "hip": (hip_library, hip_binary, "gfx942")}
        NAMED = {c: {"linkopts": ["-Lnamed/lib", "-l" + c], "additional_linker_inputs": ["lib/lib%s.a" % c]} for c in RULES}
        [cc_library(name = c + "_cc", **NAMED[c]) for c in RULES]
        [library(name = c + "_gpu", archs = [arch], **NAMED[c]) for c, (library, _, arch) in RULES.items()]
        CASES = {c: {"own": NAMED[c], "in_cc": {"deps": [c + "_cc"]}, "in_gpu": {"deps": [c + "_gpu"]}, "absolute": {"linkopts": ["-L", "FOLDER", "-l", c]}} for c in RULES}
        [binary(name = c + "_" + name, srcs = ["left.cu", "right.cu", "top.cu", "main.cc", "all.h"], archs = [arch], rdc = True, **(case | {"deps": ["//recording:runtime"] + case.get("deps", [])})) for c, (_, binary, arch) in RULES.items() for name, case in CASES[c].items()]"#;
    // The other packages' macros cannot be loaded in the macro that these rules need.
    package(project, "named", "");
    let folder = project.root.join("named/lib");
    project.package("named", &rules.replace("FOLDER", &folder.to_string_lossy()), &[]);
    for compiler in ["nvcc", "hip"] {
        let archive = project.read(&format!("vendor/lib{compiler}_base.a"));
        project.write(format!("named/lib/lib{compiler}.a"), archive);
    }
    project.build(&["//named:all"]).ok();
    for compiler in ["nvcc", "hip"] {
        for case in ["own", "in_cc", "in_gpu", "absolute"] {
            assert_one_launch_and_counter(project, &format!("named/{compiler}_{case}"));
        }
    }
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
