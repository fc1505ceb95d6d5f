//! OpenMP target offload. With the arch `x86_64`, the real runtime offloads to the processor.

use std::{fs, process::Command};

use serde_json::Value as Json;

use crate::support::{Engine, Project, assert_has, device_code, holds, run, tools};

both_engines!(
    regions_run_on_a_device,
    groups_that_share_a_library_share_its_variables,
    mistakes_name_their_cure,
    the_device_runtime_can_be_replaced,
    languages_link_their_own_device_code
);

/// The arch, format and kernels' symbols of each image in an output.
fn images(project: &Project, output: &str) -> Vec<(String, String, Vec<String>)> {
    let listing =
        run(project.gpubuild().args(["inspect", "--json"]).arg(project.bin(output))).stdout();
    let listing: Json = serde_json::from_str(&listing).unwrap();
    let items = |list: &Json| list.as_array().unwrap().clone();
    let text = |value: &Json| value.as_str().unwrap().to_owned();
    let summary = |image: Json| {
        let symbols =
            items(&image["kernels"]).iter().map(|kernel| text(&kernel["symbol"])).collect();
        (text(&image["arch"]), text(&image["format"]), symbols)
    };
    items(&listing["modules"]).iter().flat_map(items).map(summary).collect()
}

#[test]
fn the_example_holds_its_images_and_is_reproducible() {
    let program = "openmp/integrate_test";
    let built = [Engine::Gpubuild, Engine::Bazel].map(|engine| {
        let project = Project::shared(engine);
        project
            .add_examples()
            .build(&["-c", "dbg", "//openmp:all", "//openmp:integrate_test.lib"])
            .ok();
        let archives =
            ["libcurve.a", "libintegrate_test.lib.a", "libintegrate_test.lib.openmp.dlink.a"];
        let with_debug_information =
            archives.map(|archive| project.read(&format!("openmp/{archive}")));
        project.build(&["//openmp:all"]).ok();
        assert_has(&project.execute(program), &["pi is 3.141593"]);

        let host_symbols = device_code::defined_symbols(&project.read(program));
        let regions: Vec<String> = host_symbols
            .iter()
            .filter_map(|name| Some(name.strip_prefix(".offloading.entry.")?.to_owned()))
            .collect();
        assert_eq!(regions.len(), 1);
        let expected = [("sm_80", "cubin"), ("sm_90", "cubin"), ("gfx90a", "hsaco")];
        assert_eq!(
            images(&project, program),
            expected.map(|(arch, format)| (arch.to_owned(), format.to_owned(), regions.clone()))
        );

        let inspect = |args: &[&str]| {
            run(project.gpubuild().arg("inspect").args(args).arg(project.bin(program)))
        };
        assert_has(&inspect(&[]).ok(), &["sm_80", "sm_90", "gfx90a"]);

        inspect(&["--runs-on=gfx90a"]).ok();
        inspect(&["--runs-on=gfx942"]).fails_with(&["no image for this GPU"]);
        (with_debug_information, device_code::section(&project.bin(program), ".llvm.offloading"))
    });
    assert!(built[0] == built[1]);
}

/// A region in a static function, which is on the same line of the same file in two targets.
const SHARED: &str = "#include <omp.h>\n#pragma omp declare target\nextern int BASE;\nint STEP(int);\n#pragma omp end declare target\n\
    static int compute(void) { int result = -1;\n#pragma omp target map(from: result)\n\
    result = omp_is_initial_device() ? -2 : STEP(BASE);\nreturn result; }\nint NAME(void) { return compute(); }";
const STEP: &str = "#pragma omp declare target\nint BASE = VALUE;\nint STEP(int x) { return x + 1; }\n#pragma omp end declare target";

