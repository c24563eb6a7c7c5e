#!/usr/bin/env bash
# Clones the committed tree, builds its release, and does the main job with the
# unpacked archive, from a folder outside both.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$work"' EXIT

git clone --quiet "file://$repository" "$work/clone"
archive=$("$work/clone/.ci/release.sh" "$work/dist")
(cd "$work/dist" && sha256sum --check --quiet SHA256SUMS)
mkdir "$work/unpacked" "$work/elsewhere"
tar --extract --gzip --strip-components=1 --file "$archive" -C "$work/unpacked"
rm -rf "$work/clone"
cd "$work/elsewhere"
PATH="$work/unpacked:$PATH"

expect() { # text, command
  local said
  said=$("${@:2}")
  grep -qF -- "$1" <<<"$said" || { printf '%s\ndoes not say %s, but:\n%s\n' "${*:2}" "$1" "$said" >&2 && exit 1; }
}

# 30 days of a $20 plan, against 10M tokens at $3 a million.
printf 'timestamp,customer_id,model,input_tokens,output_tokens\n2026-04-01,acme,m,4000000,0\n2026-04-30,acme,m,6000000,0\n' >usage.csv
printf 'model,input,output\nm,3,15\n' >prices.csv
printf 'customer_id,plan,start\nacme,pro,2026-04-01\n' >subscriptions.csv
echo 'plans: [{name: pro, monthly_fee: 20}]' >plans.yaml

version=${archive##*/tokenmargin-}
expect "tokenmargin ${version%%-*}" tokenmargin --version
expect "accepted" tokenmargin import usage.csv prices.csv subscriptions.csv plans.yaml
expect '"revenue":"20","cost":"30","cogs":"30","margin":"-10"' tokenmargin report customers --format json
expect '"margin":"20"' tokenmargin simulate <(echo 'plans: [{name: pro, monthly_fee: 50}]') --format json
tokenmargin pack 2026-04 --output pack.xlsx
expect "accepted" tokenmargin --data sample import "$work/unpacked/sample-data"
expect "duckdb" cat "$work/unpacked/THIRD-PARTY-LICENSES.txt"

export TOKENMARGIN_TOKEN="a-key-for-the-release-check"
mkfifo address
tokenmargin serve --addr 127.0.0.1:0 >address 2>log &
server=$!
exec 3<address
read -r line <&3
expect '−$10.00' curl --silent --fail --noproxy '*' --header "Authorization: Bearer $TOKENMARGIN_TOKEN" "${line##* }/customers"
echo "${archive##*/} works."
