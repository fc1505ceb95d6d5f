"""Provides `@gpubuild`: the program, and the step runner that it carries."""

def call(ctx, tool, arguments):
    """Runs `gpubuild bazel ...` from a repository rule or an extension.

    Args:
        ctx: The context of either.
        tool: The path of `gpubuild`.
        arguments: What follows `bazel`.

    Returns:
        What it printed.
    """
    result = ctx.execute([tool, "bazel"] + arguments, timeout = 3600)
    if result.return_code:
        fail("\n" + result.stderr)
    return result.stdout

def _prebuilt(ctx, folder):
    """The program in a release package, copied by the one call that checks a sum."""
    checksum = ctx.read(folder.get_child("gpubuild.sha256")).split(" ")[0]
    ctx.download("file://%s" % folder.get_child("gpubuild"), "checked/gpubuild", sha256 = checksum, executable = True)
    return ctx.path("checked/gpubuild")

def _build_with_cargo(ctx, module):
    cargo = ctx.which("cargo")
    if not cargo:
        fail("rules_gpu needs its gpubuild program. Install Rust, or set GPUBUILD_TOOL to the path of a gpubuild.")
    for name in ["Cargo.lock", "Cargo.toml", "build.rs"]:
        ctx.watch(module.get_child(name))
    for name in ["src", "toolchains"]:
        ctx.watch_tree(module.get_child(name))
    ctx.report_progress("Building gpubuild with Cargo")
    target = ctx.getenv("CARGO_TARGET_DIR") or str(ctx.path("target"))
    manifest = module.get_child("Cargo.toml")
    result = ctx.execute([cargo, "build", "--locked", "--release", "--manifest-path", manifest, "--target-dir", target], timeout = 7200)
    if result.return_code:
        fail("Cargo could not build gpubuild:\n" + result.stderr)
    return ctx.path(target).get_child("release", "gpubuild")

def _tool_repository(ctx):
    module = ctx.path(Label("//:MODULE.bazel")).dirname
    given = ctx.getenv("GPUBUILD_TOOL")
    if given:
        tool = ctx.path(given)
        if not given.startswith("/") or not tool.exists:
            fail("GPUBUILD_TOOL is %s; it must be the absolute path of a gpubuild program." % given)
        ctx.watch(tool)
    elif module.get_child("prebuilt").exists:
        tool = _prebuilt(ctx, module.get_child("prebuilt"))
    else:
        tool = _build_with_cargo(ctx, module)
    ctx.symlink(tool, "gpubuild")
    call(ctx, tool, ["runner", "gpustep"])
    ctx.file("BUILD.bazel", "exports_files([\"gpubuild\", \"gpustep\"])\n")

_repository = repository_rule(implementation = _tool_repository)

def _tool(ctx):
    _repository(name = "gpubuild")
    return ctx.extension_metadata(reproducible = True)

tool = module_extension(implementation = _tool)
