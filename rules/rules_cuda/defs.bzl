"""`@rules_cuda//cuda:defs.bzl`, for BUILD files that were written for rules_cuda."""

load(
    "@rules_gpu//rules:defs.bzl",
    _cuda_binary = "cuda_binary",
    _cuda_library = "cuda_library",
    _cuda_objects = "cuda_objects",
    _cuda_test = "cuda_test",
    _requires_cuda = "requires_cuda",
)

cuda_binary = _cuda_binary
cuda_library = _cuda_library
cuda_objects = _cuda_objects
cuda_test = _cuda_test
requires_cuda = _requires_cuda
