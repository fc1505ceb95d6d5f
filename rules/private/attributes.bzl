"""The attributes of the GPU rules."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":options.bzl", "CUDA_FLAGS", "with_own_options")
load(":target.bzl", "forward_defines")

_HEADERS = [".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".tpp"]

COMPILE = {
    "copts": attr.string_list(doc = "Options for all passes, spelled for the target's compiler. Those that choose archs, phases or files are refused, with what to use in their place."),
    "data": attr.label_list(allow_files = True, doc = "Files that programs need when they run."),
    "defines": attr.string_list(doc = "Macros for this target and its GPU dependents, also those behind C++ libraries."),
    "deps": attr.label_list(providers = [CcInfo], aspects = [forward_defines], doc = "GPU and C++ libraries."),
    "hdrs": attr.label_list(allow_files = True, doc = "Headers for this target and its dependents."),
    "includes": attr.string_list(doc = "Folders of the package that this target and its dependents search, as system headers."),
    "local_defines": attr.string_list(doc = "Macros for this target only."),
    "srcs": attr.label_list(allow_files = [".cu", ".hip", ".cc", ".cpp", ".cxx"] + _HEADERS, doc = "`.cu`, `.hip`, `.cc`, `.cpp` and `.cxx` files, all compiled as GPU code, and private headers."),
}

_ARCHS = {
    "archs": attr.string_list(doc = "The archs to build for. Empty: the command line's, or else the default."),
}

DEVICE = _ARCHS | {
    "max_threads_per_block": attr.int(doc = "The launch bound of kernels that declare none."),
    "pch": attr.label(allow_single_file = True, doc = "A header to include before every source. It needs an include guard."),
}

OBJECTS = {
    "alwayslink": attr.bool(doc = "Link every object, whether or not it is referenced."),
    "host_copts": attr.string_list(doc = "Options for nvcc's host compiler, or for clang's host pass."),
    "host_defines": attr.string_list(doc = "Macros for this target and all its dependents, C++ ones too."),
    "host_local_defines": attr.string_list(doc = "More macros for this target only."),
    "implementation_deps": attr.label_list(providers = [CcInfo], aspects = [forward_defines], doc = "Libraries whose headers and macros do not reach dependents."),
    "include_prefix": attr.string(doc = "A folder to put before the names of `hdrs`."),
    "strip_include_prefix": attr.string(doc = "A folder to take off the names of `hdrs`."),
    "textual_hdrs": attr.label_list(allow_files = True, doc = "Included files with any suffix."),
}

LIBRARY = {
    "additional_linker_inputs": attr.label_list(allow_files = True, doc = "Files that `host_linkopts` or `linkopts` name, such as a version script or an archive."),
    "host_linkopts": attr.string_list(doc = "Options for the link of programs."),
    "linkopts": attr.string_list(doc = "Options for the device link. The archives that they name reach the link of programs too."),
}

RDC = {
    "rdc": attr.bool(doc = "Compile relocatable device code, and link it with that of all dependencies."),
}

ALWAYS_RDC = {"_rdc": attr.bool(default = True)}

def _cuda_pipeline(compiler):
    return Label("//rules/private:" + (compiler or "default_cuda_compiler"))

_PTXAS = {
    "ptxasopts": attr.string_list(doc = "Options for ptxas."),
}

CUDA = CUDA_FLAGS | _PTXAS | {
    "compiler": attr.string(values = ["", "clang", "nvcc"], doc = "`nvcc` or `clang`. Empty: the command line's, or else `nvcc`."),
    "fatbinopts": attr.string_list(doc = "Options for fatbinary."),
    "_archs": attr.label(default = "//:cuda_archs"),
    "_own_pipeline": attr.label(default = _cuda_pipeline, cfg = with_own_options),
    "_pipeline": attr.label(default = _cuda_pipeline),
    "_runtime": attr.label(default = "//:cuda_runtime"),
}

HIP_TOOLCHAIN = {
    "_archs": attr.label(default = "//:hip_archs"),
    "_pipeline": attr.label(default = "//rules/private:hip"),
    "_runtime": attr.label(default = "//:hip_runtime"),
}

HIP = HIP_TOOLCHAIN | {
    "instrument_lib": attr.label(allow_single_file = [".bc"], doc = "Bitcode to link into every device compile; see `examples/instrument`."),
    "_own_pipeline": attr.label(default = "//rules/private:hip", cfg = with_own_options),
}

OPENMP = _ARCHS | _PTXAS | {
    "device_runtime": attr.label(allow_files = [".bc"], doc = "Bitcode in place of the runtime's device library. A file named `*-<arch>.bc` is for that arch, any other for all."),
    "srcs": attr.label_list(allow_files = [".c", ".cc", ".cpp", ".cxx"] + _HEADERS, doc = "`.c`, `.cc`, `.cpp` and `.cxx` files, and private headers."),
    "_archs": attr.label(default = "//:openmp_archs"),
    "_pipeline": attr.label(default = "//rules/private:openmp"),
    "_runtime": attr.label(default = "//:openmp_runtime"),
}

def device_code_format(formats):
    return {"format": attr.string(default = formats[0], values = formats, doc = "The kind of file: `%s`. The first is the default." % "`, `".join(formats))}
