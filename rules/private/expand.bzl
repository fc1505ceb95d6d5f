"""Declares the actions of a toolchain's table, as `src/pipeline/expand.rs` does for Ninja."""

def _arch_pairs(scope, known, codes):
    if scope in ["none", "last"]:
        return [("", "")]
    pairs = {}
    for virtual, name in codes:
        if scope == "virtual":
            pairs[(virtual, "")] = True
        elif scope == "real" and known[name]["is_assembled"]:
            pairs[(virtual, name)] = True
        elif scope == "link" and known[name]["link"]:
            pairs[("", known[name]["link"])] = True
    return pairs.keys()

def _agree(a, b):
    return (not a[0] or not b[0] or a[0] == b[0]) and (not a[1] or not b[1] or a[1] == b[1])

def _new_args(ctx):
    return ctx.actions.args().use_param_file("@%s").set_param_file_format("multiline")

def _stage_context(ctx, toolchain, stage, target):
    """The arguments and inputs that all of a stage's actions share."""
    args = _new_args(ctx).add("stage=" + stage["name"])
    inputs = []
    for name in stage["facts"]:
        values = target.files.get(name) or target.facts.get(name)
        if values:
            args.add_all(values, format_each = name + "=%s")
        if name in target.files:
            inputs.append(target.files[name])
    for name in stage["sdks"]:
        args.add("sdk=%s,%s" % (name, toolchain.sdks[name].root))
        args.add("pin=" + toolchain.table["sdks"][name]["hash"])
        inputs.append(toolchain.sdks[name].files)
    return args, inputs

def _declare(ctx, toolchain, stage, context, target, made, source, stem, archs):
    args = _new_args(ctx)
    inputs = []
    if source and "src" in stage["facts"]:
        args.add(source, format = "src=%s")
        inputs.append(source)
    if source and "src_name" in stage["facts"]:
        args.add(source, format = "src_name=%s")
    for key, arch in zip(["virtual_arch=", "real_arch="], archs):
        if arch:
            args.add(key + arch)
            stem += "." + arch.replace(":", "_")

    owners = [None, source] if source else [None] + target.sources.keys()
    wanted = (target.facts["virtual_archs"][-1], "") if stage["arch"] == "last" else archs
    for role in stage["inputs"]:
        for owner in owners if role in made else []:
            for made_for, file in made[role].get(owner, []):
                if _agree(made_for, wanted):
                    args.add(file, format = "in=%s,%s,%s,%%s" % (role, made_for[0], made_for[1]))
                    inputs.append(file)

    outputs = {}
    for role, template in stage["outputs"]:
        outputs[role] = ctx.actions.declare_file(template.format(stem = stem, library = target.library, name = ctx.label.name))
        args.add(outputs[role], format = "out=%s,%%s" % role)
    ctx.actions.run(
        executable = toolchain.runner,
        arguments = [context[0], args],
        inputs = depset(inputs, transitive = context[1]),
        outputs = outputs.values(),
        mnemonic = stage["mnemonic"],
        progress_message = " ".join([stage["mnemonic"], "%{label}", target.sources.get(source, ""), archs[1] or archs[0]]),
        execution_requirements = {"supports-path-mapping": "1"},
        toolchain = None,
    )
    return outputs

def expand(ctx, toolchain, target, shared):
    """Declares the actions of one target.

    Args:
        ctx: The rule's context.
        toolchain: What `gpu_toolchain` provides.
        target: A struct of `conditions`, `codes`, `facts` (lists or depsets of text), `files`
            (facts that are depsets of inputs), `sources` (each file's name), `folder` and `library`.
        shared: A list of second results of other calls, whose actions are not declared again.

    Returns:
        The files of each role, and the outputs of the shared actions that were declared here.
    """
    known = toolchain.table["archs"]["known"]
    target.facts["virtual_archs"] = [arch for arch, _ in _arch_pairs("virtual", known, target.codes)]
    target.facts["codes"] = ["%s,%s" % code for code in target.codes]
    target.facts["link_archs"] = [arch for _, arch in _arch_pairs("link", known, target.codes)]
    made, declared = {}, {}
    for stage in toolchain.table["stages"]:
        if not all([name in target.conditions for name in stage["when"]]) or any([name in target.conditions for name in stage["unless"]]):
            continue
        context = _stage_context(ctx, toolchain, stage, target)
        key = None
        if stage["per"] == "source":
            stems = {source: target.folder + "/" + name for source, name in target.sources.items()}
        elif stage["per"] == "target":
            stems = {None: target.folder + "/_target"}
        else:
            # If no pipeline offers it, Bazel lets the targets of one package declare the same action.
            key = str([toolchain.table["compiler"]] + [target.facts.get(name) or [] for name in stage["facts"]])
            stems = {None: "_gpu_flags/%x/shared" % (hash(key) & 0xffffffff)}
        for source, stem in stems.items():
            for archs in _arch_pairs(stage["arch"], known, target.codes):
                offers = [offer[(key, archs)] for offer in shared if (key, archs) in offer] if key else []
                outputs = offers[0] if offers else _declare(ctx, toolchain, stage, context, target, made, source, stem, archs)
                if key:
                    declared[(key, archs)] = outputs
                for role, file in outputs.items():
                    made.setdefault(role, {}).setdefault(source, []).append((archs, file))
    files = {role: [file for entries in owners.values() for _, file in entries] for role, owners in made.items()}
    return files, declared
