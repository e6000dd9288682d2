#!/usr/bin/env bash
# Unpacks Debian's arm64 packages, and all that they depend on, into a folder. Nothing is installed,
# and root is not needed. The folder is a sysroot to cross-build against, or a guest's root.
# Usage: [RELEASE=trixie] arm_root.sh FOLDER PACKAGE...
set -euo pipefail
# shellcheck source=mk/apt.sh
source "$(dirname "$0")/apt.sh"
root=$(realpath -m "$1")
shift
[ "$(cat "$root/.packages" 2>/dev/null)" = "$*" ] && exit

echo "Unpacking arm64 packages into $root"
state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir -p "$state"/{lists,archives}/partial
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Acquire::Languages=none
    -o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state"
    -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true)
if [ -n "${RELEASE:-}" ]; then
    echo "deb $(debian_mirror) $RELEASE main" >"$state/sources.list"
    apt+=(-o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null)
fi
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends "$@"

rm -rf "$root"
mkdir -p "$root"/usr/{bin,sbin,lib} "$root/var/lib/dpkg/info"
ln -s usr/{bin,sbin,lib} "$root"
for package in "$state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -xv --keep-directory-symlink --no-same-owner -C "$root" \
        >"$root/var/lib/dpkg/info/$(dpkg-deb --field "$package" Package).list"
done
# An absolute link, such as libz.so's, would lead the linker out of the folder.
find "$root" -type l -lname '/*' -printf '%l\0%p\0' |
    while IFS= read -rd '' target && IFS= read -rd '' link; do
        ln -sfnr "$root$target" "$link"
    done
echo "$*" >"$root/.packages"
