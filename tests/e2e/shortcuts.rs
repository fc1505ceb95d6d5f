//! What makes builds fast changes no result and no message, or else fails.

use std::{fs, process::Command};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::support::{Engine, GPUBUILD, Outcome, Project, recording, run};

both_engines!(
    an_option_may_use_a_macro_of_the_target,
    precompiled_functions_keep_their_errors,
    a_compiler_that_dies_while_precompiling_fails,
    the_sources_own_data_stays_beside_the_fatbin,
    headers_outside_the_workspace_are_refused,
    macros_may_spell_any_name,
    nvcc_takes_lists_of_macros_and_folders,
    managed_variables_are_refused_where_they_would_be_ignored,
);

const START: &str = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n#include <iostream>\n";

/// A program of `k.cu` for each compiler, with the further `attributes`.
fn programs(attributes: &str) -> String {
    format!(
        r#"[cuda_binary(name = c, srcs = ["k.cu"], archs = ["sm_80", "sm_90"], compiler = c, {attributes}) for c in ["nvcc", "clang"]]
        hip_binary(name = "hip", srcs = ["k.cu"], archs = ["gfx942"], {attributes})"#
    )
}

fn write(project: &Project, package: &str, attributes: &str, source: &str) {
    project.package(package, &programs(attributes), &[("k.cu", &format!("{START}{source}"))]);
}

fn an_option_may_use_a_macro_of_the_target(project: &Project) {
    let attributes =
        "copts = ['-D_GLIBCXX_USE_CXX11_ABI=PROJECT_ABI'], defines = ['PROJECT_ABI=1']";
    let source = "__device__ char text[sizeof(std::string) == 32 ? 1 : -1];\nint main() { std::cout << sizeof(std::string); }";
    write(project, "abi", attributes, source);
    project.build(&["//abi:clang", "//abi:hip"]).ok();
    assert_eq!(["abi/clang", "abi/hip"].map(|program| project.execute(program)), ["32", "32"]);
}

fn precompiled_functions_keep_their_errors(project: &Project) {
    let own = "#pragma once\nstruct S { static int host() { return 1; } };\n\
        __attribute__((host, device)) inline int both() { return S::host(); }";
    for (attributes, body) in [
        ("", "*p = std::string_view(\"abc\").substr(*p).size();"),
        ("", "constexpr int size = std::string_view(\"abc\").substr(1).size(); *p = size;"),
        ("", "*p = std::wstring::traits_type::length((wchar_t*)p);"),
        ("pch = 'own.h'", "*p = both();"),
    ] {
        write(project, "deferred", attributes, &format!("__global__ void k(int* p) {{ {body} }}"));
        project.write("deferred/own.h", own);
        for target in ["//deferred:clang", "//deferred:hip"] {
            let message = project
                .build(&[target])
                .fails_with(&["reference to __host__ function", "called by 'k'"]);
            assert!(!message.contains("_gpu_tmp"), "{message}");
        }
    }
}

fn a_compiler_that_dies_while_precompiling_fails(project: &Project) {
    // Only `<fstream>` has this name, and the source does not include it.
    let crash =
        r#"copts = ['-D_M_pback_init=_Pragma("clang __debug crash")', '-fno-crash-diagnostics']"#;
    project.package("dying", &programs(crash), &[("k.cu", "int main() {}")]);
    for target in ["//dying:clang", "//dying:hip"] {
        project.build(&[target]).fails_with(&["GpuPrecompile", "clang++ ended with"]);
    }
}

fn the_sources_own_data_stays_beside_the_fatbin(project: &Project) {
    let source = r#"#ifdef __HIP__
        #define SECTION ".hip_fatbin"
        #else
        #define SECTION ".nv_fatbin"
        #endif
        extern const char own[] __attribute__((section(SECTION))) = "the source's own";
        __global__ void k() {}
        int main() { std::cout << "own - " << (own == std::string("the source's own")) << '\n'; }"#;
    recording::add_runtime(project);
    write(project, "own_data", "deps = ['//recording:runtime']", source);
    project.build(&["//own_data:all"]).ok();
    for (program, archs) in [("own_data/nvcc", 2), ("own_data/clang", 2), ("own_data/hip", 1)] {
        let recording = recording::record(project, program, archs);
        assert_eq!(
            (recording.printed("own"), recording.kernels.len()),
            (vec!["1"], 1),
            "{program}"
        );
    }
    // Nothing may follow the placeholder, or it would be moved.
    let source = r#"asm(".pushsection .nv_fatbin, 2, \"a\"\n.byte 1\n.popsection");"#;
    write(project, "own_data", "", source);
    project.build(&["//own_data:nvcc"]).fails_with(&["no place for the device code in .nv_fatbin"]);
}

fn headers_outside_the_workspace_are_refused(project: &Project) {
    let folder = tempfile::tempdir_in(crate::support::scratch()).unwrap();
    let folder = folder.path().display().to_string();
    fs::write(format!("{folder}/far.h"), "").unwrap();
    let cure = ["outside the workspace", "`cc_library`", &folder];
    for option in [
        format!("'-I{folder}'"),
        format!("'-isystem', '{folder}'"),
        format!("'-Xcompiler=-w,-I{folder}'"),
    ] {
        write(project, "far", &format!("copts = [{option}]"), "");
        project.build(&["//far:nvcc"]).fails_with(&cure);
    }
    let rules =
        programs("") + "\nopenmp_library(name = 'openmp', srcs = ['k.cc'], archs = ['x86_64'])";
    let source = format!("#include \"{folder}/far.h\"");
    project.package("far", &rules, &[("k.cu", &source), ("k.cc", &source)]);
    for target in ["//far:nvcc", "//far:clang", "//far:hip", "//far:openmp"] {
        project.build(&[target]).fails_with(&cure);
    }
    project.package("far", "cc_library(name = 'cc', srcs = ['k.cc'])", &[]);
    project.build(&["//far:cc"]).fails_with(&[&folder]);
}

