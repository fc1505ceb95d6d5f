"""From a rule's attributes to the facts that the table's stages take."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")
load(":cc.bzl", "own_toolchain")
load(":options.bzl", "option_facts")

GpuInfo = provider(
    doc = "What a GPU library passes to its GPU dependents.",
    fields = {
        "awaits_device_link": "Whether a direct dependent must link its device code.",
        "defines": "A depset of the macros that reach GPU sources only.",
    },
)

_ForwardedInfo = provider(doc = "The macros of the GPU libraries whose headers another library passes on.", fields = ["defines"])

def _inherited_defines(deps):
    return [dep[info].defines for dep in deps for info in [GpuInfo, _ForwardedInfo] if info in dep]

def _forward_defines(target, ctx):
    deps = getattr(ctx.rule.attr, "deps", [])
    inherited = _inherited_defines(deps) if GpuInfo not in target and type(deps) == "list" else []
    return [_ForwardedInfo(defines = depset(transitive = inherited))] if inherited else []

# A header must come with its macros, also through a `cc_library`, which knows nothing of them.
forward_defines = aspect(implementation = _forward_defines, attr_aspects = ["deps"])

def value(ctx, name, default = []):
    """An attribute that only some of the rules have."""
    return getattr(ctx.attr, name, default)

def public_deps(ctx):
    return ctx.attr.deps + [ctx.attr._runtime]

def all_deps(ctx):
    return value(ctx, "implementation_deps") + public_deps(ctx)

def exported_headers(ctx, table, tools):
    """The compilation context that the target passes on."""
    package = "/".join([part for part in [ctx.label.workspace_root, ctx.label.package] if part])
    return cc_common.compile(
        name = ctx.label.name,
        actions = ctx.actions,
        public_hdrs = ctx.files.hdrs,
        private_hdrs = [file for file in ctx.files.srcs if file.extension not in table["source_suffixes"]] + getattr(ctx.files, "textual_hdrs", []),
        system_includes = ["%s/%s/%s" % (root, package or ".", folder) for folder in ctx.attr.includes for root in [".", ctx.bin_dir.path]],
        defines = with_locations(ctx, "host_defines"),
        include_prefix = value(ctx, "include_prefix", ""),
        strip_include_prefix = value(ctx, "strip_include_prefix", ""),
        compilation_contexts = [dep[CcInfo].compilation_context for dep in public_deps(ctx)],
        **tools
    )[0]

def gpu_defines(ctx, deps):
    return depset(with_locations(ctx, "defines"), transitive = _inherited_defines(deps))

def with_locations(ctx, name):
    """A list of options, in which `$(location)`, `$(execpath)` and `$(rootpath)` give files' paths.

    Args:
        ctx: The rule's context.
        name: The attribute, which the rule may lack.

    Returns:
        The options.
    """
    options = value(ctx, name)
    if not any(["$(" in option for option in options]):
        return options
    lists = ["additional_linker_inputs", "data", "hdrs", "textual_hdrs"]
    targets = {target: True for list_name in lists for target in value(ctx, list_name)}
    return [ctx.expand_location(option, targets.keys()) for option in options]

def host_runtimes(toolchain, conditions):
    """The libraries that host code from clang needs under these conditions."""
    return [info for condition, info in toolchain.host_runtimes.items() if condition in conditions]

def describe(ctx, toolchain, codes, tools, headers, conditions, folder):
    """Builds the `target` that `expand` takes.

    Args:
        ctx: The rule's context.
        toolchain: What `gpu_toolchain` provides.
        codes: What `read_archs` gave.
        tools: What `cc_tools` gave.
        headers: What `exported_headers` gave.
        conditions: Those that follow from the kind of rule.
        folder: Where in the package the intermediates go.

    Returns:
        The struct, to whose conditions and facts the caller may add.
    """
    table = toolchain.table
    conditions = {name: True for name in conditions + (["rdc"] if value(ctx, "rdc") else [])}
    conditions.update({name: True for _, code in codes for name in table["archs"]["known"][code]["implies"]})
    local_defines = depset(with_locations(ctx, "local_defines") + with_locations(ctx, "host_local_defines"))

    facts, files = own_toolchain(ctx, tools)
    own = {name: with_locations(ctx, name) for name in ["copts", "host_copts"]}
    own["max_threads_per_block"] = value(ctx, "max_threads_per_block")
    facts.update(option_facts(ctx, table, conditions.keys(), own))
    if ctx.configuration.coverage_enabled and ctx.coverage_instrumented():
        facts["features"].append("coverage")
    facts.update({name: value(ctx, name) for name in ["fatbinopts", "ptxasopts"]}, linkopts = with_locations(ctx, "linkopts"))
    conditions.update({"linkopts": True} if facts["linkopts"] else {})
    options = " ".join(facts.get("host_flags", []) + facts["cxxopts"] + facts["copts"] + facts["host_copts"] + ["--" + name for name in facts["features"]]) + " "
    conditions.update({name: True for part, name in table["option_conditions"] if part in options})
    private = [dep[CcInfo] for dep in value(ctx, "implementation_deps")] + host_runtimes(toolchain, conditions)
    seen = cc_common.merge_compilation_contexts(compilation_contexts = [headers] + [dep.compilation_context for dep in private]) if private else headers
    facts.update(
        label = [label_text(ctx.label)],
        defines = depset(transitive = [seen.defines, gpu_defines(ctx, all_deps(ctx)), local_defines]),
        quote_includes = seen.quote_includes,
        includes = seen.includes,
        system_includes = depset(transitive = [seen.system_includes, seen.external_includes]),
    )
    files["headers"] = seen.headers
    files["link_inputs"] = depset(getattr(ctx.files, "additional_linker_inputs", []))
    for name in table["file_facts"]:
        if value(ctx, name):
            files[name] = depset(getattr(ctx.files, name))
            conditions[name] = True

    folders, slash, base_name = ctx.label.name.rpartition("/")
    return struct(
        conditions = conditions.keys(),
        codes = codes,
        facts = facts,
        files = files,
        sources = {
            file: file.short_path.removeprefix(ctx.label.package + "/").replace("../", "external/")
            for file in ctx.files.srcs
            if file.extension in table["source_suffixes"]
        },
        folder = folder,
        library = folders + slash + "lib" + base_name,
    )

def label_text(label):
    """A label as `gpubuild` writes it."""
    return "%s//%s:%s" % (label.repo_name and "@" + label.repo_name, label.package, label.name)
