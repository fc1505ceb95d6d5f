//! Device code is byte for byte the driver's, in every mode and with every precompiled header.

use std::{fs, path::Path};

use super::plain::{self, Compiler, Plain, words};
use crate::support::{Engine, Project, device_code, run};

/// Sources that take each precompiled layer, and none.
const SOURCES: [(&str, &str); 8] = [
    ("common.cu", "#include <stdio.h>\n#include COMMON\n"),
    ("both.cu", "#include COMMON\n#define OWN 1\n#include <vector>\n#include <sstream>\n"),
    ("all.cu", "#include <fstream>\n#include COMMON\n"),
    (
        "groups.cu",
        "#include COMMON\n#include GROUPS\nnamespace cg = cooperative_groups;\n#include <fstream>\n__global__ void g() { cg::this_thread_block().sync(); }\n",
    ),
    ("fstream.cu", "#include <fstream>\nint code;\n#include COMMON\n"),
    ("streams.cu", "#include <iostream>\nusing namespace std;\n#include COMMON\n"),
    ("macro_first.cu", "#define _CG_DEBUG\n#undef NDEBUG\n#include <assert.h>\n#include COMMON\n"),
    ("defined.cu", "#include COMMON\n"),
];
const BODY: &str = "template <int N> __global__ void k(float* p) { __shared__ float s[N]; s[threadIdx.x] = sinf(p[1]) / p[2]; __syncthreads(); p[0] = s[3] + sqrtf(p[3]); }\n\
    template __global__ void k<8>(float*);\n\
    __device__ float elsewhere(float x) { return x * x; }\n";
/// A macro that the prelude reads.
const PRELUDE_MACRO: &str = "_GLIBCXX_ASSERTIONS";

/// A mode and a feature, and the same in the words of nvcc, of clang for CUDA and of clang for HIP.
const CASES: [(&str, &str, [&str; 3]); 8] = [
    ("fastbuild", "none", ["", "-O3", "-O3"]),
    ("opt", "none", ["-O2 -DNDEBUG", "-O3 -DNDEBUG", "-O3 -DNDEBUG"]),
    ("dbg", "none", ["-O0 -g", "-O0 -g", "-O0 -g"]),
    ("fastbuild", "gpu_device_debug", ["-G", "-O0 -g", "-O0 -g"]),
    (
        "fastbuild",
        "gpu_line_info",
        ["-lineinfo", "-O3 -gline-tables-only", "-O3 -gline-tables-only"],
    ),
    (
        "fastbuild",
        "gpu_flush_denormals",
        ["--ftz=true", "-O3 -fgpu-flush-denormals-to-zero", "-O3 -fgpu-flush-denormals-to-zero"],
    ),
    ("fastbuild", "gpu_fast_math", ["--use_fast_math", FAST_CUDA, FAST_HIP]),
    ("fastbuild", "rdc", ["-rdc=true", "-O3 -fgpu-rdc", "-O3 -fgpu-rdc"]),
];
const FAST_CUDA: &str = "-O3 -fgpu-flush-denormals-to-zero -fgpu-approx-transcendentals \
    -mllvm -nvptx-prec-divf32=0 -mllvm -nvptx-prec-sqrtf32=0";
const FAST_HIP: &str = "-O3 -fgpu-flush-denormals-to-zero -fgpu-approx-transcendentals \
    -fno-hip-fp32-correctly-rounded-divide-sqrt";

/// Runs a driver on the device side of the source of the target `<compiler>_<source>`.
fn drive(project: &Project, compiler: &str, source: &str, options: &str, output: &Path) {
    let id = || plain::id_of(project, &format!("_objs/{compiler}_{source}/{source}"));
    let for_clang = || format!("--offload-device-only --no-gpu-bundle-output -cuid={}", id());
    let (compiler, own) = match compiler {
        "nvcc" => (Compiler::Nvcc, String::new()),
        "clang" => (Compiler::Clang, for_clang()),
        _ => (Compiler::Hip, for_clang()),
    };
    let mut options = words(&format!("{own} {options} {source} -o"));
    options.push(output.display().to_string());
    Plain::new(project, compiler, &[source]).drive(&options).ok();
}

/// PTX without the working folder, which we normalise.
fn without_folder(ptx: &str) -> String {
    let as_data =
        |text: &str| text.bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(",");
    ptx.replace("\"/proc/self/cwd/", "\"")
        .replace("\"./", "\"")
        .replace(&as_data("/proc/self/cwd"), &as_data("./././././././"))
}

