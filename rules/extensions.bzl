"""The `gpu` module extension; docs/sdks.md describes it."""

load("//rules/private:extension.bzl", _gpu = "gpu")

gpu = _gpu
