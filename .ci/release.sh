#!/usr/bin/env bash
# Builds the release archive for this machine's system, with its checksum.
#
#   .ci/release.sh [FOLDER]   the default is dist
set -euo pipefail
out=$(mkdir -p "${1:-dist}" && cd "${1:-dist}" && pwd)
cd "$(dirname "$0")/.."

version=$(sed -n 's/^## \([0-9][0-9.]*\).*/\1/p' CHANGELOG.md | head -n 1)
name="tokenmargin-$version-$(go env GOOS)-$(go env GOARCH)"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root="$stage/$name"
mkdir -p "$root/sample-data"

go build -trimpath -ldflags "-s -w -X main.release=$version" -o "$root/tokenmargin" ./cmd/server
cp -R README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs "$root"
cp sample-data/*.{md,csv,jsonl,yaml} "$root/sample-data"

licence() { # title, files
  printf '\n\n======== %s ========\n\n' "$1"
  shift
  cat "$@"
}
{
  echo "The tokenmargin binary holds the following, each under its own licence."
  echo "DuckDB in turn holds the libraries in the third_party folder of its source, under the licences there."
  licence "Go $(go env GOVERSION)" "$(go env GOROOT)/LICENSE"
  licence "Apache ECharts" web/static/vendor/echarts.LICENSE.txt
  licence "The Inter typeface" web/static/vendor/inter.LICENSE.txt
  licence "Prices from Pydantic's genai-prices" internal/pricing/catalog/LICENSE.genai-prices
  go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/server | sort -u |
    while read -r module module_version dir; do
      shopt -s nullglob nocaseglob
      files=("$dir"/{licen[cs]e,copying,notice,patents}*)
      [ ${#files[@]} -gt 0 ] || { echo "$module has no licence file" >&2 && exit 1; }
      licence "$module $module_version" "${files[@]}"
    done
} >"$root/THIRD-PARTY-LICENSES.txt"

tar --create --gzip --owner=0 --group=0 --numeric-owner --sort=name --file "$out/$name.tar.gz" -C "$stage" "$name"
(cd "$out" && sha256sum tokenmargin-*.tar.gz >SHA256SUMS)
echo "$out/$name.tar.gz"
