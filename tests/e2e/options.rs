//! Modes, features and options reach the stages that they are for.

use crate::support::{Project, assert_has, device_code, holds, run};

both_engines!(
    locations_name_files_in_macros_and_link_options,
    modes_and_debug_features_set_every_stage,
    maths_features_change_the_instructions,
    fast_maths_keeps_infinities_and_the_order_of_sums,
    device_code_is_optimised_as_by_the_vendors_drivers,
    assembler_options_and_compression_apply,
    cxxopts_reach_gpu_sources,
    nvcc_takes_threads_and_quotes_the_source_in_ptx,
    a_macro_ends_where_the_source_undefines_it,
    a_projects_header_is_included_first,
    packages_with_equal_options_precompile_once,
);

const KERNEL: &str = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n\
    __global__ void k(float* p) { __shared__ float s[9]; s[threadIdx.x] = p[1]; __syncthreads(); p[0] = sinf(s[2]) / p[2] + sqrtf(p[3]); }";

/// Rules named `<compiler>_<case>` for each case's attributes.
fn for_each_compiler(cases: &str) -> String {
    format!(
        r#"CASES = {cases}
        [cuda_library(name = compiler + "_" + name, srcs = ["k.cu"], archs = ["sm_80"], compiler = compiler, **case) for name, case in CASES.items() for compiler in ["nvcc", "clang"]]
        [hip_library(name = "hip_" + name, srcs = ["k.cu"], archs = ["gfx942"], **case) for name, case in CASES.items()]"#
    )
}

fn device_file(project: &Project, package: &str, target: &str) -> Vec<u8> {
    let file = if target.starts_with("hip") { "gfx942.hsaco" } else { "compute_80.sm_80.cubin" };
    project.read(&format!("{package}/_objs/{target}/k.cu.{file}"))
}

fn ptx(project: &Project, package: &str, target: &str) -> String {
    project.read_text(&format!("{package}/_objs/{target}/k.cu.compute_80.ptx"))
}

fn modes_and_debug_features_set_every_stage(project: &Project) {
    let cases = r#"{"plain": {}, "lines": {"features": ["gpu_line_info"]}, "debug": {"features": ["cuda_device_debug"]}}"#;
    let source = format!(
        "{KERNEL}\n#ifdef __OPTIMIZE__\nint optimized;\n#endif\n#ifdef NDEBUG\nint ndebug;\n#endif"
    );
    project.package("modes", &for_each_compiler(cases), &[("k.cu", &source)]);
    for mode in ["opt", "dbg", "fastbuild"] {
        let targets: &[&str] = if mode == "opt" {
            &["//modes:all"]
        } else {
            &["//modes:nvcc_plain", "//modes:clang_plain", "//modes:hip_plain"]
        };
        project.build(&[&["-c", mode], targets].concat()).ok();
        for compiler in ["nvcc", "clang", "hip"] {
            let object = project.read(&format!("modes/_objs/{compiler}_plain/k.cu.o"));
            let symbols = device_code::defined_symbols(&object);
            assert_eq!(
                (symbols.contains("optimized"), symbols.contains("ndebug")),
                (mode == "opt", mode == "opt"),
                "{compiler} {mode}"
            );
            assert_eq!(holds(&object, ".debug_info"), mode == "dbg", "{compiler} {mode}");
            // Whether it has line tables, and whether it has variables' locations too.
            let debug_info = |case: &str| {
                let code = device_file(project, "modes", &format!("{compiler}_{case}"));
                (
                    holds(&code, ".debug_line"),
                    holds(&code, if compiler == "hip" { "\0float\0" } else { ".debug_info" }),
                )
            };
            let is_debug = mode == "dbg" && compiler != "nvcc";
            assert_eq!(debug_info("plain"), (is_debug, is_debug), "{compiler} {mode}");
            if mode == "opt" {
                assert_eq!(
                    [debug_info("lines"), debug_info("debug")],
                    [(true, false), (true, true)],
                    "{compiler}"
                );
            }
        }
    }
}

