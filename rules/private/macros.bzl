"""Programs and tests with GPU sources. `gpubuild` evaluates this file too."""

load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_test.bzl", "cc_test")
load(":rules.bzl", "cuda_library", "hip_library", "openmp_library")

# Attributes that the program alone gets, and those that it shares with its library.
_PROGRAM_ONLY = ["args", "env", "env_inherit", "flaky", "linkshared", "linkstatic", "local", "shard_count", "size", "stamp", "timeout", "visibility"]
_SHARED = ["compatible_with", "data", "exec_compatible_with", "exec_properties", "features", "tags", "target_compatible_with", "testonly"]

def _program(library_rule, program_rule, name, attributes):
    library = {key: value for key, value in attributes.items() if key not in _PROGRAM_ONLY}
    library.update(alwayslink = True, tags = (attributes.get("tags") or []) + ["manual"])
    library_rule(name = name + ".lib", **library)
    program_rule(
        name = name,
        deps = [name + ".lib"],
        **{key: value for key, value in attributes.items() if key in _PROGRAM_ONLY + _SHARED}
    )

def cuda_binary(name, **attributes):
    _program(cuda_library, cc_binary, name, attributes)

def cuda_test(name, testonly = True, **attributes):
    _program(cuda_library, cc_test, name, dict(attributes, testonly = testonly))

def hip_binary(name, **attributes):
    _program(hip_library, cc_binary, name, attributes)

def hip_test(name, testonly = True, **attributes):
    _program(hip_library, cc_test, name, dict(attributes, testonly = testonly))

def openmp_binary(name, **attributes):
    _program(openmp_library, cc_binary, name, attributes)

def openmp_test(name, testonly = True, **attributes):
    _program(openmp_library, cc_test, name, dict(attributes, testonly = testonly))

def requires_gpu():
    """A value for `target_compatible_with` that skips a target when GPU support is switched off."""
    return select({
        Label("//:is_enabled"): [],
        "//conditions:default": [Label("@platforms//:incompatible")],
    })
