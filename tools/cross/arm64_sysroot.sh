#!/usr/bin/env bash
# arm64_sysroot.sh PACKAGE... unpacks Debian's arm64 builds of the packages, and all that they need, into one
# folder, and prints it. Nothing is installed on this machine.
set -euo pipefail

# shellcheck source=tools/cross/apt.sh
. "$(dirname "${BASH_SOURCE[0]}")/apt.sh"
sysroot=$cache/arm64-$release

if [ "$(cat "$sysroot/packages.txt" 2>/dev/null)" != "$*" ]; then
  echo "Fetching Debian's arm64 packages into $sysroot" >&2
  use_apt deb arm64
  archives=$(dirname "$APT_CONFIG")/archives
  apt-get install -y -qq --download-only --no-install-recommends "$@" >&2
  rm -rf "$sysroot"
  mkdir -p "$sysroot"
  for package in "$archives"/*.deb; do dpkg-deb --extract "$package" "$sysroot"; done
  rm "$archives"/*.deb
  # A link to an absolute path would lead out of the folder.
  find "$sysroot" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  # An installation would have chosen these among their alternatives.
  libraries=$sysroot/usr/lib/aarch64-linux-gnu
  ln -sfr "$libraries"/{blas/libblas,lapack/liblapack}.so.3 "$libraries"
  echo "$*" >"$sysroot/packages.txt"
fi
echo "$sysroot"
