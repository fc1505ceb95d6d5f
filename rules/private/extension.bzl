"""Creates the repositories that `gpubuild` describes for the extension's tags."""

load(":tool.bzl", "call")

_TOOL = Label("@gpubuild//:gpubuild")
_VENDORS = ["cuda", "openmp", "rocm"]

# docs/sdks.md describes them, and `gpubuild` checks them.
_SDK_ATTRIBUTES = {name: attr.string() for name in ["clang", "label", "path", "source", "strip_prefix", "suite", "url"]} | {
    "archives": attr.string_dict(),
    "cross_archives": attr.string_dict(),
    "cross_cpus": attr.string_list(),
    "jetson": attr.bool(),
    "machine_cpus": attr.string_list(),
    "packages": attr.string_list(),
    "version": attr.string(mandatory = True),
}

def _component(ctx):
    tool = ctx.path(_TOOL)
    ctx.watch(tool)
    if ctx.attr.local_folder:
        ctx.watch_tree(ctx.attr.local_folder)
    downloads = json.decode(call(ctx, tool, ["downloads", ctx.attr.component]))
    for pending in [ctx.download(block = False, **download) for download in downloads]:
        pending.wait()
    ctx.report_progress("Unpacking")
    call(ctx, tool, ["unpack", ctx.attr.component])
    ctx.file("BUILD.bazel", ctx.attr.build, executable = False)

_component_repository = repository_rule(
    implementation = _component,
    attrs = {"build": attr.string(), "component": attr.string(), "local_folder": attr.string()},
)

def _hub(ctx):
    for path, text in ctx.attr.files.items():
        ctx.file(path, text, executable = False)

_hub_repository = repository_rule(implementation = _hub, attrs = {"files": attr.string_dict()})

def _gpu(ctx):
    request = {vendor: [] for vendor in _VENDORS}

    # The root module comes first, so its first version is the default and its lock file counts.
    for module in ctx.modules:
        for vendor in _VENDORS:
            for tag in getattr(module.tags, vendor):
                request[vendor].append({name: getattr(tag, name) for name in _SDK_ATTRIBUTES})
        for tag in module.tags.lock if module.is_root else []:
            ctx.watch(tag.file)
            request["lock"] = str(ctx.path(tag.file))

    ctx.watch(_TOOL)
    repos = json.decode(call(ctx, ctx.path(_TOOL), ["repos", json.encode(request)]))
    for name, attributes in repos["components"].items():
        _component_repository(name = name, **attributes)
    for name, files in repos["hubs"].items():
        _hub_repository(name = name, files = files)
    return ctx.extension_metadata(reproducible = True)

_SDK = tag_class(attrs = _SDK_ATTRIBUTES)

gpu = module_extension(
    implementation = _gpu,
    arch_dependent = True,
    tag_classes = {vendor: _SDK for vendor in _VENDORS} | {
        "lock": tag_class(attrs = {"file": attr.label(mandatory = True, doc = "The file that `gpubuild lock` writes.")}),
    },
)
