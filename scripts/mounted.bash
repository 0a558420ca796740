# Sourced by the scripts that run other programs on a mount. They need root.
#
# Moves the script into a mount namespace of its own, builds pmfs (or takes it from the directory
# $PMFS_BIN), and gives it a scratch directory, $work, with the mount point $mnt.

set -euo pipefail
export LC_ALL=C

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

need() {
  local program
  for program; do
    command -v "$program" >/dev/null || fail "$program is missing; see the head of $0"
  done
}

if [[ -z ${PMFS_OWN_NAMESPACE:-} ]]; then
  ((EUID == 0)) || fail "run this as root"
  PMFS_OWN_NAMESPACE=1 exec unshare --mount --propagation private "$0" "$@"
fi
unset PMFS_OWN_NAMESPACE
# The namespace's copies of other FUSE mounts would keep their daemons running after an unmount.
findmnt -rno TARGET -t fuse.pmfs | xargs -r -n1 umount -cil 2>/dev/null || true

repository=$(realpath "$(dirname "$0")/..")
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
if [[ -z ${PMFS_BIN:-} ]]; then
  profile=${PMFS_PROFILE:-dev}
  cargo build --quiet --manifest-path "$repository/Cargo.toml" --workspace --profile "$profile" \
    --bin pmfs --bin pmfs-fuse
  PMFS_BIN=$target/${profile/#dev/debug}
fi
PMFS_BIN=$(realpath "$PMFS_BIN")
PATH=$PMFS_BIN:$PATH

work=$(mktemp -d /dev/shm/pmfs-script.XXXXXX)
mnt=$work/mnt
chmod 755 "$work"
mkdir "$mnt"
cd "$work"
export XDG_CACHE_HOME=$work/cache # for the library of "pmfs run"

clean_up() {
  local status=${1:-$?} job
  for job in $(jobs -p); do
    kill -KILL "$job" 2>/dev/null || true
  done
  wait 2>/dev/null
  ((status == 0)) || tail -n 20 "$work"/*.log >&2 || true
  findmnt -rno TARGET | grep "^$work/" | sort -r | xargs -r -n1 umount -cil || true
  rm -rf --one-file-system "$work"
}
trap clean_up EXIT

# new_pool SIZE
new_pool() {
  rm -f "$work/pool"
  pmfs mkfs --size "$1" "$work/pool" >/dev/null
}

# mount_pool [OPTIONS]
mount_pool() {
  : >"$work/daemon.log"
  pmfs-fuse "$work/pool" "$mnt" -f -o "${1:-defaults}" 2>>"$work/daemon.log" &
  daemon=$!
  until grep -q 'mounted ' "$work/daemon.log"; do
    kill -0 "$daemon" 2>/dev/null || fail "the pool did not mount"
    sleep 0.05
  done
}

# Leaves a dead mount behind.
kill_daemon() {
  kill -KILL "$daemon"
  wait "$daemon" 2>/dev/null || true
  ! grep panicked "$work/daemon.log" || fail "the daemon panicked"
}

unmount_and_check() {
  umount "$mnt"
  wait "$daemon" || fail "the daemon did not close the pool cleanly"
  ! grep panicked "$work/daemon.log" || fail "the daemon panicked"
  pmfs fsck -n "$work/pool" >"$work/fsck.log" 2>&1 || fail "fsck found problems"
}

# Reads what MariaDB's CHECK TABLE ... EXTENDED printed. InnoDB's purge at times misses a deleted
# index record, on tmpfs too (MDEV-29823), so that one warning says nothing about pmfs.
is_table_sound() {
  [[ $(grep -v 'Warning.*Clustered index record not found.*info_bits=32' | cut -f 3-) == $'status\tOK' ]]
}

# print_median NAME FILE_OF_RATES
print_median() {
  sort -n "$2" | awk -v name="$1" '{ rate[NR] = $1 }
    END { printf "%-30s %6.0f (%.0f to %.0f)\n", name, rate[int((NR + 1) / 2)], rate[1], rate[NR] }'
}
