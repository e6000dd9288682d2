# shellcheck shell=bash
# Debian packages, for the scripts beside this one.

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "This needs root, and there is no sudo. As root, run: $*" >&2
        return 1
    fi
}

is_installed() {
    local name
    for name in ${1//|/ }; do
        dpkg-query -W -f '${Status}' "$name" 2>/dev/null | grep -q 'ok installed' && return
    done
    return 1
}

# The first alternative that this system offers, or else the last.
choose_package() {
    local name
    for name in ${1//|/ }; do
        [[ $(LC_ALL=C apt-cache policy "$name") =~ Candidate:\ [0-9] ]] && break
    done
    echo "$name"
}

# Installs those that are missing, so that a second run needs neither root nor the network.
# NAME|OTHER is a package whose name differs between releases.
apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "This is neither Debian nor Ubuntu. Install the equivalents of: $*" >&2
        return 1
    fi
    local package missing=() chosen=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -qq || return
    for package in "${missing[@]}"; do
        chosen+=("$(choose_package "$package")")
    done
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${chosen[@]}"
}

own_release() {
    sed -n 's/^VERSION_CODENAME=//p' /etc/os-release
}

# Where this system's apt gets its own release from.
debian_mirror() {
    as_root apt-get update -qq >&2 || return
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --format '$(REPO_URI)' "Release: $(own_release)" 'Component: main' | sed -n 1p
}
