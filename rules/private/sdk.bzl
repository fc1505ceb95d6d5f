"""The rules that generated BUILD files use."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":cc.bzl", "CC_RULE", "cc_tools")
load(":host_toolchain.bzl", _host_toolchain = "host_toolchain")

host_toolchain = _host_toolchain

def _gpu_toolchain(ctx):
    sdks = {
        name: struct(files = target[DefaultInfo].files, root = target.label.workspace_root)
        for target, name in ctx.attr.sdks.items()
    }
    return [platform_common.ToolchainInfo(
        table = json.decode(ctx.attr.table),
        sdks = sdks,
        runner = ctx.file._runner,
        tool = ctx.file._tool,
        host_runtimes = {condition: target[CcInfo] for target, condition in ctx.attr.host_runtimes.items()},
    )]

gpu_toolchain = rule(
    implementation = _gpu_toolchain,
    attrs = {
        "host_runtimes": attr.label_keyed_string_dict(providers = [CcInfo], doc = "Libraries, and the condition under which host code needs each."),
        "sdks": attr.label_keyed_string_dict(doc = "Each component's files, and the name that stages know it by."),
        "table": attr.string(doc = "The stages and archs, as JSON."),
        "_runner": attr.label(default = "@gpubuild//:gpustep", allow_single_file = True),
        "_tool": attr.label(default = "@gpubuild//:gpubuild", allow_single_file = True),
    },
)

def _sdk_library(ctx):
    tools = cc_tools(ctx)
    libraries = [cc_common.create_library_to_link(actions = ctx.actions, pic_static_library = file, **tools) for file in ctx.files.static]
    libraries += [cc_common.create_library_to_link(actions = ctx.actions, dynamic_library = file, **tools) for file in ctx.files.shared]

    # As a plain input, a stand-in stays off the path on which the program looks for the real one.
    linker_input = cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset(libraries),
        user_link_flags = [file.path for file in ctx.files.interface],
        additional_inputs = depset(ctx.files.interface),
    )
    own = CcInfo(
        compilation_context = cc_common.create_compilation_context(
            headers = depset(ctx.files.hdrs),
            system_includes = depset([ctx.label.workspace_root + "/" + folder for folder in ctx.attr.includes]),
            defines = depset(ctx.attr.defines),
        ),
        linking_context = cc_common.create_linking_context(linker_inputs = depset([linker_input])),
    )
    return [cc_common.merge_cc_infos(direct_cc_infos = [own], cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])]

sdk_library = rule(
    implementation = _sdk_library,
    attrs = {
        "defines": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "includes": attr.string_list(),
        "interface": attr.label_list(allow_files = True),
        "shared": attr.label_list(allow_files = True),
        "static": attr.label_list(allow_files = True),
    },
    provides = [CcInfo],
    **CC_RULE
)
