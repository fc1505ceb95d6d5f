//! Device code equals what one call of the compiler's own driver makes, which precompiles nothing.

use std::{fs, path::Path, process::Command};

use gpubuild::step::request::Request;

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
    ("fastbuild", "none", ["", "-O2", "-O2"]),
    ("opt", "none", ["-O2 -DNDEBUG", "-O2 -DNDEBUG", "-O2 -DNDEBUG"]),
    ("dbg", "none", ["-O0 -g", "-O0 -g", "-O0 -g"]),
    ("fastbuild", "gpu_device_debug", ["-G", "-O0 -g", "-O0 -g"]),
    (
        "fastbuild",
        "gpu_line_info",
        ["-lineinfo", "-O2 -gline-tables-only", "-O2 -gline-tables-only"],
    ),
    (
        "fastbuild",
        "gpu_flush_denormals",
        ["--ftz=true", "-O2 -fgpu-flush-denormals-to-zero", "-O2 -fgpu-flush-denormals-to-zero"],
    ),
    ("fastbuild", "gpu_fast_math", ["--use_fast_math", FAST_CLANG, FAST_CLANG]),
    ("fastbuild", "rdc", ["-rdc=true", "-O2 -fgpu-rdc --no-offload-new-driver", "-O2 -fgpu-rdc"]),
];
const FAST_CLANG: &str =
    "-O2 -ffast-math -fgpu-flush-denormals-to-zero -fgpu-approx-transcendentals";

/// Runs a driver in a folder where the SDKs and the source have the paths that our actions see.
fn drive(project: &Project, compiler: &str, source: &str, options: &str, output: &Path) {
    let folder = tempfile::tempdir().unwrap();
    let sdks = folder.path().join("_gpu_sdk");
    fs::create_dir(&sdks).unwrap();
    let clang = if compiler == "hip" { "hip_clang-21" } else { "clang-21" };
    for (name, component) in
        [("gcc", "gcc-13.4"), ("cuda", "cuda-12.9"), ("rocm", "rocm-6.4"), ("clang", clang)]
    {
        std::os::unix::fs::symlink(
            project.root.join("gpubuild-out/sdk").join(component),
            sdks.join(name),
        )
        .unwrap();
    }
    fs::copy(project.root.join(source), folder.path().join(source)).unwrap();
    let id = Request::from_args([format!("label=//:{compiler}_{source}")])
        .unwrap()
        .unit_id(source)
        .unwrap();
    let driver = match compiler {
        "nvcc" => "cuda/bin/nvcc -ccbin _gpu_sdk/gcc/bin/g++ -Xcompiler --sysroot=_gpu_sdk/gcc/sysroot,-no-canonical-prefixes,-fno-canonical-system-headers -isystem _gpu_sdk/cuda/include --expt-extended-lambda --expt-relaxed-constexpr".to_owned(),
        _ => format!(
            "clang/bin/clang++ --no-default-config -no-canonical-prefixes --target=x86_64-conda-linux-gnu --sysroot=_gpu_sdk/gcc/sysroot --gcc-toolchain=_gpu_sdk/gcc \
             --cuda-path=_gpu_sdk/cuda --rocm-path=_gpu_sdk/rocm --offload-device-only --no-gpu-bundle-output -fPIC -fno-addrsig -ffile-prefix-map=/proc/self/cwd=. -ffile-prefix-map=/proc/self/cwd/= -w -cuid={id}"
        ),
    };
    let line = format!("exec _gpu_sdk/{driver} {options} {source} -o \"$0\"");
    let path =
        format!("_gpu_sdk/gcc/bin:_gpu_sdk/cuda/bin:{}", device_code::bundler_path().display());
    run(Command::new("/bin/sh")
        .args(["-c", &line])
        .arg(output)
        .current_dir(&folder)
        .env("PWD", "/proc/self/cwd")
        .env("PATH", path))
    .ok();
}

/// PTX without the working folder, which we normalise.
fn without_folder(ptx: &str) -> String {
    let as_data =
        |text: &str| text.bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(",");
    ptx.replace("\"/proc/self/cwd/", "\"")
        .replace("\"./", "\"")
        .replace(&as_data("/proc/self/cwd"), &as_data("./././././././"))
}

/// The lines of a bitcode file as text. With a precompiled header, two helpers of clang's swap places.
fn sorted_ir(project: &Project, bitcode: &Path) -> Vec<String> {
    let mut clang = Command::new(project.root.join("gpubuild-out/sdk/hip_clang-21/bin/clang++"));
    clang.args(
        "-cc1 -triple amdgcn-amd-amdhsa -disable-llvm-passes -emit-llvm -o - -x ir".split(' '),
    );
    let text = run(clang.arg(bitcode)).stdout();
    let mut lines: Vec<String> = text.lines().skip(1).map(str::to_owned).collect();
    lines.sort();
    lines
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
        if options.contains("rdc") {
            assert!(sorted_ir(project, &ours) == sorted_ir(project, &expected), "{context}");
        } else {
            assert!(fs::read(ours).unwrap() == theirs, "{context}");
        }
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
    compare(&project, "hip", "k.cu", "-O2 -foffload-lto");
    let [object, bundle] =
        ["o", "fatbin"].map(|end| project.read(&format!("_objs/hip_k.cu/k.cu.{end}")));
    assert!(object.windows(bundle.len()).any(|part| part == bundle));
}

#[test]
fn hip_matches_its_driver() {
    matches_its_driver("hip", 2);
}