fn regions_run_on_a_device(project: &Project) {
    let rules = r#"GROUPS = {"one": 10, "two": 20}
        [openmp_objects(name = name + "_step", srcs = ["step.c"], archs = ["x86_64"], defines = ["NAME=" + name, "STEP=step_" + name, "BASE=base_" + name, "VALUE=%d" % value]) for name, value in GROUPS.items()]
        [openmp_library(name = name, srcs = ["shared.c"], archs = ["x86_64"], deps = [name + "_step"]) for name in GROUPS]
        cc_binary(name = "apart", srcs = ["main.cc"], deps = GROUPS.keys())
        openmp_binary(name = "joined", srcs = ["main.cc"], archs = ["x86_64"], deps = GROUPS.keys(), copts = ["-w"])"#;
    // The device has a copy of its own of each variable.
    let main = "#include <cstdio>\nextern \"C\" { int one(), two(); extern int base_one; }\nint main() { base_one = 0; std::printf(\"%d %d\", one(), two()); }";
    project.package(
        "offloaded",
        rules,
        &[("shared.c", SHARED), ("step.c", STEP), ("main.cc", main)],
    );
    for option in ["--cxxopt=-std=c++20", "--copt=-fprofile-generate"] {
        project.build(&[option, "--linkopt=-fprofile-generate", "//offloaded:all"]).ok();
        for program in ["apart", "joined"] {
            let folder = tempfile::tempdir().unwrap();
            let mut program = Command::new(project.bin(&format!("offloaded/{program}")));
            program.current_dir(&folder);
            assert_eq!(
                run(program.env_clear().env("OMP_TARGET_OFFLOAD", "mandatory")).ok(),
                "11 21"
            );
            assert_eq!(fs::read_dir(&folder).unwrap().count() > 0, option.contains("profile"));
        }
    }
}

fn groups_that_share_a_library_share_its_variables(project: &Project) {
    let rules = r#"openmp_library(name = "base", srcs = ["base.c"], archs = ["x86_64", "sm_80"])
        [openmp_library(name = name, srcs = ["count.c"], archs = ["x86_64", "sm_80"], local_defines = ["NAME=" + name], deps = [":base"]) for name in ["left", "right"]]
        cc_binary(name = "main", srcs = ["main.c"], deps = [":left", ":right"])"#;
    let declared =
        |text| format!("#pragma omp declare target\n{text}\n#pragma omp end declare target\n");
    let count = declared("extern int counter;")
        + "int NAME(void) { int seen;\n#pragma omp target map(from: seen)\nseen = ++counter;\nreturn seen; }";
    let main = "#include <stdio.h>\nextern int counter;\nint left(void), right(void);\n\
        int main() { int first = left(), second = right(); printf(\"%d %d %d\", first, second, counter); }";
    let files =
        [("base.c", &*declared("int counter = 10;")), ("count.c", &count), ("main.c", main)];
    project
        .package("shared_base", rules, &files)
        .build(&[
            "--features=gpu_fast_math",
            "--copt=-flto",
            "--copt=-fcf-protection",
            "--linkopt=-flto",
            "//shared_base:main",
        ])
        .ok();
    let mut program = Command::new(project.bin("shared_base/main"));
    assert_eq!(run(program.env_clear().env("OMP_TARGET_OFFLOAD", "mandatory")).ok(), "11 12 10");
    assert_eq!(images(project, "shared_base/main").len(), 2);
}

const REGION: &str = "void region() {\n#pragma omp target\n{} }";

const PRINTING: &str = "#include <cassert>\n#include <cstdio>\nvoid region(int n) {\n#pragma omp target\n{ assert(n);\n\
    #if !defined(GUARDED) || !defined(__AMDGPU__)\nprintf(\"%d\", n);\n#endif\n} }";