fn macros_may_spell_any_name(project: &Project) {
    let source = "#define JOIN(a, b) a##b\n#define QUOTE(x) #x\n#define NAME(a, b) QUOTE(a##b.h)\n#define HAS __has_include\n\
        #if HAS(NAME(pre, sent)) && !HAS(NAME(ab, sent))\nconstexpr int kFound = 1;\n#else\nconstexpr int kFound = 0;\n#endif\n\
        #ifndef __HIP__\nconstexpr int kArchs[] = {JOIN(__CUDA_ARCH_, LIST__)};\nstatic_assert(sizeof kArchs == 8 && kArchs[1] == 900);\n#endif\n\
        int main() { std::cout << kFound; }";
    write(project, "spelled", "hdrs = ['present.h']", source);
    project.write("spelled/present.h", "").build(&["//spelled:all"]).ok();
    for program in ["spelled/nvcc", "spelled/clang", "spelled/hip"] {
        assert_eq!(project.execute(program), "1", "{program}");
    }
}

fn nvcc_takes_lists_of_macros_and_folders(project: &Project) {
    let rules = r#"cuda_binary(name = "k", srcs = ["k.cu"], hdrs = ["a/a.h", "b/b.h"], archs = ["sm_80"], defines = ["GONE", "ALSO_GONE", "PAIR=5,6"],
        copts = ["-DA=1,B=2", '-DTEXT="x,y",LIST=3\\,4', "--undefine-macro", "GONE,ALSO_GONE", "--include-path=lists/a,lists/b", "--std", "c++20"])"#;
    let source = "#include <cstdio>\n#include <a.h>\n#include <b.h>\n#if defined(GONE) || defined(ALSO_GONE) || __cplusplus < 202002\n#error\n#endif\n\
        int main() { std::printf(\"%d %d %s %d %d %d %d\", A, B, TEXT, LIST, PAIR); }";
    project.package(
        "lists_of_macros",
        &rules.replace("lists/", "lists_of_macros/"),
        &[("k.cu", source), ("a/a.h", ""), ("b/b.h", "")],
    );
    project.build(&["--cxxopt=-std=c++17", "//lists_of_macros:k"]).ok();
    assert_eq!(project.execute("lists_of_macros/k"), "1 2 x,y 3 4 5 6");
}

fn managed_variables_are_refused_where_they_would_be_ignored(project: &Project) {
    write(project, "managed", "", "__device__ __managed__ int shared;\nint main() {}");
    project.build(&["//managed:clang"]).fails_with(&["managed/k.cu:5", "compiler = 'nvcc'"]);
}

/// Builds with no file allowed to grow past `blocks` of 512 bytes.
fn build_with_little_room(project: &Project, blocks: u64) -> Outcome {
    if project.engine == Engine::Gpubuild {
        // With the signal ignored, a write past the limit fails as on a full disk.
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" build -k");
        return run(Command::new("/bin/sh")
            .args(["-c", &script, GPUBUILD])
            .current_dir(&project.root));
    }
    // Bazel's actions inherit the server's limit, but not an ignored signal.
    let server = run(project.bazel().args(["info", "server_pid"])).stdout();
    let server = Pid::from_raw(server.trim().parse().unwrap());
    let limit = Rlimit { current: Some(blocks * 512), maximum: None };
    let before = prlimit(server, Resource::Fsize, limit).unwrap();
    let outcome = project.build(&["-k", "//:all"]);
    prlimit(server, Resource::Fsize, before).unwrap();
    outcome
}

#[test]
fn a_full_disk_leaves_nothing_that_spoils_the_next_build() {
    [Engine::Gpubuild, Engine::Bazel].into_iter().for_each(survives_a_full_disk);
}

fn survives_a_full_disk(engine: Engine) {
    let project = Project::new(&format!("full-disk-{engine:?}"), engine);
    let rules = |option: &str| {
        format!(
            "[cuda_binary(name = str(rdc), srcs = ['k.cu'], archs = ['sm_80'], rdc = rdc, fatbinopts = ['--compress={option}']) for rdc in [False, True]]"
        )
    };
    let source = "__device__ int data[1 << 20] = {1, 2, 3};\nint main() {}";
    project.package("", &rules("false"), &[("k.cu", source)]).build(&["//:all"]).ok();
    let expected = ["False", "True"].map(|program| project.read(program));
    // No room for the fatbin, and room for it but not for its C file.
    for limit in [6000, 12_000] {
        project.package("", &rules("true"), &[]).build(&["//:all"]).ok();
        project.package("", &rules("false"), &[]);
        build_with_little_room(&project, limit).fails_with(&["Cuda"]);
        project.build(&["//:all"]).ok();
        assert!(["False", "True"].map(|program| project.read(program)) == expected, "{limit}");
    }
}
