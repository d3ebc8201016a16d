#!/busybox sh
# The guest's first process. It runs /job on the host's files, reports how that ended, and powers off.
# Any other failure ends it, so the kernel panics and the run has no verdict.
set -eu
/busybox mkdir -p /bin /proc /host /changes /root
/busybox mount -t proc proc /proc
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done

# The host's root is read-only. Whatever the guest writes stays in its memory.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose host /host
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work overlay /root

mount -t proc proc /root/proc
mount -t sysfs sysfs /root/sys
mount -t bpf bpf /root/sys/fs/bpf
mount -t tracefs tracefs /root/sys/kernel/tracing
mount -t devtmpfs devtmpfs /root/dev
mount -t tmpfs tmpfs /root/run
mkdir -p /root/dev/pts /root/dev/shm /root/usr/lib/modules
mount -t devpts devpts /root/dev/pts
ln -s /proc/self/fd /root/dev/fd
mount -o bind "/root$(cat /modules-on-host)" /root/usr/lib/modules
hostname guest
ip link set lo up
cp /busybox /job /root/run

# ttyS0 is the kernel's console, ttyS1 the job's terminal and ttyS2 takes the verdict.
# Setting a terminal's mode waits for its output to drain.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
exec /busybox switch_root /root /bin/sh -c '
    stty -F /dev/ttyS1 -onlcr
    setsid --ctty --wait sh /run/job <>/dev/ttyS1 >&0 2>&0
    echo "exit $?" >/dev/ttyS2
    stty -F /dev/ttyS1 sane
    stty -F /dev/ttyS2 sane
    /run/busybox poweroff -f'
