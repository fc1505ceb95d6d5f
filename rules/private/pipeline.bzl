"""One target per compiler: its toolchain, and the actions that all targets with the same options share."""

load(":cc.bzl", "CC_RULE", "HOST_COMPILER", "cc_tools", "own_toolchain")
load(":expand.bzl", "expand")
load(":flags.bzl", "FlagInfo")
load(":options.bzl", "CUDA_FLAGS", "option_facts")

PipelineInfo = provider(doc = "A compiler in one configuration.", fields = ["toolchain", "shared"])

def _fail_for_missing_sdk(vendor, version):
    fail(
        "%s%s is not pinned and registered for this platform. MODULE.bazel needs `gpu.%s(version = \"%s\")`, with `cross_cpus` to cross-compile, and `register_toolchains(\"@gpu_toolchains//:all\")`." %
        (vendor, version and " " + version, vendor, version or "..."),
    )

def _pipeline_rule(compiler, vendor):
    toolchain_type = Label("//rules:%s_toolchain_type" % compiler)

    def implementation(ctx):
        toolchain = ctx.toolchains[toolchain_type]
        if not toolchain:
            _fail_for_missing_sdk(vendor, ctx.attr._version[FlagInfo].value)
        host_facts, host_files = own_toolchain(ctx, cc_tools(ctx))
        own = json.decode(ctx.attr._own_options[FlagInfo].value)
        every_arch = struct(
            conditions = [],
            codes = [(arch["virtual"], name) for name, arch in toolchain.table["archs"]["known"].items()],
            facts = option_facts(ctx, toolchain.table, ["rdc"] if "rdc" in own else [], own) | host_facts,
            files = host_files,
            sources = {},
            folder = compiler,
            library = compiler,
        )
        return [PipelineInfo(toolchain = toolchain, shared = expand(ctx, toolchain, every_arch, [])[1])]

    return rule(
        implementation = implementation,
        attrs = HOST_COMPILER | (CUDA_FLAGS if vendor == "cuda" else {}) | {
            "_own_options": attr.label(default = "//rules/private:own_options"),
            "_version": attr.label(default = "//:%s_version" % vendor),
        },
        fragments = CC_RULE["fragments"],
        toolchains = CC_RULE["toolchains"] + [config_common.toolchain_type(toolchain_type, mandatory = False)],
    )

nvcc_pipeline = _pipeline_rule("nvcc", "cuda")
clang_pipeline = _pipeline_rule("clang", "cuda")
hip_pipeline = _pipeline_rule("hip", "rocm")
openmp_pipeline = _pipeline_rule("openmp", "openmp")

def _missing_sdk(ctx):
    _fail_for_missing_sdk(ctx.attr.vendor, ctx.attr.version[FlagInfo].value)

missing_sdk = rule(
    implementation = _missing_sdk,
    doc = "What the targets of `@cuda`, `@openmp` and `@rocm` stand for when no pinned version is selected.",
    attrs = {"vendor": attr.string(), "version": attr.label()},
)
