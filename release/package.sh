#!/usr/bin/env bash
# Writes the release package, and a registry entry for it. docs/installation.md describes both.
set -euo pipefail
[ $# = 2 ] || { echo "usage: $0 URL-OF-THE-DOWNLOAD-FOLDER OUTPUT-FOLDER" >&2; exit 2; }
url=${1%/}
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")/.."

tool=${GPUBUILD_TOOL:-}
if [ -z "$tool" ]; then
  cargo build --locked --release --target-dir target
  tool=target/release/gpubuild
fi
version=$("$tool" --version | cut -d' ' -f2)
name=rules_gpu-$version

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
mkdir -p "$staging/$name/prebuilt"
cp -r BUILD.bazel LICENSE MODULE.bazel README.md docs rules "$staging/$name"
cp "$tool" "$staging/$name/prebuilt/gpubuild"
(cd "$staging/$name/prebuilt" && sha256sum gpubuild >gpubuild.sha256)
tar -C "$staging" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX -c "$name" |
  gzip -n >"$out/$name.tar.gz"
integrity=$(sha256sum "$out/$name.tar.gz" | cut -d' ' -f1 | tr a-f A-F | basenc --base16 -d | base64)

module=$out/registry/modules/rules_gpu
mkdir -p "$module/$version"
cp MODULE.bazel release/presubmit.yml "$module/$version"
echo '{}' >"$out/registry/bazel_registry.json"
cat >"$module/metadata.json" <<EOF
{"homepage": "$url", "maintainers": [], "repository": ["$url"], "versions": ["$version"], "yanked_versions": {}}
EOF
cat >"$module/$version/source.json" <<EOF
{"url": "$url/$name.tar.gz", "integrity": "sha256-$integrity", "strip_prefix": "$name"}
EOF
echo "$out/$name.tar.gz"
