"""What a GPU library takes from the link line of its dependencies, and what it adds."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load(":cc.bzl", "is_own_gcc")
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
    archives, inputs = [], []
    options = list(with_locations(ctx, "host_linkopts"))
    sdks = [sdk.root for sdk in toolchain.sdks.values()]
    for linker_input in inherited.linker_inputs.to_list():
        if linker_input.owner.workspace_root in sdks:
            continue
        options.extend(linker_input.user_link_flags)
        inputs.extend([file for file in linker_input.additional_inputs if file.extension in ["a", "libraries"]])
        for library in linker_input.libraries:
            archive = library.pic_static_library or library.static_library
            if archive and archive.basename.endswith(".%s.dlink.a" % toolchain.table["language"]):
                markers.append(_marker(toolchain.table, linker_input.owner))
            elif archive and not archive.basename.endswith(".dlink.a"):
                archives.append(archive)
    if archives or target.sources or options or "linkopts" in target.conditions:
        target.conditions.append("device_link")
        target.facts["link_markers"] = markers
        target.facts["dep_linkopts"] = options
        target.files["dep_archives"] = depset(archives)
        target.files["link_inputs"] = depset(inputs, transitive = [target.files["link_inputs"]])

def linking_context(ctx, tools, toolchain, files):
    """The target's own part of the link line.

    Args:
        ctx: The rule's context.
        tools: What `cc_tools` gave.
        toolchain: What `gpu_toolchain` provides.
        files: The target's outputs, by role.

    Returns:
        A linking context.
    """
    table = toolchain.table
    archives = [(file, False) for file in files.get("link_archive", [])]
    options = ["@" + file.path for file in files.get("link_libraries", [])]
    inputs = getattr(ctx.files, "additional_linker_inputs", []) + files.get("link_libraries", [])
    sdks = []
    if archives:
        options += [option.replace("{marker}", _marker(table, ctx.label)) for option in table["link_marker_options"]]
        options += [option.replace("{runner}", toolchain.runner.path) for option in table["link_wrapper_options"] if is_own_gcc(tools)]

        # The program's link repeats this device link if it overlaps another.
        inputs += files["link_recipe"] + getattr(ctx.files, "device_runtime", []) + [toolchain.runner]
        sdks = [sdk.files for sdk in toolchain.sdks.values()]
    archives += [(file, value(ctx, "alwayslink", False)) for file in files.get("archive", [])]
    return cc_common.create_linking_context(linker_inputs = depset([cc_common.create_linker_input(
        owner = ctx.label,
        libraries = depset([
            cc_common.create_library_to_link(actions = ctx.actions, pic_static_library = file, alwayslink = is_whole, **tools)
            for file, is_whole in archives
        ]),
        user_link_flags = options + with_locations(ctx, "host_linkopts"),
        additional_inputs = depset(inputs, transitive = sdks),
    )]))
