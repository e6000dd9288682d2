#!/usr/bin/env bash
# Installs the Debian or Ubuntu packages for building, testing and linting.
# With the argument `build`, only those for building and packaging.
set -euo pipefail
# shellcheck source=mk/apt.sh
source "$(dirname "$0")/apt.sh"

build=(
    'bpftool|linux-tools-generic' clang dpkg-dev gcc libc6-dev make pkg-config ca-certificates
    libbpf-dev libdw-dev libelf-dev libiberty-dev libjson-c-dev libmicrohttpd-dev
    'libmsgpack-c-dev|libmsgpack-dev'
    libcurl4-openssl-dev libisal-dev protobuf-c-compiler
    libprotobuf-c-dev libsqlite3-dev libssl-dev libuv1-dev libxxhash-dev libzstd-dev zlib1g-dev
)
tests=(curl git libclang-rt-dev python3-dev g++ iproute2 libcmocka-dev procps python3 python3-venv)
tests+=(libfaketime nftables openssl vde-switch vde-wirefilter) # For faults and TLS.
linters=(clang-format clang-tidy shellcheck)
command -v npm >/dev/null || build+=(npm) # One from elsewhere will do.

if [ "${1:-}" = build ]; then
    apt_install "${build[@]}"
else
    apt_install "${build[@]}" "${tests[@]}" "${linters[@]}"
fi
