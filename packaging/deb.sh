#!/usr/bin/env bash
# Turns a tree that was installed with PREFIX=/usr into a Debian package.
# Usage: deb.sh TREE VERSION PACKAGE
set -euo pipefail
umask 022
here=$(realpath "$(dirname "$0")")
version=$2 package=$(realpath "$3")
cd "$1"

mapfile -t programs < <(find "$PWD/usr" -type f \( -path '*/bin/rankscope' -o -name '*.so.*' \))
strip --strip-unneeded "${programs[@]}"
gzip -9n usr/share/man/man1/*.1
install -d -m 755 DEBIAN etc etc/rankscope
install -m 644 "$here"/../deploy/systemd/*.env etc/rankscope/
install -m 755 "$here/postinst" "$here/prerm" DEBIAN/
find etc -type f -printf '/%p\n' | sort >DEBIAN/conffiles
echo 'activate-noawait ldconfig' >DEBIAN/triggers
find usr lib -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums

# dpkg-shlibdeps works only inside a source package.
mkdir debian && touch debian/control
depends=$(dpkg-shlibdeps -O "${programs[@]}" | sed -n 's/^shlibs:Depends=//p')
rm -r debian

cat >DEBIAN/control <<EOF
Package: rankscope
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@$(uname -n)}>
Installed-Size: $(du -sk --apparent-size --exclude=DEBIAN . | cut -f 1)
Depends: $depends, libcurl4 | libcurl3-gnutls
Section: devel
Priority: optional
Description: profiler and hang debugger for distributed training jobs
 rankscope samples the Python, native and kernel stacks of every rank of a job
 without stopping it, and tells which rank hangs or lags, and on which line.
 .
 The systemd units for its agent and coordinator are installed but not enabled.
EOF
chmod -R go=u-w .
dpkg-deb --root-owner-group -Zgzip --build . "$package" >/dev/null
