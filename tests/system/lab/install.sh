#!/usr/bin/env bash
# Fetches QEMU and Debian's kernels, and builds the stand-ins, for the suites that boot a guest.
#   tests/system/lab/install.sh SERIES...     each is 6.1 or 6.12
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=tests/system/tools.sh
. ../tools.sh

# The names of the packages that PACKAGE depends on.
depends() {
  apt-cache depends --important "$1" | sed -n 's/^ *Depends: //p'
}

# Installing QEMU can remove a newer qemu-utils, so it is unpacked, with the libraries that this machine lacks.
unpack_qemu() {
  local missing
  missing=$(apt_get --simulate install --no-install-recommends qemu-system-x86 | awk '/^Inst/ { print $2 }')
  # shellcheck disable=SC2046
  apt_unpack qemu $(printf '%s\n' "$missing" qemu-system-{x86,common,data} seabios | sort -u)
}

# Unpacks the newest kernel of a series, with what a module needs to build, into $TOOLS/linux-SERIES.
unpack_kernel() {
  local series=$1 root=$TOOLS/linux-$1 newest headers release
  case $series in
    6.1) newest=linux-headers-amd64 ;;
    *) newest=linux-headers-$series-amd64 ;;
  esac
  headers=$(depends "$newest")
  release=${headers#linux-headers-}
  # shellcheck disable=SC2046
  apt_unpack "linux-$series" "linux-image-$release" "$headers" $(depends "$headers" | grep -E '^linux-(kbuild|headers)-')
  [ ! -f "$root/release" ] || return 0
  # Debian's Makefile names /usr/src.
  sed -i "s|/usr/src/|$root&|" "$root/usr/src/$headers/Makefile"
  depmod --basedir "$root" "$release"
  echo "$release" >"$root/release"
}

# build SOURCES FOLDER MAKE_ARGUMENT...: runs make on a copy of SOURCES, if they changed since the last build.
build() {
  local sources=$1 folder=$2 digest
  shift 2
  digest=$(sha256sum "$sources"/*)
  [ "$(cat "$folder/.digest" 2>/dev/null)" != "$digest" ] || return 0
  rm -rf "$folder"
  cp -r "$sources" "$folder"
  make --silent --jobs "$(nproc)" "$@"
  echo "$digest" >"$folder/.digest"
}

apt_install cpio gcc gcc-12 kmod libc6-dev libelf1 make util-linux xz-utils
unpack_qemu
apt_unpack busybox busybox-static
build programs "$TOOLS/lab-programs" -C "$TOOLS/lab-programs"
for series in "$@"; do
  unpack_kernel "$series"
  root=$TOOLS/linux-$series
  # BTF needs the kernel's own build tree, which Debian does not ship.
  build modules "$root/stand-ins" -C "$root/usr/src/linux-headers-$(cat "$root/release")" \
    M="$root/stand-ins" CONFIG_DEBUG_INFO_BTF_MODULES= modules
done
