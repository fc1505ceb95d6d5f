"""The pinned GCC as a C++ toolchain. Its flags come from `gpubuild`."""

load("@rules_cc//cc:action_names.bzl", "ALL_CC_COMPILE_ACTION_NAMES", "ALL_CC_LINK_ACTION_NAMES")
load("@rules_cc//cc:cc_toolchain_config_lib.bzl", "feature", "flag_group", "flag_set", "tool_path", "with_feature_set")
load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/toolchains:cc_toolchain.bzl", "cc_toolchain")
load(":cc.bzl", "PINNED_TOOLCHAIN")

_RUNNER = Label("@gpubuild//:gpustep")

def _config(ctx):
    root = ctx.label.workspace_root

    def flags(actions, options, mode = None):
        return flag_set(
            actions = actions,
            flag_groups = [flag_group(flags = [option.format(root = root, runner = ctx.file._runner.path) for option in options])] if options else [],
            with_features = [with_feature_set(features = [mode])] if mode else [],
        )

    modes = json.decode(ctx.attr.mode_flags)
    compile_flags = [flags(ALL_CC_COMPILE_ACTION_NAMES, ctx.attr.compile_flags)]
    compile_flags += [flags(ALL_CC_COMPILE_ACTION_NAMES, options, mode) for mode, options in modes.items()]

    # Bazel's actions have no fixed date, so these would put the time of the build into objects.
    undated = ["-Wno-builtin-macro-redefined"] + ["-D__%s__=\"redacted\"" % name for name in ["DATE", "TIME", "TIMESTAMP"]]

    # Bazel puts features of these names at the right places among its own.
    flag_sets = {
        "default_compile_flags": compile_flags + [flags(ALL_CC_COMPILE_ACTION_NAMES, undated)],
        "default_link_flags": [flags(ALL_CC_LINK_ACTION_NAMES, ctx.attr.link_flags + ctx.attr.system_libraries)],
        "gcc_quoting_for_param_files": [],
        "prefer_pic_for_opt_binaries": [],
        "supports_pic": [],
    }
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        toolchain_identifier = PINNED_TOOLCHAIN,
        target_system_name = "linux-gnu",
        target_cpu = ctx.attr.cpu,
        target_libc = "glibc",
        compiler = "gcc",
        features = [feature(name = name, enabled = True, flag_sets = sets) for name, sets in flag_sets.items()] +
                   [feature(name = mode) for mode in modes],
        tool_paths = [
            tool_path(name = name, path = "bin/" + name)
            for name in ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]
        ],
        cxx_builtin_include_directories = ["%workspace%/" + root],
    )

_toolchain_config = rule(
    implementation = _config,
    attrs = {
        "compile_flags": attr.string_list(),
        "cpu": attr.string(),
        "link_flags": attr.string_list(),
        "mode_flags": attr.string(),
        "system_libraries": attr.string_list(),
        "_runner": attr.label(default = _RUNNER, allow_single_file = True),
    },
)

def host_toolchain(name, files, **flags):
    _toolchain_config(name = name + "_config", **flags)
    native.filegroup(name = name + "_linker_files", srcs = [files, _RUNNER])
    cc_toolchain(
        name = name,
        toolchain_config = name + "_config",
        supports_param_files = True,
        all_files = name + "_linker_files",
        linker_files = name + "_linker_files",
        **{use + "_files": files for use in ["ar", "as", "compiler", "coverage", "dwp", "objcopy", "strip"]}
    )
