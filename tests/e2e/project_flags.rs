//! Options that a repository gives for all its C++ work with GPU targets in the build.

use std::{fs, path::Path, process::Command};

use crate::support::{Project, assert_has, device_code, holds, recording, run, tools};

both_engines!(
    link_time_optimisation,
    strict_warnings_are_about_the_users_code,
    hardening_reaches_the_host_side,
    a_newer_standard_than_nvcc_knows,
    openmp_for_host_code,
    split_debug_information_is_kept,
    reserved_options_are_refused_wherever_they_stand,
    gigabytes_of_device_code_link,
);

const COMPILERS: [&str; 3] = ["nvcc", "clang", "hip"];
const RULES: &str = r#"SOURCES = {"srcs": ["a.cu", "b.cu"], "hdrs": ["all.h"]}
    cc_library(name = "cc", srcs = ["c.cc", "d.cc"], hdrs = ["all.h"])
    [cuda_library(name = c + "_lib", archs = ["sm_80"], compiler = c, rdc = RDC, **SOURCES) for c in ["nvcc", "clang"]]
    hip_library(name = "hip_lib", archs = ["gfx942"], rdc = RDC, **SOURCES)
    [cc_binary(name = c, srcs = ["main.cc"], deps = ["//recording:runtime", c + "_lib", ":cc"]) for c in ["nvcc", "clang", "hip"]]"#;

/// Writes a program for each compiler, in which `a()` ends with `body`.
fn write(project: &Project, package: &str, has_rdc: bool, start: &str, body: &str) {
    let header = "#pragma once\n#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n#include <cstdio>\nint a();\nint b();\nint c();\nint d();";
    let kernel = |name: &str| {
        format!(
            "#include \"all.h\"\n__device__ int {name}_sum;\ntemplate <class T> static __global__ void {name}_kernel(T x) {{ {name}_sum = x; }}\n"
        )
    };
    let a = format!("{start}\n{}int a() {{ a_kernel<<<1, 1>>>(1); {body} }}", kernel("a"));
    let b = kernel("b") + "int b() { b_kernel<<<1, 1>>>(2); return 20; }";
    let files = [
        ("all.h", header),
        ("a.cu", &a),
        ("b.cu", &b),
        ("c.cc", "#include \"all.h\"\nint c() { return d(); }"),
        ("d.cc", "#include \"all.h\"\nint d() { return 300; }"),
        (
            "main.cc",
            "#include \"all.h\"\nint main() { std::printf(\"sum - %d\\n\", a() + b() + c()); }",
        ),
    ];
    recording::add_runtime(project);
    project.package(package, &RULES.replace("RDC", if has_rdc { "True" } else { "False" }), &files);
}

/// Builds the package with `options`, checks what its programs do, and returns the build's messages.
fn check(project: &Project, package: &str, options: &str, sum: &str) -> String {
    let targets = format!("//{package}:all");
    let args: Vec<&str> = options.split_whitespace().chain([targets.as_str()]).collect();
    let messages = project.build(&args).ok();
    for compiler in COMPILERS {
        let recording = recording::record(project, &format!("{package}/{compiler}"), 1);
        assert_eq!(
            (recording.launches.len(), recording.printed("sum")),
            (recording.kernels.len(), vec![sum]),
            "{compiler}"
        );
    }
    messages
}

fn copts(options: &str) -> String {
    options.split_whitespace().flat_map(|option| ["--copt=", option, " "]).collect()
}

fn link_time_optimisation(project: &Project) {
    for (has_rdc, options) in [(false, "-flto"), (true, "-flto=2 -ffat-lto-objects")] {
        write(project, "lto_for_all", has_rdc, "", "return 1;");
        check(project, "lto_for_all", &format!("-c opt --linkopt=-flto {}", copts(options)), "321");
        let symbols = device_code::defined_symbols(&project.read("lto_for_all/nvcc"));
        assert!(!symbols.contains("_Z1dv"), "C++ is still optimised across its sources");
    }
}

fn strict_warnings_are_about_the_users_code(project: &Project) {
    let options = copts(
        "-Wall -Wextra -Wpedantic -Werror -Wshadow -Wconversion -Wcast-qual -Wundef -Wformat=2 -Wredundant-decls \
         -Wmissing-declarations -Wzero-as-null-pointer-constant -Wold-style-cast -Wunused-macros",
    );
    let start = "#include \"all.h\"\ntemplate <class F> __global__ void run(F f) { f(); }";
    for has_rdc in [false, true] {
        write(project, "strict", has_rdc, start, "run<<<1, 1>>>([] __device__ {}); return 1;");
        assert!(!check(project, "strict", &options, "321").contains("warning"));
    }
    write(project, "strict", false, "", "int size = b(); int array[size]; return array[0] = 1;");
    let args: Vec<&str> = ["--copt=-Wpedantic", "--copt=-Werror", "//strict:nvcc"].into();
    assert!(
        !project
            .build(&args)
            .fails_with(&["strict/a.cu:5", "variable length array"])
            .contains("directive")
    );
}