fn maths_features_change_the_instructions(project: &Project) {
    let cases = r#"{name: {"features": ["gpu_" + name]} for name in ["none", "fast_math", "flush_denormals", "approx_transcendentals", "short_pointers"]} | {"bound": {"max_threads_per_block": 96}}"#;
    project
        .package("maths", &for_each_compiler(cases), &[("k.cu", KERNEL)])
        .build(&["//maths:all"])
        .ok();
    for compiler in ["nvcc", "clang"] {
        let uses = |case: &str| {
            let ptx = ptx(project, "maths", &format!("{compiler}_{case}"));
            [
                ptx.contains("sin.approx"),
                ptx.contains("add.ftz") || ptx.contains("add.rn.ftz"),
                ptx.contains("div.approx"),
            ]
        };
        assert_eq!(uses("none"), [false, false, false], "{compiler}");
        assert_eq!(uses("fast_math"), [true, true, true], "{compiler}");
        assert_eq!(uses("flush_denormals"), [false, true, false], "{compiler}");
        assert_eq!(uses("approx_transcendentals"), [true, false, false], "{compiler}");
        let elf = run(device_code::cuobjdump("12.9")
            .arg("-elf")
            .arg(project.bin(&format!("maths/lib{compiler}_bound.a"))))
        .stdout();
        assert_has(&elf, &["EIATTR_MAX_THREADS", "0x60 0x1 0x1"]);
    }
    assert!(
        ptx(project, "maths", "clang_short_pointers").contains("st.shared.b32 \t[%r")
            && ptx(project, "maths", "clang_none").contains("st.shared.b32 \t[%rd")
    );
    assert!(!ptx(project, "maths", "clang_short_pointers").contains("st.shared.b32 \t[%rd"));

    let code = |case: &str| {
        device_code::section(
            &project.bin(&format!("maths/_objs/hip_{case}/k.cu.gfx942.hsaco")),
            ".text",
        )
    };
    assert!(
        code("fast_math").len() < code("none").len()
            && code("approx_transcendentals").len() < code("none").len()
    );
    assert_ne!(code("flush_denormals"), code("none"));
    assert!(holds(&device_file(project, "maths", "hip_bound"), ".max_flat_workgroup_size\x60"));
}

fn fast_maths_keeps_infinities_and_the_order_of_sums(project: &Project) {
    // The constant of a kernel is gone if the optimiser has taken its test for false, or its sums apart.
    let source = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n#include <math.h>\n\
        #if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__\n#error\n#endif\n\
        __global__ void masked(float* p) { if (p[1] == -INFINITY) p[0] = 1001; }\n\
        __global__ void invalid(float* p) { if (p[1] != p[1]) p[0] = 1002; }\n\
        __global__ void rounded(float* p) { p[0] = (p[1] + 1003) - 1003; }\n\
        __global__ void exact(double* p) { p[0] = sqrt(p[1]) / p[2]; }";
    let cases = r#"{"fast": {"features": ["gpu_fast_math"]}}"#;
    project
        .package("fast", &for_each_compiler(cases), &[("k.cu", source)])
        .build(&["//fast:all"])
        .ok();
    let constants = [1001f32, 1002.0, 1003.0].map(f32::to_bits);
    for compiler in ["nvcc", "clang"] {
        let ptx = ptx(project, "fast", &format!("{compiler}_fast"));
        let has =
            |bits: &u32| ptx.contains(&format!("{bits:08X}")) || ptx.contains(&bits.to_string());
        assert!(constants.iter().all(has), "{ptx}");
        assert_has(&ptx, &["sqrt.rn.f64", "div.rn.f64"]);
    }
    let code = device_file(project, "fast", "hip_fast");
    assert!(constants.iter().all(|bits| code.windows(4).any(|word| word == bits.to_le_bytes())));
}

