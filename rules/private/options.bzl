"""A target's compiler options, and how they reach the pipeline that precompiles for it."""

load(":flags.bzl", "FlagInfo")

_OWN_OPTIONS = "//rules/private:own_options"

CUDA_FLAGS = {
    "_copts": attr.label(default = "//:cuda_copts"),
    "_host_copts": attr.label(default = "//:cuda_host_copts"),
}

def option_facts(ctx, table, conditions, own):
    """The facts that decide a compiler's options.

    Args:
        ctx: The context of a GPU rule or a pipeline.
        table: The toolchain's table.
        conditions: Those that count as features.
        own: Attributes of the target that `ctx` does not account for, by name.

    Returns:
        Lists of text, by name.
    """
    features = ctx.features + own.get("features", [])
    threads = own.get("max_threads_per_block")
    facts = {
        "cxxopts": ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts,
        "features": [name for name in table["features"] if name in features and "-" + name not in features] + sorted(conditions),
        "language": [table["language"]],
        "max_threads_per_block": [threads] if threads else [],
        "mode": [ctx.var["COMPILATION_MODE"]],
    }
    for name in ["copts", "host_copts"]:
        flag = getattr(ctx.attr, "_" + name, None)
        facts[name] = (flag[FlagInfo].value if flag else []) + own.get(name, [])
    return facts

def _own_options(settings, attr):
    device = {
        "copts": attr.copts,
        "features": [name for name in attr.features if name.lstrip("-").startswith(("cuda_", "gpu_"))],
        "max_threads_per_block": attr.max_threads_per_block,
        "rdc": getattr(attr, "rdc", hasattr(attr, "_rdc")),
    }
    sides = {"device": {name: value for name, value in device.items() if value}}

    # Apart, so that the device passes survive a change of `host_copts`.
    if getattr(attr, "host_copts", None):
        sides["host"] = sides["device"] | {"host_copts": attr.host_copts}

    # Bazel is much quicker with an empty result. nvcc precompiles nothing.
    if not any(sides.values()) or (getattr(attr, "compiler", "clang") or settings["//:cuda_compiler"]) == "nvcc":
        return {}
    return {side: {_OWN_OPTIONS: json.encode(own)} for side, own in sides.items()}

# Only one target can declare an action for several packages. This makes one per set of options.
with_own_options = transition(implementation = _own_options, inputs = ["//:cuda_compiler"], outputs = [_OWN_OPTIONS])
