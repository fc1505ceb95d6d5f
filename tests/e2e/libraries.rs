//! The SDKs' libraries link, and programs that use them start with nothing installed.

use std::process::Command;

use crate::support::{Project, assert_has, run, tools};

both_engines!(a_test_that_uses_cublas_starts, rocthrust_compiles);

/// Where the loader finds each library that `program` needs.
fn loaded_libraries(project: &Project, program: &str) -> String {
    run(Command::new(project.bin(program)).env_clear().env("LD_TRACE_LOADED_OBJECTS", "1")).stdout()
}

fn a_test_that_uses_cublas_starts(project: &Project) {
    for recipe in ["cublas", "system_libraries"] {
        tools::component(recipe, "12.9");
    }
    let rules = r#"cuda_test(name = "test", srcs = ["test.cu"], archs = ["sm_80"], deps = ["@cuda//:cublas"])
        cc_binary(name = "shared_runtime", srcs = ["runtime.cc"], deps = ["@cuda//:cuda_runtime", "@cuda//:cuda"])"#;
    let test = "#include <cublas_v2.h>\nint main() { int major = 0; cublasGetProperty(MAJOR_VERSION, &major); return major != 12; }";
    let runtime = "#include <cuda.h>\n#include <cuda_runtime.h>\nint main() { return cuInit(0) + cudaFree(0); }";
    project.package("blas", rules, &[("test.cu", test), ("runtime.cc", runtime)]);
    run(&mut project.command(&["test", "//blas:all"])).ok();

    let glibc =
        ["libc.so", "libdl.so", "libm.so", "libpthread.so", "librt.so", "ld-linux", "linux-vdso"];
    let libraries = loaded_libraries(project, "blas/test");
    assert_has(&libraries, &["libcublas.so.12", "libcublasLt.so.12"]);
    for line in libraries.lines().filter(|line| !glibc.iter().any(|name| line.contains(name))) {
        assert!(line.contains("gpubuild-out/sdk/") || line.contains("_solib_"), "{line}");
    }
    // The driver is the machine's, never the stub that the program was linked with.
    let libraries = loaded_libraries(project, "blas/shared_runtime");
    assert!(
        libraries.contains("libcuda.so.1 =>")
            && libraries.contains("libcudart.so.12 => /")
            && !libraries.contains("stubs"),
        "{libraries}"
    );
}

fn rocthrust_compiles(project: &Project) {
    for recipe in ["rocprim", "rocthrust"] {
        tools::component(recipe, "6.4");
    }
    let source = "#include <thrust/reduce.h>\n#include <thrust/execution_policy.h>\nint main() { int v[] = {1, 2}; return thrust::reduce(thrust::host, v, v + 2) != 3; }";
    let rule = r#"hip_binary(name = "k", srcs = ["k.hip"], archs = ["gfx942"], deps = ["@rocm//:rocthrust"])"#;
    project.package("rocthrust", rule, &[("k.hip", source)]).build(&["//rocthrust:k"]).ok();
    project.execute("rocthrust/k");
    // The path of a library's header is the same under both engines.
    assert!(crate::support::holds(
        &project.read("rocthrust/_objs/k.lib/k.hip.sources"),
        "_gpu_sdk/rocthrust-6.4/include/thrust/reduce.h"
    ));
}

#[test]
#[ignore = "downloads 3 GB; docs/testing.md has the command"]
fn every_cuda_library_links_and_loads() {
    let project = Project::new("all-libraries", crate::support::Engine::Gpubuild);
    let libraries = [
        ("cublas", "cublas_v2.h", "cublasGetProperty"),
        ("cudnn", "cudnn.h", "cudnnGetVersion"),
        ("cufft", "cufft.h", "cufftGetProperty"),
        ("cufile", "cufile.h", "cuFileDriverOpen"),
        ("cupti", "cupti.h", "cuptiGetVersion"),
        ("curand", "curand.h", "curandGetVersion"),
        ("cusolver", "cusolverDn.h", "cusolverGetProperty"),
        ("cusparse", "cusparse.h", "cusparseGetProperty"),
        ("nccl", "nccl.h", "ncclGetVersion"),
        ("nppi", "npp.h", "nppiAdd_8u_C1RSfs_Ctx"),
        ("nvjitlink", "nvJitLink.h", "nvJitLinkVersion"),
        ("nvjpeg", "nvjpeg.h", "nvjpegGetProperty"),
        ("nvml", "nvml.h", "nvmlShutdown"),
        ("nvptxcompiler", "nvPTXCompiler.h", "nvPTXCompilerGetVersion"),
        ("nvrtc", "nvrtc.h", "nvrtcVersion"),
        ("nvtx", "nvtx3/nvToolsExt.h", "nvtxRangePop"),
    ];
    for (name, header, function) in libraries {
        let source = format!(
            "#include <{header}>\nvoid* volatile used = (void*)&{function};\nint main() {{ return !used; }}"
        );
        project.package(
            name,
            &format!("cc_binary(name = 'main', srcs = ['main.cc'], deps = ['@cuda//:{name}'])"),
            &[("main.cc", &source)],
        );
    }
    project.build(&["-k"]).ok();
    // NVML comes with the driver.
    for (name, ..) in libraries.iter().filter(|(name, ..)| *name != "nvml") {
        project.execute(&format!("{name}/main"));
    }
}
