#!/usr/bin/env bash
# Packs all that a machine with a GPU, but without Go or a network, needs for check.py: see docs/gpu.md.
#   bench/gpu/pack.sh [ARCHIVE]
set -euo pipefail
archive=$(realpath "${1:-zeroshard-gpu.tar.xz}")
cd "$(dirname "$0")/../.."
export CGO_ENABLED=0 GOOS=linux

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/zeroshard-gpu
mkdir "$tree"
git ls-files -z --cached --others --exclude-standard | tar --null --files-from - -c | tar -x -C "$tree" # Tests read their neighbours.
go build -ldflags '-s -w' -o "$tree/bin/" ./cmd/zeroshard ./bench/worker

module=$(go list -m)
suites=$(go list -test -f '{{.ImportPath}} {{.Deps}}' ./... | sed -n 's|^\([^ ]*\)\.test .*/internal/testkit/gputest .*|\1|p')
for package in $suites; do
  go test -c -vet=off -ldflags '-s -w' -o "$tree/${package#"$module"/}/suite.test" "$package"
done

# The programs have much in common, which only a long dictionary finds.
tar -c -C "$scratch" zeroshard-gpu | xz -T1 --x86 --lzma2=preset=2,dict=128MiB >"$archive"
size=$(wc -c <"$archive")
echo "$archive: $((size >> 20)) MiB"
((size < 60 << 20)) || { echo "That is over the limit of 60 MiB." >&2; exit 1; }
