"""The implementation of all GPU rules."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":archs.bzl", "read_archs")
load(":cc.bzl", "cc_tools")
load(":expand.bzl", "expand")
load(":flags.bzl", "FlagInfo")
load(":linking.bzl", "linking_context", "plan_device_link")
load(":pipeline.bzl", "PipelineInfo")
load(":target.bzl", "GpuInfo", "all_deps", "describe", "exported_headers", "gpu_defines", "host_runtimes", "label_text", "public_deps", "value")

def _refuse_archs(ctx, toolchain, archs):
    """Lets `gpubuild` say what is wrong, in an action that every user of the target waits for."""
    refusal = ctx.actions.declare_file(ctx.label.name + ".refused.h")
    ctx.actions.run(
        executable = toolchain.tool,
        arguments = ["bazel", "refuse-archs", "--", label_text(ctx.label)] + [toolchain.table[key] for key in ["compiler", "version", "clang"]] + [archs],
        outputs = [refusal],
        mnemonic = "GpuCheckArchs",
        toolchain = None,
    )
    files = depset([refusal])
    linker_input = cc_common.create_linker_input(owner = ctx.label, additional_inputs = files)
    return [DefaultInfo(files = files), CcInfo(
        compilation_context = cc_common.create_compilation_context(headers = files),
        linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input])),
    )]

def _runfiles(ctx):
    runfiles = [target[DefaultInfo].default_runfiles for target in ctx.attr.srcs + ctx.attr.data + all_deps(ctx)]
    return ctx.runfiles(files = ctx.files.data).merge_all(runfiles)

def _shared(ctx):
    """The outputs that pipelines offer: first the one with default options, then those with the target's."""
    own = getattr(ctx.split_attr, "_own_pipeline", {})
    return [pipeline[PipelineInfo].shared for pipeline in [ctx.attr._pipeline] + [own[side] for side in sorted(own)]]

def _library(ctx, product, toolchain, target, headers, tools):
    deps = all_deps(ctx)
    for _, arch in target.codes:
        reason = toolchain.table["unloadable_archs"].get(arch)
        if reason and ctx.attr._runtime.label.workspace_root.endswith(toolchain.table["runtime"]):
            fail(reason)
    inherited = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in deps]).linking_context
    if target.sources:
        target.conditions.append("archive")
    if len(target.sources) == 1:
        target.conditions.append("one_source")
    is_awaited = any([dep[GpuInfo].awaits_device_link for dep in deps if GpuInfo in dep])
    if product == "library" and (is_awaited or "rdc" in target.conditions):
        plan_device_link(ctx, toolchain, target, inherited)
    files, _ = expand(ctx, toolchain, target, _shared(ctx))

    runtimes = [runtime.linking_context for runtime in host_runtimes(toolchain, target.conditions)]
    own = CcInfo(compilation_context = headers, linking_context = linking_context(ctx, tools, toolchain, files))
    archives = files.get("archive", []) + files.get("link_archive", [])
    objects = files.get("object", [])
    rdc_objects = objects if "rdc" in target.conditions else []
    return [
        DefaultInfo(files = depset(archives), runfiles = _runfiles(ctx)),
        cc_common.merge_cc_infos(
            direct_cc_infos = [own],
            cc_infos = [CcInfo(linking_context = context) for context in [inherited] + runtimes],
        ),
        GpuInfo(defines = gpu_defines(ctx, public_deps(ctx)), awaits_device_link = product == "objects"),
        OutputGroupInfo(
            dwo = files.get("split_debug", []),
            lib = archives,
            pic_lib = archives,
            objects = objects,
            pic_objects = objects,
            rdc_objects = rdc_objects,
            rdc_pic_objects = rdc_objects,
            **{role: files.get(role, []) + files.get("linked_" + role, []) for role in ["cubin", "fatbin", "hsaco", "ptx"]}
        ),
        coverage_common.instrumented_files_info(
            ctx,
            source_attributes = ["srcs", "hdrs"],
            dependency_attributes = ["deps", "implementation_deps", "data"],
            metadata_files = files.get("coverage_notes", []) if "coverage" in target.facts["features"] else [],
        ),
    ]

def gpu_rule(ctx, product):
    """Declares a target's actions.

    Args:
        ctx: The rule's context.
        product: "library", "objects", "device_code" or "bitcode".

    Returns:
        The target's providers.
    """
    toolchain = ctx.attr._pipeline[PipelineInfo].toolchain
    table = toolchain.table
    archs = ";".join(value(ctx, "archs")) or ctx.attr._archs[FlagInfo].value
    codes = read_archs(archs, table["archs"])
    if not codes:
        return _refuse_archs(ctx, toolchain, archs)

    tools = cc_tools(ctx)
    headers = exported_headers(ctx, table, tools)
    folder = ctx.label.name if product == "device_code" else "_objs/" + ctx.label.name
    target = describe(ctx, toolchain, codes, tools, headers, ["rdc"] if product == "objects" else [], folder)
    if product in ["library", "objects"]:
        return _library(ctx, product, toolchain, target, headers, tools)

    if product == "bitcode":
        if len(target.sources) != 1:
            fail("`srcs` must hold one source")
        target.conditions.append("library")
    role = value(ctx, "format", "library")
    files = expand(ctx, toolchain, target, _shared(ctx))[0].get(role)
    if not files:
        fail("there is no %s for these `srcs` and `archs`" % role)
    return [DefaultInfo(files = depset(files), runfiles = _runfiles(ctx))]
