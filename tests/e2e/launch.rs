//! Without a GPU: what programs register exists in their device code, and launches reach it.

use crate::support::{Project, recording};

both_engines!(every_kind_of_symbol_is_registered_under_its_device_name);

const SOURCE: &str = r"
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif
__device__ int on_device;
__constant__ int constant = 3;
static __device__ int file_static;
namespace { __device__ int anonymous; }
template <class T> __device__ T templated;
// clang has no managed variables for CUDA.
#if defined(__NVCC__) || defined(__HIP__)
__managed__ int managed;
#else
__device__ int managed;
#endif

// Before the kernels: with relocatable code, clang misnames a static that the host uses only later.
const void* volatile used_by_host;
void use() { used_by_host = &file_static, used_by_host = &anonymous, used_by_host = &templated<int>; }

__global__ void plain_kernel() { on_device = constant + file_static++ + anonymous++ + templated<int>++ + managed; }
template <class T> __global__ void template_kernel(T value) { on_device = value; }
static __global__ void static_kernel() { ++file_static; }
namespace { __global__ void anonymous_kernel() { ++anonymous; } }
template <class F> __global__ void lambda_kernel(F function) { function(); }

int main() {
  plain_kernel<<<1, 1>>>();
  template_kernel<<<1, 1>>>(1.0f);
  static_kernel<<<1, 1>>>();
  anonymous_kernel<<<1, 1>>>();
  lambda_kernel<<<1, 1>>>([] __device__ { on_device = 1; });
}";

fn every_kind_of_symbol_is_registered_under_its_device_name(project: &Project) {
    let rules = r#"COMMON = {"srcs": ["k.cu"], "deps": ["//recording:runtime"]}
        [cuda_binary(name = "%s_%s" % (compiler, rdc), archs = ["sm_80", "sm_90"], compiler = compiler, rdc = rdc, **COMMON) for compiler in ["nvcc", "clang"] for rdc in [False, True]]
        [hip_binary(name = "hip_%s" % rdc, archs = ["gfx942", "gfx1100"], rdc = rdc, **COMMON) for rdc in [False, True]]
        cuda_binary(name = "nvcc_lto", archs = ["lto_80", "lto_90"], **COMMON)"#;
    recording::add_runtime(project);
    project.package("launch", rules, &[("k.cu", SOURCE)]);
    for version in ["--cuda-version=12.9", "--cuda-version=13.2"] {
        project.build(&[version, "//launch:all"]).ok();
        for program in [
            "nvcc_False",
            "nvcc_True",
            "nvcc_lto",
            "clang_False",
            "clang_True",
            "hip_False",
            "hip_True",
        ] {
            let recording = recording::record(project, &format!("launch/{program}"), 2);
            assert_eq!(
                (recording.binaries, recording.kernels.len(), recording.variables.len()),
                (1, 5, 6),
                "{program}: {:?}",
                recording.variables
            );
            assert_eq!(recording.launches.len(), 5);
            for (launched, name) in recording.launches.iter().zip([
                "plain",
                "template",
                "static",
                "anonymous",
                "lambda",
            ]) {
                assert!(
                    launched.contains(&format!("{name}_kernel")) && !launched.contains("stub"),
                    "{program} launches {launched}"
                );
            }
        }
    }
}