fn hardening_reaches_the_host_side(project: &Project) {
    let options = copts(
        "-fcf-protection=full -fstack-protector-all -fstack-clash-protection -D_FORTIFY_SOURCE=2 -D_GLIBCXX_ASSERTIONS \
         -ftrivial-auto-var-init=zero -fzero-call-used-regs=used-gpr -fstrict-flex-arrays=3 -fno-plt -fno-omit-frame-pointer \
         -fno-delete-null-pointer-checks -fno-strict-overflow -fvisibility=hidden -ffunction-sections -fdata-sections \
         -march=x86-64-v2 -mtune=generic -Werror",
    );
    write(project, "hardened", false, "", "return 1;");
    check(project, "hardened", &format!("-c opt --linkopt=-Wl,--gc-sections {options}"), "321");
    for compiler in COMPILERS {
        let object = project.bin(&format!("hardened/_objs/{compiler}_lib/a.cu.o"));
        let endbr64 = [0xf3, 0x0f, 0x1e, 0xfa];
        assert!(device_code::section(&object, ".text._Z1av").starts_with(&endbr64), "{compiler}");
        assert!(holds(&fs::read(object).unwrap(), "__stack_chk_fail"), "{compiler}");
    }
}

fn a_newer_standard_than_nvcc_knows(project: &Project) {
    let start = "#ifdef __NVCC__\nstatic_assert(__cplusplus == 202002);\n#else\nstatic_assert(__cplusplus > 202002);\n#endif";
    write(project, "newer", false, start, "return 1;");
    check(project, "newer", "--cxxopt=-std=c++23", "321");
    project.build(&["--cxxopt=-std=gnu++2b", "//newer:nvcc"]).ok();
    // A target that asks for it itself must not get less.
    project.package("newer", "cuda_library(name = 'k', srcs = ['b.cu', 'all.h'], archs = ['sm_80'], copts = ['-std=c++23'])", &[]);
    project.build(&["//newer:k"]).fails_with(&["'c++23' is not defined"]);
}

fn openmp_for_host_code(project: &Project) {
    let body = "int threads = 0;\n#pragma omp parallel num_threads(3) reduction(+: threads)\nthreads += omp_get_num_threads();\nreturn threads;";
    write(project, "threads", false, "#include <omp.h>", body);
    // GCC's code must find itself in the same runtime's team.
    let in_gcc = "#include <omp.h>\nint d() { int team = 0;\n#pragma omp parallel num_threads(2)\n#pragma omp single\nteam = omp_get_num_threads();\nreturn 150 * team; }";
    project.write("threads/d.cc", in_gcc);
    check(project, "threads", "--copt=-fopenmp --linkopt=-fopenmp", "329");
}

fn debug_strings(file: &Path) -> String {
    let objdump = tools::component("gcc", "13.4").join("bin/objdump");
    run(Command::new(objdump).args(["--dwarf=info", "--dwarf=no-follow-links"]).arg(file)).ok()
}

fn split_debug_information_is_kept(project: &Project) {
    write(
        project,
        "split",
        false,
        "",
        "volatile int a_local_variable = 1; return a_local_variable;",
    );
    check(project, "split", &format!("-c opt {}", copts("-g -gsplit-dwarf")), "321");
    for compiler in COMPILERS {
        let file = format!("split/_objs/{compiler}_lib/a.cu.dwo");
        assert_has(&debug_strings(&project.bin(&file)), &["a_local_variable"]);
        // The program names the file by a path that a debugger finds from the workspace.
        let names = debug_strings(&project.bin(&format!("split/{compiler}")));
        let path = names.split_whitespace().find(|name| name.ends_with(&file)).unwrap();
        assert!(project.root.join(path).exists(), "{path}");
    }
}

fn reserved_options_are_refused_wherever_they_stand(project: &Project) {
    let rules = r#"cuda_library(name = "value", srcs = ["k.cu"], archs = ["sm_80"], copts = ["-Xptxas", "-c", "--compiler-options", "-c"])
        hip_library(name = "plain", srcs = ["k.cu"], archs = ["gfx942"])
        hip_library(name = "host", srcs = ["k.cu"], archs = ["gfx942"], host_copts = ["-fgpu-rdc"])"#;
    project.package("wherever", rules, &[("k.cu", "")]).build(&["//wherever:value"]).ok();
    project
        .build(&["//wherever:host"])
        .fails_with(&["`host_copts` cannot hold `-fgpu-rdc`", "`rdc = True`"]);
    for flag in ["--copt", "--cxxopt"] {
        let args = [&format!("{flag}=--offload-arch=gfx90a"), "//wherever:plain"];
        project.build(&args).fails_with(&[flag, "`--offload-arch=gfx90a`", "`archs`"]);
    }
}

fn gigabytes_of_device_code_link(project: &Project) {
    let rules = r#"cc_library(name = "filler", srcs = ["filler.s"], alwayslink = True)
        cuda_binary(name = "main", srcs = ["k.cu"], archs = ["sm_80"], deps = [":filler"])"#;
    // As `nobits`, it takes room only in the program.
    let filler =
        ".section .nv_fatbin,\"a\",@nobits\n.skip 2250000000\n.section .note.GNU-stack,\"\"";
    let source = "#include <cstdio>\n__global__ void k() {}\nint count = 6;\nint main() { std::printf(\"%d\", ++count); }";
    project
        .package("huge", rules, &[("filler.s", filler), ("k.cu", source)])
        .build(&["//huge:main"])
        .ok();
    let program = project.bin("huge/main");
    assert!(fs::metadata(&program).unwrap().len() > 2_250_000_000);
    assert_has(&run(&mut Command::new(&program)).ok(), &["7"]);
    fs::remove_file(program).unwrap();
}
