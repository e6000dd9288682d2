#!/usr/bin/env bash
# Installs what the packaging and deployment tests run against. No service is installed or started.
# Usage: deploy_peers.sh FOLDER [full]
set -euo pipefail
# shellcheck source=mk/apt.sh
source "$(dirname "$0")/apt.sh"
mkdir -p "$1"
peers=$(realpath "$1")

# Unpacks packages, with those that they need and this system lacks, into $peers/NAME.
unpacked_peer() {
    local target=$peers/$1 needed package
    shift
    [ -d "$target" ] && return
    echo "Unpacking $* into $target"
    as_root apt-get update -qq || return
    mapfile -t needed < <(apt-get install -s --no-install-recommends "$@" | awk '/^Inst/ {print $2}')
    rm -rf "$target.part" && mkdir "$target.part"
    (cd "$target.part" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" "${needed[@]}") ||
        return
    for package in "$target.part"/*.deb; do
        dpkg-deb -x "$package" "$target.part" && rm "$package" || return
    done
    mv "$target.part" "$target"
}

slurm_peer() {
    local program
    unpacked_peer slurm munge slurm-client slurmctld slurmd || return
    # Installing them would make these links.
    for program in "$peers"/slurm/usr/*bin/*-wlm; do
        [ ! -e "$program" ] || ln -sf "${program##*/}" "${program%-wlm}"
    done
}

# debian_peer NAME RELEASE: a minimal root, from the mirror that this system's apt uses.
debian_peer() {
    local target=$peers/$1 release=$2 mirror
    [ -d "$target" ] && return
    mirror=$(debian_mirror) || return
    echo "Bootstrapping $release into $target"
    as_root rm -rf --one-file-system "$target.part"
    as_root unshare --mount debootstrap --variant=minbase "$release" "$target.part" "$mirror" >/dev/null &&
        as_root mv "$target.part" "$target"
}

apt_install fish git mandoc openmpi-bin zsh || echo "Going on without some peers." >&2
is_installed systemd || unpacked_peer systemd systemd || echo "Going on without systemd." >&2
slurm_peer || echo "Going on without Slurm." >&2

[ "${2:-}" = full ] || exit 0
[ -x "$peers/wheel-tools/bin/twine" ] || {
    python3 -m venv "$peers/wheel-tools" && "$peers/wheel-tools/bin/pip" install --quiet auditwheel twine
}
apt_install buildah debootstrap e2fsprogs && debian_peer debian "$(own_release)" &&
    debian_peer debian-13 trixie || echo "Going on without a Debian root." >&2
[ -x "$peers/kubernetes/bin/kube-apiserver" ] ||
    micromamba create --quiet --yes --override-channels -c conda-forge -p "$peers/kubernetes" \
        etcd kubernetes-client kubernetes-server
