matrix:
  bazel: ["7.x", "8.x"]
tasks:
  verify_targets:
    platform: ubuntu2404
    bazel: ${{ bazel }}
    build_targets: ["@rules_gpu//:cuda_archs", "@rules_gpu//rules:all"]
