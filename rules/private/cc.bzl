"""The C++ toolchain that Bazel resolves."""

load("@rules_cc//cc:action_names.bzl", "CPP_COMPILE_ACTION_NAME")
load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":flags.bzl", "FlagInfo")

# What a rule must declare to call `cc_tools`.
CC_RULE = {"fragments": ["cpp"], "toolchains": use_cc_toolchain()}

# And to call `own_toolchain`.
HOST_COMPILER = {"_host_compiler": attr.label(default = "//:host_compiler")}

PINNED_TOOLCHAIN = "rules_gpu"

def cc_tools(ctx):
    """The arguments by which `cc_common` functions take the toolchain."""
    toolchain = find_cc_toolchain(ctx)
    return {
        "cc_toolchain": toolchain,
        "feature_configuration": cc_common.configure_features(
            ctx = ctx,
            cc_toolchain = toolchain,
            requested_features = ctx.features,
            unsupported_features = ctx.disabled_features,
        ),
    }

def is_own_gcc(tools):
    """Whether programs are linked by a GCC of the user's."""
    return tools["cc_toolchain"].toolchain_id != PINNED_TOOLCHAIN and tools["cc_toolchain"].compiler == "gcc"

def own_toolchain(ctx, tools):
    """Describes the C++ toolchain if it is the user's, and GPU sources are to use it.

    Args:
        ctx: The rule's context.
        tools: What `cc_tools` gave.

    Returns:
        The facts that are text, and those that are files.
    """
    if tools["cc_toolchain"].toolchain_id == PINNED_TOOLCHAIN or ctx.attr._host_compiler[FlagInfo].value == "pinned":
        return {}, {}
    action = {"action_name": CPP_COMPILE_ACTION_NAME, "feature_configuration": tools["feature_configuration"]}
    variables = cc_common.create_compile_variables(**tools)
    facts = {
        "host_compiler": [cc_common.get_tool_for_action(**action)],
        "host_env": ["%s=%s" % pair for pair in cc_common.get_environment_variables(variables = variables, **action).items()],
        "host_includes": tools["cc_toolchain"].built_in_include_directories,
        "host_flags": list(cc_common.get_memory_inefficient_command_line(variables = variables, **action)),
    }
    return facts, {"host_files": tools["cc_toolchain"].all_files}
