//! Coverage, profiles and sanitizers instrument host code only; `instrument_lib` does device code.

use std::{fs, path::Path, process::Command};

use walkdir::WalkDir;

use crate::support::{Engine, Project, assert_has, device_code, holds, run};

both_engines!(
    host_instrumentation_leaves_device_code_alone,
    link_time_optimisation_keeps_device_code,
    clang_writes_its_own_profiles,
    hooks_are_linked_into_kernels
);

const RULES: &str = r#"cuda_test(name = "nvcc", srcs = ["k.cu"], archs = ["sm_80"])
    cuda_test(name = "clang", srcs = ["k.cu"], archs = ["sm_80"], compiler = "clang")
    hip_test(name = "hip", srcs = ["k.cu"], archs = ["gfx942"])"#;
const SOURCE: &str = "#ifdef __HIP__\n#include <hip/hip_runtime.h>\n#endif\n\
    __host__ __device__ int pick(int* p, int i) { return i > 1 ? p[i] : 0; }\n\
    __global__ void k(int* p) { p[0] = pick(p, p[1]); }\n\
    int main(int count, char**) { int* p = new int[2]{}; int result = pick(p, count); delete[] p; return result; }";

fn files_with_suffix(folder: &Path, suffix: &str) -> usize {
    let entries = WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries
        .filter(|entry| {
            entry.file_name().to_string_lossy().ends_with(suffix)
                && entry.metadata().unwrap().len() > 0
        })
        .count()
}

fn host_instrumentation_leaves_device_code_alone(project: &Project) {
    let compilers = ["nvcc", "clang", "hip"];
    project.package("host_only", RULES, &[("k.cu", SOURCE)]).build(&["//host_only:all"]).ok();
    let fatbins = || {
        compilers
            .map(|compiler| project.read(&format!("host_only/_objs/{compiler}.lib/k.cu.fatbin")))
    };
    let plain = fatbins();
    let program = |compiler| Command::new(project.bin(&format!("host_only/{compiler}")));

    for option in ["--coverage", "-fprofile-generate"] {
        project
            .build(&[
                &format!("--copt={option}"),
                &format!("--linkopt={option}"),
                "//host_only:all",
            ])
            .ok();
        assert!(fatbins() == plain, "{option}");
        for compiler in compilers {
            let folder = tempfile::tempdir().unwrap();
            run(program(compiler).current_dir(&folder)).ok();
            let suffix =
                if option == "--coverage" || compiler == "nvcc" { ".gcda" } else { ".profraw" };
            assert_eq!(files_with_suffix(folder.path(), suffix), 1, "{compiler} {option}");
        }
    }

    project
        .build(&["--copt=-fsanitize=address", "--linkopt=-fsanitize=address", "//host_only:all"])
        .ok();
    assert!(fatbins() == plain);
    for compiler in compilers {
        run(program(compiler).arg("past the end"))
            .fails_with(&["AddressSanitizer: heap-buffer-overflow"]);
    }
}

fn link_time_optimisation_keeps_device_code(project: &Project) {
    let rules = r#"cuda_binary(name = "k", srcs = ["k.cu"], archs = ["sm_80"], copts = ["-Xcompiler=-flto"], host_linkopts = ["-flto"])"#;
    project.package("host_lto", rules, &[("k.cu", SOURCE)]).build(&["//host_lto:k"]).ok();
    assert_eq!(device_code::cuda_images(&project.bin("host_lto/k"), "12.9"), ["sm_80.cubin"]);
}

fn clang_writes_its_own_profiles(project: &Project) {
    project.package("profile", RULES, &[("k.cu", SOURCE)]);
    project.build(&["--copt=-fprofile-instr-generate", "//profile:clang", "//profile:hip"]).ok();
    for compiler in ["clang", "hip"] {
        assert!(!holds(
            &project.read(&format!("profile/_objs/{compiler}.lib/k.cu.fatbin")),
            "__prof"
        ));
        let folder = tempfile::tempdir().unwrap();
        run(Command::new(project.bin(&format!("profile/{compiler}"))).current_dir(&folder)).ok();
        assert!(holds(&fs::read(folder.path().join("default.profraw")).unwrap()[..8], "rforpl"));
    }
}

#[test]
fn bazel_coverage_counts_host_lines() {
    let project = Project::shared(Engine::Bazel);
    // Bazel's own report merger is a download; this one passes on what gcov wrote.
    let merger = "#!/bin/sh\nfor arg; do case $arg in --output_file=*) out=${arg#*=};; esac; done\n\
        find \"$COVERAGE_DIR\" -name '*.gcov.json.gz' -exec gzip -dc {} + > \"$out\"";
    let rules = format!("{RULES}\nfilegroup(name = \"merger\", srcs = [\"merger.sh\"])");
    project.package("covered", &rules, &[("k.cu", SOURCE), ("merger.sh", merger)]);
    fs::set_permissions(
        project.root.join("covered/merger.sh"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let options = [
        "--coverage_output_generator=//covered:merger",
        "--coverage_report_generator=//covered:merger",
        "--combined_report=none",
    ];
    run(project.bazel().arg("coverage").args(options).args([
        "--instrumentation_filter=//covered",
        "//covered:nvcc",
        "//covered:clang",
        "//covered:hip",
    ]))
    .ok();
    for compiler in ["nvcc", "clang", "hip"] {
        let report = fs::read_to_string(
            project.root.join(format!("bazel-testlogs/covered/{compiler}/coverage.dat")),
        )
        .unwrap();
        assert_has(&report, &[&format!("covered/_objs/{compiler}.lib/k.cu.gcda")]);
        // GCC's gcov cannot read the counts that clang's code writes.
        if compiler == "nvcc" {
            assert_has(&report, &["covered/k.cu", "\"execution_count\": 1"]);
        }
    }
}

fn hooks_are_linked_into_kernels(project: &Project) {
    project.add_examples().build(&["//instrument:count_calls_test"]).ok();
    let output = "instrument/_objs/count_calls_test.lib/count_calls_test.hip.gfx942.hsaco";
    let before = project.read(output);
    assert!(device_code::defined_symbols(&before).contains("__cyg_profile_func_enter"));

    let hooks = fs::read_to_string(project.root.join("instrument/hooks.hip")).unwrap();
    project
        .write("instrument/hooks.hip", hooks.replace(", 1, ", ", 3, "))
        .build(&["//instrument:count_calls_test"])
        .ok();
    assert!(project.read(output) != before);

    project.package("no_hooks", r#"hip_library(name = "k", srcs = ["k.hip"], archs = ["gfx942"], instrument_lib = "missing.bc")"#, &[("k.hip", "")]);
    project.build(&["//no_hooks:k"]).fails_with(&["missing.bc"]);
}
