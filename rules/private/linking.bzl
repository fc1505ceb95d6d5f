"""What a GPU library takes from the link line of its dependencies, and what it adds."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":target.bzl", "label_text", "value", "with_locations")

def _marker(table, label):
    return table["link_marker"].replace("{label}", label_text(label).replace("@", ""))

def plan_device_link(ctx, toolchain, target, inherited):
    """Asks for a device link over the target and all that it depends on, unless that is nothing.

    Args:
        ctx: The rule's context.
        toolchain: What `gpu_toolchain` provides.
        target: What `describe` gave; it is added to.
        inherited: The linking context of the dependencies.
    """
    markers = [_marker(toolchain.table, ctx.label)]
    archives = []
    sdks = [sdk.root for sdk in toolchain.sdks.values()]
    for linker_input in inherited.linker_inputs.to_list():
        for library in linker_input.libraries if linker_input.owner.workspace_root not in sdks else []:
            archive = library.pic_static_library or library.static_library
            if archive and archive.basename.endswith(".%s.dlink.a" % toolchain.table["language"]):
                markers.append(_marker(toolchain.table, linker_input.owner))
            elif archive and not archive.basename.endswith(".dlink.a"):
                archives.append(archive)
    if archives or target.sources:
        target.conditions.append("device_link")
        target.facts["link_markers"] = markers
        target.files["dep_archives"] = depset(archives)

def linking_context(ctx, tools, table, files):
    """The target's own part of the link line.

    Args:
        ctx: The rule's context.
        tools: What `cc_tools` gave.
        table: The toolchain's table.
        files: The target's outputs, by role.

    Returns:
        A linking context.
    """
    archives = [(file, False) for file in files.get("link_archive", [])]
    marker = _marker(table, ctx.label)
    options = [option.replace("{marker}", marker) for option in table["link_marker_options"] if archives]
    archives += [(file, value(ctx, "alwayslink", False)) for file in files.get("archive", [])]
    return cc_common.create_linking_context(linker_inputs = depset([cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset([
            cc_common.create_library_to_link(actions = ctx.actions, pic_static_library = file, alwayslink = is_whole, **tools)
            for file, is_whole in archives
        ]),
        user_link_flags = options + with_locations(ctx, "host_linkopts"),
        additional_inputs = depset(getattr(ctx.files, "additional_linker_inputs", [])),
    )]))

def profile_runtime(toolchain, target):
    """The libraries that write the profiles of instrumented host code, if there is such code."""
    return toolchain.profile_runtime if "profiled" in target.conditions else []
