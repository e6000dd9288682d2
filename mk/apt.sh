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

is_ubuntu() {
    grep -qE '^ID(_LIKE)?=.*ubuntu' /etc/os-release
}

# Installs those that are missing, so that a second run needs neither root nor the network.
apt_install() {
    if ! command -v apt-get >/dev/null; then
        echo "This is neither Debian nor Ubuntu. Install the equivalents of: $*" >&2
        return 1
    fi
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
}
