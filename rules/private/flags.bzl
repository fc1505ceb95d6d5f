"""Build settings."""

FlagInfo = provider(doc = "The value of a build setting.", fields = ["value"])

def _flag(ctx):
    value = ctx.build_setting_value
    if ctx.attr.values and value not in ctx.attr.values:
        fail("--%s is \"%s\"; it must be one of %s" % (ctx.label, value, ", ".join(ctx.attr.values)))
    return [FlagInfo(value = value)]

string_flag = rule(
    implementation = _flag,
    build_setting = config.string(flag = True),
    attrs = {"values": attr.string_list()},
)
