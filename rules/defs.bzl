"""The rules of rules_gpu; docs/rules.md describes them."""

load(
    "//rules/private:macros.bzl",
    _cuda_binary = "cuda_binary",
    _cuda_test = "cuda_test",
    _hip_binary = "hip_binary",
    _hip_test = "hip_test",
    _openmp_binary = "openmp_binary",
    _openmp_test = "openmp_test",
    _requires_gpu = "requires_gpu",
)
load(
    "//rules/private:rules.bzl",
    _cuda_device_code = "cuda_device_code",
    _cuda_library = "cuda_library",
    _cuda_objects = "cuda_objects",
    _hip_bitcode = "hip_bitcode",
    _hip_device_code = "hip_device_code",
    _hip_library = "hip_library",
    _hip_objects = "hip_objects",
    _openmp_library = "openmp_library",
    _openmp_objects = "openmp_objects",
)

cuda_binary = _cuda_binary
cuda_device_code = _cuda_device_code
cuda_library = _cuda_library
cuda_objects = _cuda_objects
cuda_test = _cuda_test
hip_binary = _hip_binary
hip_bitcode = _hip_bitcode
hip_device_code = _hip_device_code
hip_library = _hip_library
hip_objects = _hip_objects
hip_test = _hip_test
openmp_binary = _openmp_binary
openmp_library = _openmp_library
openmp_objects = _openmp_objects
openmp_test = _openmp_test
requires_cuda = _requires_gpu
requires_hip = _requires_gpu
requires_openmp = _requires_gpu
