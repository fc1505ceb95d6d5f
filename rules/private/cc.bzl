"""The C++ toolchain that Bazel resolves."""

load("@rules_cc//cc:find_cc_toolchain.bzl", "find_cc_toolchain", "use_cc_toolchain")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")

# What a rule must declare to call `cc_tools`.
CC_RULE = {"fragments": ["cpp"], "toolchains": use_cc_toolchain()}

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
