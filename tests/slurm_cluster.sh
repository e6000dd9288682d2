#!/usr/bin/env bash
# A Slurm cluster of the hosts head, n1 and n2, each in namespaces of its own. Run it in a scratch
# folder as the first process of new network, mount, UTS and PID namespaces; all of it ends with it.
# Usage: slurm_cluster.sh UNPACKED_SLURM
set -euo pipefail

become_host() {
    hostname "$1"
    cat /proc/sys/kernel/random/uuid >"/run/$1.boot_id"
    mount --bind "/run/$1.boot_id" /proc/sys/kernel/random/boot_id
    ip link set lo up
}

if [ "$1" = node ]; then
    become_host "n$2"
    ip link add eth0 type veth peer name "n$2" netns /run/head.net
    nsenter --net=/run/head.net ip link set "n$2" master eth0 up
    ip address add "192.0.2.1$2/24" dev eth0
    ip link set eth0 up
    slurmd -D &
    wait
    exit
fi

mount -t tmpfs -o mode=755 none /run
mount -t tmpfs none /sys/fs/cgroup # Slurm is to find none of the machine's.
mkdir -p /run/etc/{upper,work} /run/munge /run/slurm/{n1,n2,state}
mount -t overlay -o "lowerdir=$1/usr:/usr" none /usr
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work none /etc
mkdir -p /etc/slurm
rm -f /etc/hosts /etc/resolv.conf /etc/slurm/*.conf
printf '%s\n' '127.0.0.1 localhost' '192.0.2.1 head' '192.0.2.11 n1' '192.0.2.12 n2' >/etc/hosts
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
cat >/etc/slurm/slurm.conf <<EOF
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
# A requeued job waits this long. One that is made to start sooner may be killed as revoked.
AuthInfo=cred_expire=5
MessageTimeout=60
MailProg=/bin/true
MpiDefault=none
ReturnToService=2
NodeName=n[1-2] CPUs=8 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
EOF

become_host head
touch /run/head.net
mount --bind /proc/self/ns/net /run/head.net
ip link add eth0 type bridge
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up

(umask 077 && head -c 128 /dev/urandom >/run/munge/key)
munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld -D &
for node in 1 2; do
    unshare --net --uts --pid --fork --mount-proc "$0" node "$node" &
done
wait
