//! clangd accepts the compile commands.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::support::{Engine, Project, assert_has, run, tools};

both_engines!(clangd_finds_no_errors);

fn clangd_finds_no_errors(project: &Project) {
    let rules = r#"cc_library(name = "api", hdrs = ["include/api.h"], includes = ["include"], defines = ["FROM_DEP=1"])
        cuda_library(name = "cuda", srcs = ["k.cu"], copts = ["--use_fast_math", "-DFROM_COPTS=1", "-Xptxas", "-v"], deps = [":api"])
        hip_library(name = "hip", srcs = ["k.hip"], local_defines = ["FROM_COPTS=1"], deps = [":api"])"#;
    let source = "#include <api.h>\n#include <vector>\n__global__ void k(int* p) { p[threadIdx.x] = FROM_DEP + FROM_COPTS + kValue; }\nvoid launch(std::vector<int>& v) { k<<<1, 1>>>(v.data()); }";
    let hip = format!("#include <hip/hip_runtime.h>\n{source}");
    project.package(
        "edited",
        rules,
        &[("include/api.h", "constexpr int kValue = 1;"), ("k.cu", source), ("k.hip", &hip)],
    );

    let mut compdb = project.gpubuild();
    compdb.args(["compdb", "//edited:all"]);
    if project.engine == Engine::Bazel {
        let bazel = project.bazel();
        let words = [bazel.get_program()]
            .into_iter()
            .chain(bazel.get_args())
            .map(|word| format!("'{}'", word.display()));
        let wrapper = project.root.join("bazel.sh");
        fs::write(
            &wrapper,
            format!("#!/bin/sh\nexec {} \"$@\"\n", words.collect::<Vec<_>>().join(" ")),
        )
        .unwrap();
        fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        compdb
            .arg(format!("--bazel={}", wrapper.display()))
            .env("GPUBUILD_TOOL", crate::support::GPUBUILD);
    }
    assert_has(&run(&mut compdb).ok(), &["with 2 sources"]);

    let clangd = tools::installed("clangd", |prefix| {
        tools::create_conda_environment(prefix, &["clang-tools=21", "clang-21"])
    })
    .join("bin/clangd");
    for source in ["edited/k.cu", "edited/k.hip"] {
        let check = run(Command::new(&clangd)
            .args([&format!("--check={source}"), "--check-locations=false"])
            .current_dir(&project.root));
        assert_has(&check.ok(), &["Compile command from CDB", "0 errors"]);
    }
}
