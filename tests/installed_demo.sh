#!/usr/bin/env bash
# Installs Elver from a wheel or a git URL into a new environment, and uses it away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m venv "$scratch/env"
"$scratch/env/bin/pip" install -q --no-compile -c "$checkout/constraints.txt" "$1"
cd "$scratch"
for folder in cli ledger migrations projections recipes trainer; do
    diff -r -x __pycache__ "$checkout/$folder" env/lib/python3*/site-packages/elver/"$folder"
done
env/bin/elver demo run
env/bin/elver verify run
env/bin/elver report run -o report.html