fn compare(project: &Project, compiler: &str, source: &str, options: &str) {
    let expected = project.root.join("expected");
    let ours = |suffix: &str| project.bin(&format!("_objs/{compiler}_{source}/{source}.{suffix}"));
    let oracle = |phase: &str| {
        drive(project, compiler, source, &format!("{options} {phase}"), &expected);
        fs::read(&expected).unwrap()
    };
    let context = format!("{compiler} {options} {source}");
    let has_paths =
        options.contains("-g") || options.contains("-G") || options.contains("-lineinfo");
    if compiler == "hip" {
        let (ours, theirs) = (
            ours(if options.contains("rdc") { "gfx942.bc" } else { "gfx942.hsaco" }),
            oracle("-xhip --offload-arch=gfx942 -c"),
        );
        assert!(fs::read(ours).unwrap() == theirs, "{context}");
        return;
    }
    let [ptx, cubin] = if compiler == "nvcc" {
        ["-arch=sm_80 -ptx", "-arch=sm_80 -cubin"]
    } else {
        ["--offload-arch=sm_80 -S", "--offload-arch=sm_80 -c"]
    };
    let theirs = without_folder(&String::from_utf8(oracle(ptx)).unwrap());
    assert!(fs::read_to_string(ours("compute_80.ptx")).unwrap() == theirs, "{context}");
    let theirs = oracle(cubin);
    if has_paths {
        let instructions =
            |file: &Path| run(device_code::cuobjdump("12.9").arg("-sass").arg(file)).stdout();
        assert_eq!(
            instructions(&ours("compute_80.sm_80.cubin")),
            instructions(&expected),
            "{context}"
        );
    } else {
        assert!(fs::read(ours("compute_80.sm_80.cubin")).unwrap() == theirs, "{context}");
    }
}

fn matches_its_driver(compiler: &str, column: usize) {
    let project = Project::new(&format!("oracle-{compiler}"), Engine::Gpubuild);
    let [common, groups] = match compiler {
        "hip" => ["<hip/hip_runtime.h>", "<hip/hip_cooperative_groups.h>"],
        _ => ["<cooperative_groups.h>"; 2],
    };
    let (rule, own) = if compiler == "hip" {
        ("hip_library", "archs = ['gfx942']".to_owned())
    } else {
        ("cuda_library", format!("archs = ['sm_80'], compiler = '{compiler}'"))
    };
    for (index, (mode, feature, options)) in CASES.into_iter().enumerate() {
        // nvcc precompiles nothing, so one source is enough for it.
        let sources = if index == 1 && compiler != "nvcc" { &SOURCES[..] } else { &SOURCES[..1] };
        let mut rules = Vec::new();
        for (name, start) in sources {
            project.write(name, start.replace("COMMON", common).replace("GROUPS", groups) + BODY);
            let defines = Vec::from_iter((*name == "defined.cu").then_some(PRELUDE_MACRO));
            rules.push(format!("{rule}(name = '{compiler}_{name}', srcs = ['{name}'], {own}, defines = {defines:?}, rdc = {})", u8::from(feature == "rdc")));
        }
        project
            .package("", &rules.join("\n"), &[])
            .build(&["-c", mode, &format!("--features={feature}")])
            .ok();
        for (name, _) in sources {
            let define =
                if *name == "defined.cu" { format!(" -D{PRELUDE_MACRO}") } else { String::new() };
            compare(&project, compiler, name, &format!("{}{define}", options[column]));
        }
    }
}

#[test]
fn nvcc_matches_its_driver() {
    matches_its_driver("nvcc", 0);
}

#[test]
fn nvcc_assembles_for_families_as_its_driver_does() {
    let project = Project::new("oracle-families", Engine::Gpubuild);
    let pairs =
        [("100f", "103"), ("100f", "103f"), ("100f", "103a"), ("100", "100f"), ("80", "90a")];
    for (from, gpu) in pairs {
        let rules = format!(
            "cuda_device_code(name = 'k', srcs = ['k.cu'], archs = ['compute_{from}:sm_{gpu}'], format = 'cubin')"
        );
        project.package("", &rules, &[("k.cu", BODY)]).build(&[]).ok();
        let expected = project.root.join("expected");
        let options = format!("-gencode=arch=compute_{from},code=sm_{gpu} -cubin");
        drive(&project, "nvcc", "k.cu", &options, &expected);
        let ours = project.read(&format!("k/k.cu.compute_{from}.sm_{gpu}.cubin"));
        assert!(ours == fs::read(expected).unwrap(), "{options}");
    }
}

#[test]
fn cuda_clang_matches_its_driver() {
    matches_its_driver("clang", 1);
}

#[test]
fn hip_with_the_new_driver_and_lto_matches_its_driver() {
    let project = Project::new("oracle-hip-options", Engine::Gpubuild);
    let rules = "hip_library(name = 'hip_k.cu', srcs = ['k.cu'], archs = ['gfx942'], copts = ['--offload-new-driver', '-foffload-lto'])";
    let source = format!("#include <hip/hip_runtime.h>\n{BODY}");
    project.package("", rules, &[("k.cu", &source)]).build(&[]).ok();
    compare(&project, "hip", "k.cu", "-O3 -foffload-lto");
    let [object, bundle] =
        ["o", "fatbin"].map(|end| project.read(&format!("_objs/hip_k.cu/k.cu.{end}")));
    assert!(object.windows(bundle.len()).any(|part| part == bundle));
}

#[test]
fn hip_matches_its_driver() {
    matches_its_driver("hip", 2);
}
