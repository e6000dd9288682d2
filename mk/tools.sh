#!/usr/bin/env bash
# Installs the Python tools of tests/requirements.txt into a virtual environment.
set -euo pipefail
tools=$1
wanted=$(dirname "$0")/../tests/requirements.txt

cmp -s "$wanted" "$tools/requirements.txt" && exit
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check -r "$wanted"
cp "$wanted" "$tools/requirements.txt"