fn device_code_is_optimised_as_by_the_vendors_drivers(project: &Project) {
    // The second and the third level give different code for this.
    let source = format!(
        "{KERNEL}\n__attribute__((noinline)) static __device__ float at(const float* p) {{ return *p; }}\n\
         __global__ void sum(float* p, int n, bool b) {{ for (int i = 0; i < n; ++i) {{ if (b) p[i] += at(p + 9); else p[2 * i] *= 3; }} }}"
    );
    let cases = r#"{"default": {}, "O2": {"copts": ["-O2"]}, "O3": {"copts": ["-O3"]}}"#;
    project.package("levels", &for_each_compiler(cases), &[("k.cu", &source)]);
    for options in [["-c", "opt"], ["--copt=-O1", "-k"]] {
        let targets = ["clang", "hip"]
            .map(|c| ["default", "O2", "O3"].map(|case| format!("//levels:{c}_{case}")));
        let targets = targets.concat();
        project
            .build(&[&options[..], &Vec::from_iter(targets.iter().map(String::as_str))].concat())
            .ok();
        let code = |case: &str| {
            let hip = project.bin(&format!("levels/_objs/hip_{case}/k.cu.gfx942.hsaco"));
            [
                device_file(project, "levels", &format!("clang_{case}")),
                device_code::section(&hip, ".text"),
            ]
        };
        assert!(code("default") == code("O3"), "{options:?}");
        assert!(code("O2").iter().zip(code("O3")).all(|(lower, higher)| *lower != higher));
    }
}

fn assembler_options_and_compression_apply(project: &Project) {
    let cases = r#"{"plain": {}, "small": {"features": ["gpu_compress"]}}"#;
    let with_options = r#"[cuda_library(name = compiler + "_options", srcs = ["k.cu"], archs = ["sm_80"], compiler = compiler,
        ptxasopts = ["-v", "--maxrregcount=24"], fatbinopts = ["-compress-all"]) for compiler in ["nvcc", "clang"]]"#;
    let source = format!("{KERNEL}\n__device__ int unique = {};", std::process::id());
    project.package(
        "assembler",
        &format!("{}\n{with_options}", for_each_compiler(cases)),
        &[("k.cu", &source)],
    );
    assert_has(
        &project.build(&["//assembler:all"]).ok(),
        &["ptxas info", "Overriding maximum register limit"],
    );
    let size =
        |target: String| project.read(&format!("assembler/_objs/{target}/k.cu.fatbin")).len();
    for (compiler, case) in [
        ("nvcc", "small"),
        ("nvcc", "options"),
        ("clang", "small"),
        ("clang", "options"),
        ("hip", "small"),
    ] {
        assert!(
            size(format!("{compiler}_{case}")) * 4 < size(format!("{compiler}_plain")) * 3,
            "{compiler} {case}"
        );
    }
}

fn nvcc_takes_threads_and_quotes_the_source_in_ptx(project: &Project) {
    let rules = r#"cuda_library(name = "k", srcs = ["k.cu"], archs = ["sm_80"], rdc = True, copts = ["--threads", "4", "-lineinfo", "-src-in-ptx"], linkopts = ["-t2"])"#;
    for comment in ["first", "second"] {
        let source = format!("__global__ void k(int* p) {{ *p = 1; }} // {comment}");
        project.package("quoted", rules, &[("k.cu", &source)]).build(&["//quoted:k"]).ok();
        assert_has(&ptx(project, "quoted", "k"), &[&format!("\n//quoted/k.cu:1 {source}\n")]);
    }
}

