//! Two builds of one target can be in one program, and each keeps its own kernels.

use std::fs;

use crate::support::{Project, recording};

both_engines!(two_builds_of_one_label_keep_their_kernels, macros_arrive_with_their_header);

/// Runs from a constructor, so that the builds need no name of their own.
const SOURCE: &str = r#"#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
#include <cstdio>
#include <typeinfo>
void remember(const std::type_info&, void (*)());
namespace { struct Step { static constexpr int value = VALUE; }; __device__ int sum; }
template <class T> __global__ void k() { sum += T::value; }
template <class T> int value() { return T::value; }
static int started = (remember(typeid(Step), k<Step>), std::printf("value - %d\n", value<Step>()));"#;
const MAIN: &str = "#include <cstdio>\n#include <typeinfo>\nstatic const std::type_info* types[2];\n\
    void remember(const std::type_info& type, void (*)()) { types[!!types[0]] = &type; }\n\
    int main() { std::printf(\"equal - %d\\n\", *types[0] == *types[1]); }";

fn two_builds_of_one_label_keep_their_kernels(project: &Project) {
    let rules = r#"[cuda_library(name = "%s_%s" % (c, rdc), srcs = ["k.cu"], archs = ["sm_80"], compiler = c, rdc = rdc) for c in ["nvcc", "clang"] for rdc in [False, True]]
        [hip_library(name = "hip_%s" % rdc, srcs = ["k.cu"], archs = ["gfx942"], rdc = rdc) for rdc in [False, True]]"#;
    let names =
        ["nvcc", "clang", "hip"].map(|c| [format!("{c}_False"), format!("{c}_True")]).concat();
    let programs = format!(
        r#"[cc_import(name = build + name, static_library = "lib%s%s.a" % (build, name), alwayslink = True) for name in {names:?} for build in ["a", "b", "c"]]
        ATTRIBUTES = {{"srcs": ["main.cc"], "rdc": True}}
        [cuda_binary(name = other + "_" + name, archs = ["sm_80"], deps = ["//recording:runtime", "a" + name, other + name], **ATTRIBUTES) for name in {names:?} if "hip" not in name for other in ["b", "c"]]
        [hip_binary(name = other + "_" + name, archs = ["gfx942"], deps = ["//recording:runtime", "a" + name, other + name], **ATTRIBUTES) for name in {names:?} if "hip" in name for other in ["b", "c"]]"#
    );
    recording::add_runtime(project);
    project.package("both_builds", &programs, &[("main.cc", MAIN)]);
    // The second has other options, and the third another source, as in another workspace.
    for (build, value, start) in
        [("a", 1, ""), ("b", 2, ""), ("c", 1, "#undef VALUE\n#define VALUE 2\n")]
    {
        project.package("built_twice", rules, &[("k.cu", &format!("{start}{SOURCE}"))]);
        project.build(&[&format!("--copt=-DVALUE={value}"), "//built_twice:all"]).ok();
        for name in &names {
            let archive = fs::read(project.bin(&format!("built_twice/lib{name}.a"))).unwrap();
            project.write(format!("both_builds/lib{build}{name}.a"), archive);
        }
    }
    project.build(&["//both_builds:all"]).ok();
    for program in
        names.iter().flat_map(|name| ["b", "c"].map(|other| format!("both_builds/{other}_{name}")))
    {
        let recording = recording::record(project, &program, 1);
        let mut values = recording.printed("value");
        values.sort_unstable();
        assert_eq!(values, ["1", "2"], "{program}");
        // Plain clang takes the types of any two anonymous namespaces for equal, if their names are.
        assert!(!program.contains("nvcc") || recording.printed("equal") == ["0"], "{program}");
        assert_eq!((recording.kernels.len(), recording.printed("clash")), (2, vec![]), "{program}");
    }
}

fn macros_arrive_with_their_header(project: &Project) {
    let rules = r#"cuda_library(name = "real", hdrs = ["real.h"], defines = ["USE_DOUBLE"])
        cc_library(name = "inner", deps = [":real"])
        cc_library(name = "outer", deps = [":inner"])
        cc_library(name = "private", implementation_deps = [":real"], tags = ["manual"])
        cuda_binary(name = "through", srcs = ["k.cu"], archs = ["sm_80"], deps = [":outer"])
        hip_binary(name = "privately", srcs = ["k.cu"], archs = ["gfx942"], implementation_deps = [":outer"])
        cuda_binary(name = "hidden", srcs = ["k.cu", "real.h"], archs = ["sm_80"], deps = [":private"])"#;
    let header = "#ifdef USE_DOUBLE\nusing real = double;\n#else\nusing real = float;\n#endif";
    let source = "#include <cstdio>\n#include \"real.h\"\nint main() { std::printf(\"%zu\", sizeof(real)); }";
    project
        .package("real", rules, &[("real.h", header), ("k.cu", source)])
        .build(&["//real:all"])
        .ok();
    let sizes =
        ["through", "privately", "hidden"].map(|name| project.execute(&format!("real/{name}")));
    assert_eq!(sizes, ["8", "8", "4"]);
}
