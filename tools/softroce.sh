#!/bin/bash
# Run a libibverbs program against a real kernel RDMA stack (soft-RoCE, rdma_rxe)
# in a throw-away QEMU guest: software emulation, no NIC, no disk, no root needed.
#
#   softroce.sh [-f FILE]... PROGRAM [ARG]...
#
# PROGRAM: static or dynamic x86-64 executable, or a #!/bin/sh script (busybox).
# -f FILE: also copy FILE (helper, dlopen'ed library, data) to its own absolute
#          path in the guest, with what ldd finds; executables are put on PATH.
# Guest:   device rxe0, port 1, GID index 1 = 192.0.2.1 (on a dummy interface).
# Exit:    PROGRAM's status; 77 this machine lacks something; 124 time-out;
#          125 set-up failed or the guest died.
# Env:     SOFTROCE_CACHE, _TIMEOUT (120 s), _MEM (1024 MiB), _SMP (2), _APPEND
#          (kernel arguments), _QEMU (qemu arguments), _ENV ("A=1 B=2"), _VERBOSE=1
# Needs:   apt-get install --no-install-recommends qemu-system-x86 busybox-static \
#            cpio kmod iproute2 ibverbs-providers libibverbs-dev
set -eEuo pipefail
PATH=$PATH:/usr/sbin:/sbin
die() { echo "softroce: $*" >&2; exit 125; }
lack() { echo "softroce: $*" >&2; exit 77; }
trap 'die "set-up failed at line $LINENO"' ERR
extra=()
while [ "${1:-}" = -f ]; do extra+=("${2:?}"); shift 2; done
[ $# -ge 1 ] || die "usage: $0 [-f FILE]... PROGRAM [ARG]..."
find_file() { if [ -f "$1" ]; then realpath -s "$1"; else type -P "$1"; fi; }
prog=$(find_file "$1") || die "no such program: $1"; shift
[ "$(uname -m)" = x86_64 ] || lack "the guest runs x86-64 programs only"
for t in qemu-system-x86_64 busybox cpio depmod rdma apt-cache; do
  type -P $t >/dev/null || lack "missing $t (see 'Needs' in this script)"
done
provider=$(compgen -G '/usr/lib/x86_64-linux-gnu/libibverbs/librxe-rdmav*.so') || lack "missing ibverbs-providers"
cache=${SOFTROCE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/softroce}
mkdir -p "$cache"; cache=$(realpath "$cache")
work=$(mktemp -d); trap 'rm -rf "$work"' EXIT

# Once: unpack (never install) Debian's kernel; keep vmlinuz and a few modules.
exec 9>"$cache/lock"; flock 9
if [ ! -f "$cache/ready" ]; then
  pkg=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ && !n++ {print $2}' || true)
  [ -n "$pkg" ] || lack "apt does not know Debian's linux-image-amd64"
  ver=${pkg#linux-image-}
  (cd "$work" && apt-get -qq download "$pkg") 2>"$work/apt.log" || { cat "$work/apt.log" >&2; lack "cannot download $pkg"; }
  mkdir -p "$work/k" "$cache/mod"
  dpkg-deb -x "$work"/*.deb "$work/k"
  depmod -b "$work/k" "$ver"
  cp "$work/k/boot/vmlinuz-$ver" "$cache/vmlinuz"
  # crc32_generic is no listed dependency, but rxe asks the crypto API for it.
  for m in crc32_generic dummy rdma_rxe rdma_ucm; do
    modprobe -d "$work/k" -S "$ver" --show-depends $m
  done | awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r ko; do
    cp "$ko" "$cache/mod/"; basename "$ko"
  done >"$cache/mod/order"
  echo "$ver" >"$cache/ready"
fi
exec 9>&-

r=$work/root
mkdir -p "$r"/{bin,dev,proc,sys,tmp,etc/libibverbs.d,opt/bin}; chmod 1777 "$r/tmp"
put() { [ -e "$r$1" ] || { mkdir -p "$r$(dirname "$1")"; cp -L "$1" "$r$1"; }; }
add() {
  put "$1"
  local l
  for l in $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*' || true); do put "$l"; done
}
cp "$(type -P busybox)" "$r/bin/busybox"
cp -r "$cache/mod" "$r/mod"
rdma=$(type -P rdma); add "$rdma"
# Loaded by dlopen, so ldd shows neither: the rxe provider and libgcc_s (pthread_cancel).
for f in $provider /lib/x86_64-linux-gnu/libgcc_s.so.1; do add "$f"; done
echo 'driver rxe' >"$r/etc/libibverbs.d/rxe.driver"
printf 'root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >"$r/etc/passwd"
add "$prog"
for f in "${extra[@]}"; do
  p=$(find_file "$f") || die "no such file: $f"
  add "$p"; if [ -x "$p" ]; then ln -sf "$p" "$r/opt/bin/"; fi
done
quote() { local a; for a; do printf "'%s' " "${a//\'/\'\\\'\'}"; done; }
cat >"$r/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/opt/bin:/bin ${LD_LIBRARY_PATH:+LD_LIBRARY_PATH=$(quote "$LD_LIBRARY_PATH")}
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkdir -p /dev/shm; mount -t tmpfs shm /dev/shm
setup() {
  for m in \$(cat /mod/order); do insmod /mod/\$m || return; done
  ip link set lo up && ip addr add 192.0.2.1/24 dev dummy0 && ip link set dummy0 mtu 9000 up &&
  $rdma link add rxe0 type rxe netdev dummy0 || return
  for i in \$(seq 100); do   # the GID table fills asynchronously
    grep -qs ffff:c000:0201 /sys/class/infiniband/rxe0/ports/1/gids/1 && break; sleep 0.05
  done
  grep -qs ffff:c000:0201 /sys/class/infiniband/rxe0/ports/1/gids/1 && chmod 666 /dev/infiniband/*
}
if setup; then
  exec 3>/dev/ttyS1; stty -F /dev/ttyS1 raw -echo
  cd /tmp; ulimit -l unlimited
  env ${SOFTROCE_ENV:-} $(quote "$prog" "$@") </dev/null >&3 2>&3 3>&-
  rc=\$?
  stty -F /dev/ttyS1 raw; exec 3>&-   # drains the output
  echo \$rc >/dev/ttyS2
fi
reboot -f
INIT
chmod +x "$r/init"
(cd "$r" && find . | cpio -o -H newc -R 0:0 --quiet) >"$work/initrd"

# ttyS0: kernel log; ttyS1: the program's output; ttyS2: its exit status.
rc=0
# shellcheck disable=SC2086 # SOFTROCE_QEMU holds several words
timeout --foreground -k 5 "${SOFTROCE_TIMEOUT:-120}" qemu-system-x86_64 \
  -accel tcg,thread=multi -cpu max,la57=off -smp "${SOFTROCE_SMP:-2}" -m "${SOFTROCE_MEM:-1024}" \
  -nodefaults -nic none -display none -no-reboot ${SOFTROCE_QEMU:-} \
  -serial "file:$work/console" -serial stdio -serial "file:$work/status" \
  -kernel "$cache/vmlinuz" -initrd "$work/initrd" \
  -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check ${SOFTROCE_APPEND:-}" \
  </dev/null || rc=$?
status=$(tr -dc 0-9 <"$work/status" 2>/dev/null || true)
if [ -z "$status" ] || [ -n "${SOFTROCE_VERBOSE:-}" ]; then cat "$work/console" >&2 || true; fi
if [ -n "$status" ]; then exit "$status"; fi
if [ $rc = 124 ] || [ $rc = 137 ]; then echo "softroce: timed out" >&2; exit 124; fi
die "the guest gave no exit status (qemu: $rc)"