fn cxxopts_reach_gpu_sources(project: &Project) {
    let source = "#include <vector>\ntemplate <class T> concept Any = true;\n__attribute__((device)) int f(Any auto x = 0) { return x; }\nstatic_assert(ONE == 1 && TWO == 2);";
    project.package("cxxopts", &for_each_compiler(r#"{"k": {}}"#), &[("k.cu", source)]);
    project
        .build(&[
            "--cxxopt=-std=c++20",
            "--cxxopt=-DONE=1",
            "--copt=-DTWO=2",
            "--copt=--param",
            "--copt=ssp-buffer-size=4",
            "--copt=-Wall",
            "--copt=-Werror",
            "//cxxopts:all",
        ])
        .ok();
}

fn a_macro_ends_where_the_source_undefines_it(project: &Project) {
    let rules = r#"cuda_binary(name = "k", srcs = ["k.cu"], archs = ["sm_80"], defines = ["M1=kOne"], host_defines = ["M2=kOne"], copts = ["-D", "M3=kOne"], host_copts = ["-DM4=kOne"])"#;
    let source = "#include <cstdio>\n#undef M1\n#undef M2\n#undef M3\n#undef M4\nconst int kOne = 1;\n\
        #define SHOW(name) { int name = 7; std::printf(\"%d\", name * kOne); }\n\
        int main() { SHOW(M1) SHOW(M2) SHOW(M3) SHOW(M4) }";
    project.package("undefined", rules, &[("k.cu", source)]).build(&["//undefined:k"]).ok();
    assert_eq!(project.execute("undefined/k"), "7777");
}

fn a_projects_header_is_included_first(project: &Project) {
    let rules = for_each_compiler(
        r#"{"k": {"pch": "all.h", "hdrs": ["more.h"], "local_defines": ["VALUE=77"]}}"#,
    );
    let source = "#include \"all.h\"\n__attribute__((global)) void k(int* p) { *p = kValue; }";
    project.package(
        "pch",
        &rules,
        &[
            ("k.cu", source),
            ("all.h", "#pragma once\n#include \"more.h\"\n#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif"),
            ("more.h", "constexpr int kValue = VALUE;"),
        ],
    );
    project.build(&["//pch:all"]).ok();
    assert!(
        ["nvcc_k", "clang_k"].iter().all(|target| ptx(project, "pch", target).contains(" 77;"))
    );
    project
        .write("pch/more.h", "constexpr int kValue = VALUE + 1;\n")
        .write("pch/k.cu", source.split_once('\n').unwrap().1);
    project.build(&["//pch:all"]).ok();
    assert!(
        ["nvcc_k", "clang_k"].iter().all(|target| ptx(project, "pch", target).contains(" 78;"))
    );
}

fn locations_name_files_in_macros_and_link_options(project: &Project) {
    let rules = r#"cuda_binary(name = "k", srcs = ["k.cu"], archs = ["sm_80"], data = ["a.txt", "b.txt", ":both"], defines = ['ONE="$(rootpath a.txt) $(rlocationpath a.txt)"'], local_defines = ['ALL="$(locations :both)"'], host_linkopts = ["$(location value.ld)"], additional_linker_inputs = ["value.ld"])
        filegroup(name = "both", srcs = ["b.txt", "a.txt"])"#;
    let source = "#include <cstdio>\nextern \"C\" char first[], second[];\nint main() { std::printf(ONE \",\" ALL \",%d\", int(second - first)); }";
    project.package("located", rules, &[("k.cu", source), ("a.txt", ""), ("b.txt", "")]);
    for distance in [3, 4] {
        project.write("located/value.ld", format!("first = main; second = main + {distance};"));
        project.build(&["//located:k"]).ok();
        assert_eq!(
            project.execute("located/k"),
            format!("located/a.txt _main/located/a.txt,located/a.txt located/b.txt,{distance}")
        );
    }
}

fn packages_with_equal_options_precompile_once(project: &Project) {
    // Bazel does not run again what an earlier run of the tests has cached.
    let run = std::process::id();
    let rules = |value: u32| {
        format!(
            r#"OPTIONS = {{"srcs": ["k.cu"], "copts": ["-DVALUE={value}", "-DRUN={run}"], "features": ["gpu_fast_math"]}}
            cuda_device_code(name = "clang", archs = ["sm_80"], compiler = "clang", **OPTIONS)
            hip_library(name = "hip", archs = ["gfx942"], max_threads_per_block = 64, **OPTIONS)"#
        )
    };
    let source = format!("{KERNEL}\n__global__ void v(int* p) {{ *p = VALUE; }}");
    // The third has options of its own, and must not get the others' macro with their headers.
    for (package, value, expected) in [("equal_a", 71, 3), ("equal_b", 71, 0), ("unequal", 72, 1)] {
        project.package(package, &rules(value), &[("k.cu", &source)]);
        let target = format!("//{package}:{}", if value == 71 { "all" } else { "clang" });
        let actions = project.actions_run(&[&target]);
        let precompiled = actions.iter().filter(|action| *action == "GpuPrecompile");
        assert_eq!(precompiled.count(), expected, "{package}: {actions:?}");
        let ptx = project.read_text(&format!("{package}/clang/k.cu.compute_80.ptx"));
        assert_has(&ptx, &[&format!(" {value};")]);
    }
    let for_host = rules(71).replace("64,", "64, host_copts = ['-DHOST'],");
    let mut actions = project.package("equal_b", &for_host, &[]).actions_run(&["//equal_b:hip"]);
    actions.sort();
    assert_eq!(actions, ["GpuPrecompile", "GpuScan", "HipHostCompile"]);
}
