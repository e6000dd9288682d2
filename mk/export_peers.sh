#!/usr/bin/env bash
# Usage: export_peers.sh PEERS NAME... Installs each into PEERS/NAME/bin, unless it is there.
set -euo pipefail
# shellcheck source=mk/apt.sh
source "$(dirname "$0")/apt.sh"
mkdir -p "$1"
peers=$(realpath "$1")
shift

# The packages are only unpacked, since installing them would start a server.
get_prometheus() {
    local scratch package
    scratch=$(mktemp -d)
    apt-cache show prometheus >/dev/null 2>&1 || as_root apt-get update -qq
    for package in $(apt-cache search --names-only '^prom(etheus|tool)$' | cut -d ' ' -f 1); do
        (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package")
        dpkg-deb -x "$scratch/${package}_"*.deb "$scratch/root"
    done
    install -D -t "$peers/prometheus/bin" "$scratch"/root/usr/bin/{promtool,prometheus}
    rm -rf "$scratch"
}

find_go() {
    command -v go && return
    [ -x "$peers/go/bin/go" ] ||
        micromamba create --quiet --yes --override-channels -c conda-forge -p "$peers/go" \
            'go-nocgo>=1.26' >&2
    echo "$peers/go/bin/go"
}

# Go's compiler is much quicker when it does not optimise.
go_build() {
    local go
    go=$(find_go)
    "$go" build -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o "$peers/$1/bin/$1" "$2"
}

# This is the program that `go tool pprof` builds and runs.
get_pprof() {
    go_build pprof cmd/pprof
}

get_otelcol() {
    (cd "$(dirname "$0")/../tests/interop/collector" && go_build otelcol .)
}

# It is a benchmark's peer, so it is optimised. Its own go.mod pins all that it depends on.
get_otel-profiler() {
    local go source scratch own
    go=$(find_go)
    own=$(realpath "$(dirname "$0")/../tests/bench/otel_profiler")
    scratch=$(mktemp -d)
    source=$(cd "$scratch" && "$go" mod download -json go.opentelemetry.io/ebpf-profiler@v0.0.202640 |
        sed -n 's/.*"Dir": "\(.*\)",/\1/p')
    cp -r --no-preserve=mode "$source/." "$scratch"
    cp "$own/no_memlock.go.in" "$scratch/rlimit/rlimit.go"
    install -D -t "$scratch/cmd/counting" "$own/main.go"
    (cd "$scratch" && CGO_ENABLED=0 "$go" build -o "$peers/otel-profiler/bin/otel-profiler" ./cmd/counting)
    rm -rf "$scratch"
}

for name in "$@"; do
    [ -x "$peers/$name/bin/$name" ] && continue
    echo "Installing $name into $peers/$name"
    "get_$name"
done
