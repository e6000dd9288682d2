#!/usr/bin/env bash
# Installs the npm packages of web/package-lock.json: `build` for the bundle, `all` with the linters.
# It does nothing if they are there. Only npm runs on Node, so an old one will do.
set -euo pipefail
cd "$(dirname "$0")/../web"
wanted=$1

is_installed() {
    cmp -s package-lock.json node_modules/.installed-all ||
        cmp -s package-lock.json "node_modules/.installed-$wanted"
}

is_installed && exit
exec 9>.install.lock # Against `make -j`. On NFS, a lock needs a file that is open for writing.
flock 9
is_installed && exit
if ! command -v npm >/dev/null; then
    echo "The dashboard's libraries are installed with npm, which is missing: run make setup" >&2
    exit 1
fi
echo "Installing the dashboard's npm packages"
flags=(--omit=dev)
[ "$wanted" = all ] && flags=(--include=dev)
# npm silently leaves out the native programs if their unused wrappers want a newer Node.
[ "$(node -p 'parseInt(process.versions.node)')" -lt 18 ] && flags+=(--node-version=22.0.0)
npm ci --loglevel=error --prefer-offline "${flags[@]}"
cp package-lock.json "node_modules/.installed-$wanted"
