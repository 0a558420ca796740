# Sourced by the scripts that test pmfs in a QEMU guest with emulated NVDIMMs. They need no
# privileges. For the script NAME, the guest runs a stage of NAME.guest; --shell gives a prompt.
#
# Needs x86-64 and Debian's qemu-system-x86, busybox-static, ndctl, kmod and cpio.
#   KERNEL_DEB   a Debian kernel package to boot (default: download linux-image-amd64's)
#   QEMU_ACCEL   tcg (default) or kvm
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin:/sbin
script=${0##*/}

die() { echo "$script: $*" >&2; exit 1; }

need() {
  local program
  for program; do
    command -v "$program" >/dev/null ||
      die "$program is missing; see the heads of scripts/$script and scripts/guest.bash"
  done
}

[[ $# == 0 || $* == --shell ]] || die "usage: scripts/$script [--shell]"
wants_shell=$#
need qemu-system-x86_64 busybox ndctl modprobe cpio dpkg-deb

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
kernel=$target/$script-kernel${KERNEL_DEB:+-$(basename "$KERNEL_DEB" .deb)}
work=$(mktemp -d)
root=$work/root
trap 'rm -rf "$work"' EXIT

# fetch_kernel MODULE...: keeps the kernel and the few modules that the guest loads.
fetch_kernel() {
  local unpacked=$work/kernel package version
  if [[ -z ${KERNEL_DEB:-} ]]; then
    package=$(apt-cache depends linux-image-amd64 | sed -n 's/^ *Depends: \(linux-image-\)/\1/p')
    (cd "$work" && apt-get -qq download "$package" 2>apt.log) ||
      die "cannot download a kernel; run apt-get update, or set KERNEL_DEB: $(cat "$work/apt.log")"
  fi
  dpkg-deb --extract "${KERNEL_DEB:-$(echo "$work"/linux-image-*.deb)}" "$unpacked"
  [[ -e $unpacked/lib ]] || ln -s usr/lib "$unpacked/lib"
  version=$(ls "$unpacked/lib/modules")
  depmod --basedir "$unpacked" "$version"

  rm -rf "$kernel"
  mkdir -p "$kernel/root/etc"
  modprobe --config /dev/null --dirname "$unpacked" --set-version "$version" --show-depends --all "$@" |
    sed -n "s|^insmod $unpacked/||p" | sort -u |
    (cd "$unpacked" && xargs cp --parents -t "$kernel/root" "lib/modules/$version"/modules.{order,builtin*})
  depmod --basedir "$kernel/root" "$version"
  cp "$unpacked/boot/vmlinuz-$version" "$kernel/vmlinuz"
  echo "$*" >"$kernel/root/etc/modules"
  rm -rf "$unpacked"
}

# new_guest MODULE...: begins the guest's root file system, in $root.
new_guest() {
  local modules="nfit nd_pmem dax_pmem device_dax fuse $*"
  cargo build --locked -p pmfs-cli -p pmfs-fuse --bins --examples
  # shellcheck disable=SC2086 # a list of words
  grep -qsxF "$modules" "$kernel/root/etc/modules" || fetch_kernel $modules
  cp -r "$kernel/root" "$root"
  mkdir -p "$root"/{bin,usr/bin,dev,proc,sys,tmp,mnt}
  cp "$(command -v busybox)" "$root/bin/"
  install scripts/guest.init "$root/init"
  cp "scripts/$script.guest" "$root/stages"
  add_programs "$target"/debug/{pmfs,pmfs-fuse} ndctl modprobe
}

# add_programs PROGRAM...: with their libraries.
add_programs() {
  local program
  for program; do
    program=$(command -v "$program")
    cp "$program" "$root/usr/bin/"
    ldd "$program" | grep -o '/[^ ]*' | xargs cp --parents -t "$root"
  done
}

# Two NUMA nodes of one CPU each, and no network card.
machine=(-machine "pc,nvdimm=on" -accel "${QEMU_ACCEL:-tcg}" -cpu max -smp "2,sockets=2"
  -m "1G,slots=5,maxmem=8G" -nodefaults -display none -serial stdio -no-reboot
  -kernel "$kernel/vmlinuz" -initrd "$work/initramfs")
for node in 0 1; do
  machine+=(-object "memory-backend-ram,id=ram$node,size=512M"
    -numa "node,nodeid=$node,cpus=$node,memdev=ram$node")
done

# add_nvdimm NAME NODE SIZE [UNARMED]: the guest tells them apart by their sizes.
add_nvdimm() {
  machine+=(-object "memory-backend-file,id=$1,share=on,align=2M,size=$3,mem-path=$work/$1"
    -device "nvdimm,memdev=$1,node=$2,unarmed=${4:-off}")
}

# boot STAGE...: once for each, on the same NVDIMMs.
boot() {
  local options="console=ttyS0 loglevel=1 panic=-1" stage
  (cd "$root" && find . | cpio --create --format newc --owner 0:0 --quiet) >"$work/initramfs"
  if ((wants_shell)); then
    qemu-system-x86_64 "${machine[@]}" -append "$options stage=shell"
    return
  fi
  for stage; do
    timeout --foreground 900 qemu-system-x86_64 "${machine[@]}" -append "$options stage=$stage" \
      </dev/null | tee "$work/console" || true
    grep -q "^stage $stage passed" "$work/console" || die "stage $stage failed"
  done
  echo "$script: passed"
}
