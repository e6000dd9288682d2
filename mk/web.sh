#!/usr/bin/env bash
# Installs the npm packages of web/package-lock.json: `build` for the bundle, `all` with the linters.
# It does nothing if they are there. Only npm runs on Node, so an old one will do.
set -euo pipefail
cd "$(dirname "$0")/../web"
exec 9<package.json
flock 9

for installed in all "$1"; do
    cmp -s package-lock.json "node_modules/.installed-$installed" && exit
done
if ! command -v npm >/dev/null; then
    echo "The dashboard's libraries are installed with npm, which is missing: run make setup" >&2
    exit 1
fi
echo "Installing the dashboard's npm packages"
kinds=--omit=dev
[ "$1" = all ] && kinds=--include=dev
npm ci --loglevel=error --prefer-offline "$kinds"
cp package-lock.json "node_modules/.installed-$1"
