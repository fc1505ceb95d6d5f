"""The baseline: one call of the compiler's driver per source, with every declared header as input."""

load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

# buildifier: disable=bzl-visibility
load("@rules_gpu//rules/private:pipeline.bzl", "PipelineInfo")

def _one_call(ctx):
    sdks = ctx.attr.sdks[PipelineInfo].toolchain.sdks
    command = [word.format(**{name: sdk.root for name, sdk in sdks.items()}) for word in ctx.attr.command]
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    output = ctx.actions.declare_file(ctx.label.name + ".o")
    ctx.actions.run(
        executable = command[0],
        arguments = command[1:] + ["-c", ctx.file.src.path, "-o", output.path],
        inputs = depset([ctx.file.src] + ctx.files.hdrs, transitive = headers + [sdk.files for sdk in sdks.values()]),
        outputs = [output],
        env = {"PATH": ":".join([ctx.attr.path] + [sdk.root + "/bin" for sdk in sdks.values()])},
        mnemonic = "OneCall",
    )
    return [DefaultInfo(files = depset([output]))]

one_call = rule(
    implementation = _one_call,
    attrs = {
        "command": attr.string_list(),
        "deps": attr.label_list(providers = [CcInfo]),
        "hdrs": attr.label_list(allow_files = True),
        "path": attr.string(),
        "sdks": attr.label(),
        "src": attr.label(allow_single_file = True),
    },
)
