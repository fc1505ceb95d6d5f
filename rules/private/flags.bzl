"""Build settings."""

FlagInfo = provider(doc = "The value of a build setting.", fields = ["value"])

def _flag(ctx):
    value = ctx.build_setting_value
    if ctx.attr.values and value not in ctx.attr.values:
        fail("--%s is \"%s\"; it must be one of %s" % (ctx.label, value, ", ".join(ctx.attr.values)))
    return [FlagInfo(value = value)]

def _flag_rule(setting):
    return rule(implementation = _flag, build_setting = setting, attrs = {"values": attr.string_list()})

bool_flag = _flag_rule(config.bool(flag = True))
string_flag = _flag_rule(config.string(flag = True))
string_list_flag = _flag_rule(config.string_list(flag = True, repeatable = True))
