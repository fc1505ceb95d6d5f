"""The GPU rules. Without Bazel, `gpubuild` binds these names to its own."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":attributes.bzl", "ALWAYS_RDC", "COMPILE", "CUDA", "DEVICE", "HIP", "HIP_TOOLCHAIN", "LIBRARY", "OBJECTS", "OPENMP", "RDC", "device_code_format")
load(":cc.bzl", "CC_RULE", "HOST_COMPILER")
load(":implementation.bzl", "gpu_rule")

def _rule(product, attrs, doc):
    return rule(
        implementation = lambda ctx: gpu_rule(ctx, product),
        attrs = COMPILE | HOST_COMPILER | attrs,
        doc = doc,
        provides = [CcInfo] if product in ["library", "objects"] else [],
        **CC_RULE
    )

cuda_library = _rule("library", CUDA | DEVICE | OBJECTS | LIBRARY | RDC, "A library of CUDA sources.")
cuda_objects = _rule("objects", CUDA | DEVICE | OBJECTS | ALWAYS_RDC, "Relocatable CUDA code that a `cuda_library` links.")
cuda_device_code = _rule("device_code", CUDA | DEVICE | device_code_format(["ptx", "cubin", "fatbin"]), "CUDA device code as files.")

hip_library = _rule("library", HIP | DEVICE | OBJECTS | LIBRARY | RDC, "A library of HIP sources.")
hip_objects = _rule("objects", HIP | DEVICE | OBJECTS | ALWAYS_RDC, "Relocatable HIP code that a `hip_library` links.")
hip_device_code = _rule("device_code", HIP | DEVICE | device_code_format(["hsaco", "fatbin"]), "HIP device code as files.")
hip_bitcode = _rule("bitcode", HIP_TOOLCHAIN, "One source as a bitcode library, for `instrument_lib`.")

openmp_library = _rule("library", OPENMP | OBJECTS | LIBRARY, "A library of C and C++ sources with OpenMP target regions.")
openmp_objects = _rule("objects", OPENMP | OBJECTS, "OpenMP code that an `openmp_library` links.")