fn mistakes_name_their_cure(project: &Project) {
    let rules = r#"openmp_library(name = "unknown", srcs = ["region.cc"], archs = ["sm_100"])
        openmp_library(name = "narrow", srcs = ["region.cc"], archs = ["sm_80"])
        openmp_library(name = "wide", archs = ["sm_80", "gfx90a"], deps = [":narrow"])
        openmp_library(name = "printing", srcs = ["printing.cc"], archs = ["gfx90a"])
        openmp_library(name = "asserting", srcs = ["printing.cc"], archs = ["sm_80", "gfx90a"], defines = ["GUARDED"])
        [openmp_library(name = arch, srcs = ["undefined.cc"], archs = [arch]) for arch in ["sm_80", "gfx90a"]]"#;
    let undefined = "void elsewhere();\nvoid region() {\n#pragma omp target\nelsewhere(); }";
    project.package(
        "unoffloaded",
        rules,
        &[("region.cc", REGION), ("undefined.cc", undefined), ("printing.cc", PRINTING)],
    );
    for mode in ["dbg", "fastbuild"] {
        project.build(&["-c", mode, "//unoffloaded:asserting"]).ok();
    }
    for (target, parts) in [
        ("unknown", ["no device library for `sm_100`", "sm_90"]),
        ("wide", ["a dependency has no code for gfx90a", "`archs`"]),
        ("printing", ["no printf for gfx90a", "#ifndef __AMDGPU__"]),
        ("sm_80", ["elsewhere", "`declare target`"]),
        ("gfx90a", ["elsewhere", "`declare target`"]),
    ] {
        project.build(&[&format!("//unoffloaded:{target}")]).fails_with(&parts);
    }
}

fn the_device_runtime_can_be_replaced(project: &Project) {
    let rules = r#"filegroup(name = "runtimes", srcs = ["own-sm_80.bc", "own-gfx90a.bc"])
        openmp_library(name = "k", srcs = ["region.cc"], archs = ["sm_80", "sm_90", "gfx90a"], device_runtime = ":runtimes")"#;
    project.package("own_runtime", rules, &[("region.cc", REGION)]);
    // The pinned runtime, with one of its variables renamed.
    let clang = tools::component("openmp_clang", "19").join("bin/clang++");
    for (family, triple, arch) in
        [("nvptx", "nvptx64-nvidia-cuda", "sm_80"), ("amdgpu", "amdgcn-amd-amdhsa", "gfx90a")]
    {
        let convert = |form: &str| {
            let mut command = Command::new(&clang);
            command.args(["-cc1", "-triple", triple, "-disable-llvm-passes", form, "-x", "ir"]);
            command
        };
        let pinned =
            tools::component("openmp", "19").join(format!("lib/libomptarget-{family}-{arch}.bc"));
        let text = run(convert("-emit-llvm").arg(pinned).args(["-o", "-"])).stdout();
        let [renamed, own] = ["ll", "bc"]
            .map(|suffix| project.root.join(format!("own_runtime/own-{arch}.{suffix}")));
        fs::write(&renamed, text.replace("__omp_rtl_device_environment", "own_environment"))
            .unwrap();
        run(convert("-emit-llvm-bc").arg(renamed).arg("-o").arg(own)).ok();
    }
    project.build(&["//own_runtime:k"]).ok();
    let is_own = |arch| {
        holds(
            &project.read(&format!("own_runtime/_objs/k/_target.{arch}.image")),
            "own_environment",
        )
    };
    assert_eq!(["sm_80", "sm_90", "gfx90a"].map(is_own), [true, false, true]);
}

fn languages_link_their_own_device_code(project: &Project) {
    let rules = r#"cuda_library(name = "cuda", srcs = ["k.cu"], archs = ["sm_80"], rdc = True, alwayslink = True)
        openmp_binary(name = "main", srcs = ["main.cc"], archs = ["gfx90a"], deps = [":cuda"])"#;
    let main = format!("{REGION}\nint main() {{ region(); }}");
    project
        .package("mixed", rules, &[("k.cu", "__global__ void k() {}"), ("main.cc", &main)])
        .build(&["//mixed:main"])
        .ok();
    project.execute("mixed/main");
    let mut formats: Vec<String> =
        images(project, "mixed/main").into_iter().map(|(_, format, _)| format).collect();
    formats.dedup();
    formats.sort();
    assert_eq!(formats, ["cubin", "hsaco"]);
}
